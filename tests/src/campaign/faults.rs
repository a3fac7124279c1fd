//! The faults, and how each passes.

use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::task::spawn_blocking;

use super::{Campaign, lossy::MARKS, work::OUTAGE_CALLS};
use crate::{
    Relay, chat,
    model::{self, Trouble},
    process::Signal,
    world::Replica,
};

#[derive(Clone, Copy)]
pub enum Fault {
    KillReplica,
    PauseReplica,
    DrainReplica,
    KillHand,
    CutLinks,
    FreezeLinks,
    RestartPostgres,
    LoseCommitReply,
    ModelError,
    CutStream,
    ProviderDown,
    FailChannel,
}

/// Every kind comes up in each pass through the deck, so a short campaign meets them all.
pub fn deck(random: &mut Rng) -> Vec<Fault> {
    let counts = [
        (Fault::KillReplica, 4),
        (Fault::PauseReplica, 4),
        (Fault::DrainReplica, 1),
        (Fault::KillHand, 4),
        (Fault::CutLinks, 7),
        (Fault::FreezeLinks, 4),
        (Fault::RestartPostgres, 1),
        (Fault::LoseCommitReply, 18),
        (Fault::ModelError, 2),
        (Fault::CutStream, 9),
        (Fault::ProviderDown, 1),
        (Fault::FailChannel, 8),
    ];
    let mut deck = Vec::from_iter(counts.into_iter().flat_map(|(fault, count)| vec![fault; count]));
    random.shuffle(&mut deck);
    deck
}

/// A place behind the load balancer, and the replica that has it.
pub struct Seat {
    pub link: Relay,
    replica: Replica,
    /// What is wrong with it, and until when.
    trouble: Option<(Fault, Instant)>,
}

impl Seat {
    pub fn new(link: Relay, replica: Replica) -> Self {
        Self { link, replica, trouble: None }
    }

    /// What it has written on standard error.
    pub fn log(&self) -> String {
        self.replica.process.stderr()
    }
}

impl Campaign {
    pub(super) async fn strike(&mut self, fault: Fault, random: &mut Rng) {
        // The same numbers are drawn whatever happens, so that the seed alone fixes the plan.
        let (pick, millis) = (random.usize(..10_000), random.u64(..1000));
        let (seat, hand) = (pick % self.seats.len(), pick % self.world.hands.len());
        let seat = &mut self.seats[seat];
        // Now and then a pause or a silence outlasts a lease.
        let time = Duration::from_millis(if millis % 5 == 0 { 4500 + millis } else { millis });
        let mut trouble = |name, time: Duration, act: fn(&mut Seat)| {
            let is_free = seat.trouble.is_none();
            if is_free {
                act(seat);
                seat.trouble = Some((fault, Instant::now() + time));
            }
            is_free.then_some(name)
        };
        let arm = |name, fault| {
            let armed = &mut self.model_faults.lock().expect("not poisoned").single;
            if armed.len() < 2 {
                armed.push((name, fault));
            }
            None
        };
        let struck = match fault {
            Fault::KillReplica => trouble("replica killed", time / 10, |seat| seat.replica.process.kill()),
            Fault::PauseReplica => trouble("replica paused", time, |seat| seat.replica.process.signal(Signal::STOP)),
            Fault::DrainReplica => trouble("replica drained", time, |seat| seat.replica.process.signal(Signal::TERM)),
            Fault::FreezeLinks => trouble("links left half open", time, |seat| seat.link.freeze()),
            Fault::CutLinks => {
                if millis < 100 { &self.world.relay } else { &seat.link }.cut();
                Some("links cut")
            }
            Fault::KillHand => {
                self.world.hands[hand].start();
                Some("hand killed")
            }
            Fault::RestartPostgres => {
                let (server, signal) = (self.world.db.server().clone(), ["QUIT", "INT"][pick % 2]);
                let restart = move || {
                    server.stop(signal);
                    server.start_again();
                };
                spawn_blocking(restart).await.expect("Postgres starts again");
                Some("Postgres restarted")
            }
            Fault::LoseCommitReply => {
                self.lossy.lose_a_reply_to(MARKS[pick % MARKS.len()]);
                None
            }
            Fault::ModelError => {
                let troubles =
                    [Trouble::ServerError, Trouble::Overloaded, Trouble::RateLimit { retry_after_seconds: None }];
                arm("model error", model::Fault::Refuse(troubles[pick % troubles.len()]))
            }
            Fault::CutStream => {
                let faults = [model::Fault::Cut, model::Fault::EndEarly, model::Fault::Cut];
                arm("model stream cut", faults[pick % faults.len()].clone())
            }
            Fault::ProviderDown => {
                let left = &mut self.model_faults.lock().expect("not poisoned").outage_left;
                *left = if *left == 0 { OUTAGE_CALLS } else { *left };
                None
            }
            Fault::FailChannel => {
                // One is caused at a time, and counts once a post has met it.
                let is_met = self.chat.troubles_left() == 0;
                self.chat.cause(is_met.then_some([chat::Trouble::Outage, chat::Trouble::LostAnswer][pick % 2]));
                (std::mem::replace(&mut self.has_troubled_chat, true) && is_met).then_some("channel failed")
            }
        };
        struck.into_iter().for_each(|name| self.tally.count(name));
    }

    /// Ends the troubles that are due by then.
    pub(super) async fn mend(&mut self, by: Instant) {
        for seat in &mut self.seats {
            match seat.trouble.take_if(|(_, until)| *until <= by) {
                None => {}
                Some((Fault::PauseReplica, _)) => seat.replica.process.signal(Signal::CONT),
                Some((Fault::FreezeLinks, _)) => seat.link.thaw(),
                Some(_) => {
                    seat.replica.process.exit().await;
                    seat.replica = self.world.start_replica().await;
                    seat.link.point_to(seat.replica.address);
                }
            }
        }
    }
}
