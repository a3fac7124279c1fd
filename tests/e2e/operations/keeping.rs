//! Metrics, logs and retention.

use manyhands_tests::{
    World, fix_and_deliver,
    model::{Answer, Request, Role},
    text,
    world::Response,
};
use reqwest::Method;
use serde_json::Value;

#[tokio::test]
async fn metrics_count_the_work_and_are_for_the_scraper_and_operators_alone() {
    let world =
        World::builder().steps(fix_and_deliver()).env("BRAIN_METRICS_TOKEN", "scrape").with_hand().start().await;
    world.replies(&world.ask("Fix the failing test").await, 1).await;

    let metrics = text(&world.with_token("scrape").get("/metrics").await.expect(200));
    for line in [
        r#"manyhands_model_calls_total{outcome="ok",role="worker"} 6"#,
        r#"manyhands_model_call_seconds_count{role="router"} 2"#,
        r#"manyhands_model_tokens_total{kind="output",role="worker"} 120"#,
        r#"manyhands_machines{state="online"} 1"#,
        r#"manyhands_tickets_open{stage="working"} 0"#,
        r#"manyhands_triggers_waiting{at="router"} 0"#,
        "manyhands_links 1",
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line}\n{metrics}");
    }
    Response::to(world.anonymous(Method::GET, "/metrics")).await.expect(401);
    world.with_token("scrape").get("/api/tickets").await.expect(401);
    for role in ["source", "member"] {
        world.client_for(role, role).await.get("/metrics").await.expect(403);
    }
}

#[tokio::test]
async fn json_logs_carry_the_ids_of_what_they_are_about() {
    let failing = [Answer::refuse(manyhands_tests::model::Trouble::ServerError)];
    let mut world = World::builder().env("BRAIN_LOG_FORMAT", "JSON").steps(failing).with_hand().start().await;
    let ticket = world.open_ticket("Fix the failing test").await;
    world.brain.process.says("a model call failed").await;

    let log = world.brain.process.terminate().await.stderr;
    let lines = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    let line = |words| lines.iter().find(|line| text(&line["message"]).contains(words)).expect(words);
    assert_eq!(line("connected")["machine"], "mch_1");
    let failed = line("a model call failed");
    assert_eq!([&failed["level"], &failed["ticket"], &failed["role"]], ["warn", &ticket, "worker"]);
}

#[tokio::test]
async fn retention_prunes_what_is_old_and_ended_and_nothing_of_an_open_ticket() {
    let worker = |request: &Request| match request.replies {
        0 if request.mentions("was pruned") => Answer::report("done", "Done."),
        0 if request.mentions("Keep") => Answer::bash("echo kept $((1 + 1)) lines | tee file"),
        0 => Answer::bash("echo old $((1 + 1)) output | tee file"),
        1 => Answer::deliver("A file", "One line."),
        _ if request.mentions("Keep") => Answer::report("question", "Which one?"),
        _ => Answer::report("done", "Done."),
    };
    let retention = "[retention]\ntranscripts = '30d'\npayloads = '30d'";
    let mut world = World::builder().config(retention).worker(worker).with_hand().start().await;
    let (ended, open) = (world.say("ended", "Forget these words").await, world.say("open", "Keep these words").await);
    world.replies(&ended, 1).await;
    world.replies(&open, 1).await;
    let many = "WITH new AS (INSERT INTO triggers (space_id, thread_id, source, account, sender, event, addressed, text)
                             SELECT 1, 1, 'api', 'ci', 'source', 'message', false, 'Forget chatter' FROM generate_series(1, 450)
                             RETURNING id)
                INSERT INTO decisions (trigger_id, space_id, outcome) SELECT id, 1, 'filtered' FROM new";
    world.db.execute(many).await;
    let leftovers = "
        INSERT INTO attachments (trigger_id, name, bytes) SELECT trigger_id, 'attached to ' || title, '' FROM tickets;
        INSERT INTO refutations (ticket_id, commit, proof) SELECT id, 'refuted for ' || title, proof FROM tickets,
            (SELECT proof FROM deliveries LIMIT 1) any_proof;
        INSERT INTO jobs (ticket_id, seq, machine_id, running, session_id, command)
            SELECT t.id, 99, 1, false, s.id, 'run for ' || title FROM tickets t JOIN sessions s ON s.ticket_id = t.id";
    world.db.execute(leftovers).await;
    let open_session = text(&world.object(&world.ticket_of(&open).await).await["session"]);
    let transcript = world.object(&open_session).await["entries"].take();

    world.shift_clock("31 days").await;
    world.db.execute(&*many.replace("Forget chatter", "Young chatter").replace("450", "1").leak()).await;
    world.restart_brain().await;
    world.brain.process.says("pruned").await;

    let all = world.db.dump();
    assert!(!all.contains("old 2 output") && !all.contains("Forget chatter") && all.contains("Young chatter"));
    assert!(all.contains("+kept 2 lines"), "an open ticket keeps its diff");
    for what in ["attached to", "refuted for", "run for"] {
        assert!(all.contains(&format!("{what} Keep")) && !all.contains(&format!("{what} Forget")), "{what}");
    }
    let diff = world.get(&format!("/api/tickets/{}/diff", world.ticket_of(&ended).await)).await.expect(200);
    assert!(diff["diff"]["added"] == 1 && text(&diff["diff"]["patch"]).contains("pruned"), "{diff}");
    assert!(text(&world.object(&ended.trigger).await["text"]).starts_with("[pruned"));
    assert_eq!(world.object(&open.trigger).await["text"], "Keep these words");
    assert_eq!(world.object(&open_session).await["entries"], transcript);

    world.say("ended", "One more thing").await;
    let resumed = world.model.wait_for(|it| it.role == Role::Worker && it.mentions("One more thing")).await;
    assert!(resumed.replies == 0 && resumed.mentions("Your ticket is") && resumed.mentions("was pruned"));
}
