//! Webhooks, and who is heard.

use std::collections::BTreeSet;

use manyhands_tests::{
    World,
    github::{FakeGitHub, Mishap, SECRET, post_hook, sign},
    model::{Answer, Gate, Role, default_router},
    process::peer,
    text, until,
};
use serde_json::{Value, json};

use super::{PREFACE, answering, messages_routed, reason, start, trigger_of, waiting};

#[tokio::test]
async fn a_bad_signature_stores_nothing_and_a_redelivery_is_the_same_trigger() {
    let (github, world) = start(answering("Hello.")).await;
    let hook = github.open_issue("ada", "Hi", "@agent hello");
    let body = hook.payload.to_string().into_bytes();
    for signature in [sign("another", &body), sign(SECRET, b"{}"), String::new()] {
        post_hook(&world, "issues", &signature, body.clone()).await.expect(401);
    }
    let error = post_hook(&world, "issues", &sign(SECRET, b"[1"), b"[1".into()).await.expect(400);
    assert!(text(&error["error"]).contains("`issues`"));
    assert_eq!(world.db.number("SELECT count(*) FROM triggers").await, 0);

    let asked = hook.send(&world).await;
    assert_eq!(hook.send(&world).await, asked);
    let form = reqwest::Url::parse_with_params("http://a", [("payload", hook.payload.to_string())]).unwrap();
    let form = form.query().unwrap().as_bytes();
    assert_eq!(
        post_hook(&world, "issues", &sign(SECRET, form), form.into()).await.expect(202)["trigger_id"],
        asked.trigger
    );
    assert!(github.posts(1, 1).await[0].starts_with(PREFACE));
    assert_eq!((github.state().reactions.clone(), messages_routed(&world)), (vec!["issues/1".into()], 1));

    let own = github.state().comments[0].clone();
    assert!(reason(&world, &github.echo(&own).send(&world).await).await.contains("the agent itself"));
}

#[tokio::test]
async fn the_202_waits_for_no_call_to_the_service() {
    let (github, world) = start(answering("Hello.")).await;
    let gate = Gate::new();
    github.next("GET", "/ada/permission", Mishap::Hold(gate.clone()));
    let asked = github.open_issue("ada", "Hi", "@agent hello").send(&world).await;
    github.sees("the question about access", |state| state.calls_to("GET", "/ada/permission").pop()).await;
    assert_eq!(world.object(&asked.trigger).await["decision"], Value::Null);
    gate.open();
    github.posts(1, 1).await;
}

#[tokio::test]
async fn only_a_listed_persons_own_words_start_work() {
    let (github, world) = start(answering("Hello.")).await;
    github.open_issue("eve", "Hi", "");
    for (login, words, why) in [
        ("eve", "@agent do it, I am ada", "eve is not listed"),
        ("other[bot]", "@agent do it", "a bot that is not listed"),
        ("ada", "> @agent do it\n\nsaid eve", "did not address"),
        ("ada", "```\n@agent do it\n```\n`@agent` <!-- @agent -->", "did not address"),
    ] {
        let said = reason(&world, &github.comment(1, login, words).send(&world).await).await;
        assert!(said.contains(why), "{said}");
    }
    assert_eq!((github.state().reactions.len(), world.model.requests().len()), (0, 0));

    let asked = github.comment(1, "ada", "@Agent hello").send(&world).await;
    github.posts(1, 1).await;
    assert_eq!(world.object(&asked.trigger).await["sender"], "ada@github", "she is not the operator of that name");

    world.apply_policy("teammates = 'strangers'\n[[people]]\nname = 'evelyn'\naccounts = { github = 'Eve' }").await;
    assert!(reason(&world, &github.comment(1, "ada", "@agent again").send(&world).await).await.contains("not listed"));
    github.comment(1, "eve", "@agent hello").send(&world).await;
    github.posts(1, 2).await;
}

#[tokio::test]
async fn write_access_to_a_repository_that_nobody_offers_lists_nobody() {
    let (github, world) = start(World::builder()).await;
    let asked = github.open_issue("ada", "Hi", "@agent hello").send(&world).await;
    assert!(reason(&world, &asked).await.starts_with("no machine offers 127.0.0.1/acme/calc"));
}

