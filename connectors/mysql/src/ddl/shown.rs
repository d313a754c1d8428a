//! Cuts the output of `SHOW CREATE TABLE` into its parts, whose text is then reused as it is.

use super::unquote;

/// Cuts at each separator that is outside quotes and brackets, up to a bracket that was never opened.
/// Returns the pieces and the text from that bracket on. None if a quote or bracket stays open.
fn split(text: &str, is_separator: impl Fn(char) -> bool) -> Option<(Vec<&str>, &str)> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut rest = text;
    let mut depth = 0;
    while let Some(c) = rest.chars().next().filter(|c| *c != ')' || depth > 0) {
        let at = text.len() - rest.len();
        rest = if matches!(c, '\'' | '"' | '`') { unquote(rest)?.1 } else { &rest[c.len_utf8()..] };
        depth += i32::from(c == '(') - i32::from(c == ')');
        if depth == 0 && is_separator(c) {
            pieces.push(text[start..at].trim());
            start = at + c.len_utf8();
        }
    }
    pieces.push(text[start..text.len() - rest.len()].trim());
    (depth == 0).then_some((pieces, rest))
}

/// Whether text from a table's metadata stays inside the one clause that it is put in.
pub fn is_one_clause(text: &str) -> bool {
    let is_whole = split(text, |c| matches!(c, ',' | ';' | '#'))
        .is_some_and(|(pieces, rest)| pieces.len() == 1 && rest.is_empty());
    let words = split(text, char::is_whitespace).map(|(words, _)| words).unwrap_or_default();
    is_whole && !words.iter().any(|word| word.starts_with("--") || word.eq_ignore_ascii_case("select"))
}

#[derive(Debug, Default, PartialEq)]
pub struct CreateTable {
    /// Each name, with the text after it.
    pub columns: Vec<(String, String)>,
    /// Each name, with the whole clause.
    pub indexes: Vec<(String, String)>,
    /// Each name, with the rule.
    pub checks: Vec<(String, String)>,
    /// Each name, with the rule.
    pub foreign_keys: Vec<(String, String)>,
    pub next_id: Option<u64>,
    /// Those that mean the same on another server.
    pub options: Vec<String>,
    pub partitioning: Option<String>,
    pub is_innodb: bool,
    /// MariaDB keeps the earlier versions of its rows in it.
    pub is_versioned: bool,
}

impl CreateTable {
    pub fn parse(sql: &str) -> Option<Self> {
        let (_, after_name) = unquote(&sql[sql.find('`')?..])?;
        let (clauses, rest) = split(after_name.trim_start().strip_prefix('(')?, |c| c == ',')?;
        let mut table = Self::default();
        for clause in clauses {
            let named = clause.find('`').and_then(|start| Some((&clause[..start], unquote(&clause[start..])?)));
            match named {
                Some(("", (name, definition))) => table.columns.push((name, definition.trim().to_owned())),
                Some(("CONSTRAINT ", (name, rule))) => {
                    let list = if rule.starts_with(" CHECK") { &mut table.checks } else { &mut table.foreign_keys };
                    list.push((name, rule.trim().to_owned()));
                }
                _ if clause.starts_with("PRIMARY KEY") => table.indexes.push(("PRIMARY".into(), clause.to_owned())),
                Some((kind, (name, _))) if kind.ends_with("KEY ") => table.indexes.push((name, clause.to_owned())),
                _ => {}
            }
        }
        // A line break inside a comment is written as \n.
        let (options, partitioning) = rest.strip_prefix(')')?.split_once('\n').unwrap_or((&rest[1..], ""));
        let is_kept = |option: &&str| {
            [
                "CHARSET=",
                "COLLATE=",
                "COMMENT=",
                "ROW_FORMAT=",
                "KEY_BLOCK_SIZE=",
                crate::catalog::ENCRYPTED,
                "`ENCRYPTED`=YES",
                "`ENCRYPTED`='YES'",
            ]
            .iter()
            .any(|key| option.starts_with(key))
        };
        let (options, _) = split(options, char::is_whitespace)?;
        table.next_id = options.iter().find_map(|option| option.strip_prefix("AUTO_INCREMENT=")?.parse().ok());
        table.is_innodb = options.contains(&"ENGINE=InnoDB");
        table.is_versioned = options.windows(3).any(|words| words == ["WITH", "SYSTEM", "VERSIONING"]);
        table.options = options.into_iter().filter(is_kept).map(str::to_owned).collect();
        table.partitioning = Some(partitioning.trim().to_owned()).filter(|text| text.contains("PARTITION BY"));
        Some(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_hide_commas_and_brackets() {
        let sql = "CREATE TABLE `a(``b` (\n  `x,y` decimal(5,2) DEFAULT NULL COMMENT 'it''s ), \\\\',\n  PRIMARY KEY (`x,y`),\n  \
                   UNIQUE KEY `u` (`x,y` DESC),\n  CONSTRAINT `f` FOREIGN KEY (`x,y`) REFERENCES `p` (`id`),\n  \
                   CONSTRAINT `c` CHECK ((`x,y` > 0))\n) ENGINE=InnoDB AUTO_INCREMENT=7 DEFAULT CHARSET=latin1 COMMENT='a b'";
        let table = CreateTable::parse(sql).unwrap();
        assert_eq!(table.columns, [("x,y".into(), "decimal(5,2) DEFAULT NULL COMMENT 'it''s ), \\\\'".into())]);
        assert_eq!(Vec::from_iter(table.indexes.iter().map(|(name, _)| name)), ["PRIMARY", "u"]);
        assert_eq!((&table.checks[..], table.next_id), (&[("c".into(), "CHECK ((`x,y` > 0))".into())][..], Some(7)));
        assert_eq!(table.options, ["CHARSET=latin1", "COMMENT='a b'"]);
        assert!(is_one_clause(&table.columns[0].1));
        assert!(
            ["int, `z` int", "int) SELECT 1", "int COMMENT 'x", "int; DROP TABLE t"]
                .iter()
                .all(|text| !is_one_clause(text))
        );
    }
}
