//! A ticket that waits for a person or a machine must be heard, and must hear the answer.

use super::*;

#[tokio::test]
async fn a_request_to_a_quiet_ticket_that_is_out_of_budget_is_answered() {
    let world = World::builder().script(roles(|_| Answer::report("done", "Done."))).with_hand().start().await;
    let rule = "access = 'propose'\nquiet = true\nbudget = { tokens = 10 }";
    world.apply_policy(&format!("mode = 'auto'\n{LISTEN}{rule}")).await;
    let ticket = world.ticket_of(&remark(&world, "chat/1", "a bug in add").await).await;
    world.stage(&ticket, "parked").await;
    let asked = world.say("chat/1", "Please fix it").await;
    assert_eq!(world.replies(&asked, 1).await[0]["text"], "Done.");
}

#[tokio::test]
async fn continue_works_in_the_thread_where_a_rule_reports() {
    let world = World::builder().script(roles(|_| Answer::report("done", "Done."))).with_hand().start().await;
    let team = remark(&world, "team", "Good morning").await;
    world.apply_policy(&format!("mode = 'auto'\n{LISTEN}report_to = 'team'\nbudget = {{ tokens = 10 }}")).await;
    world.client_for("ci", "source").await.say("ci/main", "a bug").await;
    assert_has(&world.replies(&team, 1).await[0]["text"], "to allow as much again");
    ends_as(&world, &world.say("team", "continue").await, "continued").await;
}

#[tokio::test]
async fn the_reminder_goes_where_the_question_went() {
    let worker =
        |r: &Request| if r.mentions("> attach") { Answer::report("question", "Which?") } else { until_told(r) };
    let world = World::builder().script(roles(worker)).with_hand().start().await;
    let first = world.ask("Work").await;
    let ticket = world.ticket_of(&first).await;
    let change = world.ask(&format!("attach {}", json!({"trigger": "$", "ticket": ticket}))).await;
    world.replies(&change, 1).await;
    world.shift_clock("5 hours").await;
    assert_eq!(world.replies(&change, 2).await[1]["purpose"], "reminder");
    assert!(world.replies(&first, 0).await.is_empty());
}

#[tokio::test]
async fn a_requester_hears_of_a_machine_that_left_during_a_job() {
    let mut world = World::builder().script(roles(until_told)).with_hand().start().await;
    let asked = world.ask("Work").await;
    at_rest(&world, &world.ticket_of(&asked).await).await;
    world.hand().kill();
    world.offline(&world.hands[0]).await;
    world.shift_clock("3 minutes").await;
    assert_has(&world.replies(&asked, 1).await[0]["text"], "it is offline");
}

#[tokio::test]
async fn a_ticket_that_must_park_again_after_continue_says_so() {
    let world = World::builder().script(roles(until_told)).with_hand().start().await;
    world.set_clock("2030-05-01 12:00Z").await;
    let policy = "[budgets]\nperson_per_day = { tokens = 10 }";
    world.apply_policy(policy).await;
    let asked = world.say("work", "Work").await;
    world.replies(&asked, 1).await;
    world.apply_policy(policy).await;
    world.say("work", "continue").await;
    assert_has(&world.replies(&asked, 2).await[1]["text"], "is used up");
}

#[tokio::test]
async fn a_revoked_machine_strands_no_ticket_even_if_the_replica_dies() {
    let mut world = World::builder().script(roles(until_told)).with_hand().start().await;
    let placed = world.ask("Work").await;
    at_rest(&world, &world.ticket_of(&placed).await).await;
    world.hand().kill();
    world.offline(&world.hands[0]).await;
    let request = format!("open_ticket {}", json!({"trigger": "$", "title": "Work", "machine": "mch_1"}));
    let unplaced = world.ticket_of(&world.say("there", &request).await).await;

    world.db.number("UPDATE machines SET state = 'revoked' RETURNING id").await;
    world.restart_brain().await;
    assert_has(&world.replies(&placed, 1).await[0]["text"], "its machine was revoked");
    world.stage(&unplaced, "blocked").await;
    ends_as(&world, &world.say("there", "Then use another").await, "opened").await;
}
