use std::{fs, os::unix::fs::PermissionsExt};

use manyhands_protocol::{action::Outcome, handshake::Verdict};
use manyhands_tests::{Relay, TestCa, expect, hand::*, proxy::Proxy, run, until, world::Machine};

use super::commands::UNTIL_GO;

#[tokio::test]
async fn joining_again_keeps_the_key_and_the_policy() {
    let rig = Rig::new().await;
    let proof = rig.brain.door(|door| door.proofs[0].clone());
    assert_eq!(rig.machine.fingerprint, proof.key.fingerprint().to_string());
    let key = rig.machine.hand_home().join("key");
    assert_eq!(fs::metadata(key).unwrap().permissions().mode() & 0o777, 0o600);

    let (policy, other) = (fs::read(rig.policy_file()).unwrap(), FakeBrain::start().await);
    assert_eq!(rig.machine.cli(&["join", &other.url]).await.ok(), rig.machine.fingerprint);
    assert_eq!(fs::read(rig.policy_file()).unwrap(), policy);
    assert_eq!(rig.status().await["brain"], other.url);
}

#[tokio::test]
async fn a_join_that_fails_says_why_and_changes_nothing() {
    let rig = Rig::new().await;
    let join = async |url: &str| rig.machine.cli(&["join", url]).await;
    // Refused before any name is looked up.
    join("ws://brain.invalid").await.fails_with("loopback only");
    join("brain.invalid").await.fails_with("is not a brain's URL");
    let not_a_brain = Relay::start().await;
    join(&format!("http://{}", not_a_brain.address())).await.fails_with("no websocket");

    let other = FakeBrain::start().await;
    other.door(|door| door.verdict = Verdict::Revoked);
    join(&other.url).await.fails_with("revoked");
    other.door(|door| door.version += 1);
    join(&other.url).await.fails_with("upgrade the hand");
    other.door(|door| door.version = 0);
    join(&other.url).await.fails_with("upgrade the brain");
    assert_eq!(rig.status().await["brain"], rig.brain.url);
}

#[tokio::test]
async fn a_pending_hand_connects_once_it_is_approved() {
    let brain = FakeBrain::start().await;
    brain.door(|door| door.verdict = Verdict::Pending);
    let mut rig = Rig::joining(brain, None).await;
    rig.spawn();
    assert_says(&rig.daemon().says("brain machines approve").await, &rig.machine.fingerprint);
    assert_eq!(rig.status().await["link"]["state"], "pending");
    rig.brain.door(|door| door.verdict = Verdict::Approved);
    rig.reconnect().await;
    let offer = rig.link().offer.clone();
    assert_eq!((offer.repos, offer.slots, offer.confined, offer.unavailable), (vec!["calc".into()], 3, true, None));
    assert_says(&rig.machine.cli(&["status"]).await.ok(), "connected");
}

#[tokio::test]
async fn there_is_one_daemon_for_a_state_folder_and_none_before_joining() {
    let mut rig = Rig::new().await;
    assert_eq!(rig.status().await["running"], false);
    rig.start().await;
    rig.machine.cli(&["run"]).await.fails_with("another `hand run`");
    assert_eq!(rig.status().await["pid"], rig.daemon().pid());
    let elsewhere = rig.owner_home().join("elsewhere");
    run(rig.machine.command(&["run"]).env("HAND_HOME", elsewhere)).await.fails_with("hand join URL");
}

#[tokio::test]
async fn a_state_folder_may_have_a_long_path() {
    let mut rig = Rig::new().await;
    let deep = rig.owner_home().join("a long name ".repeat(12));
    fs::rename(rig.machine.hand_home(), &deep).unwrap();
    rig.env.push(("HAND_HOME", deep.clone().into()));
    let (mut rig, ticket) = rig.started_with_ticket().await;
    rig.sh(&ticket, "echo new >file").await;
    rig.deliver(&ticket).await;
    assert_eq!(run(rig.machine.command(&["status", "--json"]).env("HAND_HOME", deep)).await.json()["running"], true);
}

#[tokio::test]
async fn a_half_open_socket_is_given_up_and_dialled_again() {
    let mut rig = Rig::joining(FakeBrain::behind_a_relay().await, None).await;
    rig.extend_policy("silence_seconds = 1", "");
    rig.start().await;
    rig.brain.relay.as_ref().unwrap().freeze();
    assert_eq!(rig.brain.link().await.offer.repos, ["calc"]);
    rig.daemon().says("fell silent").await;
}

#[tokio::test]
async fn through_an_outage_the_hand_works_on_and_keeps_dialling() {
    let (mut rig, ticket) = Rig::joining(FakeBrain::behind_a_relay().await, None).await.started_with_ticket().await;
    let command = bash(&format!("touch began; {UNTIL_GO}; echo done; touch ended"));
    let op = rig.begin(&ticket, command.clone()).await;
    rig.wait_for_file(&ticket, "began").await;

    let relay = rig.brain.relay.as_ref().unwrap();
    relay.unplug();
    plant(rig.clone_of(&ticket).join("go"), "");
    rig.wait_for_file(&ticket, "ended").await;
    let before = relay.accepted();
    until("more tries", async || relay.accepted() >= before + 3).await;
    relay.point_to(rig.brain.address);
    rig.reconnect().await;
    expect!(rig.ask_again(op, command).await, Outcome::Finished(end) if printed(&end.output) == "done\n" => ());
    assert_eq!(rig.daemon().stderr().matches("The link is down").count(), 1);
}

#[tokio::test]
async fn tls_trusts_the_system_s_roots_and_an_extra_authority_and_nothing_else() {
    let ca = TestCa::create();
    let mut rig = Rig::joining(FakeBrain::with_tls(&ca).await, Some(&ca)).await;
    rig.start().await;

    let stranger = Machine::join(&FakeBrain::start().await.url, None).await;
    let join = || stranger.command(&["join", &rig.brain.url]);
    run(&mut join()).await.fails_with("--ca FILE");
    run(join().arg("--ca").arg(&ca.key_file)).await.fails_with("no PEM certificate");
    run(join().env("HAND_CA_FILE", &ca.ca_file)).await.ok();
    run(join().env("SSL_CERT_FILE", &ca.ca_file)).await.ok();
}

#[tokio::test]
async fn the_link_goes_through_https_proxy_unless_no_proxy_says_otherwise() {
    let ca = TestCa::create();
    let mut rig = Rig::joining(FakeBrain::with_tls(&ca).await, Some(&ca)).await;
    let (proxy, brain) = (Proxy::tunnelling_to(rig.brain.address).await, rig.brain.address);
    rig.env.push(("HTTPS_PROXY", format!("http://ada:pw@{}", proxy.address).into()));
    rig.start().await;
    assert_says(&proxy.requests()[0], &format!("CONNECT {brain} "));
    assert_says(&proxy.requests()[0], "Basic YWRhOnB3");
    rig.env.push(("NO_PROXY", "example.com, 127.0.0.1".into()));
    rig.start().await;
    assert_eq!(proxy.requests().len(), 1);
}
