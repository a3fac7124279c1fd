//! A seeded half hour of a team's messages, and the best that any scheduler could do with it. Times are in simulated
//! seconds.

use fastrand::Rng;

pub const SLOTS: usize = 12;
pub const TOOL_CALLS: usize = 10;
const SPAN: f64 = 30.0 * 60.0;
const MESSAGES: usize = 300;
const REQUESTS: usize = 20;
const STOPS: usize = 3;
const FOLLOW_UPS: usize = 40;
const CI_EVENTS: usize = 40;

const FOLLOW_UP: &str = "One more thing while you are at it: keep the public names as they are, other teams use them.";
const CI_EVENT: &str = "Build 4182 has finished on the branch: 212 tests passed, 1 was retried, coverage is unchanged.";
const CHATTER: [&str; 4] = [
    "Is anyone else seeing slow logins on staging this morning, or is it just my connection?",
    "Lunch at half past twelve? The place on the corner has reopened.",
    "I have moved the planning meeting to Thursday, because half of us are away tomorrow.",
    "The new dashboard is nice. I would still like the old filter back, but that can wait.",
];

/// How long a model takes over a call with this many new items.
pub fn model_time(items: usize) -> f64 {
    1.7 + 0.78 * items as f64
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Request,
    FollowUp,
    Stop,
    Ci,
    Chatter,
}

pub struct Message {
    pub at: f64,
    pub kind: Kind,
    pub thread: String,
    pub text: String,
}

pub struct Work {
    pub asked_at: f64,
    /// What its commands take in all.
    pub seconds: f64,
    pub stopped_at: Option<f64>,
}

pub struct Workload {
    /// The thread of the nth is `work/n`.
    pub work: Vec<Work>,
    pub messages: Vec<Message>,
}

impl Workload {
    /// `scale` is how many simulated seconds pass in a real one.
    pub fn new(seed: u64, scale: f64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut between = |low: f64, high: f64| low + rng.f64() * (high - low);
        let (mut work, mut messages) = (Vec::new(), Vec::new());
        let mut say =
            |at, kind, thread: String, text: &str| messages.push(Message { at, kind, thread, text: text.into() });
        for number in 0..REQUESTS {
            let (asked_at, seconds) = (between(0.0, SPAN), between(9.0, 16.0) * 60.0);
            let stopped_at = (number < STOPS).then(|| asked_at + between(120.0, 480.0));
            let command = format!("sh step.sh {:.3}", seconds / TOOL_CALLS as f64 / scale);
            let request =
                format!("Run `{command}` {TOOL_CALLS} times, one after the other, and tell me when that is done.");
            say(asked_at, Kind::Request, format!("work/{number}"), &request);
            stopped_at.into_iter().for_each(|at| say(at, Kind::Stop, format!("work/{number}"), "stop"));
            work.push(Work { asked_at, seconds, stopped_at });
        }
        for count in 0..FOLLOW_UPS + CI_EVENTS {
            let number = between(0.0, REQUESTS as f64) as usize;
            let Work { asked_at, stopped_at, .. } = work[number];
            let at = between(asked_at + 1.0, stopped_at.unwrap_or(asked_at + 480.0) - 1.0);
            let (kind, text) = if count < FOLLOW_UPS { (Kind::FollowUp, FOLLOW_UP) } else { (Kind::Ci, CI_EVENT) };
            say(at, kind, format!("work/{number}"), text);
        }
        for count in 0..MESSAGES - REQUESTS - STOPS - FOLLOW_UPS - CI_EVENTS {
            say(between(0.0, SPAN), Kind::Chatter, format!("chat/{}", count % 5), CHATTER[count % CHATTER.len()]);
        }
        messages.sort_by(|a, b| a.at.total_cmp(&b.at));
        Self { work, messages }
    }

    /// Each request's time to its result, if nothing but models and commands took any: one Router call to open it, the
    /// first free slot, a model call before each command and one to report, and one Router call to pass that on.
    pub fn ideal_latencies(&self) -> Vec<f64> {
        let mut queue: Vec<_> = self.work.iter().collect();
        queue.sort_by(|a, b| a.asked_at.total_cmp(&b.asked_at));
        let (call, mut free_at) = (model_time(1), [0f64; SLOTS]);
        let latency = |work: &Work| {
            let slot = free_at.iter_mut().min_by(|a, b| a.total_cmp(b)).expect("there are slots");
            let start = slot.max(work.asked_at + call);
            *slot = work.stopped_at.map_or(start + work.seconds + (TOOL_CALLS + 1) as f64 * call, |at| at.max(*slot));
            work.stopped_at.is_none().then_some(*slot + call - work.asked_at)
        };
        queue.into_iter().filter_map(latency).collect()
    }
}
