//! The sentence that code puts before a reply about a draft.

use manyhands_tests::{
    model::{default_router, steps},
    text,
};

use super::*;

#[tokio::test]
async fn the_verdict_counts_towards_the_word_cap_so_the_reply_is_not_cut() {
    let deliver = || Answer::deliver("Make add add", "It subtracted.");
    let worker = steps([write("other", "no fix"), deliver(), deliver(), done()]);
    let script = move |request: &Request| match request.cards().pop() {
        _ if request.role == Role::Worker => worker(request),
        Some(report) if report.state.is_some() => {
            let words = if request.mentions("the limit is 100") { 80 } else { 95 };
            Answer::call("reply", json!({"to": report.id, "text": "word ".repeat(words) + "end."}))
        }
        _ => default_router(request),
    };
    let checks: (&str, &[u8]) = (".manyhands.toml", b"checks = ['sh test.sh']");
    let world = with_files(World::builder().script(script), &[checks]).await;

    let reply = text(&world.replies(&world.ask("Fix it").await, 1).await[0]["text"]);

    assert!(reply.starts_with("This is a draft") && reply.ends_with("end."), "{reply}");
    assert!(reply.split_whitespace().count() <= 100, "{reply}");
}
