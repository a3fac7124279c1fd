use manyhands_tests::{
    eventually,
    model::steps,
    process::{descendants, is_alive},
    until,
};

use super::*;

#[tokio::test]
async fn a_worker_hears_a_follow_up_during_a_long_command_and_stop_ends_its_whole_tree() {
    let worker = steps([Answer::bash("setsid sleep 601 & (sleep 602 &); echo building; sleep 600")]);
    let mut world = World::builder().script(roles(worker)).with_hand().start().await;
    let asked = world.say("work", "Run the long build").await;
    let daemon = world.hand().daemon().pid();
    let is_sleep =
        |pid: &u32| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(b"sleep\x0060"));
    let sleeps = || descendants(daemon).into_iter().filter(is_sleep).collect::<Vec<_>>();
    let tree = eventually("the command to start", async || Some(sleeps()).filter(|found| found.len() == 3)).await;

    world.say("work", "How is it going?").await;
    let heard = world.model.wait_for(|r| r.role == Role::Worker && r.mentions("> How is it going?")).await;
    assert_has(&heard.results()[0].text, "building\n[still running as job_");
    assert!(tree.iter().all(|&pid| is_alive(pid)), "a message cancels no work");

    world.say("work", "stop").await;
    until("the tree to end", async || !tree.iter().any(|&pid| is_alive(pid))).await;
    assert_eq!(world.object(&world.ticket_of(&asked).await).await["stage"], "stopped");
}

#[tokio::test]
async fn a_job_is_read_typed_into_and_stopped_and_its_end_is_an_event() {
    let job = |action: &str, job: &str, more: Value| {
        let mut arguments = json!({"job": job, "action": action});
        arguments.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        Answer::call("job", arguments)
    };
    let worker = move |r: &Request| match r.replies {
        0 => Answer::call("bash", json!({"command": "sleep 600", "background": true})),
        1 => Answer::call(
            "bash",
            json!({"command": "read -r name; echo hello $name; exit 3", "terminal": true, "background": true}),
        ),
        2 => job("stop", "job_2", json!({})),
        3 => job("input", "job_3", json!({"text": "world\n"})),
        _ if r.mentions("bytes 7 to") => Answer::report("done", "Done."),
        _ if r.mentions("job_3 has ended") => job("read", "job_3", json!({"offset": 7})),
        _ => Answer::text("Waiting."),
    };
    let world = World::builder().script(roles(worker)).with_hand().start().await;
    world.replies(&world.ask("Greet").await, 1).await;
    let last = world.model.requests_of(Role::Worker).pop().unwrap();
    assert_has(&last.results()[2].text, "[stopped");
    assert_eq!(last.user_texts().filter(|text| text.contains("has ended")).count(), 1);
    assert!(last.mentions("job_3 has ended (exit code 3)") && last.mentions("> hello world"));
    assert!(last.last_results()[0].text.starts_with("hello world"));
}

#[tokio::test]
async fn slots_cap_a_machine_the_queue_is_fair_and_a_follow_up_takes_the_spare() {
    let worker = |r: &Request| {
        if r.first_user_text().contains("> quick") { Answer::report("done", "Done.") } else { until_told(r) }
    };
    let world = World::builder().script(roles(worker)).with_hand().start().await;
    let bo = world.client_for("bo", "member").await;
    let quick = world.say("quick", "quick work").await;
    world.replies(&quick, 1).await;
    for number in 1..=3 {
        at_rest(&world, &world.ticket_of(&world.say(&format!("slow {number}"), "slow work").await).await).await;
    }
    let (fourth, bos) = (world.ask("more slow work").await, bo.ask("slow work for bo").await);
    world.ticket_of(&bos).await;

    world.say("quick", "one more thing").await;
    world.replies(&quick, 2).await;
    let has_started = |asked: &Asked| world.model.requests().iter().any(|r| r.session() == asked.trigger);
    assert!(!has_started(&fourth) && !has_started(&bos));
    assert_has(
        &world.get(&format!("/api/triggers/{}/progress", fourth.trigger)).await.body["activity"],
        "waiting for a slot",
    );

    world.say("slow 1", "finish").await;
    at_rest(&world, &world.ticket_of(&bos).await).await;
    assert!(!has_started(&fourth), "ada holds two slots and bo held none");
    world.say("slow 2", "finish").await;
    worker_results(&world, &fourth, 0).await;
}

#[tokio::test]
async fn what_a_job_left_in_tmp_is_still_there_when_the_worker_hears_of_its_end() {
    let job = "until [ -e go ]; do sleep 0.02; done; echo kept >/tmp/log";
    let worker = move |r: &Request| match r.replies {
        0 => Answer::call("bash", json!({"command": job, "background": true})),
        1 => Answer::text("Waiting."),
        2 => Answer::bash("cat /tmp/log"),
        _ => Answer::report("done", "Done."),
    };
    let mut world = World::builder().script(roles(worker)).with_hand().start().await;
    let asked = world.ask("Build").await;
    at_rest(&world, &world.ticket_of(&asked).await).await;
    std::fs::write(world.hand().workspace_file("calc.sh").await.with_file_name("go"), "").unwrap();
    world.replies(&asked, 1).await;
    assert_has(&world.model.requests_of(Role::Worker).pop().unwrap().last_results()[0].text, "kept");
}
