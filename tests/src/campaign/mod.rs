//! The fault campaign: replicas behind HAProxy, hands and a chat work through tickets while faults rain on them, and a
//! checker then looks at what is left. Every process and socket that it touches is one that it started.
//!
//! The seed fixes which faults come in which order. What each one hits is up to the scheduler.

mod check;
mod faults;
mod lossy;
mod work;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

pub use check::Violation;
use faults::Seat;
use lossy::Lossy;
use tokio::{task::JoinSet, time::sleep};
use work::{Acknowledged, Inbox};

use crate::{
    Relay, World,
    chat::{FakeChat, Road, Service},
    fronts::LoadBalancer,
    postgres::{FOR_TESTS, Postgres},
};

/// Once the faults have ended, the campaign gives up after so long without any progress.
const STANDSTILL: Duration = Duration::from_secs(60);
/// Requests without a result, beyond which the faults wait. Otherwise the last steps would all come after the last fault.
const MOST_UNDER_WAY: usize = 25;

#[derive(Clone, Copy)]
pub struct Plan {
    pub seed: u64,
    pub replicas: usize,
    pub hands: usize,
    pub tickets: usize,
    pub faults: usize,
    /// From one fault to the next.
    pub gap: Duration,
}

/// How many of each kind have really struck.
#[derive(Clone, Default)]
pub struct Tally(Arc<Mutex<BTreeMap<&'static str, usize>>>);

impl Tally {
    fn count(&self, kind: &'static str) {
        *self.0.lock().expect("not poisoned").entry(kind).or_default() += 1;
    }

    pub fn all(&self) -> BTreeMap<&'static str, usize> {
        self.0.lock().expect("not poisoned").clone()
    }

    pub fn total(&self) -> usize {
        self.all().values().sum()
    }
}

pub struct Campaign {
    seats: Vec<Seat>,
    pub world: World,
    pub tally: Tally,
    /// How many results had been posted when the faults ended.
    pub answered_under_faults: usize,
    plan: Plan,
    chat: Arc<FakeChat>,
    has_troubled_chat: bool,
    lossy: Lossy,
    model_faults: work::Armed,
    acknowledged: Vec<Acknowledged>,
    _balancer: LoadBalancer,
}

impl Campaign {
    pub async fn start(plan: Plan) -> Self {
        let (tally, model_faults) = (Tally::default(), work::Armed::default());
        let database = Postgres::start(&FOR_TESTS).create_database();
        let lossy = Lossy::start(database.address(), tally.clone()).await;
        let chat = FakeChat::start(Service::Slack, Road::Webhook).await;
        let builder = World::builder()
            .env("DATABASE_URL", database.url_through(lossy.address))
            .database(database)
            .config("[limits]\ndrain = '2s'")
            .script(work::script(model_faults.clone(), tally.clone()))
            .allow_refusals();
        let mut world = chat.env().into_iter().fold(builder, |it, (name, value)| it.env(name, value)).start().await;
        // One person asks for everything, and the usual cap would hold her last results back for an hour.
        world
            .apply_policy(
                "[attention]\nreplies_per_hour = 1000\n[[people]]\nname = 'ada'\naccounts = { slack = 'U0ADA' }",
            )
            .await;

        let mut seats = Vec::new();
        for _ in 0..plan.replicas {
            let replica = world.start_replica().await;
            seats.push(Seat::new(Relay::to(replica.address).await, replica));
        }
        let balancer = LoadBalancer::start(&Vec::from_iter(seats.iter().map(|seat| seat.link.address())));
        world.relay.point_to(balancer.address);
        chat.send_webhooks_to(world.public_url());
        for _ in 0..plan.hands {
            let hand = world.join_hand(&[world.repo()]).await;
            hand.extend_policy("silence_seconds = 3", "");
            world.enroll(hand, None).await;
        }
        chat.listened_to().await;
        // That one only set the world up.
        world.brain.process.terminate().await.ok();
        let (chat, acknowledged) = (Arc::new(chat), Vec::new());
        Self {
            seats,
            world,
            tally,
            answered_under_faults: 0,
            plan,
            chat,
            has_troubled_chat: false,
            lossy,
            model_faults,
            acknowledged,
            _balancer: balancer,
        }
    }

    /// Requests come in step with the faults, so that there is work to hit until the last.
    pub async fn run(&mut self) {
        let (plan, mut random) = (self.plan, fastrand::Rng::with_seed(self.plan.seed));
        let inbox = Inbox { client: self.world.at(self.world.public_url()), chat: self.chat.clone() };
        let (mut senders, mut asked, mut deck) = (JoinSet::new(), 0, Vec::new());
        let mut keeps_pace = true;
        while asked < plan.tickets || self.tally.total() < plan.faults {
            while asked < plan.tickets && asked * plan.faults <= self.tally.total() * plan.tickets {
                senders.spawn(inbox.clone().ask(asked));
                asked += 1;
            }
            if deck.is_empty() {
                deck = faults::deck(&mut random);
            }
            self.strike(deck.pop().expect("a deck has cards"), &mut random).await;
            sleep(plan.gap).await;
            self.mend(Instant::now()).await;
            keeps_pace = keeps_pace && self.catch_up(asked).await;
        }
        self.answered_under_faults = self.answered().await;
        self.lossy.disarm();
        *self.model_faults.lock().expect("not poisoned") = Default::default();
        self.mend(Instant::now() + STANDSTILL).await;
        self.acknowledged = senders.join_all().await.concat();
        self.settle().await;
    }

    async fn answered(&self) -> usize {
        let sql = "SELECT count(sent_at) FROM posts WHERE text LIKE '%Counted for%'";
        self.world.db.number(sql).await as usize
    }

    /// False if the work stands still, which the checker will report.
    async fn catch_up(&mut self, asked: usize) -> bool {
        let since = Instant::now();
        while asked > MOST_UNDER_WAY && asked - MOST_UNDER_WAY > self.answered().await {
            if since.elapsed() > STANDSTILL {
                return false;
            }
            sleep(self.plan.gap).await;
            self.mend(Instant::now()).await;
        }
        true
    }

    async fn settle(&self) {
        const PROGRESS: &str = "SELECT (SELECT count(*) FROM entries) + (SELECT count(sent_at) FROM posts)";
        let (mut progress, mut since) = (0, Instant::now());
        while since.elapsed() < STANDSTILL && !check::stuck(&self.world.db).await.is_empty() {
            // A post that has met many faults in a row pauses for minutes before its next try.
            self.world.db.execute("UPDATE posts SET retry_at = now() WHERE retry_at > now() + interval '30 s'").await;
            sleep(Duration::from_millis(250)).await;
            let now = self.world.db.number(PROGRESS).await;
            if std::mem::replace(&mut progress, now) != now {
                since = Instant::now();
            }
        }
    }
}
