//! A flood of GitHub comments by strangers, each signed, stored, checked for its sender's access and decided.

use std::{
    cell::Cell,
    net::SocketAddr,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use futures_util::future::join_all;
use manyhands_tests::{
    World,
    github::{FakeGitHub, REPO, SECRET, sign},
    postgres::Postgres,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const CLIENTS: usize = 32;
const WARM_UPS: usize = 500;
const COUNT: usize = 10_000;
const ISSUES: usize = 200;
const BODY_BYTES: usize = 2048;

pub struct Site {
    pub world: World,
    /// The comment of which all are copies.
    payload: Value,
    sent: usize,
    _github: FakeGitHub,
}

pub async fn measure() -> Value {
    start().await.figures().await
}

pub async fn start() -> Site {
    let github = FakeGitHub::start().await;
    let builder = World::builder().database(Postgres::start(&[]).create_database()).without_relay();
    let builder = builder.config("[limits]\nwebhooks_per_second = 0");
    let world = github.with_token(builder).env("BRAIN_GITHUB_REPOS", REPO).start().await;
    github.open_issue("ada", "A lively discussion", "What does everybody think?");
    let payload = github.comment(1, "stranger", "").payload;
    github.state().comments.clear();
    Site { world, payload, sent: 0, _github: github }
}

impl Site {
    pub async fn figures(&mut self) -> Value {
        let numbers = self.sent..self.sent + WARM_UPS + COUNT;
        self.sent = numbers.end;
        let requests = Vec::from_iter(numbers.map(|number| request(&mut self.payload, number)));
        flood(&self.world, &requests[..WARM_UPS]).await;
        let (stored, decided) = flood(&self.world, &requests[WARM_UPS..]).await;
        let comments = "SELECT count(*) FROM triggers WHERE event = 'comment'";
        assert_eq!(self.world.db.number(comments).await as usize, self.sent);
        json!({"stored_per_s_32": COUNT as f64 / stored, "decided_per_s_32": COUNT as f64 / decided})
    }
}

/// Random text fills the body up, so that compression hides nothing.
fn request(payload: &mut Value, number: usize) -> Vec<u8> {
    (payload["issue"]["number"], payload["comment"]["id"]) =
        ((1 + number % ISSUES).into(), (1_000_000 + number).into());
    // Every other issue is a pull request, for which the brain also looks whether a ticket has opened it.
    payload["issue"]["pull_request"] = number.is_multiple_of(2).then(|| json!({})).into();
    payload["comment"]["body"] = "".into();
    let filler = STANDARD.encode(manyhands_protocol::random_bytes::<BODY_BYTES>()).replace(['+', '/'], " ");
    payload["comment"]["body"] = filler[..BODY_BYTES - payload.to_string().len()].into();
    let body = payload.to_string();
    let signature = sign(SECRET, body.as_bytes());
    format!(
        "POST /triggers/github HTTP/1.1\r\nhost: brain\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\
         x-github-event: issue_comment\r\nx-github-delivery: {number}\r\nx-hub-signature-256: {signature}\r\n\r\n{body}",
        body.len()
    )
    .into()
}

/// The seconds until all are stored, and until all are decided.
async fn flood(world: &World, requests: &[Vec<u8>]) -> (f64, f64) {
    let (next, started) = (Cell::new(0), Instant::now());
    let take = || requests.get(next.replace(next.get() + 1));
    join_all((0..CLIENTS).map(|_| send(world.brain.address, std::iter::from_fn(take)))).await;
    let stored = started.elapsed();
    let undecided =
        "SELECT count(*) FROM (SELECT FROM decisions WHERE space_id = 1 AND outcome = 'received' LIMIT 1) one";
    while world.db.number(undecided).await > 0 {
        assert!(started.elapsed() < Duration::from_secs(300), "the flood is never worked off");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    (stored.as_secs_f64(), started.elapsed().as_secs_f64())
}

/// It writes ready-made bytes, because the client shares the cores, as pgbench does for the floor.
async fn send(brain: SocketAddr, requests: impl Iterator<Item = &Vec<u8>>) {
    let (mut stream, mut answer) = (TcpStream::connect(brain).await.expect("the replica listens"), Vec::new());
    for request in requests {
        stream.write_all(request).await.expect("the replica reads");
        answer.clear();
        while !answer.ends_with(b"}") {
            assert!(stream.read_buf(&mut answer).await.expect("an answer") > 0, "the replica hung up");
        }
        assert!(answer.starts_with(b"HTTP/1.1 202"), "{}", String::from_utf8_lossy(&answer));
    }
}