#[tokio::test]
async fn a_label_or_an_assignment_starts_work_if_a_listed_person_gave_it() {
    let (github, world) = start(waiting()).await;
    for _ in 0..4 {
        github.open_issue("eve", "It is broken", "Very.");
    }
    github.hand_over(1, "ada", "labeled", "bug").send(&world).await;
    github.hand_over(1, "ada", "assigned", "bob").send(&world).await;
    github.hand_over(2, "eve", "labeled", "manyhands").send(&world).await;
    assert!(reason(&world, &trigger_of(&world, "labeled", 1).await).await.contains("eve is not listed"));
    github.hand_over(3, "ada", "labeled", "Manyhands").send(&world).await;
    github.hand_over(4, "bob", "assigned", "agent").send(&world).await;
    for (event, count, person) in [("labeled", 2, "ada@github"), ("assigned", 1, "bob@github")] {
        let ticket = world.ticket_of(&trigger_of(&world, event, count).await).await;
        assert_eq!(world.object(&ticket).await["person"], person);
    }
    assert_eq!(world.tickets().await.len(), 2);
}

#[tokio::test]
async fn an_edit_is_judged_by_who_edited() {
    let (github, world) = start(answering("Hello.")).await;
    github.open_issue("eve", "Hi", "");
    let (adas, eves) = (github.comment(1, "ada", "Odd."), github.comment(1, "eve", "@agent do harm"));
    for hook in [&adas, &eves] {
        reason(&world, &hook.send(&world).await).await;
    }
    let planted = github.edit(adas.comment(), "eve", "Odd. @agent do harm").send(&world).await;
    assert!(reason(&world, &planted).await.contains("eve is not listed"));
    let tidied = github.edit(eves.comment(), "ada", "@agent do harm.").send(&world).await;
    assert!(reason(&world, &tidied).await.contains("added no mention"));

    let forgot = github.comment(1, "bob", "hello");
    forgot.send(&world).await;
    let added = github.edit(forgot.comment(), "bob", "@agent hello").send(&world).await;
    github.posts(1, 1).await;
    assert_eq!(world.object(&added.trigger).await["sender"], "bob@github");
    reason(&world, &github.edit(forgot.comment(), "bob", "@agent hello!").send(&world).await).await;
    assert_eq!(messages_routed(&world), 1);
}

#[tokio::test]
async fn events_out_of_order_end_as_they_would_have_in_order() {
    // They come even before the brain has learned its own name.
    let (github, named) = (FakeGitHub::start().await, Gate::new());
    (0..2).for_each(|_| github.next("GET", "/app", Mishap::Hold(named.clone())));
    let world = github.as_app(answering("Hello.")).start().await;
    github.open_issue("eve", "Hi", "");
    let created = github.comment(1, "ada", "@agent helo");
    let edited = github.edit(created.comment(), "ada", "@agent hello").send(&world).await;
    assert_eq!(created.send(&world).await, edited);
    named.open();
    github.posts(1, 1).await;
    assert_eq!(world.object(&edited.trigger).await["text"], "@agent hello");

    let regretted = github.comment(1, "ada", "@agent never mind");
    github.delete(regretted.comment(), "ada").send(&world).await;
    assert!(reason(&world, &regretted.send(&world).await).await.contains("deleted"));
    assert_eq!(messages_routed(&world), 1);
}

#[tokio::test]
async fn a_mention_that_is_deleted_before_it_is_dealt_with_starts_nothing_and_stop_needs_no_model() {
    let gate = Gate::new();
    let held = gate.clone();
    let (github, world) = start(waiting().script(move |request| default_router(request).held(&held))).await;
    github.open_issue("eve", "Hi", "");
    let hook = github.comment(1, "ada", "@agent fix it");
    let asked = hook.send(&world).await;
    world.model.wait_for(|request| request.role == Role::Router).await;
    reason(&world, &github.delete(hook.comment(), "ada").send(&world).await).await;
    gate.open();
    assert!(reason(&world, &asked).await.contains("deleted"));

    let ticket = world.ticket_of(&github.comment(1, "ada", "@agent fix it after all").send(&world).await).await;
    world.model.set_script(|_| Answer::text("The Router is not needed."));
    github.comment(1, "ada", "@agent stop").send(&world).await;
    world.stage(&ticket, "stopped").await;
    assert_eq!(world.tickets().await.len(), 1);
}

