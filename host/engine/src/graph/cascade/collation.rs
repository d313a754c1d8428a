//! Compares a child's text with its parent's, as far as that is certain without the source's own tables.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;
use weir_contract::cascade::Collation;

/// A text that all share which may be equal.
pub fn fold(text: &str, collation: Option<&Collation>) -> String {
    let Some(collation) = collation else { return text.to_owned() };
    let mut folded = text.to_owned();
    if collation.ignores_accents && !text.is_ascii() {
        folded = text.nfkd().filter(|character| !is_combining_mark(*character)).collect();
    }
    if collation.ignores_case {
        // By way of capitals, so that ß meets ss.
        folded = folded.to_uppercase().to_lowercase();
    }
    if collation.ignores_accents && !folded.is_ascii() {
        folded = folded.chars().map(plain_letter).collect();
    }
    if collation.pads {
        folded.truncate(folded.trim_end_matches(' ').len());
    }
    folded
}

/// Unicode's collations take these for variants, though they do not decompose.
fn plain_letter(letter: char) -> String {
    match letter {
        'ł' => "l".into(),
        'ø' => "o".into(),
        'đ' | 'ð' => "d".into(),
        'ħ' => "h".into(),
        'æ' => "ae".into(),
        'œ' => "oe".into(),
        // Katakana, as hiragana.
        'ァ'..='ヶ' => char::from_u32(u32::from(letter) - 0x60).into_iter().collect(),
        other => other.into(),
    }
}

/// Whether two texts with the same fold are equal under every collation of this kind.
pub fn are_surely_equal(one: &str, other: &str, collation: Option<&Collation>) -> bool {
    let is_plain =
        |character: char| character.is_ascii() && !(collation.is_some_and(is_turkish) && "iI".contains(character));
    let are_alike = |(one, other): (char, char)| one == other || (is_plain(one) && is_plain(other));
    let one = one.trim_end_matches(' ');
    let other = other.trim_end_matches(' ');
    one.len() == other.len() && one.chars().zip(other.chars()).all(are_alike)
}

/// There, I is not the capital of i.
fn is_turkish(collation: &Collation) -> bool {
    collation.name.contains("turkish") || collation.name.contains("_tr_")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// None if the texts differ, and else whether that they are equal is certain.
    fn compare(name: &str, one: &str, other: &str) -> Option<bool> {
        let is_blind = name.ends_with("_ci");
        let pads = !name.contains("0900");
        let collation = Some(&Collation { name: name.into(), ignores_case: is_blind, ignores_accents: is_blind, pads });
        (fold(one, collation) == fold(other, collation)).then(|| are_surely_equal(one, other, collation))
    }

    #[test]
    fn case_and_spaces_count_as_the_collation_says() {
        assert_eq!(compare("utf8mb4_general_ci", "北京-ab ", "北京-AB"), Some(true));
        assert_eq!(compare("utf8mb4_0900_ai_ci", "ab ", "AB"), None);
        assert_eq!(compare("utf8mb4_bin", "ab ", "ab"), Some(true));
        assert_eq!(compare("utf8mb4_bin", "ab", "AB"), None);
    }

    #[test]
    fn what_differs_between_collations_is_never_certain() {
        for (one, other) in [("a", "ä"), ("ss", "ß"), ("A", "Ａ"), ("ハ", "パ")] {
            assert_eq!(compare("utf8mb4_general_ci", one, other), Some(false), "{other}");
        }
        assert_eq!(compare("utf8mb4_turkish_ci", "i", "I"), Some(false));
    }
}
