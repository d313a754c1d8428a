//! The statements that write a table's rows, and the rows as their parameters.

use std::borrow::Cow;
use std::ops::Range;

use weir_database::sink::Write;
use weir_sdk::cell::{Cell, Cells};
use weir_sdk::zone::Zone;
use weir_sdk::{Error, RecordBatch, Rejection, Result, Table};

use super::Server;
use super::fit::Fitter;
use super::pairing::{key_index, match_columns};
use crate::catalog::TableSchema;
use crate::column::{Column, Kind};
use crate::session::{quote, quote_all, quote_table};

/// Room in a packet for the statement's own bytes.
const PACKET_MARGIN: usize = 1024;

const LONGEST_REPEATED_KEY: usize = 256;

/// A statement for any number of rows: `head`, a tuple for each row, and `tail`.
pub struct Statement {
    /// Quoted.
    pub table: String,
    head: String,
    /// What stands before, between and after a tuple's values.
    frame: Vec<String>,
    /// The frame with one `?` for each value.
    tuple: String,
    separator: &'static str,
    tail: String,
    /// With the index of the table's column that each takes.
    pub fitters: Vec<(usize, Fitter)>,
    /// The positions of those that write an ENUM.
    pub enums: Vec<usize>,
    most_parameters: usize,
    largest_packet: usize,
    is_far: bool,
    keeps_on_null: bool,
}

#[derive(Clone)]
pub struct Row {
    /// In its batch.
    pub number: usize,
    pub parameters: Range<usize>,
    /// Set if a value needs more than its `?`.
    pub tuple: Option<String>,
    /// It holds an ENUM's error value.
    pub needs_leniency: bool,
}

/// Rows that fit their columns.
#[derive(Default)]
pub struct Packed {
    pub parameters: Vec<u8>,
    pub rows: Vec<Row>,
}

impl Packed {
    pub fn parameters_of(&self, rows: &[Row]) -> &[u8] {
        rows.first()
            .zip(rows.last())
            .map_or(&[], |(first, last)| &self.parameters[first.parameters.start..last.parameters.end])
    }
}

fn fitters(
    table: &Table,
    table_schema: &TableSchema,
    server: &Server,
    is_wanted: impl Fn(usize, &Column) -> bool,
) -> Result<Vec<(usize, Fitter)>> {
    let mut fitters = Vec::new();
    for (index, (field, column)) in table.columns().iter().zip(match_columns(table, table_schema)).enumerate() {
        let column =
            column.ok_or_else(|| Error::config(format!("the column {} was dropped in the target", field.name())))?;
        fitters.extend(
            is_wanted(index, column)
                .then(|| Fitter::new(table, index, column, &server.zones))
                .transpose()?
                .map(|fitter| (index, fitter)),
        );
    }
    Ok(fitters)
}

impl Statement {
    pub fn write(
        table: &Table,
        table_schema: &TableSchema,
        write: Write,
        keeps_on_null: bool,
        server: &Server,
    ) -> Result<Self> {
        let fitters = fitters(table, table_schema, server, |_, column| !column.generated)?;
        let verb = if write == Write::Replace { "REPLACE" } else { "INSERT" };
        let frame = [vec!["(".to_owned()], vec![",".to_owned(); fitters.len().saturating_sub(1)], vec![")".to_owned()]]
            .concat();
        let mut statement = Self {
            table: quote_table(&table_schema.name),
            head: String::new(),
            tuple: if fitters.is_empty() { "()".into() } else { frame.join("?") },
            frame,
            separator: ",",
            tail: String::new(),
            enums: (0..fitters.len()).filter(|at| matches!(fitters[*at].1.column.kind(), Ok(Kind::Enum(_)))).collect(),
            fitters,
            most_parameters: if server.is_far { 32_768 } else { 8192 },
            largest_packet: server.largest_packet,
            is_far: server.is_far,
            keeps_on_null,
        };
        statement.head =
            format!("{verb} INTO {} ({}) VALUES ", quote_table(&table_schema.name), statement.column_list());
        if write == Write::Upsert {
            statement.tail = statement.on_duplicate(table, table_schema, keeps_on_null, server);
        }
        Ok(statement)
    }

