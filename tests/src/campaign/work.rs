//! What people ask for in a campaign, and how the model does it. Each command leaves one line in the file `runs`.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Tally;
use crate::{
    chat::{AGENT, FakeChat},
    model::{Answer, Fault, Message, Request, Role, default_router},
    world::Client,
};

pub const COMMANDS: usize = 4;
/// Far more than any outage of a campaign lasts.
const MOST_TRIES: usize = 1200;

/// How many calls an outage of the provider refuses. Without its probe, the brain would give a session up after ten.
pub const OUTAGE_CALLS: usize = 40;

/// What the model's next calls meet.
#[derive(Default)]
pub struct ModelFaults {
    /// Each with its name.
    pub single: Vec<(&'static str, Fault)>,
    pub outage_left: usize,
}

pub type Armed = Arc<Mutex<ModelFaults>>;

/// A message that the brain has said it has.
#[derive(Clone)]
pub struct Acknowledged {
    pub text: String,
    /// A chat gives none.
    pub trigger: Option<i64>,
}

pub fn request_text(number: usize) -> String {
    format!("Count for {number}.")
}

#[derive(Clone)]
pub struct Inbox {
    pub client: Client,
    pub chat: Arc<FakeChat>,
}

impl Inbox {
    /// Every other request comes by chat, and one in four has a follow-up.
    pub async fn ask(self, number: usize) -> Vec<Acknowledged> {
        let text = request_text(number);
        if number % 2 == 1 {
            self.chat.say(["general", "alerts"][number / 2 % 2], "ada", &format!("{AGENT} {text}")).await;
            return vec![Acknowledged { text, trigger: None }];
        }
        let mut all = vec![self.post(number, text).await];
        if number % 4 == 2 {
            sleep(Duration::from_millis(number as u64 * 397 % 3000)).await;
            all.push(self.post(number, format!("And mind {number}.")).await);
        }
        all
    }

    /// As a careful client does: again, with the same key, until the answer is 202.
    async fn post(&self, number: usize, text: String) -> Acknowledged {
        let body = json!({"thread": format!("count-{number}"), "text": text, "key": text});
        for _ in 0..MOST_TRIES {
            let request = self.client.request(Method::POST, "/api/triggers").timeout(Duration::from_secs(3));
            if let Ok(response) = request.json(&body).send().await {
                assert!(!response.status().is_client_error(), "{response:?}");
                if response.status() == 202
                    && let Ok(receipt) = response.json::<Value>().await
                {
                    let trigger = crate::text(&receipt["trigger_id"]).trim_start_matches("trg_").parse().ok();
                    return Acknowledged { text, trigger };
                }
            }
            sleep(Duration::from_millis(100)).await;
        }
        panic!("`{text}` was never acknowledged");
    }
}

pub fn script(armed: Armed, tally: Tally) -> impl Fn(&Request) -> Answer + Send + Sync + 'static {
    let last_hit = Mutex::new(std::collections::HashSet::new());
    move |request| {
        let (mut armed, mut last_hit) = (armed.lock().expect("not poisoned"), last_hit.lock().expect("not poisoned"));
        if armed.outage_left > 0 {
            armed.outage_left -= 1;
            if armed.outage_left == 0 {
                tally.count("provider down");
            }
            last_hit.insert(request.session());
            return Answer::fault(Fault::bad_gateway(20));
        }
        if request.is_probe() {
            return Answer::call("present", json!({}));
        }
        let answer = if request.role == Role::Worker { worker(request) } else { default_router(request) };
        // These faults name no wait, so one after another would soon leave a session idle for a minute at a time.
        if last_hit.remove(&request.session()) {
            return answer;
        }
        let Some((name, fault)) = armed.single.pop() else { return answer };
        tally.count(name);
        last_hit.insert(request.session());
        answer.with_fault(fault)
    }
}

/// It never repeats a command, whatever it hears of it, so a line that stands twice was started twice by the system.
fn worker(request: &Request) -> Answer {
    let number = request.first_user_text().split("Count for ").last().and_then(|rest| rest.split('.').next());
    let (number, step) = (number.expect("the request is quoted"), request.replies);
    let last_call = request.messages.iter().rev().find_map(|message| match message {
        Message::Assistant { calls, .. } => calls.first().map(|call| &*call.name),
        _ => None,
    });
    let job_has_ended = request.user_texts().any(|text| text.contains("has ended"));
    let command = format!("echo {number}-{step} >> runs; sleep 0.{}", step * 2);
    match (step, last_call) {
        (1, _) => Answer::call("bash", json!({"command": format!("{command}; sleep 0.5"), "background": true})),
        (..COMMANDS, _) => Answer::bash(&command),
        _ if request.results()[1].text.contains("still running") && !job_has_ended => Answer::text("I am waiting."),
        _ if request.mentions("Pushed ") => Answer::report("done", &format!("Counted for {number} in {step} steps.")),
        // A hand that is killed in mid-commit leaves git's locks, as any killed git does.
        (_, Some("deliver")) => Answer::bash("find .git -name '*.lock' -delete; echo > delivered-again"),
        _ => Answer::deliver("Count", "One line for each command."),
    }
}
