use std::{error, fmt, io, sync::Arc};

use arrow_schema::ArrowError;
use serde::{Deserialize, Serialize};

/// The result of anything in blockd that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed, grouped by what the caller should do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Nothing has this name.
    NotFound,
    /// The value did not survive a restart. Put it again, or delete it.
    Lost,
    /// A budget or the file system is full. Nothing was changed.
    StoreFull,
    /// Stored bytes fail their checks.
    Corrupt,
    /// The level asks for more copies than there are daemons.
    NotEnoughReplicas,
    /// The daemon cannot be reached. A write that was in flight may or may not have happened.
    Unavailable,
    /// The call or its input is wrong, and will fail again as it is.
    Invalid,
    /// The operating system refused something.
    Io,
    /// The caller's interrupt check ended a wait.
    Interrupted,
    /// The caller's own function failed. Its error is the [source](std::error::Error::source).
    Function,
}

/// A failure: its kind, and a message that says what failed, why, and what to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    #[serde(skip)]
    source: Option<Arc<BoxError>>,
}

/// What a caller's own function may fail with.
pub type BoxError = Box<dyn error::Error + Send + Sync>;

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    /// An [`ErrorKind::Function`] error. The message says where it happened.
    pub fn function(place: impl Into<String>, source: BoxError) -> Self {
        Self { source: Some(Arc::new(source)), ..Self::new(ErrorKind::Function, place) }
    }

    /// The message, without that of a function's own error.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// An [`ErrorKind::Invalid`] error.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An [`ErrorKind::Corrupt`] error.
    pub fn corrupt(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Corrupt, message)
    }

    /// What the caller should do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.source.as_ref().map_or(Ok(()), |source| write!(f, ": {source}"))
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.message) == (other.kind, &other.message)
    }
}

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        self.source.as_deref().map(|source| &**source as _)
    }
}

// An `Error` keeps its kind on a trip through `Read`, `Write` or a `RecordBatchReader`.

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| {
            let (kind, remedy) = match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    (ErrorKind::StoreFull, ". Free some space on that file system.")
                }
                _ if error.raw_os_error() == Some(libc::EMFILE) => {
                    (ErrorKind::Io, ". Raise `ulimit -n` for this process and for the daemon.")
                }
                _ => (ErrorKind::Io, ""),
            };
            Self::new(kind, format!("{error}{remedy}"))
        })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        io::Error::from(errno).into()
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, source) => source.into(),
            ArrowError::ExternalError(source) => match source.downcast() {
                Ok(ours) => *ours,
                Err(other) => Self::invalid(other.to_string()),
            },
            other => Self::invalid(other.to_string()),
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        Self::ExternalError(Box::new(error))
    }
}

/// Puts "what failed" in front of an error's message, and keeps its kind.
pub trait Context<T> {
    /// On an error, the message becomes `"{what}: {cause}"`.
    fn context<S: fmt::Display>(self, what: impl FnOnce() -> S) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<S: fmt::Display>(self, what: impl FnOnce() -> S) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            Error { message: format!("{}: {}", what(), error.message), ..error }
        })
    }
}
