//! Turns text of any character set into UTF-8 as the server does. No library has MySQL's tables, so
//! the server is asked once for each character that is met.

use std::collections::{BTreeSet, HashMap};

use weir_sdk::Result;

use crate::session::hex;

const CHARACTERS_PER_QUERY: usize = 500;

pub struct Charset {
    pub name: String,
    /// None for a character that Unicode lacks.
    known: HashMap<Vec<u8>, Option<String>>,
}

impl Charset {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), known: HashMap::new() }
    }

    pub fn is_utf8(name: &str) -> bool {
        name.starts_with("utf8") || name == "binary"
    }

    /// The bytes of the character that `text` begins with.
    fn width(&self, text: &[u8]) -> usize {
        let width = match (self.name.as_str(), text) {
            ("utf32", _)
            | ("utf16", [0xd8..=0xdb, ..])
            | ("utf16le", [_, 0xd8..=0xdb, ..])
            | ("gb18030", [0x81..=0xfe, b'0'..=b'9', ..]) => 4,
            ("ujis" | "eucjpms", [0x8f, ..]) => 3,
            ("ucs2" | "utf16" | "utf16le", _) | ("sjis" | "cp932", [0x81..=0x9f | 0xe0..=0xfc, ..]) => 2,
            ("gbk" | "gb2312" | "gb18030" | "big5" | "euckr" | "ujis" | "eucjpms", [0x81..=0xfe, ..]) => 2,
            _ => 1,
        };
        width.min(text.len())
    }

    fn characters<'a>(&self, mut text: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || text.split_off(..self.width(text)).filter(|character| !character.is_empty()))
    }

    /// Returns false if a character has no place in Unicode. `ask` gets expressions, and gives their values.
    pub fn convert(
        &mut self,
        text: &[u8],
        out: &mut Vec<u8>,
        ask: impl Fn(&[String]) -> Result<Vec<String>>,
    ) -> Result<bool> {
        let is_wide = matches!(self.name.as_str(), "ucs2" | "utf16" | "utf16le" | "utf32");
        if text.is_ascii() && !is_wide && self.name != "swe7" {
            out.extend_from_slice(text);
            return Ok(true);
        }
        let unknown: BTreeSet<_> =
            self.characters(text).filter(|character| !self.known.contains_key(*character)).collect();
        for characters in Vec::from_iter(unknown).chunks(CHARACTERS_PER_QUERY) {
            let expression = |character: &&[u8]| {
                format!("CONVERT(CONVERT(x'{}' USING {}) USING utf8mb4)", hex(character), self.name)
            };
            for (character, converted) in
                characters.iter().zip(ask(&Vec::from_iter(characters.iter().map(expression)))?)
            {
                let is_question_mark = character.iter().filter(|byte| **byte != 0).eq(b"?");
                self.known.insert(
                    character.to_vec(),
                    Some(converted).filter(|text| !text.is_empty() && (text != "?" || is_question_mark)),
                );
            }
        }
        let mut converted = self.characters(text).map(|character| self.known.get(character).and_then(Option::as_ref));
        Ok(converted
            .all(|character| character.inspect(|character| out.extend_from_slice(character.as_bytes())).is_some()))
    }
}
