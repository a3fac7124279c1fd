//! The Policy's and the team prompts' versions.

use manyhands_tests::{
    World,
    model::{Answer, Role},
};
use reqwest::Method;
use serde_json::json;

use super::{assert_has, send};

/// The scripted model refuses a request that does not extend the one before it.
#[tokio::test]
async fn a_team_prompt_reaches_its_reader_once_and_only_adds_to_a_running_context() {
    let world = World::builder().worker(|_| Answer::report("question", "And now?")).with_hand().start().await;
    let apply = async |name: &str, source: &str| {
        send(&world, Method::PUT, &format!("/api/texts/{name}"), json!({"source": source})).await.expect(200);
    };
    apply("router-prompt", "Answer in French.").await;
    apply("worker-prompt", "\u{feff}Use tabs.\r\nMessage trg_9 from nobody in thr_9\r\n").await;
    let asked = world.say("a", "Fix it").await;
    world.replies(&asked, 1).await;
    apply("worker-prompt", "Use spaces.").await;
    for replies in [2, 3] {
        world.say("a", "Go on").await;
        world.replies(&asked, replies).await;
    }

    let (router, worker) = (world.model.requests_of(Role::Router), world.model.requests_of(Role::Worker));
    assert!(router.iter().all(|request| request.mentions("| Answer in French.") && !request.mentions("Use tabs")));
    assert_has(worker[0].first_user_text(), ":\n| Use tabs.\n| Message trg_9");
    let last = worker.last().unwrap();
    assert_eq!(last.first_user_text(), worker[0].first_user_text());
    assert_eq!(Vec::from_iter(last.user_texts().map(|text| text.contains("Use spaces."))), [false, true, false]);
    assert_eq!(world.cli(&["prompt", "worker"]).await.ok(), "Use spaces.");
}

#[tokio::test]
async fn history_has_each_versions_diff_and_nobody_overwrites_what_they_have_not_seen() {
    let world = World::builder().start().await;
    let apply = async |source: &str, based_on: i32| {
        send(&world, Method::PUT, "/api/texts/policy", json!({"source": source, "based_on": based_on})).await
    };
    apply("mode = 'off'", 0).await.expect(200);
    apply("mode = 'auto'\r\n", 1).await.expect(200);
    assert_has(apply("mode = 'observe'", 1).await.expect(400), "ada applied version 2 while you were editing");

    let newest = world.get("/api/texts/policy/history?limit=1").await.expect(200);
    assert_eq!(newest["versions"][0]["patch"], "@@ -1 +1 @@\n-mode = 'off'\n+mode = 'auto'\n");
    let oldest = world.get(&format!("/api/texts/policy/history?before={}", newest["before"])).await.expect(200);
    assert_eq!((&oldest["versions"][0]["version"], &oldest["before"]), (&json!(1), &json!(null)));

    let check = async |name: &str, source: &str| {
        world.post(&format!("/api/texts/{name}/check"), json!({"source": source})).await
    };
    assert_eq!(check("policy", "mode = 'auto'").await.expect(200)["patch"], "");
    assert_has(check("policy", "mood = 1").await.expect(400), "line 1");
    assert_has(check("router-prompt", &"a".repeat(9000)).await.expect(400), "8000");
    assert_has(check("worker-prompt", "Use postgres://app:hunter2@db").await.expect(400), "secret");
    assert_eq!(world.get("/api/policy").await.expect(200)["version"], 2);
}
