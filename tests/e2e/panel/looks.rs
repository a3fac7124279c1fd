//! Every page, empty and full, wide and narrow. With `PANEL_SCREENSHOTS` set to a folder, each is saved there.

use std::path::PathBuf;

use manyhands_tests::{
    Browser, World, fix_and_deliver,
    model::{Answer, Request, Usage},
    text,
};
use reqwest::Method;
use serde_json::json;

use super::{PAGES, RULE, remark, roles, send, signed_in_browser};

const PRICES: &str =
    "[prices.scripted-router]\ninput = 1\noutput = 4\n[prices.scripted-worker]\ninput = 3\noutput = 15";

const EARLIER_DAYS: &str = "
    SELECT add_usage(1, ticket, n, n / 5, n * (400 + ago * 37 % 300), n + n / 3, n * 410000, n * 520000, n * 400000,
                     n * (300000 + ago * 7919 % 70000), current_date - ago)
    FROM generate_series(27, 1, -1) AS ago, (VALUES (1, 2), (5, 1)) f (ticket, share),
         LATERAL (SELECT share * (1 + ago * 13 % 7) AS n) size
    WHERE ago % 7 <> 6 ORDER BY ago DESC";

fn worker(request: &Request) -> Answer {
    let asked = |words| request.first_user_text().contains(words);
    let usage = Usage { input: 24_000, cache_read: 20_000, output: 400, ..Usage::default() };
    let build = "echo '# Run the cases in parallel.' >> test.sh\nfor n in $(seq 14); do echo \"test parser::case_$n ... ok\"; done; sleep 600";
    match request.replies {
        step if asked("failing") => fix_and_deliver().swap_remove(step),
        0 if asked("retry limit") => Answer::report(
            "question",
            "The limit is set in two places: `config.sh` says 3 and the README says 5. Which is right?",
        ),
        0 if asked("staging") => {
            Answer::report("blocked", "The staging host is not on this machine's list of allowed hosts.")
        }
        0 => Answer::text("I will run the whole suite first.")
            .and_call("bash", json!({"command": build, "background": true})),
        _ => Answer::empty(),
    }
    .with_usage(usage)
}

async fn fill(world: &mut World) {
    world.repo().push_files("Name the checks", &[(".manyhands.toml", "checks = ['sh test.sh']\n")]);
    world.add_hand().await;
    world.apply_policy(RULE).await;
    world.apply_policy(&format!("mode = 'observe'\n\n{RULE}access = 'propose'\n")).await;
    for (words, stage) in [
        ("Fix the failing test in calc.sh", "done"),
        ("Check why staging returns 502", "blocked"),
        ("Make the retry limit configurable", "asking"),
        ("Speed up the parser's tests", "working"),
    ] {
        world.stage(&world.open_ticket(words).await, stage).await;
    }
    let bo = world.client_for("bo", "member").await;
    bo.open_ticket("Upgrade the HTTP client").await;
    bo.replies(&bo.ask("Every new year, update the copyright line").await, 1).await;
    remark(&bo, "Lunch is at one today", "ignored").await;
    let judged = remark(&bo, "There is a bug in the export: dates are a day off", "would_accept").await;
    send(world, Method::PUT, &format!("/api/decisions/{judged}/label"), json!({"right": true})).await.expect(200);
    remark(&bo, "Another bug: the test badge in the README is a dead link", "would_accept").await;
    world.client_for("ci", "source").await.ask("Build 118 passed").await;
    world.post("/api/memories", json!({"text": "Every change needs a test.", "team": true})).await.expect(200);
    send(world, Method::PUT, "/api/texts/worker-prompt", json!({"source": "Keep commits small."})).await.expect(200);
    world.cli(&["people", "link", "bo", "github:bo-dev", "oidc:bo@example.com"]).await.ok();
    world.db.execute(EARLIER_DAYS).await;
}

