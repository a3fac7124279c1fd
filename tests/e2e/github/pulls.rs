//! A ticket's pull request, from its opening to its end.

use manyhands_tests::{
    SampleRepo, World,
    github::{FakeGitHub, Mishap},
    model::{Answer, Gate, Role, default_router},
    repo::git,
    text,
};
use serde_json::json;

use super::{Delivered, PREFACE, amend, delivered, fix, fixing, is_first, reason, rounds, start, unproven};

#[tokio::test]
async fn one_pull_request_has_the_problem_the_change_and_the_verification_of_every_delivery() {
    let Delivered { world, github, ticket, branch } = delivered(fixing(|_| amend("Now with notes."))).await;
    let (pull, result) = (github.pull().await, github.posts(1, 1).await.remove(0));
    let body = text(&pull["body"]);
    assert!(body.starts_with(&format!("{PREFACE}Closes #1 · [{ticket}](")), "{body}");
    assert!(body.contains("### Verification") && body.contains("It subtracted."));
    assert!(pull["title"] == "Make add add" && pull["draft"] == false && github.repo.test_passes(&branch));
    assert!(result.contains(&text(&pull["html_url"])), "{result}");

    github.state().issue(2)["body"] = format!("{body}\n\nAda's remark.").into();
    github.comment(2, "ada", "Add notes.").send(&world).await;
    github.posts(2, 1).await;
    let body = text(&github.pull().await["body"]);
    assert!(
        body.contains("It subtracted.\n\n**Then: Amend**\n\nNow with notes.") && body.ends_with("Ada's remark."),
        "{body}"
    );
    assert_eq!(github.state().issues.len(), 2);
}

#[tokio::test]
async fn a_commit_that_fails_its_checks_is_a_draft_until_one_passes() {
    for has_no_drafts in [false, true] {
        let (github, mut world) = start(rounds(|input| if is_first(input) { unproven() } else { fix() })).await;
        github.state().has_no_drafts = has_no_drafts;
        github.repo.push_files("Name a check", &[(".manyhands.toml", "checks = 'sh test.sh'")]);
        github.add_hand(&mut world, "").await;
        github.open_issue("ada", "add is wrong", "@agent fix this").send(&world).await;
        github.posts(1, 1).await;
        assert!(github.posts(1, 1).await[0].contains("This is a draft"));
        let shown = async || github.pull().await;
        let draft = if has_no_drafts { (json!("WIP: Amend"), json!(false)) } else { (json!("Amend"), json!(true)) };
        assert_eq!((shown().await["title"].take(), shown().await["draft"].take()), draft);

        github.comment(2, "ada", "Make it pass.").send(&world).await;
        github.posts(2, 1).await;
        let pull = shown().await;
        assert!(pull["title"] == "Amend" && pull["draft"] == false && text(&pull["body"]).contains("1 check passed"));
    }
}

#[tokio::test]
async fn a_question_needs_no_pull_request_and_a_refused_one_is_told() {
    let answer = || vec![Answer::report("done", "It is in calc.sh.")];
    let (github, mut world) = start(rounds(move |input| if is_first(input) { answer() } else { fix() })).await;
    github.add_hand(&mut world, "").await;
    github.open_issue("ada", "Where is add?", "@agent do you know?").send(&world).await;
    assert!(github.posts(1, 1).await[0].contains("It is in calc.sh."));
    assert!(github.repo.pushed_branches().is_empty() && github.state().issues.len() == 1);

    github.next("POST", "/pulls", Mishap::Refuse { status: 403, headers: Vec::new(), message: "Not accessible" });
    github.comment(1, "ada", "Then fix it.").send(&world).await;
    assert!(github.posts(1, 3).await.concat().contains("could not open or update its pull request"));
}

#[tokio::test]
async fn a_persons_push_is_told_to_the_worker_and_kept() {
    let later = |input: &str| {
        let merge = input.split('`').find(|part| part.starts_with("git merge")).unwrap();
        [vec![Answer::bash(merge)], amend("On top of yours.")].concat()
    };
    let Delivered { world, github, branch, ticket } = delivered(fixing(later)).await;
    git(&github.repo.checkout, &["fetch", "--quiet"]);
    git(&github.repo.checkout, &["switch", "--quiet", &branch]);
    github.repo.push_files("Mine", &[("mine.txt", "Ada's")]);
    reason(&world, &github.change_pull(2, "synchronize").send(&world).await).await;
    assert_eq!(world.object(&ticket).await["stage"], "done");

    github.comment(2, "ada", "One more thing.").send(&world).await;
    github.posts(2, 1).await;
    assert!(github.repo.file(&branch, "mine.txt") == "Ada's" && !github.repo.file(&branch, "notes.txt").is_empty());
}

