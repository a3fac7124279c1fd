//! A short fault campaign, and that its checker sees each kind of damage.

use std::{fs, io::Write, time::Duration};

use manyhands_tests::campaign::{Campaign, Plan};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_short_campaign_breaks_no_promise_and_its_checker_would_notice() {
    let plan = Plan { seed: 1, replicas: 3, hands: 2, tickets: 12, faults: 50, gap: Duration::from_millis(100) };
    let mut campaign = Campaign::start(plan).await;
    campaign.run().await;
    let violations = campaign.check().await;
    assert!(violations.is_empty(), "{violations:#?}\n{:#?}\n{}", campaign.tally.all(), campaign.logs());

    let objects_to = async |promise: &str| {
        let violations = campaign.check().await;
        assert!(violations.iter().any(|it| it.promise == promise), "`{promise}` is not among {violations:#?}");
    };
    let runs = campaign.world.hands[0].workspace_file("runs").await;
    let again = fs::read(&runs).unwrap();
    fs::File::options().append(true).open(&runs).unwrap().write_all(&again).unwrap();
    objects_to("no command starts twice").await;
    for (damage, promise) in [
        ("UPDATE triggers SET text = 'gone' WHERE text = 'And mind 2.'", "no acknowledged trigger is lost"),
        (
            "INSERT INTO tickets (space_id, title, trigger_id, thread_id, stage)
             SELECT space_id, title, trigger_id, thread_id, stage FROM tickets LIMIT 1",
            "no trigger or ticket is duplicated",
        ),
        (
            "INSERT INTO posts (thread_id, key, purpose, text, due_at, sent_at) SELECT thread_id, 'again', purpose, text,
             due_at, sent_at FROM posts WHERE text LIKE 'Counted for 0 %' LIMIT 1",
            "each result is posted once",
        ),
        (
            "DELETE FROM entries WHERE seq = 2 AND session_id = (SELECT max(id) FROM sessions WHERE role = 'worker')",
            "every transcript is valid",
        ),
        ("UPDATE assignments SET commit = 'other' WHERE ticket_id = (SELECT min(id) FROM tickets)", "no finished command is lost"),
        ("UPDATE tickets SET stage = 'working' WHERE id = (SELECT min(id) FROM tickets)", "nothing is stuck"),
    ] {
        assert_eq!(campaign.world.db.execute(damage).await, 1, "{damage}");
        objects_to(promise).await;
    }
}
