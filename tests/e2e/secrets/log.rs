//! `hand log`

use std::fs;

use manyhands_tests::hand::*;
use serde_json::Value;

use super::*;

#[tokio::test]
async fn the_log_has_commands_hosts_secrets_and_pushes_and_only_grows() {
    let (mut rig, ticket, site) = bound(&[]).await;
    let call = format!("{CURL} $SITE/user?query; {CURL} $SITE/open; curl https://other.test; : {VALUE}\n# \u{1b}[2J");
    rig.sh(&ticket, &call).await;
    rig.run(&ticket, write("new", "text")).await;
    let commit = rig.deliver(&ticket).await.commit;

    let before = rig.machine.cli(&["log", "--json"]).await.ok();
    let entries: Vec<Value> = before.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let expected = [
        ("command", call.replace(VALUE, "[redacted:TOKEN]")),
        ("host", site.tls.to_string()),
        ("secret", format!("TOKEN GET {}/user", site.tls)),
        ("secret", format!("TOKEN GET {}/open", site.tls)),
        ("refused", "other.test is not an allowed host".into()),
        ("file", "new".into()),
        ("push", format!("{commit} to {}", ticket.branch())),
    ];
    assert_eq!(entries.len(), expected.len(), "{before}");
    for (entry, (kind, text)) in entries.iter().zip(expected) {
        assert_eq!([&entry["kind"], &entry["ticket"], &entry["repo"]], [kind, "tkt_1", "calc"]);
        assert_says(entry["text"].as_str().unwrap(), &text);
    }
    assert_says(&rig.machine.cli(&["log", "TKT-1", "--kind", "command"]).await.ok(), "\n    # \\u{1b}[2J");
    assert_says(&rig.machine.cli(&["log", "-n", "1"]).await.ok()[..44], "tkt_1  calc  push");
    assert_eq!(rig.machine.cli(&["log", "tkt_2"]).await.ok(), "");

    let folder = rig.machine.hand_home().join("log");
    let file = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    rig.sh(&ticket, &format!("[ ! -e {} ]", folder.display())).await;
    rig.run(&ticket, write(file.to_str().unwrap(), "")).await;
    rig.start().await;
    rig.sh(&ticket, "true").await;
    let after = rig.machine.cli(&["log", "--json"]).await.ok();
    assert!(after.starts_with(&before) && after.lines().count() == entries.len() + 3, "{after}");

    fs::remove_dir_all(&folder).unwrap();
    fs::write(&folder, "").unwrap();
    assert_says(&rig.refusal(&ticket, bash("touch unrecorded")).await, "cannot write its log");
    assert!(!rig.clone_of(&ticket).join("unrecorded").exists());
}
