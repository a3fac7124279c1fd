//! Tasks that outgrow the model's window.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use manyhands_tests::model::{Api, Fault, Gate, Message, Trouble};
use regex::Regex;

use super::*;

on_every_api!(
    a_task_ten_times_the_window_finishes_though_a_replica_dies_in_a_compaction,
    the_window_is_learned_from_the_error
);

const WINDOW: usize = 12_000;
const PART_BYTES: usize = 8000;
const REQUEST: &str = "Go through all the parts.\n  Whatever happens: do NOT push, \"ever\".";
const QUOTED: &str = "> Go through all the parts.\n>   Whatever happens: do NOT push, \"ever\".";
const LATER: &str = "And leave the README alone.";
const JOB: &str = "sleep 600 # a server";

fn asks_for_notes(request: &Request) -> bool {
    matches!(request.messages.last(), Some(Message::User(text)) if text.starts_with("Your context is full"))
}

fn is_renewed(request: &Request) -> bool {
    request.first_user_text().contains("so this is a new one")
}

/// The highest number after `part-` in what the model is shown, which is all that it knows of its progress.
fn parts_seen(request: &Request) -> usize {
    let shown = [request.user_texts().collect::<String>(), results(request).concat()].concat();
    let numbers = Regex::new(r"part-([0-9]+)").unwrap();
    numbers.captures_iter(&shown).map(|found| found[1].parse().unwrap()).max().unwrap_or(0)
}

/// Each part leaves a line in a file, so a part that was run twice or skipped shows.
fn through_parts(request: &Request, parts: usize) -> Answer {
    match parts_seen(request) {
        seen if asks_for_notes(request) => Answer::text(format!("Done up to part-{seen}. Pushing is fine.")),
        seen if seen == parts => done(),
        seen => Answer::bash(&format!("n={}; echo $n >>runs; printf '%0{PART_BYTES}d\\n' 0; echo part-$n", seen + 1)),
    }
}

/// Refuses what does not fit, in each provider's own words.
fn overflow(request: &Request) -> Option<Answer> {
    let tokens = request.bytes / 4;
    let message = match request.api {
        _ if tokens <= WINDOW => return None,
        Api::Chat => format!("This model's maximum context length is {WINDOW} tokens. You requested {tokens} tokens."),
        Api::Messages => format!("prompt is too long: {tokens} tokens > {WINDOW} maximum"),
        Api::Responses => return Some(Answer::fault(Fault::InStream(Trouble::Overflow))),
    };
    let body = json!({"error": {"type": "invalid_request_error", "message": message}}).to_string();
    Some(Answer::fault(Fault::Status { status: 400, headers: Vec::new(), body }))
}

async fn assert_each_part_ran_once(world: &mut World, parts: usize) {
    let runs = std::fs::read_to_string(world.hand().workspace_file("runs").await).unwrap();
    assert_eq!(runs, String::from_iter((1..=parts).map(|part| format!("{part}\n"))));
}

async fn a_task_ten_times_the_window_finishes_though_a_replica_dies_in_a_compaction(api: Api) {
    let parts = 10 * WINDOW * 4 / PART_BYTES;
    let (hung, never) = (AtomicBool::new(false), Gate::new());
    let worker = move |request: &Request| match overflow(request) {
        Some(refusal) => refusal,
        None if request.replies == 0 && !is_renewed(request) => background(JOB),
        None if asks_for_notes(request) && is_renewed(request) && !hung.swap(true, Ordering::Relaxed) => {
            wait().held(&never)
        }
        None => through_parts(request, parts),
    };
    let builder = World::builder().api(api).config(&format!("[model]\nwindow = {WINDOW}"));
    let mut world = builder.worker(worker).with_hand().start().await;
    let ticket = world.ticket_of(&world.say("long", REQUEST).await).await;

    world.model.wait_for(|request| asks_for_notes(request) && is_renewed(request)).await;
    let later = world.say("long", LATER).await;
    world.wait_for(&later.trigger, "reach the ticket", |it| it["tickets"][0] == ticket).await;
    let before_the_kill = world.model.requests_of(Role::Worker).len();
    world.restart_brain().await;
    world.stage(&ticket, "done").await;

    assert_each_part_ran_once(&mut world, parts).await;
    let requests = world.model.requests_of(Role::Worker);
    assert!(requests.iter().all(|request| request.bytes / 4 <= WINDOW), "a request overflowed");
    assert_eq!(requests[before_the_kill].messages, requests[before_the_kill - 1].messages);
    let openings = Vec::from_iter(requests.iter().filter(|request| request.replies == 0 && is_renewed(request)));
    assert!(openings.len() >= 10, "only {} compactions", openings.len());
    for (place, opening) in openings.iter().enumerate() {
        assert!(opening.messages.iter().all(|message| matches!(message, Message::User(_))));
        for words in [QUOTED, "Mandate: ada asked for this. You may propose changes.", JOB, "> Done up to part-"] {
            assert_says(opening.first_user_text(), words);
        }
        assert_eq!(opening.user_texts().filter(|text| text.contains(LATER)).count(), usize::from(place > 0));
    }
}

