//! Runs the main job on a brain that was built with traces, and looks at what a collector is sent.

use std::sync::{Arc, Mutex};

use axum::{Router, body::Bytes, http::HeaderMap, routing::post};
use manyhands_tests::{World, fix_and_deliver};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() {
    let (received, listener) = (Arc::new(Mutex::new(Vec::new())), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (url, kept) = (format!("http://{}", listener.local_addr().unwrap()), received.clone());
    let collect = async move |headers: HeaderMap, body: Bytes| {
        assert_eq!(headers["content-type"], "application/x-protobuf");
        kept.lock().unwrap().extend(body);
    };
    tokio::spawn(async { axum::serve(listener, Router::new().route("/v1/traces", post(collect))).await });
    let builder = World::builder().env("OTEL_EXPORTER_OTLP_ENDPOINT", url).env("NO_PROXY", "127.0.0.1");
    let mut world = builder.steps(fix_and_deliver()).with_hand().start().await;

    world.replies(&world.ask("Fix the failing test").await, 1).await;
    world.brain.process.terminate().await.ok();

    let spans = String::from_utf8_lossy(&received.lock().unwrap()).into_owned();
    for words in ["manyhands-brain", "request", "session", "model_call", "tkt_1", "mch_1"] {
        assert!(spans.contains(words), "no span has `{words}`");
    }
    assert!(!spans.contains("failing test") && !spans.contains(&world.token));
    println!("The collector got {} bytes of spans, with ids and nobody's words.", spans.len());
}
