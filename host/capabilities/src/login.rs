//! The user and password of a URL.

use percent_encoding::percent_decode_str;

pub(crate) struct Login<'a> {
    pub user: String,
    pub password: Option<String>,
    /// The rest of the URL.
    pub place: &'a str,
}

/// Text that is no valid encoding stays as it is.
pub(crate) fn decode(part: &str) -> String {
    percent_decode_str(part).decode_utf8().map_or_else(|_| part.to_owned(), Into::into)
}

impl<'a> Login<'a> {
    /// Reads what follows `://`. The last `@` ends the password, so that it may hold any character.
    pub fn split(text: &'a str) -> Self {
        let (login, place) = text.rsplit_once('@').unwrap_or(("", text));
        let (user, password) = login.split_once(':').map_or((login, None), |(user, password)| (user, Some(password)));
        Self { user: decode(user), password: password.map(decode), place }
    }
}