#[tokio::test]
async fn a_poll_that_read_a_pull_request_before_it_was_closed_does_not_reopen_it() {
    let github = FakeGitHub::start().await;
    let mut world = github.as_app(fixing(|_| vec![])).env("BRAIN_GITHUB_POLL", "50ms").start().await;
    github.add_hand(&mut world, "").await;
    github.open_issue("ada", "add is wrong", "@agent fix this").send(&world).await;
    let branch = text(&github.pull().await["head"]["ref"]);
    github.posts(1, 1).await;
    let hold_next_reading = async |after: &Gate| {
        let gate = Gate::new();
        github.next("GET", "/pulls/2", Mishap::Hold(gate.clone()));
        after.open();
        github.mishaps_met().await;
        gate
    };
    let closed = async || world.db.number("SELECT count(*) FROM pulls WHERE state = 'closed'").await == 1;

    let before_the_push = hold_next_reading(&Gate::new()).await;
    git(&github.repo.checkout, &["fetch", "--quiet"]);
    git(&github.repo.checkout, &["switch", "--quiet", &branch]);
    github.repo.push_files("Mine", &[("mine.txt", "Ada's")]);
    let still_open = hold_next_reading(&before_the_push).await;
    reason(&world, &github.change_pull(2, "closed").send(&world).await).await;
    assert!(closed().await);

    hold_next_reading(&still_open).await;
    assert!(closed().await);
}

#[tokio::test]
async fn closing_ends_the_work_reopening_allows_more_and_a_merge_is_final() {
    let later = |input: &str| {
        vec![if input.contains("slowly") {
            Answer::text("").held(&Gate::new())
        } else {
            Answer::report("done", "Again.")
        }]
    };
    let Delivered { world, github, ticket, .. } = delivered(fixing(later)).await;
    github.comment(2, "ada", "Think slowly.").send(&world).await;
    world.model.wait_for(|request| request.mentions("slowly")).await;
    let closed = github.change_pull(2, "closed");
    closed.send(&world).await;
    assert_eq!(world.stage(&ticket, "dropped").await["note"], "Its pull request was closed.");
    assert!(reason(&world, &github.comment(2, "ada", "Pity.").send(&world).await).await.contains("was closed"));

    let late = github.change_pull(2, "closed");
    reason(&world, &github.change_pull(2, "reopened").send(&world).await).await;
    reason(&world, &late.send(&world).await).await;
    github.comment(2, "ada", "Go on.").send(&world).await;
    assert!(github.posts(2, 1).await[0].contains("Again."), "a late `closed` changed nothing");

    github.change_pull(2, "merged").send(&world).await;
    world.wait_for(&ticket, "know of the merge", |it| it["note"] == "Its pull request was merged.").await;
    assert_eq!(world.db.number("SELECT count(*) FROM tickets WHERE needs_a_look").await, 0, "the review is over");
    let page = world.get(&format!("/tickets/{ticket}")).await.expect(200);
    assert!(page.as_str().is_some_and(|page| page.contains("#2</a>") && page.contains("badge merged")));
    assert!(reason(&world, &github.comment(1, "ada", "Thanks!").send(&world).await).await.contains("was merged"));
    assert_ne!(world.ticket_of(&github.comment(1, "ada", "@agent one more").send(&world).await).await, ticket);
}

async fn asked_on_a_pull_request(policy: &str, in_a_fork: bool) -> (FakeGitHub, World) {
    let (github, mut world) = start(fixing(|_| vec![Answer::report("done", "Seen.")])).await;
    git(&github.repo.checkout, &["switch", "--quiet", "--create", "feature/sum"]);
    github.repo.push_files("Mine", &[("mine.txt", "Ada's"), ("AGENTS.md", "THE PULL REQUEST'S OWN RULES")]);
    github.open_pull("ada", "feature/sum");
    if in_a_fork {
        github.state().issue(1)["head"]["repo"]["full_name"] = "eve/calc".into();
    }
    github.add_hand(&mut world, policy).await;
    github.comment(1, "ada", "@agent take this over").send(&world).await;
    github.sees("the result", |state| state.posts(1).into_iter().find(|post| post.contains("It adds."))).await;
    (github, world)
}

