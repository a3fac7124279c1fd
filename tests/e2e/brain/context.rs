//! The Router's context is a cache.

use futures_util::{StreamExt, stream};
use manyhands_tests::until;

use super::*;

/// Posts chatter while paused, so that batches are full, and returns the largest Router request that it caused.
async fn flood(world: &World, numbers: std::ops::Range<usize>) -> usize {
    let seen = world.model.requests().len();
    world.cli(&["pause"]).await.ok();
    let say = |number| async move {
        world.say(&format!("talk {}", number % 97), &format!("Remark number {number} on the weather")).await
    };
    stream::iter(numbers).map(say).buffer_unordered(8).count().await;
    world.cli(&["resume"]).await.ok();
    let waiting = "SELECT count(*) FROM decisions WHERE outcome IN ('received', 'with_router')";
    let mut left = world.db.number(waiting).await;
    while left > 0 {
        let before = left;
        until("the Router to get on", async || {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            left = world.db.number(waiting).await;
            left < before
        })
        .await;
    }
    world.model.requests()[seen..].iter().map(|request| request.bytes).max().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_routers_request_does_not_grow_and_the_first_ticket_stays_within_reach() {
    let worker = |_: &Request| Answer::report("done", "The pelican cache was stale.");
    // An idle machine can post the flood faster than one token may.
    let unlimited = "[limits]\nrequests_per_second = 0";
    let world = World::builder().config(unlimited).script(roles(worker)).with_hand().start().await;
    world.replies(&world.ask("Find out why the pelican page is slow").await, 1).await;
    world.model.set_script(|request| router(request, ignore).without_reasoning());
    let after_1000 = flood(&world, 0..1000).await;
    let after_10000 = flood(&world, 1000..10_000).await;
    // A context is dropped at a fixed size, and batches fall differently against it.
    assert!(after_10000 <= 40 << 10 && after_10000 <= after_1000 + after_1000 / 20, "{after_1000} then {after_10000}");

    world.model.set_script(roles(worker));
    assert!(!world.model.requests().last().unwrap().mentions("pelican"));
    assert_has(router_tries(&world, &world, "search", json!({"query": "stale pelicans"})).await, "tkt_1");
    assert_has(router_tries(&world, &world, "recall", json!({"id": "tkt_1"})).await, "The pelican cache was stale.");
}

#[tokio::test]
async fn every_id_that_is_shown_can_be_recalled() {
    let world = World::builder().script(roles(|_| Answer::report("done", "Done."))).with_hand().start().await;
    let asked = world.ask(&format!("Long: {} The end.", "filler ".repeat(1500))).await;
    world.replies(&asked, 1).await;
    assert!(
        world.model.requests()[0].mentions("(cut: recall trg_1 for all of it)")
            && world.model.requests()[0].bytes < 12_000
    );
    assert!(
        world.model.requests_of(Role::Worker)[0].mentions("The end."),
        "a Worker gets the person's own words, whole"
    );
    assert_has(router_tries(&world, &world, "recall", json!({"id": "trg_1", "offset": 8000})).await, "The end.");

    let id = regex::Regex::new(r"\b(trg|thr|tkt|ses|mch)_\d+").unwrap();
    let mut found = vec!["ses_2".to_owned()];
    for next in 0.. {
        let Some(wanted) = found.get(next).cloned() else { break };
        let result = router_tries(&world, &world, "recall", json!({"id": wanted})).await;
        assert!(!result.starts_with("Error"), "{wanted}: {result}");
        for neighbour in id.find_iter(&result).map(|found| found.as_str().to_owned()) {
            if !found.contains(&neighbour) {
                found.push(neighbour);
            }
        }
    }
    found.sort();
    assert_eq!(found, ["mch_1", "ses_2", "thr_1", "tkt_1", "trg_1"]);
}

#[tokio::test]
async fn search_finds_chinese_and_parts_of_identifiers() {
    let world = World::builder().script(roles(until_told)).start().await;
    for words in
        ["登录页面在夜间模式下崩溃了", "请把页脚的登记表删掉", "parse_header() panics in src/http.rs", "Größe prüfen"]
    {
        ends_as(&world, &remark(&world, "notes", words).await, "filtered").await;
    }
    for (query, hit, miss) in [
        ("夜间模式", "trg_1 ", "trg_2 "),
        ("登录 崩溃", "trg_1 ", "trg_2 "),
        ("删", "trg_2 ", "trg_1 "),
        ("Header panic", "trg_3 ", "trg_1 "),
        ("GRÖßE", "trg_4 ", "trg_3 "),
    ] {
        let result = router_tries(&world, &world, "search", json!({"query": query})).await;
        assert!(result.contains(hit) && !result.contains(miss), "{query}: {result}");
    }
    assert_has(router_tries(&world, &world, "search", json!({"query": "'&|!():*\\"})).await, "no words");
}

#[tokio::test]
async fn a_new_context_starts_from_the_board() {
    let world =
        World::builder().script(roles(|_| Answer::report("question", "Tabs or spaces?"))).with_hand().start().await;
    world.replies(&world.ask("Format the code").await, 1).await;
    world.apply_policy("mode = 'off'").await;
    let asked = world.ask("What is open?").await;
    let request = world.model.wait_for(|r| r.role == Role::Router && r.mentions(&asked.trigger)).await;
    assert_eq!(request.messages.len(), 1);
    assert_has(request.first_user_text(), "tkt_1 \"Format the code\" for ada in calc, asking: \"Tabs or spaces?\"");
    assert_has(request.first_user_text(), "trg_1 from ada in thr_1");
}
