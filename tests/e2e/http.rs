//! The HTTP API given what it does not expect.

use futures_util::future::join_all;
use manyhands_tests::{World, model::Role, text, within, world::Response};
use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

#[track_caller]
fn assert_error(response: Response, status: u16, words: &str) {
    let error = text(&response.expect(status)["error"]);
    assert!(error.contains(words) && error.len() < 1000, "`{error:.1000}` should briefly say `{words}`");
}

async fn post_bytes(world: &World, body: impl Into<Vec<u8>>) -> Response {
    Response::to(world.request(Method::POST, "/api/triggers").body(body.into())).await
}

#[tokio::test]
async fn a_bad_message_is_refused_with_its_cause_and_nothing_is_stored() {
    let world = World::builder().start().await;
    let message = |thread: &str, text: &str| json!({"thread": thread, "text": text}).to_string();

    for (body, cause) in [
        (String::new(), "JSON"),
        ("thread=a&text=b".into(), "JSON"),
        (r#"{"thread": "a", "text": "b""#.into(), "JSON"),
        (format!(r#"{{"thread": "a", "text": {}"#, "[".repeat(100_000)), "JSON"),
        (r#"{"thread": "a"}"#.into(), "`text`"),
        (r#"{"thread": 7, "text": "b"}"#.into(), "string"),
        (r#"{"thread": "a", "text": "b", "sender": "root"}"#.into(), "`sender`"),
        (format!(r#"{{"{}": 1}}"#, "x".repeat(100_000)), "unknown field"),
        (message("a", " \n"), "`text` is empty"),
        (message(" ", "b"), "`thread`"),
        (message("a\nb", "b"), "`thread`"),
        (message(&"a".repeat(10_000), "b"), "`thread`"),
        (message("a", &"b".repeat(300_000)), "limit"),
    ] {
        assert_error(post_bytes(&world, body).await, 400, cause);
    }
    assert_error(post_bytes(&world, b"{\"thread\": \"a\", \"text\": \"caf\xe9\"}").await, 400, "unicode");
    assert_eq!(world.db.number("SELECT count(*) FROM triggers").await, 0);
}

#[tokio::test]
async fn an_endless_body_is_refused_before_its_end() {
    let world = World::builder().start().await;
    let (mut answer, mut request) = TcpStream::connect(world.brain.address).await.unwrap().into_split();
    let head = format!(
        "POST /api/triggers HTTP/1.1\r\nHost: brain\r\nAuthorization: Bearer {}\r\nContent-Length: 9000000000\r\n\r\n",
        world.token
    );
    let start_of_body = [head.as_bytes(), &vec![b' '; 3 << 20]].concat();
    let _sending = tokio::spawn(async move { (request.write_all(&start_of_body).await, request) });

    let mut status = [0; 12];
    within("the refusal", answer.read_exact(&mut status)).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

#[tokio::test]
async fn text_that_postgres_cannot_hold_is_kept_as_nearly_as_can_be() {
    let world = World::builder().start().await;
    for body in [
        &br#"{"thread": "a", "text": "before \u0000 after"}"#[..],
        br#"{"thread": "a", "text": "before \ud83d after"}"#,
        b"\xef\xbb\xbf{\r\n\"thread\": \" a \",\r\n\"text\": \"before '); DROP TABLE triggers; -- after\"}\r\n",
    ] {
        let ids = post_bytes(&world, body).await.expect(202);
        assert_eq!(ids["thread_id"], "thr_1");
        let kept = text(&world.object(&text(&ids["trigger_id"])).await["text"]);
        assert!(kept.starts_with("before ") && kept.ends_with(" after"), "{kept}");
    }
    world.model.wait_for(|request| request.role == Role::Router && request.mentions("before")).await;
}

#[tokio::test]
async fn one_key_sent_to_two_replicas_at_once_is_one_trigger() {
    let world = World::builder().start().await;
    let second = world.start_replica().await;
    let clients = [world.at(&world.brain.url), world.at(&second.url)];
    let message = json!({"thread": "a", "text": "Fix it", "key": "delivery-1"});

    let posts = clients.iter().cycle().take(16).map(|client| client.post("/api/triggers", message.clone()));
    let receipts: Vec<_> = join_all(posts).await.into_iter().map(|response| response.expect(202)).collect();

    assert!(receipts.iter().all(|receipt| *receipt == receipts[0]), "{receipts:#?}");
    assert_eq!(world.db.number("SELECT count(*) FROM triggers").await, 1);
}

#[tokio::test]
async fn an_acknowledged_message_survives_a_kill() {
    let mut world = World::builder().start().await;
    let asked = world.ask("Fix it").await;
    world.restart_brain().await;

    world.ticket_of(&asked).await;
    assert_eq!(world.tickets().await.len(), 1);
}

#[tokio::test]
async fn the_api_needs_a_token_of_the_right_role() {
    let world = World::builder().start().await;
    let ticket = world.open_ticket("Fix it").await;
    let (stranger, source) = (world.with_token("mh_token_wrong"), world.client_for("ci", "source").await);

    for (method, path) in [
        (Method::POST, "/api/triggers"),
        (Method::GET, "/api/tickets"),
        (Method::GET, &format!("/api/objects/{ticket}")),
        (Method::POST, &format!("/api/tickets/{ticket}/stop")),
        (Method::GET, "/api/machines"),
        (Method::POST, "/api/machines/approve"),
        (Method::POST, "/api/machines/revoke"),
    ] {
        assert_error(Response::to(world.anonymous(method.clone(), path)).await, 401, "Bearer");
        assert_error(Response::to(stranger.request(method.clone(), path)).await, 401, "unknown");
        if path != "/api/triggers" {
            assert_error(Response::to(source.request(method, path)).await, 403, "token");
        }
    }
    for open in ["/healthz", "/readyz"] {
        Response::to(world.anonymous(Method::GET, open)).await.expect(200);
    }
}

#[tokio::test]
async fn bad_paths_and_queries_get_errors_in_one_shape() {
    let world = World::builder().start().await;
    for (path, status, words) in [
        ("/api/objects/tkt_99", 404, "tkt_99"),
        ("/api/objects/tkt_99999999999999999999", 400, "id"),
        ("/api/objects/what_1", 400, "id"),
        ("/api/objects/tkt_%00", 400, "id"),
        ("/api/objects/%ff", 400, "UTF-8"),
        ("/api/tickets?before=soon", 400, "before"),
        ("/api/tickets?space=%00", 400, "name"),
        ("/api/nothing", 404, "route"),
        ("/api/triggers", 405, "method"),
    ] {
        assert_error(world.get(path).await, status, words);
    }
    assert_eq!(world.get("/hands").await.status, 400);
}

#[tokio::test]
async fn triggers_that_arrive_together_are_each_stored_once_and_one_that_fails_takes_no_other_along() {
    let world = World::builder().start().await;
    world.db.execute("ALTER TABLE triggers ADD CHECK (text <> 'poison')").await;
    let replica = world.start_replica().await;
    let other = world.at(&replica.url);
    let post = async |number: usize| {
        let (key, client) = (number % 40, if number.is_multiple_of(3) { &other } else { &*world });
        let text = if key == 7 { "poison".into() } else { format!("message {key}") };
        let body = json!({"thread": format!("t{}", key % 5), "key": key.to_string(), "text": text, "addressed": false});
        client.post("/api/triggers", body).await
    };
    let answers = join_all((0..160).map(post)).await;
    for (number, answer) in answers.iter().enumerate() {
        assert_eq!(answer.status, if number % 40 == 7 { 500 } else { 202 }, "{}", answer.body);
        assert_eq!(answer.body["trigger_id"], answers[number % 40].body["trigger_id"]);
    }
    for (key, answer) in answers.iter().enumerate().take(40).filter(|(key, _)| *key != 7) {
        assert_eq!(world.object(&text(&answer.body["trigger_id"])).await["text"], format!("message {key}"));
        assert_eq!(answer.body["thread_id"], answers[key % 5].body["thread_id"]);
    }
    assert_eq!(world.db.number("SELECT count(*) FROM decisions").await, 39);
    assert_eq!(world.db.number("SELECT count(*) FROM threads").await, 5);
}