    /// By the key, or else one row that has all the values.
    pub fn delete(table: &Table, table_schema: &TableSchema, server: &Server) -> Result<Self> {
        let key = table.key_indices();
        let mut frame = vec!["(".to_owned()];
        let mut all = Vec::new();
        let mut compare = |(index, fitter): (usize, Fitter), left: String, [before, after]: [&str; 2]| {
            let joint = if all.is_empty() { "" } else { " AND " };
            frame.last_mut().into_iter().for_each(|text| *text += &format!("{joint}{left} <=> {before}"));
            frame.push(after.to_owned());
            all.push((index, fitter));
        };
        let is_compared = |index: usize, column: &Column| key.contains(&index) || (key.is_empty() && !column.generated);
        for (index, fitter) in fitters(table, table_schema, server, is_compared)? {
            let name = quote(&fitter.column.name);
            match fitter.column.kind()? {
                // As JSON, 1 would equal 1.0.
                Kind::Json => {
                    compare((index, fitter), format!("CAST({name} AS BINARY)"), ["CAST(CAST(", " AS JSON) AS BINARY)"])
                }
                Kind::Geometry => compare((index, fitter), format!("CAST({name} AS BINARY)"), ["", ""]),
                _ => compare((index, fitter), name, ["", ""]),
            }
        }
        // The angle tells -0 from 0.
        let is_float = |_, column: &Column| {
            key.is_empty() && !column.generated && matches!(column.kind(), Ok(Kind::Float(_) | Kind::Double(_)))
        };
        for (index, fitter) in fitters(table, table_schema, server, is_float)? {
            let angle = format!("SIGN(ATAN2({}, -1))", quote(&fitter.column.name));
            compare((index, fitter), angle, ["SIGN(ATAN2(", ", -1))"]);
        }
        // A row that the target only takes for equal is another row.
        let is_blurred = |index: usize, column: &Column| match &key[..] {
            [] => is_compared(index, column) && column.collation.is_some(),
            key => key.contains(&index) && !is_collated_alike(table, index, column),
        };
        for (index, fitter) in fitters(table, table_schema, server, is_blurred)? {
            let bytes = format!("CAST(CONVERT({} USING utf8mb4) AS BINARY)", quote(&fitter.column.name));
            compare((index, fitter), bytes, ["", ""]);
        }
        frame.last_mut().into_iter().for_each(|text| text.push(')'));
        Ok(Self {
            table: quote_table(&table_schema.name),
            head: format!("DELETE FROM {} WHERE ", quote_table(&table_schema.name)),
            tuple: frame.join("?"),
            frame,
            separator: " OR ",
            tail: if key.is_empty() { " LIMIT 1" } else { "" }.to_owned(),
            fitters: all,
            enums: Vec::new(),
            // The server gives up on ranges for a longer condition, and reads the whole table.
            most_parameters: match key.len() {
                0 => 0,
                1 if server.is_far => 2048,
                _ => 512,
            },
            largest_packet: server.largest_packet,
            is_far: server.is_far,
            keeps_on_null: false,
        })
    }

    /// Gives a row if the target has any of these keys.
    fn find(table: &Table, table_schema: &TableSchema, server: &Server) -> Result<Self> {
        let by_key = Self::delete(table, table_schema, server)?;
        Ok(Self { head: format!("SELECT 1 FROM {} WHERE ", by_key.table), tail: " LIMIT 1".into(), ..by_key })
    }

    /// As `find`, for one key at a time.
    pub fn find_each(table: &Table, table_schema: &TableSchema, server: &Server) -> Result<Self> {
        Ok(Self { most_parameters: 0, ..Self::find(table, table_schema, server)? })
    }

    /// For a target whose unique index is wider than the key: gives a row if any of these lies in another partition.
    pub fn find_moved(table: &Table, table_schema: &TableSchema, server: &Server) -> Result<Option<Self>> {
        let key = table.key_indices();
        let Some(index) = key_index(table, table_schema).filter(|index| index.parts.len() > key.len()) else {
            return Ok(None);
        };
        let mut statement = Self::find(table, table_schema, server)?;
        let is_further =
            |place, column: &Column| !key.contains(&place) && index.columns().any(|name| name == column.name);
        let mut joint = " AND NOT (";
        for (place, fitter) in fitters(table, table_schema, server, is_further)? {
            let comparison = format!("{joint}{} <=> ", quote(&fitter.column.name));
            statement.frame.last_mut().into_iter().for_each(|text| *text += &comparison);
            statement.frame.push(String::new());
            statement.fitters.push((place, fitter));
            joint = " AND ";
        }
        statement.frame.last_mut().into_iter().for_each(|text| text.push(')'));
        Ok(Some(Self { tuple: statement.frame.join("?"), ..statement }))
    }

