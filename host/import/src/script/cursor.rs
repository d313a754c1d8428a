//! Walks through one statement's tokens.

use crate::sql_text::Token;

pub struct Cursor<'a> {
    rest: &'a [Token<'a>],
    last_line: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(tokens: &'a [Token<'a>]) -> Self {
        Self { rest: tokens, last_line: tokens.last().map_or(1, |token| token.line) }
    }

    pub fn rest(&self) -> &'a [Token<'a>] {
        self.rest
    }

    pub fn fault(&self, cause: &str) -> String {
        format!("line {}: {cause}", self.rest.first().map_or(self.last_line, |token| token.line))
    }

    /// Moves past these words, if they all come next.
    pub fn skip(&mut self, words: &str) -> bool {
        let count = words.split(' ').count();
        let matches = self.rest.len() >= count && words.split(' ').zip(self.rest).all(|(word, token)| token.is(word));
        self.rest = &self.rest[if matches { count } else { 0 }..];
        matches
    }

    pub fn expect(&mut self, words: &str) -> Result<(), String> {
        self.skip(words).then_some(()).ok_or_else(|| self.fault(&format!("{} should come here", words.to_uppercase())))
    }

    pub fn expect_end(&self) -> Result<(), String> {
        self.rest
            .is_empty()
            .then_some(())
            .ok_or_else(|| self.fault("Weir does not know what follows here: a comma or a semicolon may be missing"))
    }

    fn next(&mut self, what: &str, read: fn(&Token<'a>) -> Option<String>) -> Result<String, String> {
        let text = self.rest.first().and_then(read).ok_or_else(|| self.fault(&format!("{what} should come here")))?;
        self.rest = &self.rest[1..];
        Ok(text)
    }

    pub fn name(&mut self) -> Result<String, String> {
        self.next("a name", Token::name)
    }

    pub fn string(&mut self) -> Result<String, String> {
        self.next("a text in single quotes", Token::string)
    }

    /// All of `'key' = 'value'`.
    pub fn assignment(&mut self) -> Result<(String, String), String> {
        let key = self.string()?;
        let value = self.expect("=").and_then(|()| self.string())?;
        self.expect_end().map(|()| (key, value))
    }

    /// As `assignment`, but Flink's client also takes it without quotes.
    pub fn setting(&mut self) -> Result<(String, String), String> {
        let text = |tokens: &[Token]| match tokens {
            [only] if let Some(text) = only.string() => text,
            _ => crate::sql_text::spelled(tokens),
        };
        let key = text(self.until(&["="]));
        self.expect("=").map(|()| (key, text(self.until(&[]))))
    }

    /// Moves past the tokens before the first of these words that is outside a nested type.
    pub fn until(&mut self, words: &[&str]) -> &'a [Token<'a>] {
        let mut depth = 0;
        let is_nested =
            self.rest.first().is_some_and(|first| ["row", "array", "map"].iter().any(|kind| first.is(kind)));
        let goes_on = |token: &&Token| {
            depth += i32::from(is_nested && (token.is("<") || token.is("(")))
                - i32::from(is_nested && (token.is(">") || token.is(")")));
            depth > 0 || !words.iter().any(|word| token.is(word))
        };
        let count = self.rest.iter().take_while(goes_on).count();
        let passed;
        (passed, self.rest) = self.rest.split_at(count);
        passed
    }

    /// Moves past a pair of parentheses, if one comes next, and returns what it holds.
    pub fn parenthesised(&mut self) -> Option<&'a [Token<'a>]> {
        let mut depth = 0;
        let closes = |token: &Token| {
            depth += i32::from(token.is("(")) - i32::from(token.is(")"));
            depth == 0
        };
        let end = self.rest.iter().position(closes).filter(|_| self.rest[0].is("("))?;
        let inner = &self.rest[1..end];
        self.rest = &self.rest[end + 1..];
        Some(inner)
    }
}
