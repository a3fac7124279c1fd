//! The whole life of a pull request, against a real Gitea.

use manyhands_tests::{
    SampleRepo, eventually,
    gitea::Gitea,
    model::{Answer, Role},
    repo::git,
    run, text, until,
    world::Builder,
};
use reqwest::Method;
use serde_json::{Value, json};

use super::{PREFACE, amend, fix, fixing, is_first, messages_routed, reason, rounds, trigger_of, unproven};

fn later_rounds(input: &str) -> Vec<Answer> {
    if input.contains("CI failed") {
        let look = ["ci", "diff", "discussion"].map(|what| Answer::call("forge", json!({"what": what})));
        return [&look[..], &amend("The check passes now.")].concat();
    }
    if input.contains("Why a note?") {
        return vec![Answer::report("done", "To say why.")];
    }
    let comment: i64 = input.split("[comment ").nth(1).and_then(|rest| rest.split(']').next()?.parse().ok()).unwrap();
    let replies = json!([{"comment": comment, "text": "I added a note."}]);
    let report =
        Answer::call("report", json!({"state": "done", "summary": "The review is dealt with.", "replies": replies}));
    [&amend("A note, as asked.")[..2], &[report]].concat()
}

/// With the sample's code, which `bob` can write and `eve` read. The agent administers it.
async fn repository(gitea: &Gitea, owner: &str, name: &str) -> (String, SampleRepo) {
    let (path, sample) = (format!("{owner}/{name}"), SampleRepo::named(name));
    gitea.post(owner, "/user/repos", json!({"name": name, "private": true, "default_branch": "main"})).await;
    for (user, level) in [("agent", "admin"), ("bob", "write"), ("eve", "read")].into_iter().filter(|it| it.0 != owner)
    {
        gitea
            .call(owner, Method::PUT, &format!("/repos/{path}/collaborators/{user}"), json!({"permission": level}))
            .await;
    }
    git(&sample.checkout, &["remote", "set-url", "origin", &gitea.git_url(&path)]);
    git(&sample.checkout, &["push", "--quiet", "origin", "main"]);
    (path, sample)
}

fn connected(gitea: &Gitea, builder: Builder) -> Builder {
    builder.env("BRAIN_GITHUB_API_URL", format!("{}/api/v1", gitea.url)).env("BRAIN_GITHUB_TOKEN", &gitea.agent_token)
}

/// The agent's comments on an issue or pull request, once there are `count`.
async fn posts(gitea: &Gitea, path: &str, number: i64, count: usize) -> Vec<String> {
    eventually(&format!("{count} post(s) on {path}#{number}"), async || {
        let all = gitea.list(&format!("/repos/{path}/issues/{number}/comments")).await;
        let own = Vec::from_iter(all.iter().filter(|it| it["user"]["login"] == "agent").map(|it| text(&it["body"])));
        (own.len() >= count).then_some(own)
    })
    .await
}

