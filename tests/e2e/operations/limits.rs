//! Too much, too deep and too slow, all against one replica on loopback.

use futures_util::future::join_all;
use manyhands_protocol::{handshake::Verdict, limits};
use manyhands_tests::{
    World, fix_and_deliver,
    github::{FakeGitHub, SECRET, post_hook, sign},
    process::status,
    text, until, within,
    world::{RawHand, Response},
};
use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// A connection that has been sent these bytes, as far as the replica took them.
async fn send(world: &World, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(world.brain.address).await.unwrap();
    within("the replica to read or hang up", stream.write_all(bytes)).await.ok();
    stream
}

/// All that comes until the replica hangs up.
async fn last_words(stream: &mut TcpStream) -> String {
    let mut heard = Vec::new();
    within("the replica to hang up", stream.read_to_end(&mut heard)).await.ok();
    String::from_utf8_lossy(&heard).into()
}

fn head(world: &World, length: usize) -> String {
    let token = &world.token;
    format!(
        "POST /api/triggers HTTP/1.1\r\nhost: a\r\nconnection: close\r\nauthorization: Bearer {token}\r\ncontent-length: {length}\r\n\r\n"
    )
}

async fn refused(world: &World, limit: &str) -> usize {
    let (all, name) =
        (text(&world.get("/metrics").await.expect(200)), format!("manyhands_refused_total{{limit=\"{limit}\"}} "));
    all.lines().find_map(|line| line.strip_prefix(&name)?.parse().ok()).unwrap_or(0)
}

