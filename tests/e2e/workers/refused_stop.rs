//! A job that the hand will not stop.

use manyhands_protocol::{
    action::{Action, Excerpt, Opened, Outcome},
    message::{FromHand, ToHand},
};
use manyhands_tests::{model::Gate, world::RawHand};

use super::*;

const REFUSAL: &str = "It cannot be stopped now.";

fn outcome_of(action: &Action) -> Outcome {
    match action {
        Action::Open(_) => Outcome::Opened(Opened {
            branch: "agent/serve".into(),
            base_branch: "main".into(),
            base_commit: "0".repeat(40),
            root: "/calc".into(),
            notes: Vec::new(),
            guides: Vec::new(),
        }),
        Action::Bash { .. } => {
            Outcome::Running(Excerpt { head: Default::default(), skipped: 0, tail: Default::default() })
        }
        _ => Outcome::Failed(REFUSAL.into()),
    }
}

#[tokio::test]
async fn a_stop_that_the_hand_refuses_is_told_to_the_worker_and_the_job_runs_on() {
    let stop = Answer::call("job", json!({"job": "job_2", "action": "stop"}));
    let world = World::builder().steps([background("sleep 600"), stop, wait().held(&Gate::new())]).start().await;
    let mut hand = RawHand::online(&world, &RawHand::approved_key(&world).await).await;
    world.ask("Serve").await;

    loop {
        let frame = hand.receive::<ToHand>().await.expect("the link stays open");
        let ToHand::Run { op, action, .. } = frame else { continue };
        hand.send(&FromHand::Done { op, outcome: outcome_of(&action) }).await;
        if matches!(action, Action::Kill { .. }) {
            break;
        }
    }

    let request = world.model.wait_for(|request| request.role == Role::Worker && request.replies == 2).await;
    assert_says(&results(&request)[1], REFUSAL);
    assert_eq!(world.db.number("SELECT count(*) FROM jobs WHERE running").await, 1);
}
