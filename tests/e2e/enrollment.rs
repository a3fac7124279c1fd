//! Only an approved key, freshly proved, gets work.

use manyhands_protocol::{
    VERSION,
    action::Action,
    handshake::{Proof, Verdict},
    key::SecretKey,
    limits,
    message::ToHand,
};
use manyhands_tests::{World, fix_and_deliver, model::Role, run, text, world::RawHand};

use crate::held::HeldCommand;

/// A world with a ticket that any machine offering the sample repository would be given at once.
async fn world_with_work() -> (World, String) {
    let world = World::builder().steps(fix_and_deliver()).start().await;
    let ticket = world.open_ticket("Fix the failing test").await;
    world.stage(&ticket, "waiting_for_machine").await;
    (world, ticket)
}

async fn assert_gets_nothing(mut hand: RawHand, world: &World, ticket: &str) {
    hand.send(&RawHand::offer()).await;
    assert_eq!(hand.receive::<ToHand>().await, None);
    assert_eq!(world.object(ticket).await["stage"], "waiting_for_machine");
}

#[track_caller]
fn assert_refused(verdict: Verdict, words: &str) {
    assert!(matches!(&verdict, Verdict::Refused { reason } if reason.contains(words)), "{verdict:?}");
}

#[tokio::test]
async fn an_approved_key_gets_the_work() {
    let (world, _) = world_with_work().await;
    let mut hand = RawHand::online(&world, &RawHand::approved_key(&world).await).await;
    let first = hand.receive().await;
    assert!(matches!(first, Some(ToHand::Run { action: Action::Open(_), .. })), "{first:?}");
}

#[tokio::test]
async fn a_pending_key_gets_nothing() {
    let (world, ticket) = world_with_work().await;
    let mut hand = RawHand::dial(&world).await;
    assert_eq!(hand.prove(&SecretKey::generate()).await, Verdict::Pending);
    assert_gets_nothing(hand, &world, &ticket).await;
}

#[tokio::test]
async fn a_revoked_key_gets_nothing_and_cannot_be_approved_again() {
    let (world, ticket) = world_with_work().await;
    let key = RawHand::approved_key(&world).await;
    let fingerprint = key.public().fingerprint().to_string();
    world.cli(&["machines", "revoke", &fingerprint]).await.ok();
    world.cli(&["machines", "approve", &fingerprint, "--shared"]).await.fails_with("revoked");

    let mut hand = RawHand::dial(&world).await;
    assert_eq!(hand.prove(&key).await, Verdict::Revoked);
    assert_gets_nothing(hand, &world, &ticket).await;
}

#[tokio::test]
async fn a_key_revoked_between_its_verdict_and_its_offer_gets_nothing() {
    let (world, ticket) = world_with_work().await;
    let key = RawHand::approved_key(&world).await;
    let mut hand = RawHand::dial(&world).await;
    assert_eq!(hand.prove(&key).await, Verdict::Approved);

    world.cli(&["machines", "revoke", &key.public().fingerprint().to_string()]).await.ok();
    assert_gets_nothing(hand, &world, &ticket).await;
}

#[tokio::test]
async fn a_replayed_proof_gets_nothing() {
    let (world, ticket) = world_with_work().await;
    let key = RawHand::approved_key(&world).await;
    let mut original = RawHand::dial(&world).await;
    let proof = original.proof(&key);
    assert_eq!(original.present(&proof).await, Verdict::Approved);

    let mut replay = RawHand::dial(&world).await;
    assert_refused(replay.present(&proof).await, "signature");
    assert_gets_nothing(replay, &world, &ticket).await;
}

#[tokio::test]
async fn a_proof_made_for_another_brain_gets_nothing_whatever_the_host_header_says() {
    let (world, ticket) = world_with_work().await;
    let key = RawHand::approved_key(&world).await;
    let mut hand = RawHand::dial_as(&world, "http://other-brain.test").await;
    assert_refused(hand.prove(&key).await, world.public_url());
    assert_gets_nothing(hand, &world, &ticket).await;
}

