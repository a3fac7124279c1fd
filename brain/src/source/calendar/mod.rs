//! An iCalendar feed, whose events become triggers a set time before they begin.

mod feed;
mod occurrences;
mod series;
mod syntax;
mod zones;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context;
use chrono::TimeDelta;
use feed::{Copy, Feed};
use jiff::tz::TimeZone;
use occurrences::{Found, Occurrence};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Built, Call, Channel, Event, Fault, Kind, Outgoing, Part, Port, Revision, Settings, Source};
use crate::{
    policy::Zone,
    states::Sender,
    store::{self, Time},
    text::headline,
};

pub const KIND: Kind = Kind { name: "calendar", channel: Channel::WriteUp, build };

const CURSOR: &str = "progress";
/// An event that began while no replica was up still counts for this long.
const LATEST: TimeDelta = TimeDelta::days(1);

struct Calendar {
    feed: Feed,
    lead: Duration,
    poll: Duration,
    /// For times that name no zone, in a feed that names none either.
    zone: TimeZone,
}

#[derive(Serialize, Deserialize)]
struct Progress {
    through: Time,
    /// The triggers' keys of the events that were told of and have not begun, and when they begin.
    told: BTreeMap<String, Time>,
}

fn build(settings: &Settings) -> Built {
    // Whoever has the address of a private calendar can read it.
    let Some(url) = settings.secret("url")? else { return Ok(None) };
    let url = feed::address(&url).context("BRAIN_CALENDAR_URL should begin with https:// or webcal://")?;
    let zone = settings.parsed("timezone", "UTC", |name| Zone::try_from(name.to_owned()))?;
    Ok(Some(Arc::new(Calendar {
        feed: Feed { client: settings.client(&url)?, url },
        lead: settings.duration("lead", "15m")?,
        poll: settings.duration("poll", "5m")?,
        zone: TimeZone::get(&zone)?,
    })))
}

/// A moved event is another trigger. An edit of a message never seen stands for that message.
fn event(occurrence: &Occurrence) -> Event {
    let Occurrence { uid, summary, start, text } = occurrence;
    let start = start.format("%Y-%m-%dT%H:%M:%SZ");
    let key = format!("{} {start}", hex::encode(&Sha256::digest(uid)[..16]));
    let message = Event::message(key, format!("{}/{start}", headline(summary, 50)), KIND.name.into(), text.clone());
    Event { sender: Sender::Service, kind: "event".into(), revision: Revision::Edit, ..message }
}

impl Calendar {
    async fn between(&self, copy: &Copy, from: Time, to: Time) -> Result<Found, Fault> {
        let (calendar, zone) = (copy.calendar.clone(), self.zone.clone());
        let found = tokio::task::spawn_blocking(move || occurrences::between(&calendar, &zone, from, to)).await;
        Ok(found.context("the calendar's events cannot be worked out")?)
    }

    /// Stores what is due. Returns how long nothing more will be, and what is wrong with any event.
    async fn tell(&self, port: &Port, copy: &Copy) -> Result<(Duration, Option<String>), Fault> {
        let now = store::now(&mut *port.brain.db.conn().await?).await?;
        let before = port.cursor(CURSOR).await?.unwrap_or(Progress { through: now, told: BTreeMap::new() });
        let from = before.through.clamp(now - LATEST, now);
        let Found { occurrences, trouble } = self.between(copy, from, now + self.lead + self.poll).await?;
        let (due, later): (Vec<_>, Vec<_>) = occurrences.iter().partition(|it| it.start <= now + self.lead);

        let mut told = BTreeMap::new();
        for occurrence in due {
            let event = event(occurrence);
            told.extend((occurrence.start > now).then(|| (event.key.clone(), occurrence.start)));
            port.receive(event).await?;
        }
        for (key, start) in before.told {
            if now < start && start <= now + self.lead && !told.contains_key(&key) {
                let gone = Event::message(key, String::new(), KIND.name.into(), String::new());
                port.receive(Event { sender: Sender::Service, revision: Revision::Deletion, ..gone }).await?;
            }
        }
        port.set_cursor(CURSOR, &Progress { through: now, told }).await?;
        let next = later.iter().filter_map(|it| (it.start - self.lead - now).to_std().ok()).min();
        Ok((next.unwrap_or(self.poll), trouble))
    }
}

impl Source for Calendar {
    fn check(&self) -> Call<'_, String> {
        Box::pin(async move {
            let (copy, now) = (self.feed.fetch(None).await?, chrono::Utc::now());
            let Found { occurrences, trouble } = self.between(&copy, now, now + TimeDelta::days(7)).await?;
            trouble.map_or(Ok(format!("{} events in the next 7 days", occurrences.len())), |why| Err(Fault::Final(why)))
        })
    }

    /// While the feed cannot be had, the last copy goes on.
    fn listen<'a>(&'a self, port: &'a Port) -> Call<'a, ()> {
        Box::pin(async move {
            let (mut copy, mut failure) = (self.feed.fetch(None).await?, None);
            loop {
                let (pause, trouble) = self.tell(port, &copy).await?;
                port.report(Part::Listening, failure.or(trouble.map(Fault::Final)).as_ref()).await;
                tokio::time::sleep(pause).await;
                failure = self.feed.fetch(Some(&copy)).await.map(|fresh| copy = fresh).err();
            }
        })
    }

    /// Nobody is there to tell. The post stays on its thread, and a rule's `report_to` sends it elsewhere.
    fn send<'a>(&'a self, _: &'a Port, post: &'a Outgoing) -> Call<'a, String> {
        Box::pin(async { Ok(post.marker.clone()) })
    }

    fn find<'a>(&'a self, _: &'a Port, _: &'a Outgoing) -> Call<'a, Option<String>> {
        Box::pin(async { Ok(None) })
    }
}
