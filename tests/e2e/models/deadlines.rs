//! A call that hangs or breaks is given up and made again.

use manyhands_tests::{
    World,
    model::{Answer, Api, Fault, Gate, Trouble},
};
use serde_json::json;

use super::{assert_says, first, greet};

on_every_api!(keep_alives_count_as_life_until_the_total_deadline, half_a_reply_is_never_acted_on);

/// Only `setting` is short, so the answer comes only if that deadline ends the call.
async fn is_ended_by(setting: &str, hanging: Answer) {
    let script = first([hanging], greet);
    let mut world = World::builder().config(&format!("[model]\n{setting} = '500ms'")).script(script).start().await;

    assert_eq!(world.replies(&world.ask("Hello?").await, 1).await[0]["text"], "Hello.");
    world.brain.process.says(&format!("500ms; if it is only slow, raise model.{setting}")).await;
}

#[tokio::test]
async fn a_server_that_sends_nothing_meets_the_first_byte_deadline() {
    is_ended_by("first_byte", Answer::fault(Fault::Hang)).await;
}

#[tokio::test]
async fn a_stream_that_stalls_meets_the_silence_deadline() {
    is_ended_by("silence", Answer::fault(Fault::Stall)).await;
}

async fn keep_alives_count_as_life_until_the_total_deadline(api: Api) {
    let gate = Gate::new();
    let held = gate.clone();
    let config = "[model]\nfirst_byte = '500ms'\nsilence = '500ms'\ntotal = '1200ms'";
    let builder = World::builder().api(api).config(config);
    let mut world = builder.script(move |request| greet(request).held_with_keep_alives(&held)).start().await;
    let asked = world.ask("Hello?").await;

    world.brain.process.says("raise model.total").await;
    gate.open();
    assert_eq!(world.replies(&asked, 1).await[0]["text"], "Hello.");
}

async fn half_a_reply_is_never_acted_on(api: Api) {
    // The first of these calls is whole by the middle of the stream.
    let early = (0..9).fold(Answer::empty().without_reasoning(), |answer, _| {
        answer.and_call("reply", json!({"to": "trg_1", "text": "Too early."}))
    });
    for (fault, logged) in [
        (Fault::Cut, "the connection to the model server broke"),
        (Fault::EndEarly, "ended before the reply was whole"),
        (Fault::InStream(Trouble::Overloaded), "overloaded (in its reply"),
    ] {
        let world = World::builder().api(api).script(first([early.clone().with_fault(fault)], greet)).start().await;
        let asked = world.ask("Hello?").await;

        assert_eq!((&*asked.trigger, &world.replies(&asked, 1).await[0]["text"]), ("trg_1", &json!("Hello.")));
        let [broken, again] = &world.model.requests()[..] else { panic!("not two requests") };
        assert_eq!(broken.raw, again.raw);
        assert_says(world.brain.process.stderr(), logged);
    }
}
