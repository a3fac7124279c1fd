use manyhands_tests::{
    SampleRepo,
    model::{Gate, steps},
};

use super::*;

#[tokio::test]
async fn in_observe_nothing_runs_and_marks_give_each_rule_a_precision() {
    let world = World::builder().script(roles(steps([]))).start().await;
    world.apply_policy(LISTEN).await;
    let mut said = Vec::new();
    for (words, outcome) in [("a bug", "would_accept"), ("a ladybug", "would_accept"), ("lunch?", "ignored")] {
        said.push(remark(&world, "chat/1", words).await);
        assert_eq!(ends_as(&world, said.last().unwrap(), outcome).await["rules"], json!(["bugs"]));
    }
    let elsewhere = remark(&world, "random", "a bug").await;
    ends_as(&world, &elsewhere, "filtered").await;

    assert!(world.tickets().await.is_empty() && world.replies(&said[0], 0).await.is_empty());
    let requests = world.model.requests();
    assert!(requests.iter().all(|r| r.role == Role::Assessor && r.tools == ["open_ticket", "ignore"]));
    assert!(requests.iter().all(|r| r.messages.len() == 1), "each batch has a context of its own");

    for (asked, label) in said.iter().zip(["right", "wrong", "right"]) {
        world.cli(&["decisions", "mark", &asked.trigger, label]).await.ok();
    }
    world.cli(&["decisions", "mark", &elsewhere.trigger, "right"]).await.fails_with("not judged under a rule");
    let score = &world.cli(&["decisions", "precision", "--json"]).await.json()["rules"][0];
    assert_eq!((&score["precision"], &score["accepted"], &score["ignored_right"]), (&json!(0.5), &json!(2), &json!(1)));
}

#[tokio::test]
async fn when_off_no_model_hears_chatter_but_requests_still_work() {
    let world = World::builder().script(roles(steps([]))).start().await;
    world.apply_policy(&format!("mode = 'off'\n{LISTEN}")).await;
    assert_has(&ends_as(&world, &remark(&world, "chat/1", "a bug").await, "filtered").await["reason"], "`off`");
    ends_as(&world, &world.ask("Fix it").await, "opened").await;
    assert!(world.model.requests_of(Role::Assessor).is_empty());
}

#[tokio::test]
async fn the_mode_that_counts_is_the_one_when_the_assessor_answers() {
    let gate = Gate::new();
    let held = gate.clone();
    let world = World::builder().script(move |r| assess(r).held(&held)).start().await;
    world.apply_policy(&format!("mode = 'auto'\n{LISTEN}")).await;
    let asked = remark(&world, "chat/1", "a bug").await;
    world.model.wait_for(|_| true).await;
    world.apply_policy(LISTEN).await;
    gate.open();
    ends_as(&world, &asked, "would_accept").await;
    assert!(world.tickets().await.is_empty());
}

#[tokio::test]
async fn the_example_rules_report_where_they_say_and_keep_quiet_unless_they_deliver() {
    let worker = |r: &Request| match r.replies {
        _ if r.mentions("red-main") => Answer::report("done", "The last commit broke `add`."),
        _ if r.mentions("unclear") => Answer::report("question", "Which page?"),
        0 => Answer::call("write", json!({"path": "docs/use.md", "content": "Use it.\n"})),
        1 => Answer::deliver("Mend a typo", "It was a typo."),
        _ => Answer::report("done", "Mended the typo."),
    };
    let world = World::builder().script(roles(worker)).with_hand().start().await;
    let examples = world.cli(&["policy", "show"]).await.ok().replace("\n#> ", "\n");
    world.apply_policy(&examples.replace("mode = \"observe\"", "mode = \"auto\"")).await;

    let red = world.client_for("ci", "source").await.say("ci/main", "bug: test.sh failed").await;
    let ticket = world.stage(&world.ticket_of(&red).await, "done").await;
    assert_eq!((&ticket["mandate"]["access"], &ticket["repo"]), (&json!("read-only"), &json!(SampleRepo::NAME)));
    let team = world.wait_for(&text(&ticket["thread"]), "get the result", |it| !it["replies"][0].is_null()).await;
    assert_eq!((&team["key"], &team["replies"][0]["purpose"]), (&json!("team"), &json!("result")));
    assert!(world.model.requests_of(Role::Router).iter().all(|r| r.cards().iter().all(|card| card.id != red.trigger)));

    let unclear = remark(&world, "chat/1", "an unclear bug in the docs").await;
    world.stage(&world.ticket_of(&unclear).await, "dropped").await;
    let typo = remark(&world, "chat/2", "a bug in the docs").await;
    assert_has(&world.replies(&typo, 1).await[0]["branch"], "manyhands/");
    assert!(world.replies(&unclear, 0).await.is_empty() && world.replies(&red, 0).await.is_empty());
}

#[tokio::test]
async fn a_draft_is_tried_on_past_triggers_at_a_stated_cost_and_changes_nothing() {
    let world = World::builder().script(roles(steps([]))).start().await;
    world.apply_policy(LISTEN).await;
    let old = remark(&world, "ops/0", "an old bug").await;
    ends_as(&world, &old, "filtered").await;
    world.shift_clock("8 days").await;
    let mut said = Vec::new();
    for (thread, words, outcome) in
        [("chat/1", "a bug", "would_accept"), ("ops/1", "a bug", "filtered"), ("ops/1", "hi", "filtered")]
    {
        said.push(remark(&world, thread, words).await);
        ends_as(&world, said.last().unwrap(), outcome).await;
    }
    let before = (world.get("/api/decisions").await.body, world.db.number("SELECT count(*) FROM entries").await);

    let draft = tempfile::NamedTempFile::new().unwrap();
    let ops = LISTEN.replace("'bugs'", "'ops'").replace("'chat/*', 'ci/*'", "'ops/*'");
    std::fs::write(&draft, format!("mode = 'auto'\n{LISTEN}{ops}")).unwrap();
    let command = ["policy", "try", draft.path().to_str().unwrap(), "--since", "7d"];
    let estimate = world.cli(&[&command[..], &["--max-calls", "0"]].concat()).await.ok();
    assert_has(&estimate, "Cost: 0 model calls");
    assert_has(&estimate, "2 were not judged");
    assert_eq!(world.model.served(), 1);

    let trial = world.cli(&[&command[..], &["--json"]].concat()).await.json();
    let changes: Vec<_> =
        trial["changes"].as_array().unwrap().iter().map(|c| (text(&c["trigger"]), text(&c["would_be"]))).collect();
    let expected =
        said.iter().zip(["opened", "opened", "ignored"]).map(|(asked, to)| (asked.trigger.clone(), to.to_owned()));
    assert_eq!(changes, expected.collect::<Vec<_>>());
    assert!(trial["calls_made"] == 1 && trial["cost"]["tokens"].as_i64() > Some(0));
    assert_eq!((world.get("/api/decisions").await.body, world.db.number("SELECT count(*) FROM entries").await), before);
    assert!(world.tickets().await.is_empty());
}
