//! PostgreSQL's values that travel as text, for a column of another type.

use arrow_schema::{DataType, Field};
use serde::Deserialize;
use weir_sdk::ColumnMetadata;
use weir_sdk::number::Number;

/// What a text column is in PostgreSQL.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Textual {
    #[default]
    Plain,
    /// With its most characters.
    Varchar(usize),
    /// A `numeric` that declares no digits.
    Number,
    Array(Element),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Number,
    Boolean,
    Json,
    Text,
}

#[derive(Deserialize)]
struct Origin {
    type_name: Option<String>,
}

impl Textual {
    pub fn of(field: &Field) -> Self {
        let origin = if *field.data_type() == DataType::Utf8 { field.native::<Origin>("postgres") } else { None };
        let name = origin.and_then(|origin| origin.type_name).unwrap_or_default();
        let length = || name.strip_prefix("character varying(")?.strip_suffix(')')?.parse().ok();
        match name.strip_suffix("[]").and_then(|element| element.split('(').next()) {
            Some("smallint" | "integer" | "bigint" | "numeric" | "real" | "double precision") => {
                Self::Array(Element::Number)
            }
            Some("boolean") => Self::Array(Element::Boolean),
            Some("json" | "jsonb") => Self::Array(Element::Json),
            // Its elements have another separator.
            Some("box") => Self::Plain,
            Some(_) => Self::Array(Element::Text),
            None if name == "numeric" => Self::Number,
            None => length().map_or(Self::Plain, Self::Varchar),
        }
    }
}

impl Element {
    /// An array's text as `to_json` gives it. None if it is no array, or has bounds of its own, which JSON would lose.
    pub fn array_to_json(self, text: &str) -> Option<String> {
        let mut rest = text.starts_with('{').then_some(text)?;
        let mut json = String::new();
        while let Some(first) = rest.chars().next() {
            let end = rest.find([',', '}']).unwrap_or(rest.len());
            let (written, after) = match first {
                '{' => ("[".to_owned(), &rest[1..]),
                '}' => ("]".to_owned(), &rest[1..]),
                ',' => (",".to_owned(), &rest[1..]),
                '"' => unquote(&rest[1..]).map(|(element, after)| (self.to_json(&element), after))?,
                _ if &rest[..end] == "NULL" => ("null".to_owned(), &rest[end..]),
                _ => (self.to_json(&rest[..end]), &rest[end..]),
            };
            json += &written;
            rest = after;
        }
        Some(json)
    }

    fn to_json(self, element: &str) -> String {
        match self {
            Self::Number if Number::parse(element.as_bytes()).is_some() => element.to_owned(),
            Self::Boolean => (element == "t").to_string(),
            Self::Json => element.to_owned(),
            Self::Number | Self::Text => serde_json::Value::from(element).to_string(),
        }
    }
}

/// The text up to the closing quote, and what follows that.
fn unquote(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let mut element = String::new();
    loop {
        match characters.next()? {
            '"' => return Some((element, characters.as_str())),
            '\\' => element.push(characters.next()?),
            other => element.push(other),
        }
    }
}

/// The bytes of a UUID that is written with its four hyphens.
pub fn uuid_bytes(text: &str) -> Option<[u8; 16]> {
    let is_uuid = text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && !text.contains('+');
    if !is_uuid {
        return None;
    }
    u128::from_str_radix(&text.replace('-', ""), 16).ok().map(u128::to_be_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_becomes_the_json_that_the_server_would_make() {
        let cases = [
            (Element::Number, "{{1,NULL},{-2.50,NaN}}", r#"[[1,null],[-2.50,"NaN"]]"#),
            (Element::Boolean, "{t,f}", "[true,false]"),
            (Element::Text, r#"{a,"NULL",NULL,"x,\"y\\","",中}"#, r#"["a","NULL",null,"x,\"y\\","","中"]"#),
            (Element::Json, r#"{"{\"a\": 1}",2}"#, r#"[{"a": 1},2]"#),
            (Element::Text, "{}", "[]"),
        ];
        for (element, text, json) in cases {
            assert_eq!(element.array_to_json(text).as_deref(), Some(json));
        }
        assert_eq!(["[0:1]={1,2}", "{\"a", "1"].map(|text| Element::Text.array_to_json(text)), [None, None, None]);
    }

    #[test]
    fn no_text_makes_the_array_parser_panic() {
        let alphabet = ['{', '}', ',', '"', '\\', 'é', '1'];
        for number in 0..7_usize.pow(6) {
            let text = String::from_iter((0..6).map(|place| alphabet[number / 7_usize.pow(place) % 7]));
            let json = Element::Text.array_to_json(&format!("{{{text}"));
            assert!(json.is_none_or(|json| json.starts_with('[')));
        }
    }

    #[test]
    fn only_a_whole_uuid_has_bytes() {
        assert_eq!(uuid_bytes("00000000-0000-0000-0000-0000000001fF").map(u128::from_be_bytes), Some(511));
        assert_eq!(["+0000000-0000-0000-0000-000000000000", "01ff"].map(uuid_bytes), [None, None]);
    }
}