    /// Sets all but the `omitted` columns of one row.
    pub fn update(table: &Table, table_schema: &TableSchema, omitted: &[usize], server: &Server) -> Result<Self> {
        let by_key = Self::delete(table, table_schema, server)?;
        let mut frame = Vec::new();
        let mut assigned =
            fitters(table, table_schema, server, |index, column| !omitted.contains(&index) && !column.generated)?;
        for (_, fitter) in &assigned {
            frame.push(format!("{}{} = ", if frame.is_empty() { "" } else { ", " }, quote(&fitter.column.name)));
        }
        frame.push(format!(" WHERE {}", by_key.frame[0]));
        frame.extend_from_slice(&by_key.frame[1..]);
        assigned.extend(by_key.fitters);
        let head = format!("UPDATE {} SET ", by_key.table);
        Ok(Self { head, tuple: frame.join("?"), frame, fitters: assigned, most_parameters: 0, ..by_key })
    }

    pub fn column_list(&self) -> String {
        quote_all(self.fitters.iter().map(|(_, fitter)| &fitter.column.name))
    }

    /// The server updates whichever row collides, also one with another key. A guard makes that an error.
    fn on_duplicate(&self, table: &Table, table_schema: &TableSchema, keeps_on_null: bool, server: &Server) -> String {
        let alias = quote(if table_schema.name.table.eq_ignore_ascii_case("new") { "newer" } else { "new" });
        let new = |name: &str| {
            match (server.has_row_alias, server.is_mariadb) {
                (true, _) => format!("{alias}.{}", quote(name)),
                // In a subquery it would read VALUES as a table.
                (_, true) => format!("VALUE({})", quote(name)),
                _ => format!("VALUES({})", quote(name)),
            }
        };
        let old = |name: &str| format!("{}.{}", quote_table(&table_schema.name), quote(name));
        let key = key_index(table, table_schema);
        let mut is_guarded = key
            .is_some_and(|key| !key.ordered || table_schema.indexes.iter().any(|other| other.unique && other != key));
        let mut same_key = Vec::new();
        for (index, Fitter { column, .. }) in
            self.fitters.iter().filter(|(index, _)| table.key_indices().contains(index))
        {
            let is_collated_alike = is_collated_alike(table, *index, column);
            is_guarded |= key.is_some() && !is_collated_alike;
            let compared = |value: String| if is_collated_alike { value } else { format!("CAST({value} AS BINARY)") };
            same_key.push(format!("{} <=> {}", compared(old(&column.name)), compared(new(&column.name))));
        }
        let assign = |(position, (_, fitter)): (usize, &(usize, Fitter))| {
            let name = quote(&fitter.column.name);
            let value = new(&fitter.column.name);
            let value = if keeps_on_null { format!("COALESCE({value}, {})", old(&fitter.column.name)) } else { value };
            if position == 0 && is_guarded && !same_key.is_empty() {
                let same = same_key.join(" AND ");
                if server.has_row_alias || server.is_mariadb {
                    format!("{name} = IF({same}, {value}, (SELECT {value} UNION ALL SELECT {value}))")
                } else {
                    // Older servers know neither row in a subquery.
                    format!("{name} = IF(IF({same}, 1, (SELECT 1 UNION ALL SELECT 1)), {value}, {value})")
                }
            } else {
                format!("{name} = {value}")
            }
        };
        let assignments: Vec<_> = self.fitters.iter().enumerate().map(assign).collect();
        format!(
            "{} ON DUPLICATE KEY UPDATE {}",
            if server.has_row_alias { format!(" AS {alias}") } else { String::new() },
            assignments.join(", ")
        )
    }

    pub fn tuple_of<'a>(&'a self, row: &'a Row) -> &'a str {
        row.tuple.as_deref().unwrap_or(&self.tuple)
    }

    pub fn sql(&self, rows: &[Row]) -> String {
        let tuples: Vec<_> = rows.iter().map(|row| self.tuple_of(row)).collect();
        [self.head.as_str(), &tuples.join(self.separator), &self.tail].concat()
    }

