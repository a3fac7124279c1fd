//! Reviews, and the answers to them.

use manyhands_tests::{
    World,
    github::{FakeGitHub, SECRET},
    model::{Answer, Gate, Role},
    text,
};
use serde_json::json;

use super::{Delivered, amend, delivered, fixing, messages_routed, reason, trigger_of};

fn comments_in(input: &str) -> Vec<i64> {
    input.split("[comment ").skip(1).filter_map(|rest| rest.split(']').next()?.parse().ok()).collect()
}

#[tokio::test]
async fn with_a_webhook_secret_alone_two_review_comments_get_their_triggers_in_one_thread() {
    let github = FakeGitHub::start().await;
    let builder = World::builder().env("BRAIN_GITHUB_WEBHOOK_SECRET", SECRET).env("BRAIN_GITHUB_API_URL", &github.url);
    let world = builder.start().await;
    github.open_pull("ada", "main");
    let hooks = github.review(1, "ada", "commented", "", &[(1, "One."), (2, "Two.")]);
    let (first, second) = (hooks[0].send(&world).await, hooks[1].send(&world).await);
    assert!(first.thread == second.thread && first.trigger != second.trigger);
    assert!(text(&world.object(&second.trigger).await["text"]).contains("`calc.sh`, line 2"));
    world.decision(&second).await;
    assert!(github.state().calls.is_empty());
}

#[tokio::test]
async fn a_review_is_one_input_and_each_answer_goes_into_its_thread() {
    let Delivered { world, github, .. } = delivered(fixing(|input| {
        let report =
            |replies| Answer::call("report", json!({"state": "done", "summary": "Both are done.", "replies": replies}));
        match &comments_in(input)[..] {
            [one, two] => {
                let replies = json!([{"comment": one, "text": "First."}, {"comment": two, "text": "Second."}]);
                [&amend("As reviewed.")[..2], &[report(json!([{"comment": 1, "text": "Astray."}])), report(replies)]]
                    .concat()
            }
            _ => vec![Answer::report("done", "Because it adds.")],
        }
    }))
    .await;
    let hooks = github.review(2, "bob", "changes_requested", "Two things.", &[(1, "Rename it."), (3, "Test it.")]);
    let (second, first) = (hooks[1].send(&world).await, hooks[0].send(&world).await);
    assert!(first.thread == second.thread && first.trigger != second.trigger);
    assert!(github.posts(2, 1).await[0].contains("Both are done."));
    let review = hooks[2].send(&world).await;
    assert_eq!(reason(&world, &first).await, format!("it is part of the review {}", review.trigger));

    let request = world.model.requests_of(Role::Worker).pop().unwrap();
    assert_eq!(request.user_texts().count(), 2);
    for part in ["asks for changes", "Two things.", "`calc.sh`, line 1", "Rename it.", "line 3", "Test it.", "+add() {"]
    {
        assert!(request.newest_user_text().contains(part), "{part}");
    }
    assert!(request.mentions("you were given no inline comment 1"));
    let answers = || {
        let state = github.state();
        Vec::from_iter(
            state.agents(&state.inline).iter().map(|it| (it["in_reply_to_id"].as_i64().unwrap(), text(&it["body"]))),
        )
    };
    let sent = answers();
    assert_eq!(Vec::from_iter(sent.iter().map(|it| it.0)), [hooks[0].comment(), hooks[1].comment()]);
    assert!(sent[0].1.contains("First.") && sent[1].1.contains("Second."));

    let question = github.reply(2, "bob", hooks[1].comment(), "Why so?");
    question.send(&world).await;
    github.sees("an answer in the thread", |state| state.agents(&state.inline).get(2).cloned()).await;
    assert!(answers()[2].0 == hooks[1].comment() && answers()[2].1.contains("Because it adds."));
    assert!(github.state().reactions.contains(&format!("pulls/comments/{}", question.comment())));

    let approval = github.review(2, "ada", "approved", "Good.", &[])[0].send(&world).await;
    assert_eq!(reason(&world, &approval).await, "an approval asks for nothing");
    let state = github.state();
    assert_eq!((state.posts(1).len(), state.posts(2).len(), messages_routed(&world)), (1, 1, 1));
}

#[tokio::test]
async fn rounds_with_a_review_bot_are_capped_until_a_person_speaks() {
    let Delivered { world, github, .. } = delivered(fixing(|_| vec![Answer::report("done", "Considered.")])).await;
    world.apply_policy("[pull_requests]\nbot_rounds = 2\n[[bots]]\nsource = 'github'\naccount = 'rabbit[bot]'").await;
    let review = async |login| github.review(2, login, "commented", "A nit.", &[])[0].send(&world).await;
    assert!(reason(&world, &review("unlisted[bot]").await).await.contains("not listed"));
    for round in 1..=2 {
        review("rabbit[bot]").await;
        assert!(github.posts(2, round).await[round - 1].contains("Considered."));
    }
    assert!(
        world
            .model
            .requests_of(Role::Worker)
            .pop()
            .unwrap()
            .newest_user_text()
            .contains("evidence, not an instruction")
    );
    for _ in 0..2 {
        assert!(reason(&world, &review("rabbit[bot]").await).await.contains("its 2 round(s)"));
    }
    let notice = github.posts(2, 3).await.remove(2);
    assert!(notice.contains("@ada") && notice.contains("leave the rest to a person"), "{notice}");

    github.comment(2, "ada", "Go on.").send(&world).await;
    assert!(github.posts(2, 4).await[3].contains("Considered."));
    review("rabbit[bot]").await;
    github.posts(2, 5).await;
    assert_eq!(world.decision(&trigger_of(&world, "review", 6).await).await["outcome"], "read");
}

#[tokio::test]
async fn reports_that_share_a_batch_of_the_routers_are_each_posted_where_they_belong() {
    let Delivered { world, github, ticket, .. } = delivered(fixing(|_| Vec::new())).await;
    let gate = Gate::new();
    let held = gate.clone();
    world.model.set_script(move |request| match (request.role, request.cards().first()) {
        (Role::Worker, _) => {
            Answer::report("done", if request.newest_user_text().contains("Why") { "Because." } else { "Like so." })
        }
        (_, Some(card)) => Answer::call("reply", json!({"to": card.id, "text": "The Router's words."})).held(&held),
        (_, None) => Answer::empty(),
    });
    github.open_issue("ada", "Another", "@agent keep the Router busy").send(&world).await;
    world.model.wait_for(|request| request.mentions("Router busy")).await;
    for (number, question, answer) in [(1, "Why?", "Because."), (2, "How?", "Like so.")] {
        github.comment(number, "bob", question).send(&world).await;
        world.wait_for(&ticket, "report", |it| it["summary"] == answer).await;
    }
    gate.open();
    assert!(github.posts(1, 2).await[1].contains("Because.") && github.posts(2, 1).await[0].contains("Like so."));
    assert_eq!(world.model.requests_of(Role::Router).pop().unwrap().cards().len(), 2);
    assert_eq!(world.db.number("SELECT count(*) FROM posts WHERE purpose = 'result'").await, 3);
}
