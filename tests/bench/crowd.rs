//! How much one replica holds: connected hands, and Workers that wait for a model.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use manyhands_protocol::{
    action::{Action, Opened, Outcome},
    frame::Frame,
    handshake::Verdict,
    key::SecretKey,
    limits::SILENCE_DEADLINE,
    message::{FromHand, Offer, ToHand},
};
use manyhands_tests::{
    SampleRepo, World,
    model::{Answer, Gate, Role, ScriptedModel, default_router},
    postgres::Postgres,
    until, within,
    world::RawHand,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinSet};
use tokio_tungstenite::tungstenite::Message;

use crate::usage;

const HANDS: usize = 10_000;
/// The others are personal, and their owners ask for nothing.
const SHARED_HANDS: usize = 100;
const WORKERS: usize = 1000;
const DIALLING_AT_ONCE: usize = 64;

/// The hands are stand-ins that prove their keys, answer pings and open workspaces. `prepare` comes before them.
pub async fn measure(prepare: impl AsyncFnOnce(&World)) -> Value {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).expect("the soft limit can rise");
    let (gate, (waiting, mut seen)) = (Gate::new(), watch::channel(0));
    let held = gate.clone();
    let model = ScriptedModel::for_benchmarks(move |request| {
        if request.role != Role::Worker {
            return default_router(request);
        }
        waiting.send_modify(|count| *count += 1);
        Answer::report("done", "It is done.").held(&held)
    });
    let database = Postgres::start(&[]).create_database();
    let world = World::builder().model(model.await).database(database).without_relay().start().await;
    prepare(&world).await;
    let (brain, keys) = (world.brain.process.pid(), approve(&world).await);

    let (started, mut hands) = (Instant::now(), JoinSet::new());
    let mut linked = stream::iter(&keys).map(|key| link(&world, key)).buffer_unordered(DIALLING_AT_ONCE);
    while let Some(hand) = linked.next().await {
        hands.spawn(stand_in(hand));
    }
    let online = "SELECT count(*) FROM machines WHERE replica_id IS NOT NULL";
    until("every hand to be online", async || world.db.number(online).await == HANDS as i64).await;
    let connect_s = started.elapsed().as_secs_f64();
    let hands_cpu_percent = usage::cpu_percent(brain, SILENCE_DEADLINE + Duration::from_secs(1)).await;
    let hands_mib = usage::mebibytes(brain, "VmHWM");

    let started = Instant::now();
    stream::iter(0..WORKERS).for_each_concurrent(32, async |_| drop(world.ask("Think it over").await)).await;
    within("every Worker to call its model", seen.wait_for(|count| *count == WORKERS)).await.expect("the script lives");
    let start_workers_s = started.elapsed().as_secs_f64();
    let workers_cpu_percent = usage::cpu_percent(brain, Duration::from_secs(5)).await;
    let started = Instant::now();
    gate.open();
    let results = "SELECT count(*) FROM posts WHERE purpose = 'result'";
    until("every result", async || world.db.number(results).await == WORKERS as i64).await;
    assert!(hands.try_join_next().is_none() && *seen.borrow() == WORKERS, "a link or a model call was lost");
    json!({
        "connect_s": connect_s,
        "hands_mib": hands_mib,
        "hands_cpu_percent": hands_cpu_percent,
        "start_workers_s": start_workers_s,
        "workers_cpu_percent": workers_cpu_percent,
        "end_workers_s": started.elapsed().as_secs_f64(),
        "workers_mib": usage::mebibytes(brain, "VmHWM"),
    })
}

async fn approve(world: &World) -> Vec<SecretKey> {
    let keys = Vec::from_iter(std::iter::repeat_with(SecretKey::generate).take(HANDS));
    let insert = "INSERT INTO machines (fingerprint, name, state, owner)
                  SELECT key, 'machine-' || n, 'approved', CASE WHEN n > $2 THEN 'person-' || n END
                  FROM unnest($1::text[]) WITH ORDINALITY AS keys (key, n)";
    let fingerprints = Vec::from_iter(keys.iter().map(|key| key.public().fingerprint().to_string()));
    sqlx::query(insert).bind(fingerprints).bind(SHARED_HANDS as i64).execute(&world.db.pool).await.expect("machines");
    world.db.execute("ANALYZE machines").await;
    keys
}

async fn link(world: &World, key: &SecretKey) -> RawHand {
    let mut hand = RawHand::dial(world).await;
    assert_eq!(hand.prove(key).await, Verdict::Approved);
    let FromHand::Offer(offer) = RawHand::offer() else { unreachable!("it is an offer") };
    hand.send(&FromHand::Offer(Offer { slots: 2 * (WORKERS / SHARED_HANDS) as u32, ..offer })).await;
    hand
}

async fn stand_in(mut hand: RawHand) {
    while let Some(Ok(message)) = hand.socket.next().await {
        if let Message::Binary(bytes) = message
            && let Ok(ToHand::Run { op, action: Action::Open(open), .. }) = ToHand::decode(&bytes)
        {
            let opened = Opened {
                branch: format!("manyhands/tkt-{}", open.ticket),
                base_branch: "main".into(),
                base_commit: "0".repeat(40),
                root: format!("/workspace/{}", SampleRepo::NAME),
                notes: Vec::new(),
                guides: Vec::new(),
            };
            hand.send(&FromHand::Done { op, outcome: Outcome::Opened(opened) }).await;
        }
    }
}
