//! A hand keeps each outcome until it is told that the brain has committed it, and that word can be lost.

use manyhands_protocol::{
    action::{Action, Opened, Outcome},
    message::{FromHand, OpId, ToHand},
};
use manyhands_tests::{
    World,
    hand::{Rig, bash},
    model::{Answer, Request},
    world::RawHand,
};
use serde_json::json;

/// Answers everything up to this command. Returns its number, and the highest below which all were released meanwhile.
async fn until_command(hand: &mut RawHand, wanted: &str) -> (OpId, u64) {
    let mut released_below = 0;
    loop {
        match hand.receive().await.expect("an open link") {
            ToHand::ReleaseBelow(op) => released_below = released_below.max(op.seq),
            ToHand::Run { op, action, .. } | ToHand::RunShared { op, action, .. } => match action {
                Action::Bash { command, .. } if command == wanted => return (op, released_below),
                Action::Open(_) => {
                    let [branch, base_branch, base_commit, root] = ["work", "main", "0", "/work"].map(String::from);
                    let opened = Opened { branch, base_branch, base_commit, root, notes: vec![], guides: vec![] };
                    hand.send(&FromHand::Done { op, outcome: Outcome::Opened(opened) }).await;
                }
                _ => answer(hand, op).await,
            },
            _ => {}
        }
    }
}

async fn answer(hand: &mut RawHand, op: OpId) {
    hand.send(&FromHand::Done { op, outcome: Outcome::Failed("It ran.".into()) }).await;
}

#[tokio::test]
async fn a_new_link_releases_what_is_committed_and_nothing_else() {
    let world = World::builder().steps([Answer::bash("first"), Answer::bash("second")]).start().await;
    let key = RawHand::approved_key(&world).await;
    let mut hand = RawHand::online(&world, &key).await;
    world.ask("Do two things").await;
    let (open, _) = until_command(&mut hand, "second").await;

    let mut hand = RawHand::online(&world, &key).await;
    assert_eq!(until_command(&mut hand, "second").await, (open, open.seq));
}

#[tokio::test]
async fn what_a_subagent_ran_is_released_again_only_once_it_has_ended() {
    let worker = |request: &Request| match (request.first_user_text().contains("From your parent"), request.replies) {
        (true, 0) => Answer::bash("child"),
        (true, _) => Answer::report("done", "It ran."),
        (false, 0) => Answer::call("subagent", json!({"task": "Help"})),
        (false, _) if !request.mentions("Its report:") => Answer::text("I am waiting."),
        (false, _) => Answer::bash("parent"),
    };
    let world = World::builder().worker(worker).start().await;
    let key = RawHand::approved_key(&world).await;
    let mut hand = RawHand::online(&world, &key).await;
    world.ask("Get help").await;
    let (child, _) = until_command(&mut hand, "child").await;

    let mut hand = RawHand::online(&world, &key).await;
    assert_eq!(until_command(&mut hand, "child").await, (child, 0));
    answer(&mut hand, child).await;
    let (parent, released_below) = until_command(&mut hand, "parent").await;
    assert!(released_below <= parent.seq);

    let mut hand = RawHand::online(&world, &key).await;
    assert_eq!(until_command(&mut hand, "parent").await, (parent, parent.seq));
    assert!(child.seq < parent.seq);
}

#[tokio::test]
async fn the_hand_forgets_only_the_outcomes_below_the_number() {
    let (mut rig, ticket) = Rig::with_ticket().await;
    let first = rig.begin(&ticket, bash("echo one")).await;
    rig.outcome(first).await;
    let second = rig.begin(&ticket, bash("echo two")).await;
    let kept = rig.outcome(second).await;

    rig.link().send(ToHand::ReleaseBelow(second)).await;

    assert_eq!(rig.ask_again(first, bash("echo one")).await, Outcome::Ahead);
    assert_eq!(rig.ask_again(second, bash("echo two")).await, kept);
}
