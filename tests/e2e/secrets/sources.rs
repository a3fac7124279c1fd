//! Where values come from, and `hand secret`.

use std::{fs, os::unix::fs::PermissionsExt};

use manyhands_tests::hand::*;

use super::*;

const NEXT: &str = "canary-2b8e41d07a9c3-rotated";

#[tokio::test]
async fn a_secret_is_added_replaced_listed_and_removed() {
    let (mut rig, ticket, site) = bound(&[]).await;
    let (host, stored) = (site.tls.to_string(), rig.machine.hand_home().join("secrets/calc/TOKEN"));
    site.demand(NEXT);
    add_secret(&rig, &["TOKEN", "--host", &host], &format!("\u{feff} {NEXT} \r\n")).await.ok();
    assert_says(&rig.sh(&ticket, &format!("{CURL} $SITE/user")).await, "owner");
    assert_eq!(rig.sh(&ticket, &format!("echo {VALUE} {NEXT}")).await, "[redacted:TOKEN] [redacted:TOKEN]");
    assert_eq!(rig.machine.cli(&["secret", "list"]).await.ok(), format!("TOKEN\tcalc\t{host}\tstored"));
    assert_eq!(stored.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!fs::read_to_string(rig.policy_file()).unwrap().contains("canary"));

    rig.machine.cli(&["secret", "remove", "TOKEN"]).await.ok();
    assert!(!stored.exists());
    assert_says(
        &output(&mut rig, &ticket, "[ -z \"$TOKEN\" ] && curl --noproxy '' $SITE").await,
        "not an allowed host",
    );
    rig.machine.cli(&["secret", "remove", "../../key"]).await.fails_with("no such secret");

    add_secret(&rig, &["TOKEN", "--host", &host], NEXT).await.ok();
    rig.machine.cli(&["repo", "remove", "calc"]).await.ok();
    assert!(!stored.exists());
}

#[tokio::test]
async fn a_mistake_is_named_without_the_value_and_changes_nothing() {
    let rig = Rig::new().await;
    add_secret(&rig, &["TOKEN", "--host", "a.test"], VALUE).await.ok();
    let before = fs::read(rig.policy_file()).unwrap();
    let (lines, long) = (format!("{NEXT}\r\nX-More: 1"), NEXT.repeat(1000));
    for (args, value, words) in [
        ("TOKEN --host b.test", "", "is empty"),
        ("TOKEN --host b.test", "canary", "under 8 characters"),
        ("TOKEN --host b.test", &lines, "one line"),
        ("TOKEN --host b.test", &long, "over 16 KiB"),
        ("TOKEN --host *.b.test", NEXT, "without `*`"),
        ("TOKEN --host https://me:canary@b.test", NEXT, "a user"),
        ("TOKEN --host b.test --path repos", NEXT, "begins with /"),
        ("TOKEN --host b.test --repo none", NEXT, "not on offer"),
        ("TOKEN --host b.test --command false", "", "its command failed"),
        ("TOKEN=canary --host b.test", NEXT, "a variable's"),
        ("PATH --host b.test", NEXT, "for itself"),
    ] {
        let refused = add_secret(&rig, &args.split(' ').collect::<Vec<_>>(), value).await;
        refused.fails_with(words);
        assert!(!refused.stderr.contains("canary"), "{refused:?}");
    }
    assert_eq!(fs::read(rig.policy_file()).unwrap(), before);
    assert_eq!(fs::read_to_string(rig.machine.hand_home().join("secrets/calc/TOKEN")).unwrap(), VALUE);
}

#[tokio::test]
async fn a_private_file_is_read_at_each_use_and_cannot_lie_in_a_mounted_folder() {
    let (mut rig, ticket, site) = bound(&[]).await;
    let (folder, host) = (rig.owner_home().join("sdk"), site.tls.to_string());
    let (file, call) = (folder.join("token"), format!("{CURL} $SITE/user"));
    plant(&file, VALUE);
    let args = ["TOKEN", "--host", &host, "--file", "sdk/token"];
    rig.extend_policy(&format!("mounts = [{folder:?}]"), "");
    add_secret(&rig, &args, "").await.fails_with("lies in one of `mounts`");
    rig.extend_policy("mounts = []", "");
    add_secret(&rig, &args, "").await.ok();

    site.demand(NEXT);
    plant(&file, NEXT);
    assert_says(&rig.sh(&ticket, &call).await, "owner");
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    assert_says(&rig.sh(&ticket, &call).await, "chmod 600");
}

#[tokio::test]
async fn a_command_is_asked_once_and_again_when_the_host_turns_its_answer_down() {
    let (mut rig, ticket, site) = bound(&[]).await;
    let (current, count) = (rig.owner_home().join("current"), rig.owner_home().join("count"));
    plant(&current, VALUE);
    let command = "echo canary-complaint >&2; echo >>~/count; cat ~/current";
    add_secret(&rig, &["TOKEN", "--host", &site.tls.to_string(), "--command", command], "").await.ok();
    fs::remove_file(&count).unwrap();
    let status = format!("{CURL} -o /dev/null -w '%{{http_code}} ' $SITE/user");
    assert_eq!(rig.sh(&ticket, &format!("{status} & {status} & {status}; wait")).await, "200 200 200");
    // It is also asked each minute, which a slow machine may take.
    assert!(count.metadata().unwrap().len() < 3);

    site.demand(NEXT);
    plant(&current, NEXT);
    assert!(rig.sh(&ticket, &format!("{status}; {status}")).await.ends_with("200"));
    assert_eq!(rig.sh(&ticket, &format!("echo {NEXT}")).await, "[redacted:TOKEN]");

    site.demand("something else");
    fs::remove_file(&current).unwrap();
    let failed = rig.sh(&ticket, &format!("{status}; {status}")).await;
    assert_says(&failed, "$TOKEN has no value");
    assert!(!failed.contains("canary") && !rig.daemon().stderr().contains("canary"));
}
