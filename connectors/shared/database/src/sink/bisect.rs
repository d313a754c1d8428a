//! Finds the single rows that a server refuses, by halving a statement that fails.

use std::ops::Range;

use weir_sdk::{Rejection, Result};

/// What became of a statement.
pub enum Sent<Refusal> {
    Written,
    /// The server refused some row, and the statement has left no trace.
    Refused(Refusal),
    /// The server objected to some row, and the statement took effect all the same.
    Spoiled,
}

/// Sends any run of some encoded rows as one statement.
pub trait Sender {
    /// What the server said of a row.
    type Refusal;

    /// How many of the first of these rows fit into a statement. At least one does.
    fn rows_per_statement(&self, rows: Range<usize>) -> usize {
        rows.len()
    }

    fn send(&mut self, rows: Range<usize>) -> Result<Sent<Self::Refusal>>;

    /// Explains why this row alone was refused.
    fn reject(&mut self, row: usize, refusal: Self::Refusal) -> Result<Rejection>;
}

/// Writes every row that the server takes, in their order. False after [`Sent::Spoiled`], when the caller must roll back.
pub fn send_all(sender: &mut impl Sender, mut rows: Range<usize>, rejections: &mut Vec<Rejection>) -> Result<bool> {
    while !rows.is_empty() {
        let part = rows.start..rows.start + sender.rows_per_statement(rows.clone());
        rows.start = part.end;
        match sender.send(part.clone())? {
            Sent::Written => {}
            Sent::Spoiled => return Ok(false),
            Sent::Refused(refusal) if part.len() == 1 => rejections.push(sender.reject(part.start, refusal)?),
            Sent::Refused(_) => {
                let middle = part.start + part.len() / 2;
                for half in [part.start..middle, middle..part.end] {
                    if !send_all(sender, half, rejections)? {
                        return Ok(false);
                    }
                }
            }
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Refuses the rows whose bit is set, and takes at most five rows in a statement.
    struct Picky {
        bad: u32,
        written: Vec<usize>,
    }

    impl Sender for Picky {
        type Refusal = ();

        fn rows_per_statement(&self, rows: Range<usize>) -> usize {
            rows.len().min(5)
        }

        fn send(&mut self, rows: Range<usize>) -> Result<Sent<()>> {
            if rows.clone().any(|row| self.bad >> row & 1 == 1) {
                return Ok(Sent::Refused(()));
            }
            self.written.extend(rows);
            Ok(Sent::Written)
        }

        fn reject(&mut self, row: usize, (): ()) -> Result<Rejection> {
            Ok(Rejection { row, column: None, cause: String::new() })
        }
    }

    #[test]
    fn every_row_is_written_once_in_its_order_or_rejected() {
        for bad in 0..1 << 11 {
            let mut sender = Picky { bad, written: Vec::new() };
            let mut rejections = Vec::new();
            assert!(send_all(&mut sender, 0..11, &mut rejections).unwrap());
            let (refused, taken): (Vec<_>, Vec<_>) = (0..11).partition(|row| bad >> row & 1 == 1);
            assert_eq!(sender.written, taken);
            assert_eq!(Vec::from_iter(rejections.iter().map(|rejection| rejection.row)), refused);
        }
    }
}