#[tokio::test]
async fn a_pull_request_is_taken_over_where_the_machines_policy_allows_its_branch() {
    let (github, world) = asked_on_a_pull_request("take_over = ['feature/*']", false).await;
    assert!(github.repo.test_passes("feature/sum") && github.repo.file("feature/sum", "mine.txt") == "Ada's");
    assert_eq!((github.repo.pushed_branches().len(), github.state().issues.len()), (1, 1));
    assert!(github.posts(1, 2).await[0].contains("### Verification") && github.state().issues[0]["body"].is_null());
    assert!(!world.model.requests_of(Role::Worker).pop().unwrap().mentions("OWN RULES"));

    github.status(&github.repo.head("feature/sum"), "failure").send(&world).await;
    assert!(github.posts(1, 3).await[2].contains("Seen."));
}

#[tokio::test]
async fn otherwise_and_for_a_fork_the_change_is_a_pull_request_of_its_own() {
    for (policy, in_a_fork) in [("take_over = ['fix/*']", false), ("take_over = ['*']", true)] {
        let (github, world) = asked_on_a_pull_request(policy, in_a_fork).await;
        assert!(!github.repo.test_passes("feature/sum"));
        assert!(text(&github.pull().await["body"]).contains("See #1"));
        let told = if in_a_fork { "in a fork" } else { "does not list it under `take_over`" };
        assert!(world.model.requests_of(Role::Worker)[0].mentions(told));
    }
}

#[tokio::test]
async fn a_thread_fixes_the_repository_and_gives_no_say_over_another() {
    let (github, mut world) = start(fixing(|_| Vec::new())).await;
    let other = SampleRepo::named("secret-plans");
    let machine = world.join_hand(&[&other]).await;
    world.enroll(machine, None).await;
    let elsewhere = world.open_ticket("Fix it").await;
    world.stage(&elsewhere, "done").await;
    github.add_hand(&mut world, "").await;
    let worker = manyhands_tests::model::steps(fix());
    world.model.set_script(move |request| match request.cards().first() {
        _ if request.role == Role::Worker => worker(request),
        Some(card) if card.text.contains("@agent") => {
            let open = json!({"trigger": card.id, "title": "Fix", "repo": "secret-plans"});
            Answer::call("attach", json!({"trigger": card.id, "ticket": "tkt_1"})).and_call("open_ticket", open)
        }
        _ => default_router(request),
    });
    let asked = github.open_issue("ada", "Hi", "@agent work in secret-plans").send(&world).await;
    github.posts(1, 1).await;
    assert_eq!(world.object(&world.ticket_of(&asked).await).await["repo"], "calc");
    assert!(world.model.requests_of(Role::Router).pop().unwrap().mentions("it is in another repository"));
}

#[tokio::test]
async fn a_ticket_from_a_chat_gets_a_public_pull_request_whose_comments_reach_its_worker_from_the_first() {
    let (github, mut world) = start(fixing(|_| amend("Plan B it is."))).await;
    github.state().is_public = true;
    github.add_hand(&mut world, "").await;
    let unrecorded = Gate::new();
    github.next("POST", "/pulls", Mishap::Hold(unrecorded.clone()));
    let asked = world.ask("Fix add").await;
    world.replies(&asked, 1).await;
    assert!(!text(&github.pull().await["body"]).contains("Closes"));
    reason(&world, &github.comment(1, "bob", "Do plan B.").send(&world).await).await;
    let copied = text(&github.pull().await["body"]);
    reason(&world, &github.open_issue("eve", "A copy", &copied).send(&world).await).await;
    unrecorded.open();
    assert!(github.posts(1, 1).await[0].contains("Plan B it is."));
    assert_eq!(world.replies(&asked, 2).await[1]["text"], "Plan B it is.");
    let public = "SELECT count(*) FROM threads h JOIN spaces s ON s.id = space_id WHERE s.name = 'public'";
    assert_eq!(world.db.number(public).await, 1, "a stranger's copy of the marker moves no thread");
}