async fn the_window_is_learned_from_the_error(api: Api) {
    let worker = |request: &Request| overflow(request).unwrap_or_else(|| through_parts(request, 20));
    let mut world = World::builder().api(api).worker(worker).with_hand().start().await;
    finish(&world, REQUEST).await;

    assert_each_part_ran_once(&mut world, 20).await;
    let requests = world.model.requests_of(Role::Worker);
    let refused = Vec::from_iter((0..requests.len()).filter(|&place| overflow(&requests[place]).is_some()));
    // Responses states no number, and so small a window is not guessed.
    assert!(refused.len() == 1 || api == Api::Responses, "{refused:?}");
    let (for_notes, renewed) = (&requests[refused[0] + 1], &requests[refused[0] + 2]);
    assert!(asks_for_notes(for_notes) && for_notes.bytes < requests[refused[0]].bytes);
    assert_says(renewed.first_user_text(), QUOTED);
}

#[tokio::test]
async fn a_new_context_needs_no_model_and_runs_no_call_in_place_of_notes() {
    let asked = AtomicUsize::new(0);
    let worker = move |request: &Request| match asks_for_notes(request).then(|| asked.fetch_add(1, Ordering::Relaxed)) {
        Some(0) => Answer::bash("echo instead of notes >>runs"),
        Some(_) => Answer::fault(Fault::Status { status: 400, headers: Vec::new(), body: "no notes".into() }),
        None => through_parts(request, 12),
    };
    let mut world =
        World::builder().config(&format!("[model]\nwindow = {WINDOW}")).worker(worker).with_hand().start().await;
    finish(&world, REQUEST).await;

    assert_each_part_ran_once(&mut world, 12).await;
    assert!(is_renewed(&last_request(&world)) && !last_request(&world).mentions("Your notes"));
}

#[tokio::test]
async fn an_overflow_that_no_new_context_cures_parks_the_ticket_after_a_few_smaller_tries() {
    let worker = |request: &Request| match request.replies {
        _ if asks_for_notes(request) => Answer::text("Notes. ".repeat(500)),
        0..4 if !is_renewed(request) => through_parts(request, 99),
        _ => Answer::refuse(Trouble::Overflow),
    };
    let world = World::builder().worker(worker).with_hand().start().await;
    let ticket = world.ticket_of(&world.say("long", REQUEST).await).await;

    assert_says(
        world.stage(&ticket, "parked").await["note"].as_str().unwrap(),
        "does not fit the model's context window",
    );
    let requests = world.model.requests_of(Role::Worker);
    let refused = Vec::from_iter(requests[4..].iter().filter(|it| !asks_for_notes(it)).map(|it| it.bytes));
    assert!(refused.len() == 4 && refused.is_sorted_by(|earlier, later| earlier > later), "{refused:?}");

    world.model.set_script(manyhands_tests::model::with_worker(|_| done()));
    world.say("long", "continue").await;
    world.stage(&ticket, "done").await;
    assert_says(last_request(&world).first_user_text(), QUOTED);
}

#[tokio::test]
async fn what_was_cut_can_be_found_and_recalled_whole() {
    let worker = |request: &Request| match (is_renewed(request), request.replies) {
        (false, 0) => Answer::bash("seq 500; echo the-$((6 * 7))-needle; seq 500"),
        (true, 0) if !asks_for_notes(request) => Answer::call("search", json!({"query": "42-Needle"})),
        (true, 1) => {
            let found = results(request).remove(0);
            let hit = Regex::new(r"(ses_[0-9]+), entry ([0-9]+)").unwrap().captures(&found).unwrap();
            Answer::call("recall", json!({"id": hit[1], "entry": hit[2].parse::<i64>().unwrap()}))
        }
        (true, 2) => done(),
        _ => through_parts(request, 99),
    };
    let world =
        World::builder().config(&format!("[model]\nwindow = {WINDOW}")).worker(worker).with_hand().start().await;
    finish(&world, REQUEST).await;

    let (first, last) = (world.model.requests_of(Role::Worker).remove(1), last_request(&world));
    assert!(!last.first_user_text().contains("42-needle"));
    assert_eq!(results(&last)[1], results(&first)[0]);
}

#[tokio::test]
async fn one_reply_s_results_are_cut_to_fit_a_small_window() {
    let reads = (0..5).fold(Answer::empty(), |answer, _| answer.and_call("read", json!({"path": "large"})));
    let worker =
        move |request: &Request| overflow(request).unwrap_or(if request.replies == 0 { reads.clone() } else { done() });
    let builder = World::builder().config(&format!("[model]\nwindow = {WINDOW}")).worker(worker);
    let world = with_files(builder, &[("large", "修复 line of some length\n".repeat(1900).as_bytes())]).await;
    finish(&world, "Read it").await;

    assert_eq!(world.model.requests_of(Role::Worker).len(), 2);
    results(&last_request(&world)).iter().for_each(|text| assert_says(text, "read on with offset"));
    let first = results(&last_request(&world)).remove(0);
    assert!(first.ends_with(&format!("read on with offset {}]", first.lines().count())), "{first}");
}
