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
