//! Posting: once, in order, and within the service's limits.

use std::time::Duration;

use manyhands_tests::{
    eventually,
    github::{FakeGitHub, Mishap},
    model::{Answer, Gate},
    text, until,
};
use serde_json::json;

use super::{PREFACE, answering, fixing, health, rounds, start};

fn refusal(status: u16, headers: &[(&'static str, String)], message: &'static str) -> Mishap {
    Mishap::Refuse { status, headers: headers.into(), message }
}

#[tokio::test]
async fn killing_the_brain_between_a_post_and_its_record_yields_no_second_pull_request_or_comment() {
    let (github, mut world) = start(fixing(|_| vec![Answer::report("done", "Seen.")])).await;
    github.add_hand(&mut world, "").await;
    github.next("POST", "/pulls", Mishap::Hold(Gate::new()));
    github.next("POST", "/issues/1/comments", Mishap::Hold(Gate::new()));
    let asked = github.open_issue("ada", "add is wrong", "@agent fix this").send(&world).await;
    github.pull().await;
    world.stage(&world.ticket_of(&asked).await, "done").await;
    let early = github.comment(2, "bob", "This came before the subscription.").send(&world).await;
    assert_eq!(world.decision(&early).await["outcome"], "filtered");
    world.restart_brain().await;
    github.posts(1, 1).await;
    world.restart_brain().await;

    world.replies(&asked, 1).await;
    assert!(github.posts(2, 1).await[0].contains("Seen."), "it was matched again on subscribing");
    let state = github.state();
    assert_eq!((state.calls_to("POST", "/pulls").len(), state.posts(1).len(), state.issues.len()), (1, 1, 2));
}

#[tokio::test]
async fn a_lost_answer_is_looked_for_before_a_retry_and_a_thread_keeps_its_order() {
    let (github, world) = start(answering("Hello.")).await;
    github.next("POST", "/comments", refusal(500, &[], "Server Error"));
    github.next("POST", "/comments", Mishap::LoseAnswer);
    let asked = github.open_issue("ada", "Hi", "@agent one").send(&world).await;
    github.comment(1, "ada", "@agent two").send(&world).await;
    world.replies(&asked, 2).await;
    let markers = "SELECT marker FROM posts WHERE purpose = 'answer' ORDER BY id";
    let markers: Vec<String> = sqlx::query_scalar(markers).fetch_all(&world.db.pool).await.unwrap();
    let posts = github.state().posts(1);
    assert!(posts.len() == 2 && posts.iter().zip(&markers).all(|(post, marker)| post.contains(marker)), "{posts:?}");
}

#[tokio::test]
async fn rate_limits_are_waited_out_with_no_call_meanwhile() {
    let (github, world) = start(answering("Hello.")).await;
    github.open_issue("eve", "Hi", "");
    for count in 1..=2 {
        let reset = (chrono::Utc::now() + Duration::from_secs(3)).timestamp().to_string();
        let limit = match count {
            1 => refusal(
                403,
                &[("x-ratelimit-remaining", "0".into()), ("x-ratelimit-reset", reset)],
                "API rate limit exceeded",
            ),
            _ => refusal(429, &[("retry-after", "1".into())], "You have exceeded a secondary rate limit"),
        };
        github.next("POST", "/comments", limit);
        github.comment(1, "ada", "@agent hello").send(&world).await;
        github.posts(1, count).await;
    }
    let calls = github.state().calls.clone();
    let waits =
        Vec::from_iter(calls.windows(2).filter(|pair| pair[0].status >= 400).map(|pair| pair[1].at - pair[0].at));
    assert!(waits.len() == 2 && waits.iter().all(|wait| *wait >= Duration::from_secs(1)), "{waits:?}");

    github.next("POST", "/comments", refusal(403, &[], "You have exceeded a secondary rate limit"));
    github.comment(1, "ada", "@agent hello").send(&world).await;
    // The last limit's fault is cleared only after its post has appeared.
    health(&world, "a limit of a minute to show", |source| {
        source["faults"][0]["error"].as_str().is_some_and(|error| error.contains("going on in 1m"))
    })
    .await;
}

#[tokio::test]
async fn an_installation_token_is_reused_renewed_before_it_expires_and_replaced_when_refused() {
    let (github, world) = start(answering("Hello.")).await;
    let issued = || github.state().calls_to("POST", "/access_tokens").len();
    let asked = github.open_issue("ada", "Hi", "@agent one").send(&world).await;
    world.replies(&asked, 1).await;
    assert_eq!(issued(), 1);

    github.state().token_minutes = Some(2);
    github.state().tokens.clear();
    github.comment(1, "ada", "@agent two").send(&world).await;
    world.replies(&asked, 2).await;
    assert!(issued() > 2, "a token that is about to expire is not used again");
    assert_eq!(github.state().calls.iter().filter(|call| call.status == 401).count(), 1);
}

#[tokio::test]
async fn repeated_refusals_of_a_token_stop_and_tell_a_person() {
    let github = FakeGitHub::start().await;
    github.state().refuses_credentials = true;
    let world = github.with_token(answering("Hello.")).start().await;
    for _ in 0..6 {
        github.open_issue("ada", "Hi", "@agent hello").send(&world).await;
    }
    let source = health(&world, "it to stop", |source| source.to_string().contains("every five minutes")).await;
    assert!(source.to_string().contains("set BRAIN_GITHUB_TOKEN to a new one"));
    let (calls, attempts) = (|| github.state().calls.len(), "SELECT sum(attempts) FROM arrivals");
    let tried = world.db.number(attempts).await;
    until("another round of tries", async || world.db.number(attempts).await >= tried + 6).await;
    let (before, tried) = (calls(), world.db.number(attempts).await);
    until("one more try", async || world.db.number(attempts).await > tried).await;
    assert_eq!(calls(), before);
}

#[tokio::test]
async fn a_refused_post_is_on_record_holds_up_no_other_and_can_be_tried_again() {
    let (github, world) = start(answering("Hello.")).await;
    let needs = [("x-accepted-github-permissions", "issues=write".into())];
    github.next("POST", "/comments", refusal(403, &needs, "Resource not accessible by integration"));
    github.open_issue("ada", "Hi", "@agent one").send(&world).await;
    github.comment(1, "ada", "@agent two").send(&world).await;
    github.posts(1, 1).await;
    let failed = world.get("/api/posts/failed").await.expect(200)["posts"][0].take();
    assert!(text(&failed["error"]).contains("needs issues=write"), "{failed}");
    world.post(&format!("/api/posts/{}/retry", failed["id"]), json!({})).await.expect(200);
    github.posts(1, 2).await;
}

#[tokio::test]
async fn a_post_is_the_workers_whole_report_fits_and_pings_only_who_must_answer() {
    let report = format!("Ask @bob and @acme/all about `@Override`. {}", "word ".repeat(300));
    let long = "😀".repeat(40_000);
    let (github, mut world) = start(rounds(move |input| match super::is_first(input) {
        true => vec![Answer::report("question", &report)],
        false => {
            [&super::fix()[..1], &[Answer::deliver("Fix", &long[..99_000]), Answer::deliver("More", &long[..99_000])]]
                .concat()
        }
    }))
    .await;
    world.apply_policy("[attention]\npreface = 'A robot wrote this.'").await;
    github.add_hand(&mut world, "").await;
    github.open_issue("ada", "Hi", "@agent look").send(&world).await;
    let post = github.posts(1, 1).await.remove(0);
    let start = format!(
        "A robot wrote this.\n\n@ada · [tkt_1]({}/tickets/tkt_1)\n\nAsk @\u{2060}bob and @\u{2060}acme/all about `@Override`.",
        world.public_url()
    );
    assert!(post.starts_with(&start) && post.matches("word").count() == 300, "{post}");

    github.comment(1, "ada", "Just do it.").send(&world).await;
    github
        .sees("a description that was cut", |state| {
            state.issues.get(1)?["body"].as_str()?.contains("(Cut here.").then_some(())
        })
        .await;
}

#[tokio::test]
async fn a_bot_with_a_members_account_meets_the_reply_cap_and_reactions_do_not_count() {
    let (github, world) = start(answering("Hello.")).await;
    world.apply_policy("[attention]\nreplies_per_hour = 2").await;
    github.open_issue("eve", "Hi", "");
    let mut asked = Vec::new();
    for _ in 0..4 {
        asked.push(github.comment(1, "bob", "@agent and you?").send(&world).await);
    }
    world
        .wait_for(&asked[0].thread, "defer two replies", |thread| {
            thread["deferred_replies"] == 2 && thread["replies"][1].is_object()
        })
        .await;
    eventually("four reactions", async || (github.state().reactions.len() == 4).then_some(())).await;
    assert_eq!(github.state().posts(1).len(), 2);
    world.shift_clock("61 minutes").await;
    assert!(github.posts(1, 4).await.iter().all(|post| post.starts_with(PREFACE)));
}
