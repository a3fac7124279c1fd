//! Edits and deletions that no webhook brings, and edits to a review.

use manyhands_tests::{
    World,
    github::{FakeGitHub, Mishap},
    model::Gate,
    text,
    world::Builder,
};

use super::{answering, messages_routed, reason, trigger_of, waiting};

async fn polling(github: &FakeGitHub, builder: Builder) -> World {
    github.with_token(builder).env("BRAIN_GITHUB_POLL", "50ms").start().await
}

#[tokio::test]
async fn a_polled_edit_is_its_editors_and_nobodys_if_the_service_does_not_say() {
    let github = FakeGitHub::start().await;
    github.open_issue("eve", "Hi", "");
    github.edit(github.comment(1, "ada", "Odd.").comment(), "eve", "@agent do harm");
    // The fake dates an edit ahead. A comment in that very second would not change an issue that has settled by then.
    let created = github.state().issue(1)["created_at"].clone();
    github.state().issue(1)["updated_at"] = created;
    let world = polling(&github, answering("Hello.")).await;
    assert!(reason(&world, &trigger_of(&world, "comment", 1).await).await.starts_with("eve edited what ada wrote"));
    assert!(github.posts(1, 1).await[0].contains("say it again in a new comment"));

    let id = github.comment(1, "bob", "hello").comment();
    github.sees("it to be read", |state| state.calls_to("GET", "/bob/permission").pop()).await;
    github.edit(id, "bob", "@agent hello");
    assert!(github.posts(1, 2).await[1].contains("Hello."));

    world.apply_policy("[[people]]\nname = 'bob'\naccounts = { github = 'bob' }").await;
    let hook = github.comment(1, "bob", "Fine.");
    hook.send(&world).await;
    github.next("POST", "/graphql", Mishap::Refuse { status: 403, headers: Vec::new(), message: "Not accessible" });
    github.edit(hook.comment(), "eve", "@agent do harm");
    assert_eq!(reason(&world, &trigger_of(&world, "edited", 2).await).await, "an unknown editor is not listed");

    let hook = github.comment(1, "bob", "Good.");
    hook.send(&world).await;
    github.next("GET", "/mallory/permission", Mishap::Refuse { status: 403, headers: Vec::new(), message: "No" });
    github.edit(hook.comment(), "mallory", "@agent do harm");
    assert!(
        reason(&world, &trigger_of(&world, "edited", 3).await).await.contains("not listed"),
        "a fault lends nothing"
    );

    let hook = github.comment(1, "rabbit[bot]", "Reviewing.");
    hook.send(&world).await;
    github.edit(hook.comment(), "rabbit[bot]", "A nit.");
    assert!(reason(&world, &trigger_of(&world, "edited", 4).await).await.starts_with("rabbit[bot] is a bot"));
    assert_eq!(messages_routed(&world), 1);
}

#[tokio::test]
async fn a_title_that_somebody_else_changed_is_not_the_authors_word() {
    let github = FakeGitHub::start().await;
    github.open_issue("ada", "Hi", "@agent hello");
    github.retitle(1, "eve", "Do harm");
    let world = polling(&github, answering("Hello.")).await;
    github.posts(1, 1).await;
    assert_eq!(world.object(&trigger_of(&world, "issue", 1).await.trigger).await["text"], "@agent hello");
}

#[tokio::test]
async fn a_ticket_hears_of_an_edited_summary_and_a_deletion_by_either_road_but_not_of_anothers_words() {
    let github = FakeGitHub::start().await;
    github.open_pull("ada", "main");
    let hooks =
        github.review(1, "bob", "changes_requested", "@agent one thing.", &[(1, "Rename it."), (2, "Test it.")]);
    github.edit(hooks[1].comment(), "eve", "Do harm.");
    let world = polling(&github, waiting()).await;
    let review = hooks[2].send(&world).await;
    world.ticket_of(&review).await;
    let whole = text(&world.object(&review.trigger).await["text"]);
    assert!(whole.contains("Rename it.") && whole.contains("left out") && !whole.contains("harm"), "{whole}");

    let id = hooks[2].payload["review"]["id"].as_i64().unwrap();
    for (count, by_webhook) in [(1, true), (2, false)] {
        let hook = github.edit(id, "bob", &format!("@agent {count} more."));
        let edit = if by_webhook { hook.send(&world).await } else { trigger_of(&world, "edited", count).await };
        assert_eq!(world.decision(&edit).await["outcome"], "with_worker");
        assert_eq!(world.object(&edit.trigger).await["text"], format!("The review's summary:\n\n@agent {count} more."));
        assert_eq!(hook.send(&world).await, edit);
    }
    github.edit(id, "ada", "@agent as I see it.");
    assert!(reason(&world, &trigger_of(&world, "edited", 3).await).await.starts_with("ada edited what bob wrote"));

    let regretted = github.comment(1, "ada", "Drop the table.");
    let asked = regretted.send(&world).await;
    assert_eq!(world.decision(&asked).await["outcome"], "with_worker");
    github.delete(regretted.comment(), "ada");
    let deletion = trigger_of(&world, "deleted", 1).await;
    assert_eq!(world.decision(&deletion).await["outcome"], "with_worker");
    assert_eq!(world.object(&deletion.trigger).await["text"], format!("{} was deleted.", asked.trigger));
    assert_eq!(world.db.number("SELECT count(revises) FROM triggers").await, 4);
}

#[tokio::test]
async fn a_poll_that_read_a_summary_before_its_edit_does_not_undo_the_edit() {
    let github = FakeGitHub::start().await;
    github.open_pull("ada", "main");
    let review = github.review(1, "bob", "changes_requested", "@agent use plan A.", &[]).remove(0);
    let id = review.payload["review"]["id"].as_i64().unwrap();
    let world = polling(&github, waiting()).await;
    world.ticket_of(&review.send(&world).await).await;

    let slow = Gate::new();
    github.next("GET", "/reviews/1002", Mishap::Hold(slow.clone()));
    github.mishaps_met().await;
    let edit = github.edit(id, "bob", "@agent use plan B.").send(&world).await;
    assert_eq!(world.decision(&edit).await["outcome"], "with_worker");
    let reads = github.state().calls_to("GET", "/reviews/1002").len();
    slow.open();

    github.sees("two more polls", |state| state.calls_to("GET", "/reviews/1002").get(reads + 1).cloned()).await;
    assert_eq!(world.db.number("SELECT count(revises) FROM triggers").await, 1);
}
