//! How a call to a service fails, which decides whether and when it is made again.

use std::time::Duration;

use crate::{
    error::Error,
    mask::mask,
    text::{Text, headline},
};

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// A rate limit. It is waited out, however often it comes.
    #[error("the service's rate limit is reached; going on in {}", humantime::format_duration(whole_seconds(*.0)))]
    Wait(Duration),
    /// An outage, a lost answer or a refused credential. The call may have had its effect, and is tried again.
    #[error("{0}")]
    Passing(String),
    /// The service refuses this very request, and would again.
    #[error("{0}")]
    Final(String),
}

fn whole_seconds(time: Duration) -> Duration {
    Duration::from_secs(time.as_secs().max(1))
}

impl Fault {
    /// How long to wait after it has been tried `attempts` times.
    pub(super) fn pause(&self, attempts: i32) -> Duration {
        const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
        const LONGEST_WAIT: Duration = Duration::from_secs(2 * 3600);
        match self {
            Self::Wait(time) => (*time).min(LONGEST_WAIT),
            _ => Duration::from_millis(250 << attempts.clamp(1, 12)).min(LONGEST_BACKOFF),
        }
    }

    /// As it is stored and shown.
    pub fn line(&self) -> String {
        Text::from(headline(&mask(&self.to_string()), 600)).into()
    }
}

/// Bounds a call, and keeps a panic in one source from ending anything else.
pub async fn guarded<T>(limit: Duration, call: super::Call<'_, T>) -> Result<T, Fault> {
    let call = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(call));
    match tokio::time::timeout(limit, call).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(Fault::Passing("the source's code panicked; the brain's log says where".into())),
        Err(_) => Err(Fault::Passing(format!("the service did not answer in {} seconds", limit.as_secs()))),
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(why) | Error::Forbidden(why) | Error::NotFound(why) => Self::Final(why),
            other => Self::Passing(other.to_string()),
        }
    }
}

impl From<sqlx::Error> for Fault {
    fn from(error: sqlx::Error) -> Self {
        Error::Store(error).into()
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::Passing(format!("{error:#}"))
    }
}

/// The URL is left out, since it may be signed.
impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let host = error.url().and_then(|url| url.host_str()).unwrap_or("the service").to_owned();
        anyhow::Error::new(error.without_url()).context(format!("cannot reach {host}")).into()
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Passing(format!("the service's answer is not the JSON expected: {error}"))
    }
}
