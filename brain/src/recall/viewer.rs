//! Who may see what. Nothing crosses a space, and a Worker sees only what bears on its ticket.

use crate::{
    error::Result,
    ids::{SpaceId, ThreadId},
    memory,
    store::{
        Conn, inputs,
        memories::Memory,
        tickets::{self, Ticket},
        triggers::{self, Trigger},
    },
};

pub enum Viewer<'a> {
    /// Of the whole brain.
    Operator,
    /// Any other person.
    Member(SpaceId),
    Router(SpaceId),
    Worker(&'a Ticket),
}

impl Viewer<'_> {
    pub fn is_in(&self, space: SpaceId) -> bool {
        match self {
            Self::Operator => true,
            Self::Member(own) | Self::Router(own) => *own == space,
            Self::Worker(ticket) => ticket.space == space,
        }
    }

    pub fn own_ticket(&self) -> Option<&Ticket> {
        if let Self::Worker(ticket) = self { Some(ticket) } else { None }
    }

    /// How many items a page lists, and how many characters of each.
    pub fn page(&self) -> (i64, usize) {
        if matches!(self, Self::Operator | Self::Member(_)) { (200, 4000) } else { (15, 300) }
    }

    /// The number below which a thread's triggers can be seen. A Worker sees its own threads, up to the latest
    /// message from a listed person: what strangers add later is not vouched for by anyone.
    pub async fn horizon(&self, conn: &mut Conn, thread: ThreadId) -> Result<Option<i64>> {
        let Some(ticket) = self.own_ticket() else { return Ok(Some(i64::MAX)) };
        if !tickets::threads_of(conn, ticket.id).await?.contains(&thread) {
            return Ok(None);
        }
        Ok(Some(triggers::latest_from_a_person(conn, thread).await?.map_or(0, |latest| latest.0 + 1)))
    }

    pub async fn sees_trigger(&self, conn: &mut Conn, trigger: &Trigger) -> Result<bool> {
        let Some(ticket) = self.own_ticket() else { return Ok(self.is_in(trigger.space)) };
        Ok(inputs::of_trigger(conn, trigger.id).await?.iter().any(|input| input.ticket == ticket.id)
            || self.horizon(conn, trigger.thread).await?.is_some_and(|horizon| trigger.id.0 < horizon))
    }

    /// Of another ticket a Worker sees only the result.
    pub fn sees_ticket(&self, other: &Ticket) -> bool {
        // Two machines can give one name to different repositories.
        let place = |ticket: &Ticket| ticket.mandate.remote.clone().or(ticket.mandate.repo.clone());
        self.is_in(other.space) && self.own_ticket().is_none_or(|own| own.id == other.id || place(own) == place(other))
    }

    pub fn sees_memory(&self, memory: &Memory) -> bool {
        self.is_in(memory.space)
            && self
                .own_ticket()
                .is_none_or(|own| memory::applies(memory, own.mandate.person.as_slice(), own.mandate.repo.as_deref()))
    }
}
