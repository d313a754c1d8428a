//! Finds a file's delimiter and header.

use std::io::Read;

use weir_sdk::{Error, Result};

use super::{Manner, Record};
use crate::input::{Input, NOT_TEXT};
use weir_sdk::number::Number;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLED_RECORDS: usize = 200;
const MOST_TITLE_LINES: usize = 20;

/// What the job says of a file.
#[derive(Debug, Clone, Copy)]
pub struct Preferences<'a> {
    pub manner: &'a Manner,
    pub delimiter: Option<u8>,
    /// Taken if no delimiter stands out.
    pub likely_delimiter: u8,
    pub header: bool,
    /// The lines before the header. If unset, titles are recognised.
    pub skip_lines: Option<u64>,
}

pub struct Layout {
    pub delimiter: u8,
    /// Every delimiter has a space after it.
    pub skips_spaces: bool,
    /// None for a file with no records.
    pub names: Vec<String>,
    /// Lines of text before the header.
    pub titles: u64,
}

/// How well a delimiter fits.
struct Fit {
    skips_spaces: bool,
    matching_records: usize,
    width: usize,
    titles: usize,
}

struct Sample {
    records: Vec<Record>,
    /// How many records come before each blank line.
    gaps: Vec<usize>,
}

impl Sample {
    fn take(mut text: &[u8], delimiter: u8, is_all: bool, skips_spaces: bool, manner: &Manner) -> Self {
        let mut sample = Self { records: Vec::new(), gaps: Vec::new() };
        while sample.records.len() < SAMPLED_RECORDS {
            let mut record = Record::new(skips_spaces, manner);
            let Some((length @ 1.., _)) = record.scan(text, delimiter, is_all) else { break };
            text = &text[length..];
            if record.is_blank() { sample.gaps.push(sample.records.len()) } else { sample.records.push(record) }
        }
        sample
    }

    fn count_of(&self, width: usize) -> usize {
        self.records.iter().filter(|record| record.width() == width && !record.is_misquoted()).count()
    }

    /// How many records come before the header.
    fn titles(&self, is_likely_delimiter: bool) -> usize {
        let records = &self.records;
        let width = records.iter().map(Record::width).max_by_key(|width| (self.count_of(*width), *width)).unwrap_or(0);
        let is_title = |record: &&Record| record.width() < width || (width > 1 && record.filled_width() == 1);
        let titles = records.iter().take(MOST_TITLE_LINES).take_while(is_title).count();
        let [.., title] = &records[..titles] else { return 0 };
        let [header, rows @ ..] = &records[titles..] else { return 0 };
        let is_number = |text: &[u8]| Number::parse(text.trim_ascii()).is_some();
        let is_titled = if self.gaps.contains(&titles) {
            !header.texts().take(1).any(is_number)
        } else {
            let has_names = !header.texts().take(header.filled_width()).any(|text| text.is_empty() || is_number(text));
            // Several names, just short of the rows' fields, are a header over faulty rows.
            let is_short_header = title.filled_width() > 1 && title.filled_width() + 1 >= width;
            // One name over rows of text that hold a rarer delimiter is the header of a single column.
            let is_table =
                is_likely_delimiter || title.width() > 1 || rows.iter().any(|row| row.texts().any(is_number));
            has_names && !is_short_header && is_table
        };
        if is_titled { titles } else { 0 }
    }
}

fn fit<R: Read>(input: &Input<R>, delimiter: u8, preferences: Preferences) -> Fit {
    let sample =
        |skips_spaces| Sample::take(input.unread(), delimiter, input.has_ended(), skips_spaces, preferences.manner);
    let plain = sample(false);
    let skips_spaces = plain.records.iter().all(Record::is_spaced) && delimiter != b' ';
    let sample = if skips_spaces { sample(true) } else { plain };
    let may_have_titles = preferences.header && preferences.skip_lines.is_none();
    let is_likely = preferences.delimiter.is_some() || delimiter == preferences.likely_delimiter;
    let titles = if may_have_titles { sample.titles(is_likely) } else { 0 };
    let width = sample.records.get(titles).map_or(0, Record::width);
    let is_shown = sample.records.get(titles).is_some_and(|first| first.filled_width() > 1);
    Fit {
        skips_spaces: skips_spaces && is_shown,
        matching_records: if width > 1 { sample.count_of(width) } else { 0 },
        width,
        titles,
    }
}

impl Layout {
    /// Leaves the input at the first row.
    pub fn read<R: Read>(input: &mut Input<R>, preferences: Preferences) -> Result<Self> {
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
        let fits = candidates
            .into_iter()
            .filter(u8::is_ascii)
            .map(|delimiter| (fit(input, delimiter, preferences), delimiter));
        let best = fits.max_by_key(|(fit, _)| (fit.matching_records, fit.width));
        let (fit, delimiter) = best.ok_or_else(|| Error::config("the delimiter must be one ASCII character"))?;

        let mut record = Record::new(fit.skips_spaces, preferences.manner);
        let mut layout = Self { delimiter, skips_spaces: fit.skips_spaces, names: Vec::new(), titles: 0 };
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
            let preferences = Preferences {
                manner: &Manner::default(),
                delimiter: None,
                likely_delimiter: b',',
                header: true,
                skip_lines: None,
            };
            let layout = Layout::read(&mut Input::new(text.as_bytes(), Mark::default()), preferences).unwrap();
            assert_eq!((char::from(layout.delimiter), layout.names.join(" ").as_str()), (delimiter, names), "{text:?}");
        }
    }
}
