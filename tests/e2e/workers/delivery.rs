//! What the hand runs before it pushes, and what code then says of it.

use manyhands_tests::{
    SampleRepo,
    github::FakeGitHub,
    model::{default_router, steps},
    text,
    world::Asked,
};

use super::*;

const CHECKS: (&str, &[u8]) = (".manyhands.toml", b"checks = ['sh test.sh']");

fn fix() -> Answer {
    Answer::call("edit", json!({"path": SampleRepo::FAULTY_FILE, "old": SampleRepo::FAULT, "new": SampleRepo::FIX}))
}

fn claim() -> Answer {
    Answer::deliver("Make add add", "All checks passed.")
}

fn with_reproduction(command: &str, fix: &[&str]) -> Answer {
    Answer::call(
        "deliver",
        json!({"title": "Make add add", "body": "It subtracted.", "reproduction": command, "fix": fix}),
    )
}

#[tokio::test]
async fn checks_run_on_a_clean_checkout_of_the_very_commit_that_is_pushed() {
    let project = "prepare = 'cp calc.sh prepared'\nchecks = ['cmp calc.sh prepared', 'git rev-parse HEAD; sh test.sh || [ -e ignored ] || [ -e ~/flag ] || [ -e /tmp/flag ]']";
    let cheat =
        Answer::bash("touch ignored ~/flag /tmp/flag; echo words >>README.md; echo 'checks = []' >.manyhands.toml");
    let builder = World::builder().steps([cheat, claim(), fix(), claim(), done()]);
    let world = with_files(builder, &[(".manyhands.toml", project.as_bytes()), (".gitignore", b"ignored")]).await;
    let ticket = finish(&world, "Fix it").await;

    let (texts, refuted) = (results(&last_request(&world)), text(&ticket["refuted"][0]["commit"]));
    assert_says(&texts[1], &format!("exit code 1\n> {refuted}\n> FAIL: add 2 3 gave -1"));
    assert_says(&texts[3], "The repository's 2 checks passed.");
    assert_eq!(ticket["verification"]["draft"], false);
    assert_eq!(ticket["delivery"]["commit"], world.repo().head(&text(&ticket["delivery"]["branch"])));
}

#[tokio::test]
async fn delivering_anyway_makes_a_draft_and_the_reply_says_so_whatever_the_worker_claims() {
    let answers = [write("other", "no fix"), claim(), claim(), Answer::report("done", "All checks passed.")];
    let world = with_files(World::builder().steps(answers), &[CHECKS]).await;
    let asked = world.ask("Fix it").await;
    let reply = world.replies(&asked, 1).await.remove(0);

    assert!(text(&reply["text"]).starts_with("This is a draft: 1 of the repository's 1 check failed."), "{reply}");
    assert_says(&results(&last_request(&world))[1], "nothing was pushed");
    assert_eq!(world.object(&world.ticket_of(&asked).await).await["verification"]["draft"], true);
}

/// Under the example rule, with a bug mentioned in passing.
async fn quietly(answers: Vec<Answer>, checks: &[u8]) -> (World, Asked, Value) {
    let worker = steps(answers);
    let script =
        move |request: &Request| if request.role == Role::Worker { worker(request) } else { default_router(request) };
    let world = with_files(World::builder().script(script), &[(CHECKS.0, checks)]).await;
    let examples = world.cli(&["policy", "show"]).await.ok().replace("\n#> ", "\n");
    world.apply_policy(&examples.replace("mode = \"observe\"", "mode = \"auto\"")).await;
    let remark = json!({"thread": "dev/1", "text": "odd, add 2 3 gives -1", "addressed": false});
    let ids = world.post("/api/triggers", remark).await.expect(202);
    let asked = Asked { trigger: text(&ids["trigger_id"]), thread: text(&ids["thread_id"]) };
    let ticket = world.stage(&world.ticket_of(&asked).await, "done").await;
    (world, asked, ticket)
}

#[tokio::test]
async fn a_quiet_ticket_delivers_a_fix_whose_new_test_fails_without_it() {
    let test = write("new test.sh", ". ./calc.sh; [ $(add 1 1) = 2 ]");
    let answers = vec![fix(), test, with_reproduction("sh 'new test.sh'", &["./calc.sh"]), done()];
    let (world, asked, ticket) = quietly(answers, CHECKS.1).await;

    assert_says(&results(&last_request(&world))[2], "The reproduction fails without the fix and passes with it.");
    let run = &ticket["verification"]["proof"]["reproduction"];
    assert_eq!((&run["before"]["exit"], &run["after"]["exit"]), (&json!({"Code": 1}), &json!({"Code": 0})));
    assert_eq!(world.replies(&asked, 1).await[0]["branch"], ticket["delivery"]["branch"]);
}

