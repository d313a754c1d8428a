//! Runs one statement for some rows, and reads what the server objects to, be it by an error or a warning.

use std::ops::Range;

use weir_database::sink::bisect::{self, Sender, Sent};
use weir_sdk::{Rejection, Result, Table};

use super::statements::{Packed, Row, Statement};
use super::{LENIENT_MODE, refusal};
use crate::session::Session;

const DATA_TRUNCATED: &str = "1265";

pub struct RowSender<'a> {
    pub session: &'a Session,
    pub table: &'a Table,
    pub statement: &'a Statement,
    pub packed: &'a Packed,
    /// Each statement has a savepoint, so that one which raises a warning can be taken back.
    pub isolates_statements: bool,
}

/// The server's complaint about a row of a statement.
pub struct Complaint {
    cause: &'static str,
    message: String,
    /// It was a warning, so the statement took effect.
    has_written: bool,
}

impl Sender for RowSender<'_> {
    type Refusal = Complaint;

    fn rows_per_statement(&self, rows: Range<usize>) -> usize {
        self.statement.rows_per_statement(&self.packed.rows[rows])
    }

    fn send(&mut self, rows: Range<usize>) -> Result<Sent<Complaint>> {
        if self.isolates_statements {
            self.session.run("SAVEPOINT part")?;
        }
        let Some(complaint) = self.execute(&self.packed.rows[rows])? else { return Ok(Sent::Written) };
        if complaint.has_written {
            if !self.isolates_statements {
                return Ok(Sent::Spoiled);
            }
            self.session.run("ROLLBACK TO SAVEPOINT part")?;
        }
        Ok(Sent::Refused(complaint))
    }

    fn reject(&mut self, row: usize, complaint: Complaint) -> Result<Rejection> {
        let fitters = &self.statement.fitters;
        let names = fitters.iter().map(|(_, fitter)| fitter.column.name.as_str());
        let mut position = refusal::column_in(&complaint.message, names);
        // The server names no column when text has no place in its character set.
        if position.is_none() && complaint.cause == refusal::BAD_CHARACTER {
            position = self.only_narrow_column();
        }
        let column = position.map(|position| self.table.columns()[fitters[position].0].name().clone());
        Ok(Rejection { row: self.packed.rows[row].number, column, cause: complaint.cause.into() })
    }
}

impl RowSender<'_> {
    /// False if a statement has spoiled the batch.
    pub fn send_all(&mut self, rejections: &mut Vec<Rejection>) -> Result<bool> {
        bisect::send_all(self, 0..self.packed.rows.len(), rejections)
    }

    /// The position of the one column whose character set lacks some of Unicode, if there is just one.
    fn only_narrow_column(&self) -> Option<usize> {
        let fitters = &self.statement.fitters;
        let is_narrow = |position: &usize| fitters[*position].1.column.charset().is_some_and(|name| name != "utf8mb4");
        match Vec::from_iter((0..fitters.len()).filter(is_narrow))[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    fn execute(&self, rows: &[Row]) -> Result<Option<Complaint>> {
        if !rows.iter().any(|row| row.needs_leniency) {
            return self.execute_expecting(rows, &[]);
        }
        self.session.run(&format!("SET SESSION sql_mode = '{LENIENT_MODE}'"))?;
        let complaint = self.execute_expecting(rows, &self.statement.enums)?;
        self.session.run(&format!("SET SESSION sql_mode = 'STRICT_ALL_TABLES,{LENIENT_MODE}'"))?;
        Ok(complaint)
    }

    /// The server may warn that it has cut the values at these positions.
    fn execute_expecting(&self, rows: &[Row], cut: &[usize]) -> Result<Option<Complaint>> {
        let is_expected = |warning: &[String]| {
            let names = cut.iter().map(|position| self.statement.fitters[*position].1.column.name.as_str());
            warning[1] == DATA_TRUNCATED && refusal::column_in(&warning[2], names).is_some()
        };
        let complaint = |code, message: &str, has_written| {
            Some(Complaint { cause: refusal::cause(code)?, message: message.into(), has_written })
        };
        let (sql, parameters) = self.statement.bound(self.packed, rows);
        match self.session.execute(&sql, &parameters) {
            Ok(outcome) if outcome.warnings == 0 => Ok(None),
            Ok(outcome) => {
                let warnings = self.session.show("SHOW WARNINGS")?;
                let about_a_row = warnings
                    .iter()
                    .filter(|warning| !is_expected(warning))
                    .find_map(|warning| complaint(warning[1].parse().ok()?, &warning[2], true));
                // The list is cut at max_error_count.
                let is_cut = warnings.len() < outcome.warnings.into();
                Ok(about_a_row.or(is_cut.then(|| Complaint {
                    cause: "the server warned of it",
                    message: String::new(),
                    has_written: true,
                })))
            }
            Err(failure) => complaint(failure.code, &failure.error.message, false).map(Some).ok_or(failure.error),
        }
    }
}
