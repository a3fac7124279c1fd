//! A Worker with a small team.

use manyhands_tests::{
    model::{Fault, Gate},
    text, until,
};
use regex::Regex;

use super::*;

/// None for the Worker.
fn task(request: &Request) -> Option<&str> {
    request.first_user_text().split_once("From your parent:\n> ")?.1.lines().next()
}

fn start(tasks: &[&str]) -> Answer {
    tasks.iter().fold(Answer::empty(), |answer, task| answer.and_call("subagent", json!({"task": task})))
}

fn reports(request: &Request) -> usize {
    request.user_texts().map(|text| text.matches("Its report:").count()).sum()
}

fn first_started(request: &Request) -> String {
    Regex::new("ses_[0-9]+").unwrap().find(&request.results()[0].text).unwrap().as_str().into()
}

async fn with_one_slot(builder: Builder) -> World {
    let mut world = builder.start().await;
    let machine = world.join_hand(&[world.repo()]).await;
    let policy = machine.hand_home().join("policy.toml");
    std::fs::write(&policy, std::fs::read_to_string(&policy).unwrap().replace("slots = 3", "slots = 1")).unwrap();
    world.enroll(machine, None).await;
    world
}

/// Two subagents each add ten lines to a file, two in a reply, and the first holds its last reply until `gate` opens.
fn two_writers(gate: &Gate) -> impl Fn(&Request) -> Answer + use<> {
    let gate = gate.clone();
    move |request| match (task(request), request.replies) {
        (None, 0) => start(&["left", "right"]),
        (None, _) if reports(request) < 2 => wait(),
        (None, _) if !request.mentions("Pushed") => {
            Answer::bash("cat /tmp/left /tmp/right").and_call("deliver", json!({"title": "Count", "body": "Both."}))
        }
        (None, _) => done(),
        (Some(side), 0..5) => {
            let add = json!({"command": format!("echo line >>{side}; echo {side} >/tmp/{side}")});
            let answer = Answer::call("bash", add.clone()).and_call("bash", add);
            if (side, request.replies) == ("left", 4) { answer.held(&gate) } else { answer }
        }
        (Some(side), _) => Answer::report("done", &format!("The {side} is written.")),
    }
}

#[tokio::test]
async fn subagents_work_at_once_in_one_workspace_slot_and_budget_and_survive_their_replica() {
    let gate = Gate::new();
    let mut world =
        with_one_slot(World::builder().config("[model]\nsubagent = 'small'").worker(two_writers(&gate))).await;
    let ticket = world.open_ticket("A private request").await;
    world.model.wait_for(|request| task(request) == Some("left") && request.replies == 4).await;
    world.model.wait_for(|request| reports(request) == 1).await;
    world.restart_brain().await;
    gate.open();
    let ended = world.stage(&ticket, "done").await;

    let branch = text(&ended["delivery"]["branch"]);
    assert_eq!(["left", "right"].map(|side| world.repo().file(&branch, side).lines().count()), [10, 10]);
    assert!(
        last_request(&world).mentions("left\nright\n[exit code 0]")
            && last_request(&world).mentions("> The left is written.")
    );
    for request in world.model.requests_of(Role::Worker).iter().filter(|request| task(request).is_some()) {
        assert!(request.model == "small" && !request.mentions("A private request") && !request.mentions("Error"));
        assert!(request.mentions("Mandate: ada asked") && !request.tools.contains(&"deliver".into()));
    }
    let own = world.object(&text(&ended["session"])).await["spent_tokens"].as_i64();
    assert!(ended["spent"]["tokens"].as_i64() > own);
    assert!(
        Some(world.db.number("SELECT tokens FROM ledgers WHERE scope = 'tkt_1'").await)
            >= ended["spent"]["tokens"].as_i64()
    );
}

#[tokio::test]
async fn a_team_holds_one_slot_and_stops_with_its_ticket() {
    let never = Gate::new();
    let worker = move |request: &Request| match (task(request), request.replies) {
        (None, _) if request.mentions("> Second") => done(),
        (None, 0) => start(&["middle"]),
        (Some("middle"), 0) => start(&["leaf"]),
        (Some("leaf"), 0) => background("echo $$ >pid; exec sleep 600"),
        (Some("leaf"), _) => Answer::bash("touch late").held(&never),
        _ => wait(),
    };
    let mut world = with_one_slot(World::builder().worker(worker)).await;
    let ticket = world.open_ticket("First").await;
    world.model.wait_for(|request| task(request) == Some("leaf") && request.replies == 1).await;
    let second = world.open_ticket("Second").await;
    let session = text(&world.stage(&second, "working").await["session"]);
    assert_eq!(world.object(&session).await["queued"], true);

    world.cli(&["stop", &ticket]).await.ok();
    world.stage(&second, "done").await;
    let stopped = world.object(&ticket).await;
    assert!(stopped["subagents"].as_array().unwrap().iter().map(|it| &it["working"]).eq([false, false].iter()));
    let daemon = world.hand().daemon().pid();
    until("the job to end", async || manyhands_tests::process::descendants(daemon).is_empty()).await;
}

