//! The old tools' `-p`.

/// From ChunJun's `a=1,b=2`, or DataX's `-Da=1 -Db='two words'`.
pub fn parameters(list: &str) -> Option<Vec<(String, String)>> {
    let pairs = match list.trim().strip_prefix("-D") {
        Some(rest) => Vec::from_iter(rest.split(" -D")),
        None => Vec::from_iter(list.split(',')),
    };
    let one = |pair: &str| {
        let (name, value) = pair.trim().split_once('=')?;
        let unquoted = ['\'', '"'].iter().find_map(|quote| value.strip_prefix(*quote)?.strip_suffix(*quote));
        Some((name.to_owned(), unquoted.filter(|_| list.trim().starts_with("-D")).unwrap_or(value).to_owned()))
    };
    pairs.into_iter().map(one).collect()
}
