//! The whole life of a pull request, against a real Gitea.

use manyhands_tests::{
    SampleRepo, eventually,
    gitea::Gitea,
    model::{Answer, Role},
    repo::git,
    text,
};
use reqwest::Method;
use serde_json::{Value, json};

use super::{PREFACE, amend, fixing, messages_routed, trigger_of};

fn later_rounds(input: &str) -> Vec<Answer> {
    if input.contains("CI failed") {
        let look = ["ci", "diff", "discussion"].map(|what| Answer::call("forge", json!({"what": what})));
        return [&look[..], &amend("The check passes now.")].concat();
    }
    let comment: i64 = input.split("[comment ").nth(1).and_then(|rest| rest.split(']').next()?.parse().ok()).unwrap();
    let replies = json!([{"comment": comment, "text": "I added a note."}]);
    let report =
        Answer::call("report", json!({"state": "done", "summary": "The review is dealt with.", "replies": replies}));
    [&amend("A note, as asked.")[..2], &[report]].concat()
}

async fn story(gitea: &Gitea, name: &str, by_webhook: bool) {
    let (path, sample) = (format!("ada/{name}"), SampleRepo::named(name));
    let at = |route: &str| format!("/repos/{path}{route}");
    gitea.post("ada", "/user/repos", json!({"name": name, "private": true, "default_branch": "main"})).await;
    for (user, permission) in [("agent", "admin"), ("bob", "write"), ("eve", "read")] {
        gitea.call("ada", Method::PUT, &at(&format!("/collaborators/{user}")), json!({"permission": permission})).await;
    }
    git(&sample.checkout, &["remote", "set-url", "origin", &gitea.git_url(&path)]);
    git(&sample.checkout, &["push", "--quiet", "origin", "main"]);
    let builder = fixing(later_rounds)
        .env("BRAIN_GITHUB_API_URL", format!("{}/api/v1", gitea.url))
        .env("BRAIN_GITHUB_TOKEN", &gitea.agent_token);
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
    let posts = async |number: i64, count: usize| {
        let route = at(&format!("/issues/{number}/comments"));
        let by_agent = |comment: &&Value| comment["user"]["login"] == "agent";
        let bodies =
            async || Vec::from_iter(gitea.list(&route).await.iter().filter(by_agent).map(|it| text(&it["body"])));
        eventually(&format!("{count} post(s) on {name}#{number}"), async || {
            Some(bodies().await).filter(|all| all.len() >= count)
        })
        .await
    };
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