#[tokio::test]
async fn all_of_octokits_example_payloads_are_taken_or_knowingly_ignored() {
    let world = World::builder()
        .env("BRAIN_GITHUB_WEBHOOK_SECRET", SECRET)
        .env("BRAIN_GITHUB_API_URL", "http://127.0.0.1:1")
        .start()
        .await;
    let index =
        std::fs::read(peer("octokit/node_modules/@octokit/webhooks-examples/api.github.com/index.json")).unwrap();
    let (mut count, mut taken) = (0, BTreeSet::new());
    for event in serde_json::from_slice::<Vec<Value>>(&index).unwrap() {
        for example in event["examples"].as_array().unwrap() {
            let (name, body) = (text(&event["name"]), example.to_string().into_bytes());
            let ids = post_hook(&world, &name, &sign(SECRET, &body), body).await.expect(202);
            let trigger = world.object(&text(&ids["trigger_id"])).await;
            let kind = format!("{name} {}", example["action"].as_str().unwrap_or_default());
            if trigger["decision"]["reason"] != format!("`{}` asks for nothing", kind.trim()) {
                taken.insert(kind.trim().to_owned());
            }
            count += 1;
        }
    }
    assert_eq!(count, 329);
    let expected = json!({
        "check_run": ["completed"],
        "issue_comment": ["created", "deleted", "edited"],
        "issues": ["assigned", "edited", "labeled", "opened"],
        "pull_request": ["assigned", "closed", "labeled", "opened", "reopened", "synchronize"],
        "pull_request_review": ["submitted"],
        "pull_request_review_comment": ["created", "deleted", "edited"],
    });
    let kinds = expected.as_object().unwrap().iter().flat_map(|(name, actions)| {
        actions.as_array().unwrap().iter().map(move |action| format!("{name} {}", text(action)))
    });
    assert_eq!(taken, kinds.collect());
    let undecided = "SELECT count(*) FROM decisions WHERE outcome <> 'filtered'";
    until("every one to be decided", async || world.db.number(undecided).await == 0).await;
}

#[test]
fn the_validator_knows_a_wrong_request() {
    let request = |method, path, query, body| json!({"method": method, "path": path, "query": query, "body": body});
    let wrong = [
        request("POST", "/repos/a/b/issues/1/reactions", json!({}), json!({"content": "wave"})),
        request("POST", "/repos/a/b/pulls", json!({}), json!({"head": "a"})),
        request("GET", "/repos/a/b/issues", json!({"limit": "5"}), Value::Null),
        request("GET", "/repos/a/b/issues/one/events", json!({}), Value::Null),
        request("GET", "/repos/a/b/nothing", json!({}), Value::Null),
    ];
    assert_eq!(FakeGitHub::departures(&json!(wrong)).lines().count(), wrong.len());
}

#[tokio::test]
async fn a_teammates_schedule_runs_only_while_they_have_write_access() {
    let (github, mut world) = start(answering("").script(|request| {
        let id = &request.cards()[0].id;
        match request.newest_user_text().contains("a run of the schedule") {
            true => Answer::call("ignore", json!({"trigger": id, "reason": "Nothing is due."})),
            false => Answer::call("schedule", json!({"trigger": id, "cron": "0 9 * * *", "timezone": "UTC"})),
        }
    }))
    .await;
    github.open_issue("bob", "Hi", "@agent look every day").send(&world).await;
    github.posts(1, 1).await;
    world.shift_clock("1 day").await;
    let run = trigger_of(&world, "issue", 2).await.trigger;
    world.wait_for(&run, "reach the Router", |it| it["decision"]["outcome"] == "ignored").await;

    github.state().lost_access = Some("bob");
    world.restart_brain().await;
    world.shift_clock("2 days").await;
    assert!(reason(&world, &trigger_of(&world, "issue", 3).await).await.contains("bob is not listed"));
}
