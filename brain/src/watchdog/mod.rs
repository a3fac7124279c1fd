//! The Watchdog: code checks and a model's reviews become incidents, each with one alert and a few remedies.
//!
//! It needs only the database, and without that it still alerts.

mod alerts;
mod checks;
mod remedy;
mod repeats;
mod review;
pub mod why;

use std::{convert::Infallible, num::NonZeroU16, sync::Arc, time::Duration};

pub use alerts::Alerts;
use checks::Checks;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    brain::Brain,
    error::Result,
    replica::warn,
    settings::duration,
    states::IncidentKind,
    store::{
        incidents::{self, Finding},
        replicas,
    },
};

pub const PASS_DEADLINE: Duration = Duration::from_secs(30);
/// A session that goes wrong again within this is still the same incident, and gets the next remedy.
const SESSION_RELAPSE: Duration = Duration::from_secs(3600);

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "duration")]
    pub interval: Duration,
    /// Without any replica, or without the database.
    #[serde(deserialize_with = "duration")]
    down_after: Duration,
    /// For one step of the Router or an Assessor.
    #[serde(deserialize_with = "duration")]
    hung_after: Duration,
    /// For a trigger, a post or a source.
    #[serde(deserialize_with = "duration")]
    overdue_after: Duration,
    #[serde(deserialize_with = "duration")]
    cooldown: Duration,
    #[serde(deserialize_with = "duration")]
    review_every: Duration,
    review_steps: NonZeroU16,
    /// For each space and day. 0 turns reviews off.
    review_tokens: u32,
}

impl Default for Settings {
    fn default() -> Self {
        let minutes = |count: u64| Duration::from_secs(60 * count);
        Self {
            interval: Duration::from_secs(10),
            down_after: Duration::from_secs(30),
            hung_after: minutes(3),
            overdue_after: minutes(10),
            cooldown: minutes(5),
            review_every: minutes(10),
            review_steps: 20.try_into().expect("not zero"),
            review_tokens: 500_000,
        }
    }
}

impl Finding {
    fn general(kind: IncidentKind, subject: &str, summary: String, evidence: String) -> Self {
        Self { kind, subject: subject.into(), session: None, ticket: None, summary, evidence }
    }
}

/// A time without the database, which cannot be kept in it.
#[derive(Default)]
pub struct Outage {
    since: Option<Instant>,
    told: Option<Finding>,
}

impl Outage {
    pub async fn goes_on(&mut self, settings: &Settings, alerts: &Alerts, error: &str) {
        if self.since.is_none() {
            tracing::warn!("the Watchdog cannot use the database: {error}");
        }
        if self.since.get_or_insert_with(Instant::now).elapsed() >= settings.down_after && self.told.is_none() {
            let time = humantime::format_duration(settings.down_after);
            let summary = format!("The Watchdog has been unable to use the database for {time}. Its log says why.");
            if alerts.send(&summary).await {
                self.told = Some(Finding::general(IncidentKind::DatabaseDown, "database", summary, error.into()));
            }
        }
    }

    async fn ends(&mut self, brain: &Brain) -> Result<()> {
        if let Some(finding) = &self.told {
            let mut tx = brain.db.begin().await?;
            let id = incidents::raise(&mut tx, finding, 0.0).await?;
            incidents::mark_alerted(&mut tx, id).await?;
            tx.commit().await?;
        }
        *self = Self::default();
        Ok(())
    }
}

/// Checks, alerts and reviews each keep their own pace, so that a slow model or webhook delays no check.
pub async fn run(brain: Arc<Brain>, mut outage: Outage) -> Infallible {
    let settings = &brain.watchdog;
    let checking = async {
        let mut checks = Checks::default();
        loop {
            let pass = async {
                pass(&brain, &mut checks).await?;
                outage.ends(&brain).await
            };
            let result = timeout(PASS_DEADLINE, pass).await.unwrap_or(Err(sqlx::Error::PoolTimedOut.into()));
            if let Err(error) = result {
                brain.db.renew();
                checks = Checks::default();
                outage.goes_on(settings, &brain.alerts, &error.to_string()).await;
            }
            sleep(settings.interval).await;
        }
    };
    let alerting = async {
        loop {
            if let Ok(Err(error)) = timeout(PASS_DEADLINE, alerts::send_due(&brain)).await {
                tracing::debug!("cannot look for alerts: {error}");
            }
            sleep(settings.interval.min(Duration::from_secs(2))).await;
        }
    };
    let reviewing = async {
        loop {
            sleep(settings.interval).await;
            if let Ok(Err(error)) = timeout(review::PASS_DEADLINE, review::pass(&brain)).await {
                tracing::debug!("cannot review for now: {error}");
            }
        }
    };
    tokio::select! {
        never = checking => never,
        never = alerting => never,
        never = reviewing => never,
    }
}

async fn pass(brain: &Brain, checks: &mut Checks) -> Result<()> {
    let settings = &brain.watchdog;
    let findings = checks.run(brain, &mut *brain.db.conn().await?).await?;
    let mut open = Vec::new();
    for finding in &findings {
        let incident = match finding.session {
            Some(session) => warn("a remedy", remedy::treat(brain, finding, session).await),
            None => None,
        };
        open.push(match incident {
            Some(incident) => incident,
            None => raise(brain, &mut *brain.db.conn().await?, finding).await?,
        });
    }
    let mut conn = brain.db.conn().await?;
    if findings.iter().any(|finding| finding.session.is_some()) {
        replicas::notify(&mut conn, "watchdog").await?;
    }
    let due_in = (settings.interval * 3).max(PASS_DEADLINE * 2);
    Ok(incidents::clear_all_but(&mut conn, &open, due_in.as_secs_f64()).await?)
}

async fn raise(brain: &Brain, conn: &mut crate::store::Conn, finding: &Finding) -> Result<i64> {
    let relapse = if finding.session.is_some() { SESSION_RELAPSE } else { Duration::ZERO };
    Ok(incidents::raise(conn, finding, relapse.max(brain.watchdog.cooldown).as_secs_f64()).await?)
}

/// A replica's part: it reports a Watchdog that is not there.
pub async fn report_if_missing(brain: &Brain) -> Result<()> {
    let mut conn = brain.db.conn().await?;
    let presence = incidents::presence(&mut conn).await?;
    if !presence.missing {
        return Ok(());
    }
    let summary = "No Watchdog is running, so nothing that hangs or loops will be noticed. Start `brain watchdog`.";
    let evidence = presence.seen_at.map_or("None has ever run.".into(), |time| format!("It last ran at {time}."));
    raise(brain, &mut conn, &Finding::general(IncidentKind::WatchdogMissing, "watchdog", summary.into(), evidence))
        .await?;
    drop(conn);
    alerts::send_due(brain).await
}