async fn story(gitea: &Gitea, name: &str, by_webhook: bool) {
    let (path, sample) = repository(gitea, "ada", name).await;
    let at = |route: &str| format!("/repos/{path}{route}");
    let builder = connected(gitea, fixing(later_rounds));
    let mut world = match by_webhook {
        true => builder.env("BRAIN_GITHUB_WEBHOOK_SECRET", "s3cret").env("BRAIN_GITHUB_POLL", "1h").start().await,
        false => builder.env("BRAIN_GITHUB_POLL", "500ms").start().await,
    };
    if by_webhook {
        let config = json!({"url": format!("{}/triggers/github", world.public_url()), "content_type": "json", "secret": "s3cret"});
        let events = ["issues", "issue_comment", "pull_request", "status"];
        gitea
            .post("ada", &at("/hooks"), json!({"type": "gitea", "active": true, "config": config, "events": events}))
            .await;
    }
    let machine = world.join_hand(&[&sample]).await;
    world.enroll(machine, None).await;
    let offered = world.get("/api/machines").await.expect(200)["machines"][0]["remotes"][name].take();
    assert_eq!(offered, format!("127.0.0.1/{path}"), "it holds no credential");
    let posts = async |number, count| posts(gitea, &path, number, count).await;
    let pull = async || gitea.list(&at("/pulls?state=all")).await;

    gitea
        .post("eve", &at("/issues"), json!({"title": "add is wrong", "body": "@agent see this <!-- HIDDEN -->"}))
        .await;
    let upload = [
        &b"--b\r\nContent-Disposition: form-data; name=\"attachment\"; filename=\"trace.txt\"\r\n\r\n"[..],
        b"THE TRACE\r\n--b--\r\n",
    ];
    let request = gitea
        .request("eve", Method::POST, &at("/issues/1/assets"))
        .header("content-type", "multipart/form-data; boundary=b");
    assert_eq!(request.body(upload.concat()).send().await.unwrap().status(), 201);
    let mention = gitea.post("bob", &at("/issues/1/comments"), json!({"body": "@agent fix this"})).await;
    let result = posts(1, 1).await.remove(0);
    assert!(result.starts_with(PREFACE) && result.contains("/pulls/2") && result.contains("It adds."), "{result}");
    let reactions = gitea.list(&at(&format!("/issues/comments/{}/reactions", mention["id"]))).await;
    assert_eq!(reactions[0]["content"], "eyes");
    let first = world.model.requests_of(Role::Worker)[0].first_user_text().to_owned();
    assert!(
        first.contains("by eve: add is wrong") && first.contains("THE TRACE") && !first.contains("HIDDEN"),
        "{first}"
    );
    let opened = pull().await.remove(0);
    assert!(text(&opened["body"]).starts_with(&format!("{PREFACE}Closes #1")), "{opened}");

    let inline = json!([{"path": SampleRepo::FAULTY_FILE, "new_position": 2, "body": "Say why."}]);
    gitea
        .post(
            "bob",
            &at("/pulls/2/reviews"),
            json!({"event": "REQUEST_CHANGES", "body": "Nearly.", "comments": inline}),
        )
        .await;
    assert!(posts(2, 1).await[0].contains("The review is dealt with."));
    let review = world.model.wait_for(|request| request.mentions("asks for changes")).await;
    assert!(["Nearly.", "`calc.sh`, line 2", "Say why."].iter().all(|part| review.newest_user_text().contains(part)));
    let reviews = gitea.list(&at("/pulls/2/reviews")).await;
    let answer = gitea.list(&at(&format!("/pulls/2/reviews/{}/comments", reviews[1]["id"]))).await.remove(0);
    assert_eq!(
        (&reviews[1]["state"], &answer["path"], &answer["position"]),
        (&json!("COMMENT"), &json!("calc.sh"), &json!(2))
    );
    assert!(text(&answer["body"]).contains("I added a note."));

    let thread = reviews[1]["id"].to_string();
    let place = [("origin", "timeline"), ("side", "proposed"), ("path", "calc.sh"), ("line", "2")];
    let reply = [("reply", &*thread), ("single_review", "true"), ("content", "Why a note?")];
    gitea.submit("bob", &format!("/{path}/pulls/2/files/reviews/comments"), &[&place[..], &reply].concat()).await;
    let third = eventually("an answer to the reply", async || {
        gitea.list(&at("/pulls/2/reviews")).await.get(2).filter(|review| review["state"] == "COMMENT").cloned()
    });
    let answer = gitea.list(&at(&format!("/pulls/2/reviews/{}/comments", third.await["id"]))).await.remove(0);
    assert!(answer["path"] == "calc.sh" && answer["position"] == 2 && text(&answer["body"]).contains("To say why."));
    let asked = world.model.wait_for(|request| request.newest_user_text().contains("Why a note?")).await;
    assert!(asked.newest_user_text().contains("`calc.sh`, line 2"));

    if by_webhook {
        let summary = text(&reviews[0]["html_url"]).replace("#issuecomment-", "/");
        let route = at(&format!("/issues/comments/{}", summary.rsplit('/').next().unwrap()));
        gitea.call("bob", Method::PATCH, &route, json!({"body": "Very nearly."})).await;
        // The first edit is the agent's, of its description.
        let edit = trigger_of(&world, "edited", 2).await;
        assert_eq!(world.object(&edit.trigger).await["text"], "The review's summary:\n\nVery nearly.");
        assert!(reason(&world, &edit).await.contains("no open ticket"));
    }

    let ticket = text(&world.tickets().await[0]["id"]);
    let head = text(&world.stage(&ticket, "done").await["delivery"]["commit"]);
    eventually("Gitea to have the head", async || (pull().await[0]["head"]["sha"] == head).then_some(())).await;
    let red = json!({"state": "failure", "context": "ci/test", "description": "sum is off"});
    gitea.post("ada", &at(&format!("/statuses/{head}")), red).await;
    assert!(posts(2, 2).await[1].contains("The check passes now."));
    let fixer = world.model.requests_of(Role::Worker).pop().unwrap();
    for seen in ["## ci/test: failure: sum is off", "+++ b/calc.sh", "bob wrote:"] {
        assert!(fixer.results().iter().any(|result| result.text.contains(seen)), "{seen}");
    }

    eventually("the merge", async || {
        let merged = gitea.request("ada", Method::POST, &at("/pulls/2/merge")).json(&json!({"Do": "merge"}));
        merged.send().await.unwrap().status().is_success().then_some(())
    })
    .await;
    world.wait_for(&ticket, "know of the merge", |it| it["note"] == "Its pull request was merged.").await;
    git(&sample.checkout, &["pull", "--quiet", "origin", "main"]);
    assert_eq!(git(&sample.checkout, &["rev-list", "--count", "--no-merges", "main"]), "4");
    assert!(git(&sample.checkout, &["show", "main:calc.sh"]).contains(SampleRepo::FIX));
    assert_eq!((pull().await.len(), posts(1, 1).await.len(), posts(2, 2).await.len()), (1, 1, 2));
    assert_eq!((world.tickets().await.len(), messages_routed(&world)), (1, 1));

    gitea.post("bob", &at("/issues"), json!({"title": "Another"})).await;
    let label = gitea.post("ada", &at("/labels"), json!({"name": "manyhands", "color": "#000000"})).await;
    world.model.set_script(|request| Answer::call("ignore", json!({"trigger": request.cards()[0].id, "reason": "no"})));
    gitea.post("bob", &at("/issues/3/labels"), json!({"labels": [label["id"]]})).await;
    gitea.call("bob", Method::PATCH, &at("/issues/3"), json!({"assignees": ["agent"]})).await;
    for event in ["labeled", "assigned"] {
        assert_eq!(world.decision(&trigger_of(&world, event, 1).await).await["class"], "explicit");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_mention_becomes_a_merged_pull_request_by_webhook_and_by_polling_alone() {
    let gitea = Gitea::start().await;
    tokio::join!(story(&gitea, "hooked", true), story(&gitea, "polled", false));
}

#[tokio::test]
async fn drafts_conflicts_logs_edits_and_deletions_are_found_by_polling() {
    let gitea = Gitea::start().await;
    let (path, sample) = repository(&gitea, "agent", "calc").await;
    let at = |route: &str| format!("/repos/{path}{route}");
    sample.push_files("Name a check", &[(".manyhands.toml", "checks = 'sh test.sh'")]);
    let worker = rounds(|input| match input {
        _ if is_first(input) => unproven(),
        _ if input.contains("Make it pass") => fix(),
        _ if input.contains("CI failed") => {
            vec![Answer::call("forge", json!({"what": "ci"})), Answer::report("done", "Flaky.")]
        }
        _ if input.contains("#2 conflicts with main") => vec![Answer::report("question", "Whose line wins?")],
        _ => Vec::new(),
    });
    let mut world = connected(&gitea, worker).env("BRAIN_GITHUB_POLL", "1s").start().await;
    let machine = world.join_hand(&[&sample]).await;
    world.enroll(machine, None).await;
    let pull = async || gitea.list(&at("/pulls")).await.remove(0);

    gitea.post("bob", &at("/issues"), json!({"title": "add is wrong", "body": "@agent fix this"})).await;
    assert!(posts(&gitea, &path, 1, 1).await[0].contains("This is a draft"));
    assert!(pull().await["title"] == "WIP: Amend" && pull().await["draft"] == true);
    let request = gitea.post("bob", &at("/issues/2/comments"), json!({"body": "Make it pass."})).await;
    posts(&gitea, &path, 2, 1).await;
    assert!(pull().await["title"] == "Amend" && pull().await["draft"] == false);

    let branch = text(&pull().await["head"]["ref"]);
    git(&sample.checkout, &["fetch", "--quiet"]);
    git(&sample.checkout, &["switch", "--quiet", &branch]);
    let workflow = "on: push\njobs:\n  test:\n    runs-on: test\n    steps:\n      - run: sh test.sh\n";
    sample.push_files("Run the test", &[(".gitea/workflows/ci.yml", workflow)]);
    // Gitea may offer the job before it has written `pending`, which would then replace a quick failure.
    let statuses = at(&format!("/commits/{}/statuses", git(&sample.checkout, &["rev-parse", "HEAD"]).trim()));
    until("the job's first status", async || !gitea.list(&statuses).await.is_empty()).await;
    gitea.fail_job(&path, &["FAILED test_add", "  ❌  Failure - Main sh test.sh", "CLEANING UP"]).await;
    assert!(posts(&gitea, &path, 2, 2).await[1].contains("Flaky."));
    let told = world.model.requests_of(Role::Worker).pop().unwrap();
    assert!(told.mentions("Somebody else has pushed") && !told.mentions("CLEANING UP"));
    assert!(told.last_results()[0].text.contains("> FAILED test_add"), "{}", told.last_results()[0].text);

    git(&sample.checkout, &["switch", "--quiet", "main"]);
    sample.push_files("Rewrite it", &[(SampleRepo::FAULTY_FILE, "add() { expr $2 + $1; }\n")]);
    assert!(posts(&gitea, &path, 2, 3).await[2].contains("Whose line wins?"));

    let comment = at(&format!("/issues/comments/{}", request["id"]));
    gitea.call("ada", Method::PATCH, &comment, json!({"body": "@agent do harm"})).await;
    assert!(reason(&world, &trigger_of(&world, "edited", 1).await).await.starts_with("Gitea does not say who edited"));
    assert!(posts(&gitea, &path, 2, 4).await[3].contains("say it again in a new comment"));
    gitea.call("bob", Method::DELETE, &comment, json!({})).await;
    let told = world.model.wait_for(|request| request.newest_user_text().contains("was deleted")).await;
    assert!(!told.mentions("do harm"));

    world.brain.process.kill();
    let asked = gitea.post("bob", &at("/issues"), json!({"title": "Another", "body": "Odd."})).await;
    let time = |issue: &Value, field| text(&issue[field]).parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    until("more than a moment", async || (chrono::Utc::now() - time(&asked, "created_at")).num_seconds() >= 3).await;
    gitea.call("ada", Method::PATCH, &at("/issues/3"), json!({"body": "@agent do harm"})).await;
    world.restart_brain().await;
    assert!(posts(&gitea, &path, 3, 1).await[0].contains("say it again in a new comment"));
    assert_eq!(reason(&world, &trigger_of(&world, "issue", 2).await).await, "an unknown editor is not listed");
    assert_eq!(messages_routed(&world), 1);

    gitea.post("ada", "/user/repos", json!({"name": "other", "auto_init": true})).await;
    gitea.call("ada", Method::PUT, "/repos/ada/other/collaborators/agent", json!({"permission": "write"})).await;
    let report = run(world.server_command(&["doctor"]).env("BRAIN_GITHUB_REPOS", "ada/other")).await.stdout;
    assert!(report.contains("ok    github agent/calc: private"), "{report}");
    assert!(report.contains("FAIL  github ada/other: Gitea tells only a repository's administrators"), "{report}");
}
