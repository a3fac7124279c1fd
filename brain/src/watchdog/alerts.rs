//! The Watchdog's own way to an operator: its log, and a webhook that needs neither a replica nor the outbox.

use std::{path::Path, time::Duration};

use anyhow::Context;
use serde_json::json;
use url::Url;

use crate::{
    brain::Brain,
    config::env,
    error::Result,
    net,
    states::Remedy,
    store::incidents::{self, Incident},
};

const DEADLINE: Duration = Duration::from_secs(10);
/// Longer than a try, so that two processes never send one alert at once.
const RETRY_S: f64 = 12.0;

pub struct Alerts {
    /// The URL is a secret.
    webhook: Option<(reqwest::Client, Url)>,
}

impl Alerts {
    pub fn new(ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let Some(url) = env("BRAIN_ALERT_URL") else { return Ok(Self { webhook: None }) };
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("BRAIN_ALERT_URL should be a webhook's URL, beginning with https://")?;
        Ok(Self { webhook: Some((net::client(&url, ca_file)?, url)) })
    }

    pub fn has_webhook(&self) -> bool {
        self.webhook.is_some()
    }

    /// Returns whether it is out.
    pub(super) async fn send(&self, text: &str) -> bool {
        if let Some((http, url)) = &self.webhook {
            let request = http.post(url.clone()).timeout(DEADLINE).json(&json!({"text": format!("Manyhands: {text}")}));
            let problem = match request.send().await {
                Ok(response) if response.status().is_success() => None,
                Ok(response) => Some(format!("it answered {}", response.status())),
                Err(error) => Some(format!("{:#}", anyhow::Error::new(error.without_url()))),
            };
            if let Some(problem) = problem {
                tracing::error!("an alert did not reach BRAIN_ALERT_URL ({problem}), and will be sent again: {text}");
                return false;
            }
        }
        tracing::error!("alert: {text}");
        true
    }
}

pub async fn send_due(brain: &Brain) -> Result<()> {
    loop {
        let Some(incident) = incidents::take_alert(&mut *brain.db.conn().await?, RETRY_S).await? else { return Ok(()) };
        if !brain.alerts.send(&text(&incident)).await {
            return Ok(());
        }
        incidents::mark_alerted(&mut *brain.db.conn().await?, incident.id).await?;
    }
}

fn text(incident: &Incident) -> String {
    let done = incident.actions.last().map_or("", |action| match action.remedy {
        Remedy::Nudge => " It has been nudged.",
        Remedy::Restart => " It has been restarted.",
        Remedy::Park => " Its ticket has been parked.",
    });
    let subject = incident.ticket.map(String::from).or(incident.session.map(String::from));
    let more = subject.map_or("brain incidents".into(), |id| format!("brain why {id}"));
    format!("{}{done} See `{more}`.", incident.summary)
}
