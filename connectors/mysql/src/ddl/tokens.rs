//! SQL text as tokens, and a cursor over them.

use weir_sdk::{Error, Result, TableName};

use crate::session::quote;

const ANSI_QUOTES: u64 = 1 << 2;
const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;

#[derive(Debug, Clone, PartialEq)]
pub enum Token {
    /// A keyword, a bare name, a number, or a literal such as `x'1f'`.
    Word(String),
    Name(String),
    Text(String),
    Symbol(char),
}

pub fn quote_text(text: &str) -> String {
    format!(
        "'{}'",
        text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\0").replace('\n', "\\n").replace('\r', "\\r")
    )
}

/// A token, and whether white space comes before it.
type Spaced = (Token, bool);

pub fn tokenize(mut sql: &str, sql_mode: u64) -> Vec<Spaced> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_$".contains(c) || !c.is_ascii();
    let mut tokens = Vec::new();
    let mut spaced = false;
    let mut in_code_comment = false;
    while let Some(first) = sql.chars().next() {
        let after = |end: &str| sql[1..].split_once(end).map_or("", |(_, rest)| rest);
        let (token, rest) = match first {
            _ if first.is_ascii_whitespace() => (None, &sql[1..]),
            '#' => (None, after("\n")),
            '-' if sql.starts_with("--") && sql[2..].chars().next().is_none_or(|c| c <= ' ') => (None, after("\n")),
            // The server blanks the mark of those that it did not run.
            '/' if sql.starts_with("/*!") || sql.starts_with("/*M!") => {
                in_code_comment = true;
                (None, after("!").trim_start_matches(|c: char| c.is_ascii_digit()))
            }
            '/' if sql.starts_with("/*") => (None, sql[2..].split_once("*/").map_or("", |(_, rest)| rest)),
            '*' if in_code_comment && sql.starts_with("*/") => {
                in_code_comment = false;
                (None, &sql[2..])
            }
            '`' | '"' | '\'' => {
                let is_name = first == '`' || (first == '"' && sql_mode & ANSI_QUOTES != 0);
                let (text, rest) =
                    super::unquote_with(sql, !is_name && sql_mode & NO_BACKSLASH_ESCAPES == 0).unwrap_or_default();
                (Some(if is_name { Token::Name(text) } else { Token::Text(text) }), rest)
            }
            _ if is_word(first) => {
                let (word, rest) = sql.split_at(sql.find(|c| !is_word(c)).unwrap_or(sql.len()));
                (Some(Token::Word(word.to_owned())), rest)
            }
            _ => (Some(Token::Symbol(first)), &sql[1..]),
        };
        let is_gap = token.is_none();
        tokens.extend(token.map(|token| (token, spaced)));
        sql = rest;
        spaced = is_gap;
    }
    tokens
}

/// Whether the SQL has this name outside its strings.
pub fn mentions(sql: &str, name: &str) -> bool {
    let is_it = |(token, _): &Spaced| matches!(token, Token::Word(own) | Token::Name(own) if own.to_lowercase() == name.to_lowercase());
    tokenize(sql, 0).iter().any(is_it)
}

/// Replaces each name that follows `keyword`. None if `respell` changes none.
pub fn respell_words(sql: &str, keyword: &str, respell: impl Fn(&str) -> Option<String>) -> Option<String> {
    let mut tokens = tokenize(sql, 0);
    let mut is_changed = false;
    let mut is_next = false;
    for (token, _) in tokens.iter_mut().filter(|(token, _)| *token != Token::Symbol('=')) {
        if let (Token::Word(name) | Token::Name(name), true) = (&mut *token, is_next)
            && let Some(other) = respell(name)
        {
            *name = other;
            is_changed = true;
        }
        is_next = matches!(token, Token::Word(word) if word.eq_ignore_ascii_case(keyword));
    }
    is_changed.then(|| Cursor(&tokens).sql())
}

#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [Spaced]);

/// It quotes nothing, since a statement may hold a password.
pub fn unknown_syntax() -> Error {
    Error::data("the statement has a form that Weir does not know")
}

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn peek(&self) -> Option<&'a Token> {
        self.0.first().map(|(token, _)| token)
    }

    pub fn next(&mut self) -> Option<&'a Token> {
        self.0.split_off_first().map(|(token, _)| token)
    }

    /// Passes the words, which have spaces between them, if they come next.
    pub fn eat(&mut self, words: &str) -> bool {
        let mut ahead = *self;
        let matches = words
            .split(' ')
            .all(|word| matches!(ahead.next(), Some(Token::Word(own)) if own.eq_ignore_ascii_case(word)));
        *self = if matches { ahead } else { *self };
        matches
    }

    pub fn eat_any<'w>(&mut self, choices: &[&'w str]) -> Option<&'w str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    pub fn is_at(&self, choices: &[&str]) -> bool {
        self.clone().eat_any(choices).is_some()
    }

    pub fn eat_symbol(&mut self, symbol: char) -> bool {
        self.peek() == Some(&Token::Symbol(symbol)) && self.next().is_some()
    }

    pub fn name(&mut self) -> Result<String> {
        match self.next() {
            Some(Token::Word(name) | Token::Name(name) | Token::Text(name)) => Ok(name.clone()),
            _ => Err(unknown_syntax()),
        }
    }

    pub fn table(&mut self, database: &str) -> Result<TableName> {
        let first = self.name()?;
        Ok(if self.eat_symbol('.') { TableName::new(first, self.name()?) } else { TableName::new(database, first) })
    }

    /// Passes one token, or all from an opening bracket to its closing one.
    pub fn item(&mut self) -> Self {
        let start = self.0;
        let mut depth = 0;
        while let Some(token) = self.next() {
            depth += i32::from(*token == Token::Symbol('(')) - i32::from(*token == Token::Symbol(')'));
            if depth <= 0 {
                break;
            }
        }
        self.since(start)
    }

    /// What has been passed since the cursor had these tokens.
    pub fn since(&self, start: &'a [Spaced]) -> Self {
        Self(&start[..start.len() - self.0.len()])
    }

    /// Passes brackets if they come next, and returns what is in them.
    pub fn brackets(&mut self) -> Option<Self> {
        (self.peek() == Some(&Token::Symbol('(')))
            .then(|| self.item())
            .and_then(|item| item.0.get(1..item.0.len() - 1))
            .map(Self)
    }

    /// The rest, cut at each comma outside brackets.
    pub fn list(mut self) -> Vec<Self> {
        let mut items = Vec::new();
        while !self.is_empty() {
            let start = self.0;
            while !matches!(self.peek(), None | Some(Token::Symbol(',' | ';'))) {
                self.item();
            }
            items.push(self.since(start));
            self.next();
        }
        items
    }

    /// The rest as SQL that means the same in the default mode.
    pub fn sql(&self) -> String {
        let spell = |(token, spaced): &Spaced| {
            let text = match token {
                Token::Word(word) => word.clone(),
                Token::Name(name) => quote(name),
                Token::Text(text) => quote_text(text),
                Token::Symbol(symbol) => symbol.to_string(),
            };
            if *spaced { format!(" {text}") } else { text }
        };
        self.0.iter().map(spell).collect::<String>().trim_start().to_owned()
    }
}