    /// These rows in runs, each with whether its instants can't be spelled in the zone. NULL counts if a stored one takes its place.
    pub fn by_ambiguity<'a>(
        &self,
        table: &Table,
        batch: &RecordBatch,
        numbers: &'a [usize],
        zone: &Zone,
    ) -> Vec<(bool, &'a [usize])> {
        let instants = self.fitters.iter().filter(|(_, fitter)| fitter.holds_instants());
        let instants = Vec::from_iter(
            instants.map(|(index, fitter)| (Cells::new(&table.columns()[*index], batch.column(*index)), fitter)),
        );
        let is_ambiguous = |row: usize| {
            instants.iter().any(|(cells, fitter)| match fitter.meant(cells.get(row)) {
                Ok(Cell::Null) => self.keeps_on_null,
                other => other.is_ok_and(|cell| zone.is_ambiguous(cell)),
            })
        };
        let verdicts = Vec::from_iter(numbers.iter().map(|row| is_ambiguous(*row)));
        let mut rest = numbers;
        let runs = verdicts.chunk_by(|one, next| one == next);
        runs.map(|run| (run[0], rest.split_off(..run.len()).unwrap_or_default())).collect()
    }

    /// Packs these rows of a batch, and adds those that do not fit to `rejections`.
    pub fn pack(
        &mut self,
        table: &Table,
        batch: &RecordBatch,
        numbers: &[usize],
        zone: &Zone,
        rejections: &mut Vec<Rejection>,
    ) -> Packed {
        let cells = Cells::of(table, batch);
        let mut packed = Packed::default();
        'rows: for &number in numbers {
            let start = packed.parameters.len();
            let mut expressions = Vec::new();
            for (position, (index, fitter)) in self.fitters.iter_mut().enumerate() {
                let fitted = fitter.pack(cells[*index].get(number), zone, &mut packed.parameters);
                let is_too_large = packed.parameters.len() - start + PACKET_MARGIN > self.largest_packet;
                match if is_too_large { Err("the row is larger than the target's max_allowed_packet") } else { fitted }
                {
                    Ok(expression) => expressions.extend(expression.map(|expression| (position, expression))),
                    Err(cause) => {
                        rejections.push(Rejection {
                            row: number,
                            column: Some(table.columns()[*index].name().clone()),
                            cause: cause.into(),
                        });
                        packed.parameters.truncate(start);
                        continue 'rows;
                    }
                }
            }
            let expression =
                |position| expressions.iter().find(|(at, _)| *at == position).map_or("?", |(_, expression)| expression);
            let framed = |(position, after): (usize, &String)| [expression(position), after].concat();
            let tuple = (!expressions.is_empty())
                .then(|| self.frame[0].clone() + &String::from_iter(self.frame[1..].iter().enumerate().map(framed)));
            let needs_leniency = self
                .enums
                .iter()
                .map(|at| &self.fitters[*at])
                .any(|(index, fitter)| fitter.is_error_value(cells[*index].get(number)));
            packed.rows.push(Row { number, parameters: start..packed.parameters.len(), tuple, needs_leniency });
        }
        packed
    }

    /// The SQL and the parameters for these rows. At a distance, a delete by key repeats its last key up to a power of
    /// two, so that its statement is prepared already.
    pub fn bound<'a>(&self, packed: &'a Packed, rows: &[Row]) -> (String, Cow<'a, [u8]>) {
        let is_padded = self.is_far && self.separator == " OR " && self.tail.is_empty();
        let padding = if is_padded { rows.len().next_power_of_two() - rows.len() } else { 0 };
        let Some(last) = rows.last().filter(|last| padding > 0 && last.parameters.len() <= LONGEST_REPEATED_KEY) else {
            return (self.sql(rows), packed.parameters_of(rows).into());
        };
        let all = Vec::from_iter(rows.iter().chain(std::iter::repeat_n(last, padding)).cloned());
        let repeated = packed.parameters[last.parameters.clone()].repeat(padding);
        (self.sql(&all), [packed.parameters_of(rows), &repeated].concat().into())
    }

    /// How many of the first rows go into one statement. A power of two needs few prepared statements. At a distance,
    /// preparing one for the last rows is quicker than sending several.
    pub fn rows_per_statement(&self, rows: &[Row]) -> usize {
        const LARGEST_REMAINDER: usize = 1024;
        let count = self.rows_within(rows, self.most_parameters).max(1);
        if self.is_far && count == rows.len() && count < LARGEST_REMAINDER { count } else { 1 << count.ilog2() }
    }

    /// How many of the first rows have room in a packet, with no more than this many parameters.
    pub fn rows_within<'a>(&self, rows: impl IntoIterator<Item = &'a Row>, most_parameters: usize) -> usize {
        const MOST_BYTES: usize = 4 << 20;
        let mut parameters = 0;
        let mut bytes = PACKET_MARGIN + self.head.len() + self.tail.len();
        let fits = |row: &&Row| {
            parameters += self.fitters.len();
            bytes += row.parameters.len() + 2 * self.tuple.len() + row.tuple.as_ref().map_or(0, String::len);
            parameters <= most_parameters && bytes <= MOST_BYTES.min(self.largest_packet)
        };
        rows.into_iter().take_while(fits).count()
    }
}

/// Whether the target compares this key column as the source does.
fn is_collated_alike(table: &Table, index: usize, column: &Column) -> bool {
    let is_exact =
        column.collation.as_deref().is_some_and(|name| ["utf8mb4_0900_bin", "utf8mb4_nopad_bin"].contains(&name));
    is_exact
        || column.collation.is_none()
        || Column::of(&table.columns()[index]).and_then(|origin| origin.collation) == column.collation
}
