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

/// A fault, with a message for the user that names its cause.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    /// Decides whether the host tries again, and its exit code.
    pub class: ErrorClass,
    /// Shown to the user and logged, so it should hold no cell value.
    pub message: String,
}

/// The result of a connector's calls. After an error, the host drops the instance.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// For a class that is known only at run time. Each class also has a function of its own.
    pub fn new(class: ErrorClass, message: impl Display) -> Self {
        Self { class, message: message.to_string() }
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

    /// Names the table, file or stage in which the fault arose.
    #[must_use]
    pub fn within(self, place: impl Display) -> Self {
        Self { class: self.class, message: format!("{place}: {}", self.message) }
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

impl std::error::Error for Error {}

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