async fn look_at(browser: &Browser, world: &World, state: &str, paths: &[&str]) {
    let folder = std::env::var_os("PANEL_SCREENSHOTS").map(PathBuf::from);
    for (number, path) in paths.iter().enumerate() {
        browser.open(&format!("{}{path}", world.public_url())).await;
        if *path == "/tickets/tkt_4" {
            browser.sees(".terminal", "case_14").await;
        }
        if *path == "/tickets/tkt_4?tab=changes" {
            browser.sees("#unpushed .add", "in parallel").await;
        }
        // Each size is seen in both light and dark, on different pages.
        let is_odd = number % 2 == 1;
        for (size, width, height, is_dark) in [("wide", 1280, 860, is_odd), ("narrow", 375, 1100, !is_odd)] {
            browser.resize(width, height, is_dark).await;
            let facts = "[document.documentElement.scrollWidth, document.querySelectorAll('h1').length,
                          [...document.querySelectorAll('input:not([type=hidden]), textarea, select')]
                              .filter(it => !it.ariaLabel && !it.labels.length).length]";
            let facts = browser.value(facts).await;
            if let Some(folder) = &folder {
                let name = path.replace(|c: char| !c.is_alphanumeric(), "-");
                browser.screenshot(&folder.join(format!("{state}-{size}-{number:02}{name}.png"))).await;
            }
            assert_eq!(facts, json!([width, 1, 0]), "{path}, {size}: it fits, has a heading and names its fields");
        }
        assert_eq!(browser.errors().await, [""; 0], "{path}");
    }
}

#[tokio::test]
async fn every_page_fits_a_phone_and_a_desk_both_empty_and_full() {
    let mut world = World::builder().script(roles(worker)).config(PRICES).start().await;
    let browser = signed_in_browser(&world).await;
    look_at(&browser, &world, "empty", &[&PAGES[..], &["/sign-in"]].concat()).await;

    fill(&mut world).await;
    let session = format!("/objects/{}", text(&world.object("tkt_3").await["session"]));
    let tickets = [
        "/tickets/tkt_1",
        "/tickets/tkt_1?tab=transcript",
        "/tickets/tkt_1?tab=changes",
        "/tickets/tkt_4",
        "/tickets/tkt_4?tab=changes",
    ];
    let objects = ["/objects/trg_1", "/objects/thr_1", &session, "/objects/mch_1", "/objects/mem_1", "/objects/sch_1"];
    look_at(&browser, &world, "full", &[&PAGES[..], &tickets, &objects].concat()).await;

    world.join_hand(&[]).await;
    world.cli(&["pause"]).await.ok();
    let failed = "UPDATE posts SET sent_at = NULL, failed_at = now(), error = 'channel_not_found' WHERE id = 1";
    world.db.execute(failed).await;
    let incident = "INSERT INTO incidents (kind, subject, summary, evidence)
                    VALUES ('looping', 'ses_5', 'ses_5 of tkt_4 repeats one call', '')";
    world.db.execute(incident).await;
    world.post("/api/tickets/tkt_1/dismiss", json!({})).await.expect(200);
    world.post("/api/tickets/tkt_2/dismiss", json!({})).await.expect(200);
    look_at(&browser, &world, "troubled", &["/", "/machines", "/sources"]).await;
    browser.sees("#failed", "channel_not_found").await;
    browser.click("nav > button").await;
    if let Some(folder) = std::env::var_os("PANEL_SCREENSHOTS") {
        browser.screenshot(&PathBuf::from(folder).join("troubled-narrow-menu.png")).await;
    }
    browser.click("nav a[href='/people']").await;
    browser.type_into("#add [name=name]", "cy").await;
    browser.click("#add [value=operator]").await;
    browser.click("#add [name=unscoped]").await;
    browser.click("#add button").await;
    browser.sees("#person-cy", "the whole brain").await;

    browser.open(world.public_url()).await;
    super::assert_has(browser.sees("#faults", "All work is paused").await, "1 post could not be sent");
}
