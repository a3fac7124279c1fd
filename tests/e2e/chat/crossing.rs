//! One ticket, asked for in a chat and changed on its pull request.

use manyhands_tests::{github::FakeGitHub, text};

use super::*;

in_chats!(by Socket: a_comment_on_the_pull_request_changes_the_plan_and_both_places_hear_the_result);

async fn a_comment_on_the_pull_request_changes_the_plan_and_both_places_hear_the_result(service: Service, road: Road) {
    let write_up = format!("Plan B is in.{}", " Here is why it is better.".repeat(50));
    let summary = write_up.clone();
    let worker = move |request: &Request| {
        let (plan, summary) = if request.mentions("> Use plan B") { ("B", &*summary) } else { ("A", "Plan A is in.") };
        pushing(request, &format!("plan {plan}"), summary)
    };
    let github = FakeGitHub::start().await;
    let (mut world, chat) = start(service, road, github.as_app(scripted(worker))).await;
    github.add_hand(&mut world, "").await;

    let asked = chat.say("general", "ada", "@agent Use plan A").await;
    let pull = github.pull().await;
    chat.await_posts(1).await;
    github.comment(1, "ada", "Use plan B instead.").send(&world).await;

    let result = chat.await_posts(2).await.remove(1);
    assert!(result.root() == asked.id && result.text.starts_with("Plan B is in."), "{result:?}");
    assert!(result.text.split_whitespace().count() <= 100 && result.text.contains(&text(&pull["html_url"])));
    assert!(github.posts(1, 1).await[0].contains(&write_up));
    assert_eq!(github.repo.file(&text(&pull["head"]["ref"]), "plan.txt"), "plan B");

    let workers = world.model.requests_of(Role::Worker);
    assert!(workers.iter().all(|request| request.session() == "trg_1") && world.tickets().await.len() == 1);
    let comment = workers.last().unwrap().newest_user_text().to_owned();
    assert!(comment.contains("from ada in"), "both accounts are one person: {comment}");
}
