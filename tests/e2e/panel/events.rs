//! The event stream.

use manyhands_tests::{World, model::Answer, until, within, world::Client};
use reqwest::Method;
use serde_json::json;

use super::assert_has;

struct Stream {
    response: reqwest::Response,
    unread: String,
}

impl Stream {
    async fn open(client: &Client, query: &str, last_id: &str) -> Self {
        let request = client.request(Method::GET, &format!("/api/events{query}")).header("last-event-id", last_id);
        Self { response: request.send().await.unwrap().error_for_status().unwrap(), unread: String::new() }
    }

    /// The next event that holds these words, or None if the stream ends first.
    async fn next(&mut self, words: &str) -> Option<String> {
        loop {
            while let Some(end) = self.unread.find("\n\n") {
                let event = String::from_iter(self.unread.drain(..end + 2));
                if event.contains(words) {
                    return Some(event);
                }
            }
            self.unread += std::str::from_utf8(&within(words, self.response.chunk()).await.unwrap()?).unwrap();
        }
    }
}

#[tokio::test]
async fn a_stream_resumes_at_any_replica_keeps_to_its_space_and_ends_with_its_token() {
    let world = World::builder().start().await;
    let other = world.start_replica().await;
    let bo = world.client_for("bo", "member").await;
    world.cli(&["spaces", "create", "guests"]).await.ok();
    let mut stream = Stream::open(&bo.at(&other.url), "", "").await;
    stream.next("event: change").await.unwrap();

    world.post("/api/triggers?space=guests", json!({"thread": "a", "text": "Elsewhere"})).await.expect(202);
    until("the other space's ticket", async || world.get("/api/objects/tkt_1").await.status == 200).await;
    let ticket = world.open_ticket("Fix it").await;
    let event = stream.next("event: ticket").await.unwrap();
    assert_has(&event, r#""id":"tkt_2","title":"Fix it""#);
    drop(stream);

    world.cli(&["stop", &ticket]).await.ok();
    let mut stream = Stream::open(&bo, "", event.lines().find_map(|line| line.strip_prefix("id: ")).unwrap()).await;
    assert_has(stream.next("event: ticket").await.unwrap(), r#""stage":"stopped""#);

    world.cli(&["people", "remove", "bo"]).await.ok();
    assert_eq!(stream.next("event: ticket").await, None);
}

#[tokio::test]
async fn output_is_copied_only_while_somebody_watches_and_only_its_end() {
    let job = Answer::call("bash", json!({"command": "seq 200000; sleep 600", "background": true}));
    let world = World::builder().steps([job]).with_hand().start().await;
    let ticket = world.open_ticket("Count").await;
    world.wait_for(&ticket, "have a job", |it| !it["jobs"][0].is_null()).await;
    world.get("/tickets/tkt_1").await.expect(200);
    assert_eq!(world.db.number("SELECT count(*) FROM watches").await, 0);

    let other = world.start_replica().await;
    let (elsewhere, mut tail) = (world.at(&other.url), String::new());
    let mut stream = Stream::open(&elsewhere, "?ticket=tkt_1", "").await;
    while !tail.ends_with("200000\n") {
        stream.next("transcript").await.unwrap();
        let now = elsewhere.get("/api/tickets/tkt_1/activity").await.expect(200);
        tail = now["output"][0]["text"].as_str().unwrap_or_default().into();
    }
    assert_eq!(tail.len(), 8 << 10);

    drop(stream);
    until("the watch to go", async || {
        world.db.execute("UPDATE watches SET until = now() - interval '1 second'").await == 0
    })
    .await;
}

#[tokio::test]
async fn an_incident_that_opens_or_clears_is_a_change_of_health() {
    let world = World::builder().start().await;
    let mut stream = Stream::open(&world, "", "").await;
    stream.next("health").await.unwrap();
    for (change, faults) in [
        ("INSERT INTO incidents (kind, subject, summary, evidence) VALUES ('looping', 'ses_1', 'It repeats.', '')", 1),
        ("UPDATE incidents SET cleared_at = now()", 0),
    ] {
        world.db.execute(change).await;
        stream.next("health").await.unwrap();
        assert_eq!(world.get("/api/overview").await.expect(200)["faults"].as_array().unwrap().len(), faults);
    }
}

#[tokio::test]
async fn one_person_can_hold_only_so_many_streams() {
    let world = World::builder().start().await;
    let mut streams = Vec::new();
    for _ in 0..32 {
        streams.push(Stream::open(&world, "", "").await);
    }
    world.get("/api/events").await.expect(429);
    Stream::open(&world.client_for("bo", "member").await, "", "").await.next("change").await.unwrap();
    streams.pop();
    until("a place to be free", async || {
        world.request(Method::GET, "/api/events").send().await.unwrap().status() == 200
    })
    .await;
}
