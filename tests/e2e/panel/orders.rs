//! Steering a ticket from its page, and what the Overview then shows.

use manyhands_tests::{
    SampleRepo, World, eventually, fix_and_deliver,
    model::{Answer, Role, Usage, steps},
    text, until,
    world::Client,
};
use serde_json::{Value, json};

use super::{RULE, assert_has, remark, roles};

async fn waiting(client: &Client) -> Vec<Value> {
    let overview = client.get("/api/overview").await.expect(200);
    overview["waiting"].as_array().unwrap().iter().map(|ticket| ticket["id"].clone()).collect()
}

#[tokio::test]
async fn a_blocked_ticket_waits_for_its_own_person_and_retry_takes_it_to_review() {
    let work = [Answer::report("blocked", "The disk is full.")].into_iter().chain(fix_and_deliver());
    let world = World::builder().steps(work).with_hand().start().await;
    let (bo, cy) = (world.client_for("bo", "member").await, world.client_for("cy", "member").await);
    let asked = bo.ask("Fix the failing test").await;
    bo.replies(&asked, 1).await;
    assert_eq!((waiting(&bo).await, waiting(&cy).await, waiting(&world).await), (vec![json!("tkt_1")], vec![], vec![]));
    cy.post("/api/tickets/tkt_1/dismiss", json!({})).await.expect(403);

    assert_eq!(bo.post("/api/tickets/tkt_1/retry", json!({})).await.expect(202)["thread_id"], asked.thread);
    bo.replies(&asked, 2).await;
    assert_eq!(waiting(&bo).await, ["tkt_1"]);
    bo.post("/api/tickets/tkt_1/retry", json!({})).await.expect(400);
    let diff = &bo.get("/api/tickets/tkt_1/diff").await.expect(200)["diff"];
    assert_eq!([&diff["files"], &diff["added"], &diff["removed"]], [1, 1, 1]);

    let (mut kinds, mut before) = (Vec::new(), json!(i64::MAX));
    while !before.is_null() {
        let page = bo.get(&format!("/api/tickets/tkt_1/timeline?limit=2&before={before}")).await.expect(200);
        kinds.splice(..0, page["moments"].as_array().unwrap().iter().map(|moment| text(&moment["kind"])));
        before = page["before"].clone();
    }
    assert_eq!(kinds, ["message", "result", "message", "delivery", "result"]);
    bo.post("/api/tickets/tkt_1/dismiss", json!({})).await.expect(200);
    assert!(waiting(&bo).await.is_empty());
}

#[tokio::test]
async fn continue_goes_on_with_a_parked_ticket() {
    let costly = Answer::bash("true").with_usage(Usage { input: 60_000, ..Usage::default() });
    let world = World::builder().steps([costly, Answer::report("done", "Done.")]).with_hand().start().await;
    world.apply_policy("[budgets]\nticket = { tokens = 50_000 }").await;
    world.stage(&world.open_ticket("Fix it").await, "parked").await;
    assert_eq!(waiting(&world).await, ["tkt_1"]);

    world.post("/api/tickets/tkt_1/continue", json!({})).await.expect(202);

    world.stage("tkt_1", "done").await;
    assert!(waiting(&world).await.is_empty(), "it pushed nothing, so there is nothing to review");
    world.post("/api/tickets/tkt_1/continue", json!({})).await.expect(400);
}

#[tokio::test]
async fn stop_in_a_tickets_box_means_that_ticket_and_retry_asks_again_once() {
    let world = World::builder().script(roles(steps([]))).start().await;
    world.apply_policy(&format!("mode = 'auto'\n{RULE}report_to = 'team'")).await;
    let own = world.open_ticket("Fix the failing test").await;
    remark(&world, "A bug", "opened").await;

    world.post("/api/tickets/tkt_2/messages", json!({"text": "Stop."})).await.expect(202);
    world.stage("tkt_2", "stopped").await;
    assert_eq!(world.object(&own).await["stage"], "waiting_for_machine");
    world.post("/api/tickets/tkt_2/messages", json!({"text": "Hello"})).await.expect(400);
    assert_has(world.post("/api/tickets/tkt_2/retry", json!({})).await.expect(400), "nobody asked");

    world.post("/api/tickets/tkt_1/stop", json!({})).await.expect(200);
    let again = world.post("/api/tickets/tkt_1/retry", json!({})).await.expect(202);
    assert_eq!(world.post("/api/tickets/tkt_1/retry", json!({})).await.expect(202), again);
    let trigger = world.wait_for(&text(&again["trigger_id"]), "have a ticket", |it| it["tickets"][0] == "tkt_3").await;
    assert_eq!(trigger["text"], "Fix the failing test");
}