#[tokio::test]
async fn slow_large_bodies_are_held_within_a_budget_while_a_ticket_gets_done() {
    const SENDERS: usize = 100;
    const BODY: usize = 2_000_000;
    let world = World::builder().config("[limits]\nbodies_mb = 8").steps(fix_and_deliver()).with_hand().start().await;
    world.replies(&world.ask("Fix the failing test").await, 1).await;
    let peak_kb = || status(world.brain.process.pid(), "VmHWM").unwrap().parse::<usize>().unwrap();
    let before = peak_kb();

    // Each sends all but its last byte.
    let request = [head(&world, BODY).into_bytes(), vec![b' '; BODY - 1]].concat();
    let lingering = join_all((0..SENDERS).map(|_| send(&world, &request))).await;
    until("all but a few to be refused", async || refused(&world, "bodies").await >= SENDERS - 4).await;
    world.stage(&world.open_ticket("Fix the failing test").await, "done").await;
    assert!((peak_kb() - before) << 10 < SENDERS * BODY / 3, "from {before} to {} kB", peak_kb());

    // Those that still linger make way even for a body as large as their own.
    let large = format!(r#"{{"thread": "a", "text": "Hello", "addressed": false}}{}"#, " ".repeat(BODY));
    Response::to(world.request(Method::POST, "/api/triggers").body(large)).await.expect(202);
    drop(lingering);
}

#[tokio::test]
async fn what_is_too_large_or_too_deep_is_refused_before_it_is_read() {
    let world = World::builder().start().await;
    let announced = last_words(&mut send(&world, head(&world, 1 << 40).as_bytes()).await).await;
    assert!(announced.starts_with("HTTP/1.1 413"), "{announced}");
    let headers = format!("GET /healthz HTTP/1.1\r\nx: {}", "a".repeat(1 << 20));
    assert!(!last_words(&mut send(&world, headers.as_bytes()).await).await.contains("200 OK"));

    let deep = "[".repeat(100_000);
    for (method, path, body) in [
        (Method::POST, "/api/triggers", format!(r#"{{"thread": "a", "text": {deep}"#)),
        (Method::POST, "/api/triggers", r#"{"a":"#.repeat(100_000)),
        (Method::PUT, "/api/policy", json!({"source": format!("people = {deep}")}).to_string()),
        (Method::PUT, "/api/policy", json!({"source": format!("{}a = 1", "a.".repeat(100_000))}).to_string()),
    ] {
        Response::to(world.request(method, path).body(body)).await.expect(400);
    }
    world.open_ticket("Are you still there?").await;
}

#[tokio::test]
async fn connections_and_handshakes_that_linger_make_way_for_newcomers() {
    let limits = "[limits]\nconnections = 16\nhandshakes = 4";
    let mut world = World::builder().config(limits).steps(fix_and_deliver()).with_hand().start().await;
    let mut slow = Vec::new();
    for _ in 0..40 {
        slow.push(send(&world, b"GET /healthz HTTP/1.1\r\nx").await);
    }
    let mut silent = Vec::new();
    for _ in 0..12 {
        silent.push(RawHand::dial(&world).await);
    }

    assert_eq!(last_words(&mut slow[0]).await, "");
    assert_eq!(silent[0].receive::<Verdict>().await, None);
    assert!(refused(&world, "connections").await >= 24 && refused(&world, "handshakes").await == 8);
    assert!(!world.brain.process.stderr().contains("disconnected"), "a hand that is in is not in either crowd");
    world.add_hand().await;
    world.stage(&world.open_ticket("Fix the failing test").await, "done").await;
}

#[tokio::test]
async fn before_its_key_is_approved_a_hand_can_send_only_small_frames() {
    let world = World::builder().start().await;
    let mut stranger = RawHand::dial(&world).await;

    // The header of a masked binary frame, and none of its bytes.
    let header = [&[0x82, 0xff][..], &(limits::FRAME_BYTES as u64).to_be_bytes(), &[0; 4]].concat();
    stranger.socket.get_mut().write_all(&header).await.unwrap();

    assert_eq!(stranger.receive::<Verdict>().await, None);
    world.get("/readyz").await.expect(200);
    assert!(!world.brain.process.stderr().contains("too slow"), "it waited for the frame");
}

#[tokio::test]
async fn a_token_over_its_rate_is_refused_and_another_is_not() {
    let world = World::builder().config("[limits]\nrequests_per_second = 1").start().await;
    let eager = world.client_for("ci", "source").await;
    let post = || eager.request(Method::POST, "/api/triggers").json(&json!({"thread": "a", "text": "Red"})).send();

    let answers = Vec::from_iter(join_all((0..60).map(|_| post())).await.into_iter().map(Result::unwrap));

    let accepted = answers.iter().filter(|answer| answer.status() == 202).count();
    assert!((10..60).contains(&accepted), "{accepted}");
    assert!(answers.iter().all(|it| it.status() == 202 || it.status() == 429 && it.headers()["retry-after"] == "1"));
    assert_eq!(world.db.number("SELECT count(*) FROM triggers").await, accepted as i64);
    world.ask("Hello").await;
}

#[tokio::test]
async fn only_signed_webhooks_use_up_their_sources_rate() {
    let github = FakeGitHub::start().await;
    let world = github.as_app(World::builder().config("[limits]\nwebhooks_per_second = 1")).start().await;
    let body = github.open_issue("ada", "Hi", "Hello").payload.to_string().into_bytes();
    let post = async |secret| post_hook(&world, "issues", &sign(secret, &body), body.clone()).await.status;

    assert_eq!(join_all((0..40).map(|_| post("another"))).await, [401; 40]);
    assert_eq!(join_all((0..9).map(|_| post(SECRET))).await, [202; 9]);
    until("the source to be over its rate", async || join_all((0..9).map(|_| post(SECRET))).await.contains(&429)).await;
    assert!(refused(&world, "webhooks").await > 0);
}

#[tokio::test]
async fn guesses_at_a_sign_in_shut_out_only_their_own_address() {
    let world = World::builder().config("[limits]\nsign_ins_per_second = 1").start().await;
    let sign_in = async |forwarded: &str, code: &str| {
        let request = world.anonymous(Method::POST, "/api/sign-in").header("x-forwarded-for", forwarded);
        Response::to(request.json(&json!({"code": code}))).await.status
    };

    // Only the last address is the load balancer's word.
    let claims = Vec::from_iter((0..60).map(|number| format!("198.51.100.{number}, 192.0.2.1")));
    assert!(join_all(claims.iter().map(|claim| sign_in(claim, "guess"))).await.contains(&429));
    assert_eq!(join_all((0..30).map(|_| sign_in("", "guess"))).await, [401; 30], "these may be anybody's");

    let link = world.cli(&["people", "link"]).await.ok();
    let code = link.split_once('#').and_then(|(_, rest)| rest.split_whitespace().next()).unwrap();
    assert_eq!(sign_in("198.51.100.1", code).await, 200);
}
