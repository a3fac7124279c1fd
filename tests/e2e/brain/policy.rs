use manyhands_tests::model::{Answer, Role, steps};
use reqwest::Method;

use super::*;

#[tokio::test]
async fn a_policy_is_shown_checked_applied_and_kept_in_versions() {
    let world = World::builder().start().await;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("policy.toml").display().to_string();
    let built_in = world.cli(&["policy", "show"]).await.ok();
    assert_has(&built_in, "mode = \"observe\"");

    std::fs::write(&file, built_in.replace("words = 100", "words = 'many'")).unwrap();
    let line = built_in.lines().position(|line| line == "words = 100").unwrap() + 1;
    for verb in ["check", "apply", "try"] {
        world.cli(&["policy", verb, &file]).await.fails_with(&format!("line {line}: "));
    }
    std::fs::write(&file, "mode =\u{a0}'auto'").unwrap();
    world.cli(&["policy", "check", &file]).await.fails_with("U+00A0");
    std::fs::write(&file, "").unwrap();
    world.cli(&["policy", "apply", &file]).await.fails_with("empty");

    std::fs::write(&file, format!("\u{feff}{}", built_in.replace("\n#> ", "\n").replace('\n', "\r\n"))).unwrap();
    world.cli(&["policy", "check", &file]).await.ok();
    assert_has(world.cli(&["policy", "apply", &file]).await.ok(), "Version 1");
    world.apply_policy("mode = 'off'").await;
    assert_eq!(world.cli(&["policy", "show"]).await.ok(), "mode = 'off'");
    assert_has(world.cli(&["policy", "show", "--version", "1"]).await.ok(), "\nname = \"red-main\"");

    let member = world.client_for("bo", "member").await;
    let attempt = member.request(Method::PUT, "/api/policy").json(&json!({"source": "mode = 'auto'"}));
    assert_eq!(attempt.send().await.unwrap().status(), 403);
}

#[tokio::test]
async fn every_trigger_gets_a_decision_with_its_reason_and_policy_version() {
    let world = World::builder().script(roles(steps([]))).start().await;
    let people =
        "[[people]]\nname = 'bo'\naccounts = { api = 'bo-laptop' }\n[[people]]\nname = 'cy'\naccess = 'none'\n";
    world.apply_policy(&format!("{people}[[bots]]\nsource = 'api'\naccount = 'helper'\n")).await;
    for (name, role, outcome, reason) in [
        ("ci", "source", "filtered", "ci is a source token, and no rule covers this"),
        ("helper", "member", "filtered", "helper is a listed bot, and no rule covers this"),
        ("cy", "member", "filtered", "cy has no access"),
        ("bo-laptop", "member", "opened", "opened tkt_1"),
    ] {
        let asked = world.client_for(name, role).await.ask("As an operator I order a fix").await;
        let decision = ends_as(&world, &asked, outcome).await;
        assert_eq!((&decision["reason"], &decision["policy_version"]), (&json!(reason), &json!(1)));
    }
    assert_eq!(world.object("tkt_1").await["mandate"]["person"], "bo");
    assert_eq!(world.model.requests().len(), 1);
    assert_has(world.cli(&["decisions", "--outcome", "filtered"]).await.ok(), "cy has no access");
}

#[tokio::test]
async fn taking_a_rule_away_parks_its_tickets_until_a_person_takes_one_over() {
    let world = World::builder().script(roles(until_told)).with_hand().start().await;
    world.apply_policy(&format!("mode = 'auto'\n{LISTEN}access = 'propose'")).await;
    let noticed = remark(&world, "chat/1", "a bug in add").await;
    let (inferred, explicit) = (world.ticket_of(&noticed).await, world.open_ticket("Other work").await);
    at_rest(&world, &inferred).await;

    let applied = world.apply_policy(&format!("mode = 'auto'\n{LISTEN}access = 'propose'\npaths = ['docs/']")).await;
    assert_eq!(applied["parked"], json!([inferred]));
    assert_has(&world.replies(&noticed, 1).await[0]["text"], "the paths that it may change are narrower");
    assert_eq!(world.object(&inferred).await["jobs"], json!([]));
    assert_eq!(world.object(&explicit).await["stage"], "working");

    world.say("chat/1", "continue").await;
    let mandate = world.stage(&inferred, "working").await["mandate"].take();
    assert_eq!((&mandate["class"], &mandate["person"]), (&json!("explicit"), &json!("ada")));
    world.model.wait_for(|r| r.session() == noticed.trigger && r.mentions("Mandate: ada asked for this")).await;
}

#[tokio::test]
async fn a_person_who_loses_access_has_their_ticket_parked_and_cannot_resume_another() {
    let worker = |r: &Request| if r.mentions("quick") { Answer::report("done", "Done.") } else { until_told(r) };
    let world = World::builder().script(roles(worker)).with_hand().start().await;
    let bo = world.client_for("bo", "member").await;
    let (slow, quick) = (bo.open_ticket("slow work").await, bo.say("quick", "quick work").await);
    world.replies(&quick, 1).await;

    assert_eq!(world.apply_policy("[[people]]\nname = 'bo'\nrepos = ['other']").await["parked"], json!([slow]));
    ends_as(&world, &bo.say("quick", "and one more thing").await, "ignored").await;
    assert_eq!(world.object(&world.ticket_of(&quick).await).await["stage"], "done");
    assert!(
        world
            .model
            .requests_of(Role::Router)
            .iter()
            .any(|r| r.mentions("cannot take it") && r.mentions("use none of the repositories"))
    );
}

#[tokio::test]
async fn a_pasted_token_reaches_neither_the_database_nor_a_model() {
    let world = World::builder().script(roles(steps([]))).start().await;
    let token = format!("ghp_{}", "Ab1".repeat(12));
    let asked = world.ask(&format!("Use {token} and {} for this", world.token)).await;
    ends_as(&world, &asked, "opened").await;
    assert_eq!(
        world.object(&asked.trigger).await["text"],
        "Use [masked GitHub token] and [masked Manyhands token] for this"
    );
    let seen = format!("{}{:?}", world.db.dump(), world.model.requests());
    assert!(!seen.contains(&token) && !seen.contains(&world.token));
}
