//! Tells open pages that something has changed, whichever replica changed it.
//!
//! Writers do nothing for this. While anybody watches, one task for each thing watched reads a few marks from the
//! database; when nobody does, nothing runs.

pub mod output;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::watch;

use crate::{
    brain::Brain,
    error::Result,
    ids::{SpaceId, TicketId},
    store::watches::{self, Marks},
};

/// The pause between looks grows from the first to the second while nothing changes.
const BUSY: Duration = Duration::from_millis(250);
const IDLE: Duration = Duration::from_millis(1500);
pub const WATCH_LIFE_S: f64 = 10.0;
pub const STREAMS_PER_PERSON: usize = 32;

type Subject = (SpaceId, Option<TicketId>);

#[derive(Default)]
pub struct Live {
    subjects: Mutex<HashMap<Subject, watch::Sender<Option<Marks>>>>,
    /// Each open stream holds a clone of its person's.
    seats: Mutex<HashMap<String, Arc<()>>>,
}

pub struct Watcher {
    marks: watch::Receiver<Option<Marks>>,
    _seat: Arc<()>,
}

impl Watcher {
    /// None if the person has too many open.
    pub fn new(brain: &Arc<Brain>, person: &str, subject: Subject) -> Option<Self> {
        let mut seats = brain.live.seats.lock().expect("not poisoned");
        seats.retain(|_, seat| Arc::strong_count(seat) > 1);
        let seat = seats.entry(person.into()).or_default();
        if Arc::strong_count(seat) > STREAMS_PER_PERSON {
            return None;
        }
        let mut subjects = brain.live.subjects.lock().expect("not poisoned");
        let sender = subjects.entry(subject).or_insert_with(|| {
            let sender = watch::Sender::new(None);
            tokio::spawn(poll(brain.clone(), subject, sender.clone()));
            sender
        });
        let mut marks = sender.subscribe();
        marks.mark_changed();
        Some(Self { marks, _seat: seat.clone() })
    }

    /// The marks as they stand, and after that each time they have changed.
    pub async fn next(&mut self) -> Option<Marks> {
        loop {
            self.marks.changed().await.ok()?;
            if let Some(marks) = self.marks.borrow_and_update().clone() {
                return Some(marks);
            }
        }
    }
}

async fn poll(brain: Arc<Brain>, subject: Subject, sender: watch::Sender<Option<Marks>>) {
    let mut pause = BUSY;
    loop {
        // While the database is away the pages keep what they show.
        let marks = look(&brain, subject).await.ok();
        let changed = marks.is_some() && *sender.borrow() != marks;
        if changed {
            sender.send_replace(marks);
        }
        pause = if changed { BUSY } else { pause.mul_f32(1.2).min(IDLE) };
        tokio::time::sleep(pause).await;
        let mut subjects = brain.live.subjects.lock().expect("not poisoned");
        if sender.is_closed() {
            subjects.remove(&subject);
            return;
        }
    }
}

async fn look(brain: &Brain, (space, ticket): Subject) -> Result<Marks> {
    let mut conn = brain.db.conn().await?;
    if let Some(ticket) = ticket {
        watches::renew(&mut conn, ticket, WATCH_LIFE_S).await?;
    }
    Ok(watches::marks(&mut conn, space, ticket).await?)
}
