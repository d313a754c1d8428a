use std::fmt::{self, Display};

/// What went wrong, which decides whether the host tries again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorClass {
    /// The job, a credential or a privilege is wrong.
    Config,
    /// Trying again from the last checkpoint may work.
    Transient,
    /// Data that can't be carried, and can't be set aside as one row.
    Data,
    /// The source no longer has what the checkpoint points to.
    PositionLost,
    /// A newer process owns the job.
    Fenced,
    /// Anything else.
    Internal,
}

/// Tells one fault from the others of its class, for code that can recover from just that one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ErrorCode(pub &'static str);

/// A fault, with a message for the user that names its cause.
///
/// Only its class and its message cross the boundary between a connector and the host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    /// Decides whether the host tries again, and its exit code.
    pub class: ErrorClass,
    /// Shown to the user and logged, so it should hold no cell value. It includes the messages of its causes.
    pub message: String,
    /// Boxed, since results are on every hot path.
    details: Option<Box<Details>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Details {
    code: Option<ErrorCode>,
    key: Option<String>,
    cause: Option<Error>,
}

/// The result of a connector's calls. After an error, the host drops the instance.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// For a class that is known only at run time. Each class also has a function of its own.
    pub fn new(class: ErrorClass, message: impl Display) -> Self {
        Self { class, message: message.to_string(), details: None }
    }

    /// The job, a credential or a privilege is wrong, and the user must change it.
    pub fn config(message: impl Display) -> Self {
        Self::new(ErrorClass::Config, message)
    }

    /// Trying again may work. Return this and do not retry: the host goes back to the last checkpoint.
    pub fn transient(message: impl Display) -> Self {
        Self::new(ErrorClass::Transient, message)
    }

    /// Data that can't be carried, and can't be set aside as one rejected row.
    pub fn data(message: impl Display) -> Self {
        Self::new(ErrorClass::Data, message)
    }

    /// The source no longer has what the checkpoint points to, as when its log was purged.
    pub fn position_lost(message: impl Display) -> Self {
        Self::new(ErrorClass::PositionLost, message)
    }

    /// A newer process owns the job, so this one must stop.
    pub fn fenced(message: impl Display) -> Self {
        Self::new(ErrorClass::Fenced, message)
    }

    /// A fault of no other class, such as a bug or a broken contract.
    pub fn internal(message: impl Display) -> Self {
        Self::new(ErrorClass::Internal, message)
    }

    /// Names the table, file or stage in which the fault arose. The result has this error as its cause.
    #[must_use]
    pub fn within(self, place: impl Display) -> Self {
        Self::new(self.class, place).caused_by(self)
    }

    /// Appends the message of the error that led to this one, and keeps that error as its cause.
    #[must_use]
    pub fn caused_by(mut self, cause: Error) -> Self {
        self.message = format!("{}: {}", self.message, cause.message);
        self.details.get_or_insert_default().cause = Some(cause);
        self
    }

    /// Marks the fault for a caller that asks with [`Error::has_code`].
    #[must_use]
    pub fn with_code(mut self, code: ErrorCode) -> Self {
        self.details.get_or_insert_default().code = Some(code);
        self
    }

    /// Names the key of the stage that is at fault, such as `client.ca_file`.
    #[must_use]
    pub fn with_key(mut self, key: impl Display) -> Self {
        self.details.get_or_insert_default().key = Some(key.to_string());
        self
    }

    /// Whether this error or one of its causes has the code.
    pub fn has_code(&self, code: ErrorCode) -> bool {
        self.chain().any(|details| details.code == Some(code))
    }

    /// The key that this error or the nearest of its causes names.
    pub fn key(&self) -> Option<&str> {
        self.chain().find_map(|details| details.key.as_deref())
    }

    fn chain(&self) -> impl Iterator<Item = &Details> {
        std::iter::successors(self.details.as_deref(), |details| details.cause.as_ref()?.details.as_deref())
    }

    /// Succeeds if there is no error, and else reports them all, with the class of the first.
    pub fn all(errors: impl IntoIterator<Item = Error>) -> Result<()> {
        let joined = errors.into_iter().reduce(|mut all, next| {
            all.message = format!("{}\n{}", all.message, next.message);
            all
        });
        joined.map_or(Ok(()), Err)
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.details.as_ref()?.cause.as_ref()?)
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::internal(error)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(format!("malformed document: {error}"))
    }
}

impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

/// Recovers an error that passed through `Read` or `Write`; any other comes from a decoder.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error.downcast::<Error>().unwrap_or_else(Self::data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_and_a_key_outlive_the_places_that_are_added() {
        let root = Error::transient("no answer").with_code(ErrorCode("silent")).with_key("client.endpoint");
        let error = root.clone().within("orders").within("the sink");
        assert_eq!(error.message, "the sink: orders: no answer");
        assert_eq!(error.class, ErrorClass::Transient);
        assert!(error.has_code(ErrorCode("silent")) && !error.has_code(ErrorCode("other")));
        assert_eq!(error.key(), Some("client.endpoint"));
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        assert_eq!(causes.last().unwrap().to_string(), root.message);
    }
}
