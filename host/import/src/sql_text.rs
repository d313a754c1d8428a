//! Names and values as SQL, and SQL as tokens that know their place.

const KEYWORDS: &str = "all and array as between by case cast cross current_date current_time default distinct else end except \
                        exists false from full group having in index inner interval into is join key left like limit localtime \
                        map not null offset on or order partition right row select set table then top true union user using \
                        values when where window with";

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_word)
}

pub fn identifier(name: &str) -> String {
    let is_keyword = KEYWORDS.split_whitespace().any(|keyword| keyword.eq_ignore_ascii_case(name));
    if is_plain_name(name) && !is_keyword { name.to_owned() } else { format!("`{}`", name.replace('`', "``")) }
}

pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

#[derive(Clone, Copy)]
pub struct Token<'a> {
    /// As it was written, with any quotes.
    pub text: &'a str,
    pub line: usize,
    /// White space or a comment comes before it.
    is_spaced: bool,
}

impl Token<'_> {
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    fn within(&self, quotes: &[char]) -> Option<String> {
        let quote = self.text.get(..1).filter(|first| first.starts_with(quotes))?;
        Some(self.text[1..self.text.len() - 1].replace(&quote.repeat(2), quote))
    }

    pub fn string(&self) -> Option<String> {
        self.within(&['\''])
    }

    pub fn name(&self) -> Option<String> {
        self.within(&['`', '"']).or_else(|| is_plain_name(self.text).then(|| self.text.to_owned()))
    }
}

fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut length = 0;
    while text[length..].starts_with(quote) {
        length += text[length + 1..].find(quote)? + 2;
    }
    Some(length)
}

pub fn tokens(mut text: &str) -> Result<Vec<Token<'_>>, String> {
    let mut all = Vec::new();
    let mut line = 1;
    let mut is_spaced = false;
    while let Some(first) = text.chars().next() {
        let (length, counts) = match first {
            '-' if text.starts_with("--") => (Some(text.find('\n').unwrap_or(text.len())), false),
            '/' if text.starts_with("/*+") => return Err(format!("line {line}: Weir takes no hints")),
            '/' if text.starts_with("/*") => (text[2..].find("*/").map(|end| end + 4), false),
            '$' if text.starts_with("${") => (text.find('}').map(|end| end + 1), true),
            '\'' | '`' | '"' => (quoted_length(text, first), true),
            _ if is_word(first) => (Some(text.find(|next| !is_word(next)).unwrap_or(text.len())), true),
            _ => (Some(first.len_utf8()), !first.is_whitespace()),
        };
        let (own, rest) =
            text.split_at(length.ok_or_else(|| format!("line {line}: a quote, comment or variable is never closed"))?);
        if counts {
            all.push(Token { text: own, line, is_spaced });
        }
        text = rest;
        line += own.matches('\n').count();
        is_spaced = !counts;
    }
    Ok(all)
}

/// On one line, and without comments. `replace` may spell the token at a place otherwise.
pub fn spelled_with(tokens: &[Token], replace: impl Fn(usize) -> Option<String>) -> String {
    let one = |(place, token): (usize, &Token)| {
        let space = if token.is_spaced && place > 0 { " " } else { "" };
        format!("{space}{}", replace(place).as_deref().unwrap_or(token.text))
    };
    tokens.iter().enumerate().map(one).collect()
}

pub fn spelled(tokens: &[Token]) -> String {
    spelled_with(tokens, |_| None)
}

/// Divides at each `mark` that is outside all brackets, and leaves out empty parts.
pub fn divide<'a, 'text>(tokens: &'a [Token<'text>], mark: &str) -> Vec<&'a [Token<'text>]> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut closers = Vec::new();
    for (place, token) in tokens.iter().enumerate() {
        match token.text {
            "(" => closers.push(")"),
            "[" => closers.push("]"),
            "<" if ["array", "map", "row", "multiset"].iter().any(|kind| place > 0 && tokens[place - 1].is(kind)) => {
                closers.push(">")
            }
            text if closers.last() == Some(&text) => _ = closers.pop(),
            text if text == mark && closers.is_empty() => {
                parts.push(&tokens[start..place]);
                start = place + 1;
            }
            _ => {}
        }
    }
    parts.into_iter().chain([&tokens[start..]]).filter(|part| !part.is_empty()).collect()
}

/// The places at which a query names a table to read.
pub fn table_places(tokens: &[Token]) -> Vec<usize> {
    // FROM also stands inside EXTRACT, SUBSTRING, TRIM and IS DISTINCT FROM.
    let mut places = Vec::new();
    let mut selects = vec![false];
    for (place, token) in tokens.iter().enumerate() {
        let names_table = (token.is("from") || token.is("join")) && !(place > 0 && tokens[place - 1].is("distinct"));
        match selects.last_mut() {
            _ if token.is("(") => selects.push(false),
            _ if token.is(")") => _ = selects.pop(),
            Some(is_select) if token.is("select") => *is_select = true,
            Some(true) if names_table && tokens.get(place + 1).and_then(Token::name).is_some() => {
                places.push(place + 1)
            }
            _ => {}
        }
    }
    places
}

/// The query, with the SQL of `instead` in place of each table for which that gives any. The table's name stays as an alias.
pub fn with_tables(tokens: &[Token], instead: impl Fn(&str) -> Option<String>) -> String {
    let places = table_places(tokens);
    spelled_with(tokens, |place| {
        let name = tokens[place].name().filter(|_| places.contains(&place))?;
        let is_used = |pair: &[Token]| pair[0].name().as_ref() == Some(&name) && pair[1].is(".");
        let is_alias = |next: &Token| {
            next.is("as") || next.name().is_some_and(|word| identifier(&word) == word || word != next.text)
        };
        let needs_alias = tokens.windows(2).any(is_used) && !tokens.get(place + 1).is_some_and(is_alias);
        instead(&name).map(|sql| if needs_alias { format!("{sql} AS {}", tokens[place].text) } else { sql })
    })
}

/// Leaves out each FOR SYSTEM_TIME AS OF with its column or PROCTIME().
pub fn without_system_time<'text>(mut tokens: &[Token<'text>]) -> Vec<Token<'text>> {
    let mut kept = Vec::new();
    while let Some((first, others)) = tokens.split_first() {
        let is_clause = tokens.len() > 4
            && ["for", "system_time", "as", "of"].iter().zip(tokens).all(|(word, token)| token.is(word));
        tokens = match tokens.get(5..).filter(|_| is_clause) {
            Some([next, _, rest @ ..]) if next.is(".") || next.is("(") => rest,
            Some(rest) => rest,
            None => {
                kept.push(*first);
                others
            }
        };
    }
    kept
}
