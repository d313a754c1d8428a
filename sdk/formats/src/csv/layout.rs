//! Finds a file's delimiter and header.

use std::io::Read;

use weir_sdk::{Error, Result};

use super::Record;
use crate::input::{Input, NOT_TEXT};
use crate::number::Number;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLED_RECORDS: usize = 200;
const MOST_TITLE_LINES: usize = 20;

/// What the job says of a file.
#[derive(Debug, Clone, Copy)]
pub struct Preferences {
    pub delimiter: Option<u8>,
    /// Taken if no delimiter stands out.
    pub likely_delimiter: u8,
    pub header: bool,
    /// The lines before the header. If unset, titles are recognised.
    pub skip_lines: Option<u64>,
}

pub struct Layout {
    pub delimiter: u8,
    /// None for a file with no records.
    pub names: Vec<String>,
    /// Lines of text before the header.
    pub titles: u64,
}

/// How well a delimiter fits.
struct Fit {
    divides: bool,
    matching_records: usize,
    width: usize,
    titles: usize,
}

fn sample(mut text: &[u8], delimiter: u8, is_all: bool) -> Vec<Record> {
    let mut records = Vec::new();
    while records.len() < SAMPLED_RECORDS {
        let mut record = Record::default();
        let Some((length @ 1.., _)) = record.scan(text, delimiter, is_all) else { break };
        text = &text[length..];
        records.extend((!record.is_blank()).then_some(record));
    }
    records
}

fn fit(records: &[Record], may_have_titles: bool) -> Fit {
    let count_of =
        |width: usize| records.iter().filter(|record| record.width() == width && !record.is_misquoted()).count();
    let width = records.iter().map(Record::width).max_by_key(|width| (count_of(*width), *width)).unwrap_or(0);
    let is_title = |record: &&Record| record.width() < width || (width > 1 && record.filled_width() == 1);
    let names_columns = |record: &Record| {
        let is_value = |text: &[u8]| Number::parse(text.trim_ascii()).is_some() || text.is_empty();
        record.filled_width() > 1 && !record.texts().take(record.filled_width()).any(is_value)
    };
    let titles = records.iter().take(MOST_TITLE_LINES).take_while(is_title).count();
    // A header of several names, just short of its rows, is a fault of the rows and no title.
    let is_short_header = |record: &Record| record.filled_width() > 1 && record.filled_width() + 1 >= width;
    let is_titled = may_have_titles
        && records.get(titles).is_some_and(names_columns)
        && !records[..titles].last().is_some_and(is_short_header);
    let titles = if is_titled { titles } else { 0 };
    let width = records.get(titles).map_or(0, Record::width);
    Fit { divides: width > 1, matching_records: count_of(width), width, titles }
}

impl Layout {
    /// Leaves the input at the first row.
    pub fn read<R: Read>(input: &mut Input<R>, preferences: Preferences) -> Result<Self> {
        let mut record = Record::default();
        for _ in 0..preferences.skip_lines.unwrap_or(0) {
            if input.read_line()?.is_none() {
                break;
            }
        }
        input.grow()?;
        let mut stated = preferences.delimiter;
        // Excel reads and writes this hint.
        if let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] = *input.unread() {
            stated.get_or_insert(delimiter);
            input.read_line()?;
        }
        let candidates = stated.map_or_else(
            || DELIMITERS.into_iter().rev().chain([preferences.likely_delimiter]).collect(),
            |only| vec![only],
        );
        let may_have_titles = preferences.header && preferences.skip_lines.is_none();
        let fits = candidates.into_iter().filter(u8::is_ascii);
        let fits = fits
            .map(|delimiter| (fit(&sample(input.unread(), delimiter, input.has_ended()), may_have_titles), delimiter));
        let rank = |fit: &Fit| (fit.divides, if fit.divides { fit.matching_records } else { 0 }, fit.width);
        let best = fits.max_by_key(|(fit, _)| rank(fit));
        let (fit, delimiter) = best.ok_or_else(|| Error::config("the delimiter must be one ASCII character"))?;

        let mut layout = Self { delimiter, names: Vec::new(), titles: 0 };
        if !preferences.header {
            layout.names = (1..=fit.width).map(|number| format!("column_{number}")).collect();
            return Ok(layout);
        }
        while record.read(input, delimiter)?.is_some() {
            if record.is_blank() {
                continue;
            } else if layout.titles < fit.titles as u64 {
                layout.titles += 1;
                continue;
            }
            for (index, name) in record.texts().take(record.filled_width()).enumerate() {
                let name = str::from_utf8(name).ok().filter(|name| !name.contains('\0'));
                let name = name
                    .ok_or_else(|| Error::config(format!("the header at line {}: {NOT_TEXT}", record.line)))?
                    .trim();
                layout.names.push(if name.is_empty() { format!("column_{}", index + 1) } else { name.to_owned() });
            }
            break;
        }
        Ok(layout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::Mark;

    #[test]
    fn delimiter_and_header_are_found() {
        let cases = [
            ("a,b\n1,2\n", ',', "a b"),
            ("a;b\r\n1,5;2,5\r\n", ';', "a b"),
            ("Sales, by month\n\n a \tb\tc\n1\t2\t3\n", '\t', "a b c"),
            ("Report,,\n,,\na,b,c\n1,2,3\n", ',', "a b c"),
            ("sep=|\na|b,c\n", '|', "a b,c"),
            ("a,b\nx,y,\nz,w,\n", ',', "a b"),
            (",b\n0,x\n", ',', "column_1 b"),
            ("a\n1\n", ',', "a"),
            ("", ',', ""),
        ];
        for (text, delimiter, names) in cases {
            let preferences = Preferences { delimiter: None, likely_delimiter: b',', header: true, skip_lines: None };
            let layout = Layout::read(&mut Input::new(text.as_bytes(), Mark::default()), preferences).unwrap();
            assert_eq!((char::from(layout.delimiter), layout.names.join(" ").as_str()), (delimiter, names), "{text:?}");
        }
    }
}
