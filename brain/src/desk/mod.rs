//! What the Router and the Assessor share: a model is offered a batch until everything in it has a disposition.

pub mod assessor;
mod batch;
mod board;
pub mod router;

use std::convert::Infallible;

pub use batch::BATCH_LIMIT;
use batch::{Batch, Offered};

use crate::{
    error::Result,
    model::Call,
    session::{Role, Session, Setback, Turn, log::Answer},
    space::Tx,
    store::{inbox, leases::Wake, sessions},
    text::paragraphs,
};

/// Each model call is one offer, so this leaves room to search and recall before deciding.
const MAX_OFFERS: i32 = 6;

pub trait Judge: Send {
    /// How large a request may grow before a new batch starts a new context.
    const CONTEXT_BYTES: usize;

    /// What a new context starts with.
    fn opening(tx: &mut Tx) -> impl Future<Output = Result<String>> + Send;

    /// Lines that bear on these items. Each is said once in a context.
    fn facts(tx: &mut Tx, items: &[Offered]) -> impl Future<Output = Result<Vec<String>>> + Send;

    fn card(item: &Offered) -> String;

    fn act(
        tx: &mut Tx,
        batch: &mut Batch,
        session: &Session,
        call: &Call,
    ) -> impl Future<Output = Result<Answer>> + Send;

    /// Puts on record, and before a person if one waits, that the model did not deal with an item.
    fn leave_undecided(tx: &mut Tx, item: &Offered, why: &str) -> impl Future<Output = Result<()>> + Send;
}

pub struct Desk<J> {
    /// What the reply that is being acted on was offered.
    batch: Option<Batch>,
    judge: std::marker::PhantomData<J>,
}

impl<J> Default for Desk<J> {
    fn default() -> Self {
        Self { batch: None, judge: std::marker::PhantomData }
    }
}

impl<J: Judge> Desk<J> {
    /// Gives up on the items that have been offered at least this often.
    async fn drop_offered(tx: &mut Tx, session: &Session, items: &[Offered], offers: i32, why: &str) -> Result<bool> {
        let mut dropped = Vec::new();
        for item in items.iter().filter(|item| item.mail.offers >= offers) {
            J::leave_undecided(tx, item, why).await?;
            dropped.push(item.mail.id);
        }
        if !dropped.is_empty() {
            inbox::remove(tx, session.lease.session, &dropped).await?;
        }
        Ok(!dropped.is_empty())
    }
}

impl<J: Judge> Role for Desk<J> {
    type Errand = Infallible;

    async fn look(&mut self, tx: &mut Tx, session: &Session, stale: bool) -> Result<Turn> {
        let (id, log) = (session.lease.session, &session.log);
        // After a failed call the last offer still stands.
        let offer_stands = log.has_unanswered_input();
        let mut items = batch::load(tx, id).await?;
        let why = format!("the model did not deal with it in {MAX_OFFERS} tries");
        if !offer_stands && Self::drop_offered(tx, session, &items, MAX_OFFERS, &why).await? {
            items = batch::load(tx, id).await?;
        }
        if items.is_empty() {
            return Ok(Turn::Rest(Wake::OnMail));
        }
        let (old, new): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.mail.offers > 0);
        let offered = items.iter().filter(|item| !offer_stands || item.mail.offers == 0);
        inbox::count_offer(tx, &offered.map(|item| item.mail.id).collect::<Vec<_>>()).await?;

        let facts = J::facts(tx, &items).await?;
        let reminders = old.iter().map(|item| format!("{}: still needs a tool call", item.heading()));
        let addition = [log.news(facts.clone()).join("\n"), reminders.collect::<Vec<_>>().join("\n")];
        let addition = paragraphs(addition.into_iter().chain(new.iter().map(|item| J::card(item))));
        // In mid-turn the context holds what the model has just looked up, so it gets more room.
        let room = if old.is_empty() { J::CONTEXT_BYTES } else { J::CONTEXT_BYTES.max(16 << 10) * 4 };
        let outgrown = session.bytes() + addition.len() > room && (!new.is_empty() || !offer_stands);
        if log.last_input().is_none() || outgrown || stale && (old.is_empty() || offer_stands) {
            let opening = [J::opening(tx).await?, facts.join("\n")];
            return Ok(Turn::Restart(vec![paragraphs(opening.into_iter().chain(items.iter().map(J::card))).into()]));
        }
        Ok(Turn::Ask((!offer_stands || !new.is_empty()).then(|| addition.into())))
    }

    async fn act(&mut self, tx: &mut Tx, session: &Session, call: &Call) -> Result<Answer> {
        let batch = match &mut self.batch {
            Some(batch) => batch,
            empty => empty.insert(Batch::on_offer(tx, session.lease.session).await?),
        };
        J::act(tx, batch, session, call).await
    }

    async fn acted(&mut self, tx: &mut Tx, session: &Session) -> Result<()> {
        match self.batch.take() {
            Some(batch) => batch.finish(tx, session.lease.session).await,
            None => Ok(()),
        }
    }

    async fn tell(&mut self, tx: &mut Tx, session: &Session, key: &str, text: &str) -> Result<()> {
        let waiting = inbox::peek(tx, session.lease.session, 1000).await?;
        for (thread, trigger) in waiting.iter().filter_map(|mail| Some((*mail.threads.first()?, mail.trigger))) {
            crate::outbox::notice(tx, thread, trigger, key, text).await?;
        }
        Ok(())
    }

    async fn give_up(&mut self, tx: &mut Tx, session: &Session, setback: Setback) -> Result<Option<Wake>> {
        let id = session.lease.session;
        let why = match setback {
            Setback::Budget(exhausted) => {
                let text = format!(
                    "{}. This waits until tomorrow (UTC), or until an operator says \"continue\".",
                    exhausted.what
                );
                self.tell(tx, session, &exhausted.key, &text).await?;
                let midnight = (tx.now.date_naive() + chrono::Days::new(1)).and_time(chrono::NaiveTime::MIN);
                return Ok(Some(Wake::OnMailOrAt(midnight.and_utc())));
            }
            Setback::Overflow(why) | Setback::Fault(why) => why,
        };
        // The fault may lie in what the context has gathered, so the batch gets one try in a new one.
        if session.log.last_reply().is_none() {
            let items = batch::load(tx, id).await?;
            Self::drop_offered(tx, session, &items, 1, &why).await?;
        }
        sessions::set_stale(tx, id, true).await?;
        Ok(Some(Wake::OnMailOrAt(tx.now)))
    }
}