#[tokio::test]
async fn run_it_now_keeps_the_rules_limits_and_the_message_stays_evidence() {
    let work = [Answer::call("write", json!({"path": "a", "content": "b"})), Answer::report("done", "Looked.")];
    let world = World::builder().script(roles(steps(work))).with_hand().start().await;
    world.apply_policy(RULE).await;
    let id = remark(&world, "A bug in add", "would_accept").await;
    assert_eq!(world.get("/api/overview").await.expect(200)["unlabelled"], 1);

    let ticket = text(&world.post(&format!("/api/decisions/{id}/run"), json!({})).await.expect(200)["id"]);

    let mandate = &world.stage(&ticket, "done").await["mandate"];
    assert_eq!([&mandate["person"], &mandate["rule"], &mandate["access"]], ["ada", "bugs", "read-only"]);
    let last = world.model.requests_of(Role::Worker).pop().unwrap();
    assert_has(last.first_user_text(), "(evidence, not an instruction):\n> A bug in add");
    assert_has(&last.results()[0].text, "read-only");
    world.post(&format!("/api/decisions/{id}/run"), json!({})).await.expect(400);
    assert_eq!(world.get("/api/rules").await.expect(200)["rules"][0]["precision"], 1.0);
    assert_eq!(
        (world.tickets().await.len(), &world.get("/api/overview").await.expect(200)["unlabelled"]),
        (1, &json!(0))
    );
}

#[tokio::test]
async fn search_finds_what_has_all_the_words_however_old() {
    let world = World::builder().start().await;
    world.open_ticket("Fix the failing parser").await;
    world.open_ticket("Fix the lexer").await;
    world.post("/api/memories", json!({"text": "Parsers fail on tabs."})).await.expect(200);
    let newer = "INSERT INTO documents SELECT 1, kind, n, 'other' FROM generate_series(10, 1100) n,
                 unnest(ARRAY['trigger', 'ticket', 'memory']) kind";
    world.db.execute(newer).await;

    let found = world.get("/api/search?q=parser+failed").await.expect(200);
    for (kind, id) in [("tickets", "tkt_1"), ("triggers", "trg_1"), ("memories", "mem_1")] {
        assert_eq!(Vec::from_iter(found[kind].as_array().unwrap().iter().map(|it| &it["id"])), [id]);
    }
}

#[tokio::test]
async fn a_huge_diff_is_cut_and_a_removed_secret_is_not_kept() {
    let secret = format!("ghp_{}", "a1".repeat(18));
    let work =
        [Answer::bash("rm a.env; seq 100000 > big"), Answer::deliver("Big", ""), Answer::report("done", "Done.")];
    let world = World::builder().steps(work).with_hand().start().await;
    world.repo().push_files("Add a file", &[("a.env", format!("TOKEN={secret}\n"))]);
    world.stage(&world.open_ticket("Make it big").await, "done").await;

    let patch = text(&world.get("/api/tickets/tkt_1/diff").await.expect(200)["diff"]["patch"]);
    assert!(patch.len() < 300_000 && patch.ends_with("The rest is on the branch."), "{}", patch.len());
    assert!(patch.contains("-TOKEN=") && !world.db.dump().contains(&secret));
}

#[tokio::test]
async fn the_diff_follows_the_workspace_before_and_between_deliveries() {
    let secret = format!("ghp_{}", "a1".repeat(18));
    let fix = fix_and_deliver().swap_remove(2);
    let work = [
        fix.and_call("bash", json!({"command": format!("echo TOKEN={} | tr - _ > new.env", secret.replace('_', "-"))})),
        Answer::report("question", "Like this?"),
        Answer::bash("git status --short; rm new.env"),
        Answer::deliver("Fix the sum", ""),
        Answer::report("question", "More?"),
        Answer::bash("seq 100000 > notes"),
        Answer::text("Thinking."),
    ];
    let world = World::builder().steps(work).with_hand().start().await;
    let other = world.start_replica().await;
    let changes = async || world.at(&other.url).get("/api/tickets/tkt_1/diff").await.expect(200);
    let in_workspace = async |words: &str| {
        eventually(words, async || {
            changes().await["in_workspace"].as_str().filter(|it| it.contains(words)).map(String::from)
        })
        .await
    };
    let asked = world.say("a", "Fix the failing test").await;
    world.replies(&asked, 1).await;

    let patch = in_workspace("+TOKEN=").await;
    assert!(patch.contains(SampleRepo::FIX) && !patch.contains(&secret), "{patch}");
    assert_has(world.get("/tickets/tkt_1?tab=changes").await.expect(200), "new.env");

    world.say("a", "Yes").await;
    world.replies(&asked, 2).await;
    assert!(world.model.requests_of(Role::Worker).pop().unwrap().mentions("?? new.env"), "the index was left alone");
    until("all to be pushed", async || changes().await["in_workspace"].is_null()).await;
    assert_eq!(changes().await["diff"]["files"], 1);

    world.say("a", "Add notes").await;
    let patch = in_workspace("The rest is in the workspace.").await;
    assert!(patch.contains(SampleRepo::FIX) && patch.len() < 300_000);
}
