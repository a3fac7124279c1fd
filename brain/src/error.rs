//! What can go wrong in the domain. HTTP turns these into statuses, and the loop into tool results.

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The caller asked for something wrong. The text says what to do instead.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    /// The session cannot go on here and now: its lease or its machine is gone. Nothing is wrong with it.
    #[error("interrupted")]
    Interrupted,
    #[error("the database failed: {0}")]
    Store(#[from] sqlx::Error),
    #[error("{0:#}")]
    Internal(#[from] anyhow::Error),
}

impl Error {
    /// Whether it says nothing about the work that met it, which can just be tried again.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Store(error) if crate::store::is_outage(error))
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The same words whether it does not exist or lies out of the caller's sight.
pub fn not_found(what: impl Display) -> Error {
    Error::NotFound(format!("{what} was not found"))
}

/// Returns `Error::Refused`.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::error::Error::Refused(format!($($message)*)))
    };
}
pub(crate) use refuse;
