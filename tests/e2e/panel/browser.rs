//! The panel as a person uses it, in Chromium.

use manyhands_tests::{
    Browser, Relay, SampleRepo, World,
    browser::{CONTROL, ENTER},
    fix_and_deliver,
    model::{Answer, steps},
};
use serde_json::json;

use super::{PAGES, RULE, assert_has, remark, roles, signed_in_browser};

/// Prints a line, and another once the test has made the file `go`.
const TALKS_SLOWLY: &str =
    "echo first-$((1+1)); touch here; until [ -e go ]; do sleep 0.1; done; echo second-$((1+1)); sleep 600";

#[tokio::test]
async fn from_signing_in_to_a_reviewed_branch_at_a_replica_that_runs_nothing() {
    let mut work = fix_and_deliver().into_iter();
    let (fix, end) = (work.nth(2).unwrap(), Vec::from_iter(work.skip(1)));
    let script = move |request: &manyhands_tests::model::Request| {
        let has_called = |name| request.raw.to_string().contains(&format!(r#""name":"{name}","arguments""#));
        match () {
            _ if request.replies == 0 => Answer::bash(TALKS_SLOWLY),
            _ if !request.mentions("Ask me first") => Answer::text("Waiting."),
            _ if !request.mentions("Use plus") => Answer::report("question", "Plus or minus?"),
            _ if !has_called("edit") => fix.clone().and_call("bash", json!({"command": "rm here go"})),
            _ => end[usize::from(has_called("deliver"))].clone(),
        }
    };
    let mut world = World::builder().worker(script).start().await;
    let other = world.start_replica().await;
    let browser = Browser::start().await;

    browser.open(&format!("{}/tickets", other.url)).await;
    browser.sees("h1", "Sign in").await;
    browser.open(&world.cli(&["people", "link"]).await.ok().replace(world.public_url(), &other.url)).await;
    browser.sees("#setup", "hand join").await;

    let mut machine = world.join_hand(&[world.repo()]).await;
    browser.sees("#waiting", &machine.fingerprint).await;
    browser.click("#mch_1 [name=shared]").await;
    browser.lacks("#waiting").await;
    machine.start();
    world.online(&machine).await;

    browser.type_into("#ask textarea", &format!("Fix the failing test{CONTROL}{ENTER}")).await;
    browser.click("#running a.title").await;
    browser.sees(".terminal", "first-2").await;
    assert_eq!(world.db.number("SELECT replica_id FROM machines").await, 1, "the hand is at the first replica");
    browser.type_into("#steer textarea", "Ask me").await;
    std::fs::write(machine.workspace_file("here").await.with_file_name("go"), "").unwrap();
    browser.sees(".terminal", "second-2").await;
    assert_eq!(browser.value("document.activeElement.value").await, "Ask me", "an update keeps the focus and the text");
    browser.type_into("#steer textarea", " first").await;
    browser.click("#steer button").await;
    browser.sees("#timeline", "Plus or minus?").await;

    browser.click("nav a[href='/']").await;
    browser.sees("#waiting", "Plus or minus?").await;
    browser.type_into("#waiting-tkt_1 textarea", "Use plus").await;
    browser.click("#waiting-tkt_1 button").await;
    browser.sees("#conversation", "the test passes").await;
    browser.click("#waiting a[href$=changes]").await;
    browser.sees(".diff .add", SampleRepo::FIX).await;
    browser.sees(".diff .del", SampleRepo::FAULT).await;
    browser.sees("#mandate", "propose changes").await;

    browser.type_into("body", "/").await;
    assert_eq!(browser.value("document.activeElement.name").await, "q");
    browser.type_into(".find input", &format!("TRG_1{ENTER}")).await;
    browser.sees("#main", "opened tkt_1").await;
    assert_eq!(browser.errors().await, [""; 0]);

    browser.click(".me summary").await;
    browser.click(".me button").await;
    browser.sees("h1", "Sign in").await;
    world.hands.push(machine);
}

#[tokio::test]
async fn an_operator_edits_the_policy_marks_a_decision_tries_a_draft_and_runs_it() {
    let world = World::builder().script(roles(steps([]))).start().await;
    let browser = signed_in_browser(&world).await;

    browser.click("nav a[href='/texts/policy']").await;
    browser.replace(".editor", "mode = 'sometimes'").await;
    browser.click("#apply").await;
    browser.sees("[role=alert]", "line 1: unknown variant `sometimes`").await;
    browser.replace(".editor", RULE).await;
    browser.click("#check").await;
    browser.sees("#checked .add", "A bug is mentioned").await;
    browser.click("#apply").await;
    browser.sees("#history", "Version 1").await;
    assert_eq!(world.get("/api/policy").await.expect(200)["source"], RULE);

    browser.click("nav a[href='/eval']").await;
    let id = remark(&world, "The login page has a bug", "would_accept").await;
    browser.sees("#decisions", "bugs would accept it").await;
    browser.click(&format!("#{id} .wrong")).await;
    browser.sees(".wrong[aria-pressed=true]", "Wrong").await;
    browser.click(&format!("#{id} .right")).await;
    browser.sees("#rules", "100%").await;
    assert_eq!(world.object(&id).await["decision"]["label"], "right");

    browser.click("#draft summary").await;
    browser.replace("#draft .editor", "mode = 'off'").await;
    browser.click("#draft button").await;
    browser.sees("#trial", "1 of 1 decisions would change").await;

    browser.click(&format!("#{id} [data-api$=run] button")).await;
    browser.sees("#mandate", "only read").await;
    browser.click("#stop").await;
    browser.sees("#note", "Stopped by ada").await;
    browser.click("nav a[href='/audit']").await;
    assert_has(browser.sees(".audit", "Decision marked").await, "policy version 1");
}

#[tokio::test]
async fn markup_from_anyone_shows_as_text_and_loads_nothing() {
    let elsewhere = Relay::start().await;
    let (url, tag) = (format!("http://{}", elsewhere.address()), "<img src=x onerror=window.hit=1>");
    let hostile = format!(
        "{tag} bug </textarea></pre><script>window.hit=1</script> \"><svg onload=window.hit=1> <img src={url}/a> \
         ![picture]({url}/b) [link](javascript:window.hit=1) <style>@import '{url}/c';</style>"
    );
    let work = [
        Answer::text(&hostile).and_call("write", json!({"path": tag, "content": hostile})),
        Answer::bash("cat ./*hit*"),
        Answer::deliver(&hostile, &hostile),
        Answer::call("bash", json!({"command": format!("cat ./*hit*; sleep 600 # {tag}"), "background": true})),
        Answer::report("question", &hostile),
    ];
    let world = World::builder().script(roles(steps(work))).with_hand().start().await;
    world.apply_policy(&format!("# {hostile}\n{RULE}")).await;
    let asked = world.say(tag, &hostile).await;
    let session = manyhands_tests::text(&world.stage(&world.ticket_of(&asked).await, "asking").await["session"]);
    world.replies(&asked, 1).await;
    remark(&world, &hostile, "would_accept").await;
    world.replies(&world.ask(&format!("Every year {hostile}")).await, 1).await;
    world.post("/api/memories", json!({"text": hostile, "repo": tag})).await.expect(200);
    let browser = signed_in_browser(&world).await;

    let session = format!("/objects/{session}");
    let ticket = ["/tickets/tkt_1", "/tickets/tkt_1?tab=transcript", "/tickets/tkt_1?tab=changes"];
    let others = ["/objects/trg_1", "/objects/thr_1", &session, "/search?q=%3Cimg+src%3Dx+onerror%3Dwindow.hit%3D1%3E"];
    let showing = [PAGES[0], "/tickets", "/eval", "/texts/policy", "/memory", "/schedules"];
    for path in ticket.into_iter().chain(others).chain(showing) {
        browser.open(&format!("{}{path}", world.public_url())).await;
        browser.sees(if path == ticket[0] { ".screen" } else { "#main" }, tag).await;
        let intruders = "#main :is(img, script, style, svg, [onerror], [onload], [href^=javascript])";
        let found = browser.value(&format!("[window.hit ?? 0, document.querySelectorAll('{intruders}').length]")).await;
        assert_eq!(found, json!([0, 0]), "{path}");
    }
    assert_eq!(browser.errors().await, [""; 0], "nothing got as far as the security policy");

    // Had anything got through, the policy would stop it.
    browser.value(&format!("document.body.insertAdjacentHTML('beforeend', '<img src={url}/d>')")).await;
    manyhands_tests::until("the policy to refuse an image", async || {
        browser.errors().await.iter().any(|error| error.contains("Content Security Policy"))
    })
    .await;
    assert_eq!(elsewhere.accepted(), 0);
}