#[tokio::test]
async fn depth_and_number_are_capped_and_only_the_worker_delivers() {
    let never = Gate::new();
    let worker = move |request: &Request| match (task(request), request.replies) {
        (None, 0) => start(&["middle"]),
        (Some("middle"), 0) => start(&["leaf"; 8]),
        (Some("leaf"), 0) => start(&["deeper"]).and_call("deliver", json!({"title": "Mine", "body": ""})),
        (None, 1) => Answer::deliver("Early", "").and_call("hand_back", json!({"trigger": "trg_99", "reason": ""})),
        _ => wait().held(&never),
    };
    let world = World::builder().worker(worker).with_hand().start().await;
    world.open_ticket("Grow").await;
    let refusals = async |who, replies| {
        results(&*world.model.wait_for(|it| it.role == Role::Worker && task(it) == who && it.replies == replies).await)
    };

    let (leaf, middle) = (refusals(Some("leaf"), 1).await, refusals(Some("middle"), 1).await);
    assert_says(&leaf[0], "only 2 levels deep");
    assert_says(&leaf[1], "only the ticket's Worker");
    assert_says(&middle[6], "Started ses_");
    assert_says(&middle[7], "8 subagents are at work");
    assert_says(&refusals(None, 2).await[1], "subagents are still at work");
}

#[tokio::test]
async fn a_parent_answers_a_question_stops_a_subagent_and_inherits_its_job() {
    let (working, never) = (Gate::new(), Gate::new());
    let worker = move |request: &Request| {
        let steer =
            |action| Answer::call("job", json!({"job": first_started(request), "action": action, "text": "Blue."}));
        match (task(request), request.replies) {
            (Some(_), 0) => Answer::report("question", "Which colour?"),
            (Some(_), 1) if request.mentions("> Blue.") => background("sleep 600"),
            (Some(_), _) => {
                working.open();
                wait().held(&never)
            }
            (None, 0) => start(&["paint"]),
            (None, _) if reports(request) == 2 => done(),
            (None, _) if request.mentions("is stopping") => wait(),
            (None, _) if request.mentions("Sent.") => steer("stop").held(&working),
            (None, _) if request.mentions("> Which colour?") => steer("input"),
            (None, _) => wait(),
        }
    };
    let world = World::builder().worker(worker).with_hand().start().await;
    finish(&world, "Paint it").await;

    assert_says(last_request(&world).newest_user_text(), "has ended (stopped)");
    assert_says(last_request(&world).newest_user_text(), "still runs, and is now yours");
}

#[tokio::test]
async fn a_subagent_s_fault_goes_to_its_parent_and_its_spending_parks_the_ticket() {
    let worker = |request: &Request| match (task(request), request.replies) {
        (Some("refused"), _) => Answer::fault(Fault::Status { status: 400, headers: Vec::new(), body: "bad".into() }),
        (Some(_), 0..25) => Answer::bash("echo line >>runs"),
        (Some(_), _) => Answer::text("In plain words: all ran."),
        (None, 0) => start(&["refused", "spender"]),
        (None, _) if reports(request) == 2 => done(),
        (None, _) => wait(),
    };
    let mut world = World::builder().worker(worker).with_hand().start().await;
    world.apply_policy("[budgets]\nticket = { tokens = 60000 }").await;
    let ticket = world.ticket_of(&world.say("team", "Spend").await).await;
    assert_says(&text(&world.stage(&ticket, "parked").await["note"]), "Its budget (60000 tokens) is used up");
    world.apply_policy("[budgets]\nticket = { tokens = 900000 }").await;
    world.say("team", "continue").await;
    world.stage(&ticket, "done").await;

    assert!(last_request(&world).mentions("(blocked). Its report:\n> The model call failed"));
    assert!(last_request(&world).mentions("> In plain words: all ran."));
    assert_eq!(std::fs::read_to_string(world.hand().workspace_file("runs").await).unwrap().lines().count(), 25);
}
