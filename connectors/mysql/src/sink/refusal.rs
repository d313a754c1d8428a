//! The server's errors that are about one row. Its own messages quote the value, so they are replaced.

use weir_sdk::Error;
use weir_sdk::mysql::Failure;

pub const BAD_CHARACTER: &str = "the value is not valid for the column's type or character set";

/// None if the error or warning is not about a row.
pub fn cause(code: u16) -> Option<&'static str> {
    Some(match code {
        1048 | 1263 => "the column takes no NULL",
        1022 | 1062 | 1586 | 1859 => "another row has the same key or unique value",
        1242 => "another row has the same unique value, or a key that the target takes for equal",
        1264 | 1690 => "the value is out of the column's range",
        1265 | 1406 => "the value is too long for the column, or would be cut",
        1292 | 1367 | 1411 | 1525 => "the value is not valid for the column's type",
        1300 | 1366 | 3854 | 3988 => BAD_CHARACTER,
        1118 => "the row is larger than the table allows",
        1216 | 1217 | 1451 | 1452 => "a foreign key forbids it",
        1365 | 3751..=3753 | 3903..=3907 => "a generated column or index can't be computed from it",
        1416 | 3037 | 3548 | 3616 | 3617 | 3643 | 4079 => "the value is no valid geometry for the column",
        1526 | 1748 => "the table has no partition for it",
        1644 => "a trigger refused it",
        3140 | 3141 | 3144 | 3150..=3152 | 3156 | 3157 => "the value is not JSON that MySQL can store",
        3819 | 4025 => "it breaks a CHECK constraint",
        _ => return None,
    })
}

/// The column that a message names, such as "Data too long for column 'note' at row 1".
pub fn column_in<'a>(message: &str, names: impl Iterator<Item = &'a str>) -> Option<usize> {
    let is_named = |name: &str| {
        let forms = [format!("olumn '{name}'"), format!(".{name}'."), format!(".`{name}` at row")];
        forms.iter().any(|form| message.contains(form))
    };
    names.into_iter().position(is_named)
}

pub fn without_values(failure: Failure) -> Error {
    let index = failure
        .error
        .message
        .rsplit_once(" for key ")
        .map(|(_, index)| format!(", in the key {index}"))
        .unwrap_or_default();
    cause(failure.code).map_or(failure.error, |cause| Error::data(format!("a row was refused: {cause}{index}")))
}
