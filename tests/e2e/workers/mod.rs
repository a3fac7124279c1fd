//! What lets a Worker finish hard tasks and prove its results.

mod calls;
mod compaction;
mod delivery;
mod eval;
mod guides;
mod mcp;
mod models;
mod refused_stop;
mod subagents;
mod verdict;

use std::sync::Arc;

use manyhands_tests::{
    World,
    hand::assert_says,
    model::{Answer, Request, Role},
    world::Builder,
};
use serde_json::{Value, json};

/// A picture of one pixel.
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\0\0\0\0\x3a\x7e\x9b\x55\
                     \0\0\0\nIDAT\x78\x9c\x63\x60\0\0\0\x02\0\x01\x48\xaf\xa4\x71\0\0\0\0IEND\xae\x42\x60\x82";

fn done() -> Answer {
    Answer::report("done", "It is done.")
}

fn wait() -> Answer {
    Answer::text("I am waiting.")
}

fn read(path: &str) -> Answer {
    Answer::call("read", json!({"path": path}))
}

fn write(path: &str, content: &str) -> Answer {
    Answer::call("write", json!({"path": path, "content": content}))
}

fn background(command: &str) -> Answer {
    Answer::call("bash", json!({"command": command, "background": true}))
}

/// A world with a hand, whose repository also has these files.
async fn with_files(builder: Builder, files: &[(&str, &[u8])]) -> World {
    let mut world = builder.start().await;
    world.repo().push_files("Add files", files);
    world.add_hand().await;
    world
}

/// The ticket, once it is done.
async fn finish(world: &World, words: &str) -> Value {
    world.stage(&world.open_ticket(words).await, "done").await
}

fn last_request(world: &World) -> Arc<Request> {
    world.model.requests_of(Role::Worker).pop().expect("a Worker has asked")
}

fn results(request: &Request) -> Vec<String> {
    request.results().iter().map(|result| result.text.clone()).collect()
}
