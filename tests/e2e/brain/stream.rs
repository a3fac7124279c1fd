//! A flood of messages goes in, and each ends in one recorded place.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Request,
    FollowUp,
    Stop,
    Ci,
    Chatter,
}

struct Message {
    kind: Kind,
    thread: String,
    text: String,
}

/// Each request's thread ends with "stop" or "finish". The threads are shuffled into each other.
fn messages(rng: &mut Rng, requests: usize) -> Vec<Message> {
    let message = |kind, thread: &str, text: &str| Message { kind, thread: thread.into(), text: text.into() };
    let mut threads: Vec<Vec<Message>> = Vec::new();
    for number in 0..requests {
        let thread = &format!("work/{number}");
        let mut middle = vec![
            message(Kind::FollowUp, thread, "follow-up"),
            message(Kind::Ci, thread, "red"),
            message(Kind::Ci, thread, "green"),
        ];
        rng.shuffle(&mut middle);
        let last = if number % 7 == 0 {
            message(Kind::Stop, thread, "stop")
        } else {
            message(Kind::FollowUp, thread, "finish")
        };
        threads.push(
            [vec![message(Kind::Request, thread, &format!("request {number}"))], middle, vec![last]]
                .into_iter()
                .flatten()
                .rev()
                .collect(),
        );
        let chatter = (0..10)
            .map(|_| message(Kind::Chatter, &format!("chat/{}", number % 4), ["lunch?", "a bug"][rng.usize(..2)]));
        threads.push(chatter.collect());
    }
    let mut all = Vec::new();
    while !threads.is_empty() {
        let pick = rng.usize(..threads.len());
        all.extend(threads[pick].pop());
        threads.retain(|thread| !thread.is_empty());
    }
    all
}

/// Only a request is the Router's business, and every answer takes a random moment.
fn script(seed: u64) -> impl Fn(&Request) -> Answer + Send + Sync + 'static {
    let rng = Mutex::new(Rng::with_seed(seed));
    move |request| {
        let answer = match request.role {
            Role::Router => router(
                request,
                |answer, card| if card.text.starts_with("request") { open(answer, card) } else { answer },
            ),
            Role::Assessor => assess(request),
            Role::Worker => until_told(request),
        };
        let delay = Duration::from_millis(rng.lock().unwrap().u64(..40));
        Answer::later(async move {
            tokio::time::sleep(delay).await;
            answer
        })
    }
}

/// Each thread keeps its order. With `lanes` above one, threads race each other, to alternate replicas.
async fn play(seed: u64, requests: usize, lanes: usize) {
    let mut rng = Rng::with_seed(seed);
    let messages = messages(&mut rng, requests);
    let world = World::builder().script(script(seed)).with_hand().start().await;
    world.apply_policy(LISTEN).await;
    let (ci, second) = (world.client_for("ci", "source").await, world.start_replica().await);
    let lane_of = |message: &Message| message.thread.bytes().map(usize::from).sum::<usize>() % lanes;
    let lane = async |lane: usize, mut rng: Rng| {
        let mut sent = Vec::new();
        for (number, message) in messages.iter().enumerate().filter(|(_, message)| lane_of(message) == lane) {
            let client = if message.kind == Kind::Ci { &ci } else { &*world };
            let client = if lanes > 1 && rng.bool() { client.at(&second.url) } else { client.clone() };
            let addressed = message.kind != Kind::Chatter && (message.kind != Kind::FollowUp || rng.bool());
            let body = json!({"thread": message.thread, "text": message.text, "addressed": addressed, "key": number.to_string()});
            let asked = post(&client, body.clone()).await;
            if rng.u8(..10) == 0 {
                assert_eq!(post(&client, body).await, asked, "seed {seed}");
            }
            sent.push((message, asked));
            tokio::time::sleep(Duration::from_millis(rng.u64(..8 * lanes as u64 * lanes as u64))).await;
        }
        sent
    };
    let sent: Vec<_> =
        join_all((0..lanes).map(|number| lane(number, rng.fork()))).await.into_iter().flatten().collect();
    check(&world, seed, &sent).await;
}

async fn check(world: &World, seed: u64, sent: &[(&Message, Asked)]) {
    let is_stopped =
        |thread: &str| sent.iter().any(|(message, _)| message.thread == thread && message.kind == Kind::Stop);
    let requests: Vec<_> = sent.iter().filter(|(message, _)| message.kind == Kind::Request).collect();
    for (message, asked) in &requests {
        let stopped = is_stopped(&message.thread);
        world.stage(&world.ticket_of(asked).await, if stopped { "stopped" } else { "done" }).await;
        world.replies(asked, usize::from(!stopped)).await;
    }
    let busy = "SELECT (SELECT count(*) FROM inbox WHERE trigger_id IS NOT NULL OR ticket_id IS NOT NULL)
                     + (SELECT count(*) FROM decisions WHERE outcome = 'received')";
    manyhands_tests::until("all to settle", async || world.db.number(busy).await == 0).await;

    let decisions = world.get("/api/decisions?limit=1000").await.expect(200);
    let places: BTreeMap<_, _> =
        decisions["triggers"].as_array().unwrap().iter().map(|it| (text(&it["id"]), &it["decision"])).collect();
    assert_eq!((places.len(), world.tickets().await.len()), (sent.len(), requests.len()), "seed {seed}");
    let workers = world.model.requests_of(Role::Worker);
    for (message, asked) in sent {
        let (outcome, reason) = (text(&places[&asked.trigger]["outcome"]), text(&places[&asked.trigger]["reason"]));
        let allowed: &[&str] = match (message.kind, is_stopped(&message.thread)) {
            (Kind::Request, _) => &["opened"],
            (Kind::Stop, _) => &["stopped"],
            (Kind::FollowUp | Kind::Ci, false) => &["read"],
            (Kind::FollowUp, true) => &["read", "stopped"],
            (Kind::Ci, true) => &["read", "filtered"],
            (Kind::Chatter, _) => {
                if message.text == "a bug" {
                    &["would_accept"]
                } else {
                    &["ignored"]
                }
            }
        };
        assert!(
            allowed.contains(&&*outcome) && !reason.is_empty(),
            "seed {seed}: {} {:?} is {outcome}",
            asked.trigger,
            message.kind
        );
        if outcome == "read" && !is_stopped(&message.thread) {
            let heading = format!("Message {} ", asked.trigger);
            let times =
                |request: &Request| request.user_texts().map(|text| text.matches(&heading).count()).sum::<usize>();
            assert_eq!(workers.iter().map(|request| times(request)).max(), Some(1), "seed {seed}: {heading}");
        }
    }
    for (message, asked) in &requests {
        let purposes: Vec<_> = world.replies(asked, 0).await.iter().map(|reply| text(&reply["purpose"])).collect();
        assert_eq!(purposes, vec!["result"; usize::from(!is_stopped(&message.thread))], "seed {seed}");
    }
    for call in world.model.requests_of(Role::Router) {
        let has_business = call.cards().iter().any(|card| card.state.is_some() || card.text.starts_with("request"));
        assert!(has_business, "seed {seed}: the Router was called for a follow-up: {}", call.newest_user_text());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_hundred_messages_make_twenty_tickets_and_one_result_each() {
    assert_eq!(messages(&mut Rng::with_seed(1), 20).len(), 300);
    play(1, 20, 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_holds_under_random_interleavings_on_two_replicas() {
    for seed in 2..8 {
        play(seed, 4, 2 + seed as usize % 3).await;
    }
}
