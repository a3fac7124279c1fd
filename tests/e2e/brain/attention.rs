use manyhands_tests::model::steps;

use super::*;

fn answer(words: &str) -> String {
    format!("reply {}", json!({"to": "$", "text": words}))
}

#[tokio::test]
async fn a_reply_over_the_word_cap_goes_back_to_the_router() {
    let world = World::builder().script(roles(steps([]))).start().await;
    for long in ["word ".repeat(101), "修复".repeat(85)] {
        assert_has(router_tries(&world, &world, "reply", json!({"to": "$", "text": long})).await, "the limit is 100");
    }
    for fitting in ["word ".repeat(100), "修复".repeat(80)] {
        assert_eq!(world.replies(&world.ask(&answer(&fitting)).await, 1).await[0]["text"], fitting.trim());
    }
}

#[tokio::test]
async fn there_are_no_progress_messages_and_no_second_replies() {
    let world = World::builder().script(roles(|_| Answer::report("done", "Done."))).with_hand().start().await;
    let eager =
        world.ask(&format!("{}\nopen_ticket {}", answer("On it!"), json!({"trigger": "$", "title": "Work"}))).await;
    let chatty = world.ask(&format!("{}\n{}", answer("One."), answer("Two."))).await;
    let asking = world.ask(&format!("reply {}", json!({"to": "$", "text": "Which?", "question": true}))).await;
    for (asked, purpose) in [(eager, "result"), (chatty, "answer"), (asking, "question")] {
        assert_eq!(world.replies(&asked, 1).await.iter().map(|reply| &reply["purpose"]).collect::<Vec<_>>(), [purpose]);
    }
}

#[tokio::test]
async fn replies_over_the_hourly_cap_are_deferred_in_order_whoever_is_talking() {
    let world = World::builder().script(roles(steps([]))).start().await;
    world.apply_policy("[attention]\nreplies_per_hour = 2").await;
    let bot = world.client_for("chatty-bot", "member").await;
    let mut asked = Vec::new();
    for number in 1..=5 {
        asked.push(bot.say("loop", &answer(&number.to_string())).await);
        ends_as(&world, &asked[number - 1], "answered").await;
    }
    world.replies(&world.ask(&answer("Other threads are not held up.")).await, 1).await;
    assert_eq!(world.object(&asked[0].thread).await["deferred_replies"], 3);
    world.shift_clock("61 minutes").await;
    assert_eq!(world.replies(&asked[0], 4).await.len(), 4);
    world.shift_clock("122 minutes").await;
    let texts: Vec<_> = world.replies(&asked[0], 5).await.iter().map(|reply| text(&reply["text"])).collect();
    assert_eq!(texts, ["1", "2", "3", "4", "5"]);
}

#[tokio::test]
async fn a_ticket_has_one_open_question_and_one_reminder() {
    let worker = |r: &Request| match r.replies {
        _ if r.mentions("> Tabs") => Answer::report("done", "Used tabs."),
        0 | 1 => Answer::report("question", "Tabs or spaces?"),
        _ => Answer::text("Waiting."),
    };
    let world = World::builder().script(roles(worker)).with_hand().start().await;
    let asked = world.say("work", "Format it").await;
    world.replies(&asked, 1).await;
    world.client_for("ci", "source").await.say("work", "Build red").await;
    assert_has(&worker_results(&world, &asked, 2).await[1], "still open");

    world.shift_clock("5 hours").await;
    assert_has(&world.replies(&asked, 2).await[1]["text"], "Tabs or spaces?");
    world.shift_clock("3 days").await;
    world.say("work", "Tabs").await;
    let purposes: Vec<_> = world.replies(&asked, 3).await.iter().map(|reply| text(&reply["purpose"])).collect();
    assert_eq!(purposes, ["question", "reminder", "result"]);
}

#[tokio::test]
async fn what_the_router_leaves_undecided_is_shown_to_a_person() {
    let script = |r: &Request| match r.role {
        Role::Worker => Answer::report("done", &"word ".repeat(150)),
        _ if r.cards().iter().any(|card| card.text == "Work") => router(r, open),
        _ => r.cards().iter().filter(|card| card.state.is_some()).fold(Answer::text("Hm."), ignore),
    };
    let world = World::builder().script(script).with_hand().start().await;
    let puzzling = world.ask("Puzzle").await;
    ends_as(&world, &puzzling, "undecided").await;
    assert_has(&world.replies(&puzzling, 1).await[0]["text"], "could not deal with trg_1");
    assert_eq!(world.model.served(), 6);

    let result = &world.replies(&world.ask("Work").await, 1).await[0];
    assert_eq!((&result["purpose"], text(&result["text"]).matches("word").count()), (&json!("result"), 100));
}

#[tokio::test]
async fn a_worker_that_waits_for_nothing_is_reminded_once_and_then_reported() {
    let world = World::builder().script(roles(|_| Answer::text("The answer is 4."))).with_hand().start().await;
    let asked = world.ask("What is 2 + 2?").await;
    let session = text(&world.object(&world.ticket_of(&asked).await).await["session"]);
    for (entries, shift) in [(2, "1 minute"), (4, "2 minutes")] {
        world.wait_for(&session, "fall silent", |it| it["entries"].as_array().unwrap().len() >= entries).await;
        world.shift_clock(shift).await;
    }
    assert_has(&world.replies(&asked, 1).await[0]["text"], "The answer is 4.");
    assert_eq!(
        (world.object("tkt_1").await["stage"].clone(), world.model.requests_of(Role::Worker).len()),
        (json!("blocked"), 2)
    );
}
