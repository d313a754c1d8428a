//! Flink CDC's patterns of tables, in which `.` divides the names and `\.` is any character.

const ANY: char = '\u{0}';

fn is_literal(character: char) -> bool {
    character.is_alphanumeric() || "_-. ".contains(character)
}

/// A glob where one says the same.
fn pattern(text: &str) -> String {
    let marked = text.trim().replace("\\.", &ANY.to_string());
    let glob = marked.replace(&format!("{ANY}*"), "\u{1}");
    if glob.chars().all(|character| is_literal(character) || character == '\u{1}') {
        return glob.replace('\u{1}', "*");
    }
    format!("/{}/", marked.replace('.', "\\.").replace(ANY, "."))
}

/// A comma in braces is a part of its pattern.
pub fn patterns(list: &str) -> Vec<String> {
    let mut is_in_braces = false;
    let divides = |character: char| {
        is_in_braces = (is_in_braces || character == '{') && character != '}';
        character == ',' && !is_in_braces
    };
    list.split(divides).filter(|one| !one.trim().is_empty()).map(pattern).collect()
}

/// Whether it is certain that no table matches both.
pub fn are_apart(one: &str, other: &str) -> bool {
    let start = |pattern: &str| match pattern.strip_prefix('/') {
        Some(regex) if regex.contains('|') => String::new(),
        // A quantifier may take back the last character.
        Some(regex) => {
            let plain = regex.replace("\\.", "\u{1}");
            let mut start =
                String::from_iter(plain.chars().take_while(|own| (is_literal(*own) && *own != '.') || *own == '\u{1}'));
            start.pop();
            start.replace('\u{1}', ".")
        }
        None => pattern.split_once('*').map_or(format!("{pattern}{ANY}"), |(start, _)| start.into()),
    };
    let one = start(one);
    let other = start(other);
    !one.starts_with(&other) && !other.starts_with(&one)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_becomes_a_glob_if_it_can() {
        assert_eq!(patterns(r"a.\.*, b.t_[0-9]{1,2}, c.t,d.x\.+"), ["a.*", r"/b\.t_[0-9]{1,2}/", "c.t", r"/d\.x.+/"]);
    }

    #[test]
    fn patterns_are_apart_only_if_that_is_certain() {
        assert!(are_apart("a.t", "a.t2") && are_apart("a.order_*", r"/a\.item_[0-9]/"));
        assert!(
            !are_apart("a.t", "a.t")
                && !are_apart("a.*", "a.t")
                && !are_apart(r"/a\.tx?/", "a.t")
                && !are_apart(r"/b\.t|a\.t/", "a.t")
        );
    }
}