#[tokio::test]
async fn a_version_mismatch_says_which_side_to_upgrade() {
    let world = World::builder().start().await;
    for (version, advice) in [(VERSION + 1, "upgrade the brain"), (VERSION - 1, "upgrade the hand")] {
        let mut hand = RawHand::dial(&world).await;
        let proof = Proof { version, ..hand.proof(&SecretKey::generate()) };
        assert_refused(hand.present(&proof).await, advice);
    }
}

#[tokio::test]
async fn nonsense_in_place_of_a_proof_enrolls_nothing() {
    let world = World::builder().start().await;
    for nonsense in [Vec::new(), b"hello".to_vec(), vec![1; limits::HANDSHAKE_BYTES + 1]] {
        let mut hand = RawHand::dial(&world).await;
        hand.send_bytes(nonsense).await;
        assert!(matches!(hand.receive().await, None | Some(Verdict::Refused { .. })));
    }
    assert_eq!(world.get("/api/machines").await.expect(200)["machines"], serde_json::json!([]));
}

#[tokio::test]
async fn pending_keys_are_capped_without_shutting_out_approved_ones() {
    let world = World::builder().start().await;
    let approved = RawHand::approved_key(&world).await;
    let mut verdict = Verdict::Pending;
    for _ in 0..1000 {
        verdict = RawHand::dial(&world).await.prove(&SecretKey::generate()).await;
        if verdict != Verdict::Pending {
            break;
        }
    }
    assert_refused(verdict, "wait for approval");
    assert_eq!(RawHand::dial(&world).await.prove(&approved).await, Verdict::Approved);

    world.db.execute("UPDATE machines SET seen_at = seen_at - interval '1 year'").await;
    assert_eq!(RawHand::dial(&world).await.prove(&SecretKey::generate()).await, Verdict::Pending);
    assert_eq!(world.db.number("SELECT count(*) FROM machines").await, 2, "the expired keys are gone");
}

#[tokio::test]
async fn a_hand_that_runs_while_pending_starts_work_once_an_operator_approves_it() {
    let (world, ticket) = world_with_work().await;
    let mut hand = world.join_hand(&[world.repo()]).await;
    hand.start();
    hand.daemon().says("approve").await;
    let approve = ["machines", "approve", &hand.fingerprint, "--shared"];

    let member = world.client_for("bob", "member").await;
    run(world.cli_command(&approve).env("BRAIN_TOKEN", &member.token)).await.fails_with("operator");
    world.cli(&["machines", "approve", &hand.fingerprint[..20], "--shared"]).await.fails_with("whole");
    assert!(world.model.requests_of(Role::Worker).is_empty());

    world.cli(&approve).await.ok();
    world.stage(&ticket, "done").await;
}

#[tokio::test]
async fn revoking_at_one_replica_closes_the_socket_at_another() {
    let mut world = World::builder().start().await;
    let key = RawHand::approved_key(&world).await;
    let mut hand = RawHand::online(&world, &key).await;

    let second = world.start_replica().await;
    let _holds_the_socket = world.switch_to(second);
    world.cli(&["machines", "revoke", &key.public().fingerprint().to_string()]).await.ok();

    assert_eq!(hand.receive::<ToHand>().await, None);
}

#[tokio::test]
async fn a_machine_revoked_in_a_command_delivers_nothing_and_the_person_is_told() {
    let mut world = HeldCommand::world().start().await;
    let command = HeldCommand::start(&mut world).await;

    world.cli(&["machines", "revoke", &world.hands[0].fingerprint]).await.ok();
    world.hand().daemon().says("revoked").await;

    world.stage(&command.ticket, "blocked").await;
    assert!(text(&world.replies(&command.asked, 1).await[0]["text"]).contains("revoked"));
    assert_eq!(world.repo().pushed_branches(), [""; 0]);
}