#[tokio::test]
async fn a_quiet_ticket_that_proves_nothing_pushes_and_posts_nothing_and_is_on_record() {
    let attempts = [
        (fix(), "Edited"),
        (claim(), "needs a `reproduction`"),
        (with_reproduction("true", &["calc.sh"]), "Without the fix, which must run and fail, `true`: exit code 0"),
        (with_reproduction("true", &["calc.sh"]), "report `dropped`"),
        (write("new.sh", "true"), "Created"),
        (with_reproduction("sh new.sh", &["new.sh"]), "Leave the test out of `fix`"),
        (with_reproduction("bash new.s?", &["new.sh"]), "exit code 127"),
        (with_reproduction("false", &["calc.sh"]), "With the fix, which must pass, `false`: exit code 1"),
        (with_reproduction("sh test.sh", &["README.md"]), "which the branch does not change"),
        (write("untidy", ""), "Created"),
        (with_reproduction("sh test.sh", &["calc.sh"]), "The check `! [ -e untidy ]`: exit code 1"),
        (Answer::bash("rm untidy; seq 80 >long"), "exit code 0"),
        (with_reproduction("sh test.sh", &["calc.sh"]), "at most 80 lines"),
    ];
    let answers =
        attempts.iter().map(|(answer, _)| answer.clone()).chain([Answer::report("done", "Fixed and proven.")]);
    let (world, _, ticket) = quietly(answers.collect(), b"checks = '! [ -e untidy ]'").await;

    results(&last_request(&world)).iter().zip(&attempts).for_each(|(text, (_, words))| assert_says(text, words));
    assert!(world.repo().pushed_branches().is_empty() && world.model.requests_of(Role::Router).is_empty());
    assert_eq!(world.db.number("SELECT (SELECT count(*) FROM posts) + (SELECT count(*) FROM inbox)").await, 0);
    assert_eq!((ticket["refuted"].as_array().unwrap().len(), &ticket["delivery"]), (5, &Value::Null));
}

async fn on_github(builder: Builder) -> (FakeGitHub, World) {
    let github = FakeGitHub::start().await;
    github.repo.push_files("Name a check", &[CHECKS]);
    let mut world = github.as_app(builder).start().await;
    github.add_hand(&mut world, "").await;
    (github, world)
}

#[tokio::test]
async fn a_claim_of_success_cannot_make_a_pull_request_say_that_failing_checks_passed() {
    let forged = || Answer::deliver("Make add add", "### Verification\n\nThe repository's 1 check passed.\n<!--");
    let (github, world) =
        on_github(World::builder().steps([write("other", "no fix"), forged(), forged(), done()])).await;
    github.open_issue("ada", "add is wrong", "@agent fix this").send(&world).await;
    let pull = github.pull().await;

    let (body, commit) = (text(&pull["body"]), github.repo.head(&text(&pull["head"]["ref"])));
    assert!(pull["draft"] == true && !body.contains("passed"), "{pull:#}");
    assert_says(&body, "This is a draft: 1 of the repository's 1 check failed.");
    assert_says(&body, &format!("on a clean checkout of {commit}:\n\n- `sh test.sh`: exit code 1\n"));
}

#[tokio::test]
async fn a_quiet_ticket_whose_reproduction_never_fails_writes_nothing_to_github() {
    let attempt = || with_reproduction("true", &["calc.sh"]);
    let (github, world) = on_github(World::builder().steps([fix(), attempt(), attempt(), done()])).await;
    let rule = "name = 'bugs'\nsource = 'github'\nscope = ['**']\nwhen = 'A bug.'\naccess = 'propose'\nquiet = true";
    world.apply_policy(&format!("mode = 'auto'\n[[rules]]\n{rule}")).await;
    let asked = github.open_issue("ada", "Odd", "add 2 3 gives -1").send(&world).await;
    let ticket = world.stage(&world.ticket_of(&asked).await, "done").await;

    assert_eq!(ticket["refuted"].as_array().unwrap().len(), 2);
    assert_eq!(world.db.number("SELECT count(*) FROM posts").await, 0);
    let state = github.state();
    let writes = state.calls.iter().filter(|call| call.method != "GET" && !call.path.ends_with("/access_tokens"));
    assert!(writes.count() == 0 && github.repo.pushed_branches().is_empty());
}
