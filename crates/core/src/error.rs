//! One error type, sorted by what the caller does next.

use std::fmt::Display;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The message with which a view fails when its reader has gone, as `head` does. That ends a run quietly.
pub const OUTPUT_CLOSED: &str = "standard output was closed";

/// What the caller should do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// An end is away or busy. Back off, claim again and go on.
    Outage,
    /// Waiting will not help, but the run is safe to repeat once the cause is gone.
    Failed,
    /// The command or its settings are wrong.
    Usage,
    /// A newer run owns the pipeline.
    Fenced,
    /// An end is not what the stored position describes.
    Changed,
    /// A record can't be read or stored as it is.
    BadRecord,
}

impl ErrorKind {
    /// The status with which the command exits.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Outage | Self::Failed => 1,
            Self::Usage => 2,
            Self::Fenced => 3,
            Self::Changed => 4,
            Self::BadRecord => 5,
        }
    }
}

/// What happened and where, and what to type next. Neither part may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What the caller should do.
    pub kind: ErrorKind,
    /// What happened and where, starting in lower case, with the cause.
    pub message: String,
    /// What the user can do about it.
    pub hint: Option<String>,
}

impl Error {
    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), hint: None }
    }

    /// An [`ErrorKind::Outage`].
    pub fn outage(message: impl Display) -> Self {
        Self::new(ErrorKind::Outage, message)
    }

    /// An [`ErrorKind::Failed`].
    pub fn failed(message: impl Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// An [`ErrorKind::Usage`].
    pub fn usage(message: impl Display) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// An [`ErrorKind::Changed`].
    pub fn changed(message: impl Display) -> Self {
        Self::new(ErrorKind::Changed, message)
    }

    /// An [`ErrorKind::BadRecord`].
    pub fn bad_record(message: impl Display) -> Self {
        Self::new(ErrorKind::BadRecord, message)
    }

    /// The error of a run that has been replaced.
    pub fn fenced() -> Self {
        Self::new(ErrorKind::Fenced, "fenced: a newer run took over this pipeline")
            .hint("let the newer run finish; to run two at once, give each its own --name")
    }

    /// Adds what the user can do about it.
    #[must_use]
    pub fn hint(mut self, hint: impl Display) -> Self {
        self.hint = Some(hint.to_string());
        self
    }

    /// Puts the place or the step that failed in front of the message.
    #[must_use]
    pub fn context(mut self, context: impl Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }
}
