//! `brain move`, checkpoints, and moves that the Policy makes.

use std::fs;

use manyhands_protocol::action::{Action, Handover};
use manyhands_tests::{
    Process, SampleRepo, World,
    hand::Rig,
    model::{Answer, Gate, Request, Role},
    process::Signal,
    repo::git,
    text, until,
    world::find_file,
};
use serde_json::json;

use super::until_some;

const UNPUSHED: &str =
    "echo two > committed; git add -A; git commit -qm 'Second step'; echo three > loose; rm README.md";
const LOOK: &str =
    "echo \"found: $(cat pushed committed loose | xargs); $(git log -1 --format=%s); $(git status -s | xargs)\"";

/// Pushes one file, does `more`, and then thinks until it has moved. There it looks around and delivers.
fn worker(more: &'static str) -> impl Fn(&Request) -> Answer + Send + Sync {
    move |request| match request.replies {
        0 => Answer::bash("echo one > pushed"),
        1 => Answer::deliver("First step", "One."),
        2 => Answer::bash(more),
        3 if !request.mentions("has moved") => Answer::empty().held(&Gate::new()),
        3 => Answer::bash(&format!("{LOOK}; echo four > last")),
        4 => Answer::deliver("Last step", "Four."),
        _ => Answer::report("done", "Done."),
    }
}

/// A ticket on `mch_1` that has come as far as it will there, and an idle `mch_2`.
async fn under_way(world: &mut World, policy: &str) -> String {
    if world.hands.is_empty() {
        let laptop = world.join_hand(&[world.repo()]).await;
        laptop.extend_policy("", policy);
        world.enroll(laptop, None).await;
    }
    let ticket = world.open_ticket("Count to four").await;
    world.model.wait_for(|request| request.role == Role::Worker && request.replies == 3).await;
    world.add_hand().await;
    ticket
}

/// The cut takes the second hand's link too, and that hand can still be recorded as online by its old one.
async fn cut_off_the_first_hand(world: &mut World) {
    const LINK: &str = "SELECT link_epoch FROM machines WHERE id = 2";
    let old = world.db.number(LINK).await;
    world.hands[0].daemon().pause().await;
    world.relay.cut();
    world.offline(&world.hands[0]).await;
    until("the second hand to have a new link", async || world.db.number(LINK).await > old).await;
}

async fn found(world: &World) -> String {
    let request = world.model.wait_for(|request| request.role == Role::Worker && request.replies == 4).await;
    request.last_results()[0].text.lines().find(|line| line.starts_with("found: ")).unwrap().into()
}

#[tokio::test]
async fn the_same_worker_goes_on_from_the_last_pushed_commit() {
    let mut world = World::builder().worker(worker(UNPUSHED)).start().await;
    let ticket = under_way(&mut world, "").await;

    let said = world.cli(&["move", &ticket, "mch_2"]).await.ok();
    assert!(said.contains("last pushed commit") && said.contains("stays on mch_1"), "{said}");

    assert_eq!(found(&world).await, "found: one; First step; ");
    let done = world.stage(&ticket, "done").await;
    assert_eq!((&done["machine"], world.repo().pushed_branches().len()), (&json!("mch_2"), 1));
    assert_eq!(world.repo().file(&text(&done["delivery"]["branch"]), "last"), "four");
    assert!(find_file(&world.hands[0].hand_home(), "loose").is_some(), "unpushed work is never deleted");
    assert_eq!(world.db.number("SELECT count(*) FROM checkpoints").await, 0, "the machine did not allow them");
    assert!(world.cli(&["why", &ticket]).await.ok().contains("moved from mch_1 to mch_2, because ada moved it"));
}

const ALL_OF_IT: &str = "found: one two three; Second step; D README.md ?? loose";

#[tokio::test]
async fn unpushed_work_goes_along_as_it_stands_at_the_move() {
    let mut world = World::builder().worker(worker(UNPUSHED)).start().await;
    let ticket = under_way(&mut world, "checkpoints = true").await;

    world.cli(&["move", &ticket, "mch_2"]).await.ok();

    assert_eq!(found(&world).await, ALL_OF_IT);
    let done = world.stage(&ticket, "done").await;
    assert_eq!(world.repo().file(&text(&done["delivery"]["branch"]), "loose"), "three");
}

#[tokio::test]
async fn the_policy_moves_a_ticket_off_a_laptop_that_has_slept() {
    let mut world = World::builder().worker(worker(UNPUSHED)).start().await;
    world.apply_policy("move_after = '30m'").await;
    let ticket = under_way(&mut world, "checkpoints = true").await;
    let clone = world.hands[0].workspace_file("loose").await.with_file_name("");
    until("a checkpoint that has it all", async || {
        let sql = "SELECT commit FROM checkpoints WHERE commit IS NOT NULL";
        let commit: Option<String> = sqlx::query_scalar(sql).fetch_optional(&world.db.pool).await.unwrap();
        let files = commit.map(|commit| git(&clone, &["ls-tree", "--name-only", &commit]));
        files.is_some_and(|files| files.contains("loose"))
    })
    .await;

    cut_off_the_first_hand(&mut world).await;
    world.shift_clock("31 minutes").await;

    assert_eq!(found(&world).await, ALL_OF_IT);
    world.stage(&ticket, "done").await;
    let thread = world.object("thr_1").await;
    assert!(
        thread["replies"].to_string().contains("offline for 30m. Its unpushed work goes along, as of"),
        "{thread:#}"
    );
    world.hands[0].daemon().signal(Signal::CONT);
    until_some(&world, "SELECT count(*) FROM moves WHERE NOT halt_pending").await;
}

#[tokio::test]
async fn a_checkpoint_with_a_secret_or_over_the_cap_stays_on_the_machine() {
    const SECRET: &str = "echo canary-value-$((9000 + 1))-of-the-owner > loose";
    for (more, why) in [(SECRET, "holds a secret"), ("head -c 5000000 /dev/urandom > big", "over 4 MiB")] {
        let mut world = World::builder().worker(worker(more)).start().await;
        let laptop = world.join_hand(&[world.repo()]).await;
        laptop.extend_policy("", "checkpoints = true");
        let mut add = laptop.command(&["secret", "add", "TOKEN", "--host", "registry.example.com"]);
        Process::spawn_with_input(&mut add, b"canary-value-9001-of-the-owner").exit().await.ok();
        world.enroll(laptop, None).await;
        let ticket = under_way(&mut world, "").await;

        world.cli(&["move", &ticket, "mch_2"]).await.ok();

        assert_eq!(found(&world).await, "found: one; First step; ");
        world.model.wait_for(|request| request.mentions(why)).await;
    }
}

#[tokio::test]
async fn a_machine_that_was_in_mid_delivery_can_no_longer_push() {
    let worker = |request: &Request| match request.replies {
        0 => Answer::bash("echo old > file"),
        1 => Answer::deliver("From the old machine", "One."),
        _ => Answer::report("done", "Moved."),
    };
    let mut world = World::builder().worker(worker).start().await;
    let check = "checks = ['touch checking; until [ -e go ]; do sleep 0.05; done; touch checked; sleep 0.2']";
    world.repo().push_files("Add a check", &[(".manyhands.toml", check)]);
    world.add_hand().await;
    let ticket = world.open_ticket("Write it").await;
    let checking = world.hand().workspace_file("checking").await;
    world.add_hand().await;

    // Cut off, the old machine finishes its check, and has only the push left.
    cut_off_the_first_hand(&mut world).await;
    world.cli(&["move", &ticket, "mch_2"]).await.ok();
    world.shift_clock("31 seconds").await;
    world.stage(&ticket, "done").await;
    world.relay.unplug();
    world.hands[0].daemon().signal(Signal::CONT);
    world.hands[0].daemon().says("The link is down").await;
    fs::write(checking.with_file_name("go"), "").unwrap();
    until("the check to be over", async || !checking.exists()).await;
    let dialled = world.relay.accepted();
    until("both hands to have dialled a few times", async || world.relay.accepted() > dialled + 4).await;
    world.relay.point_to(world.brain.address);

    until_some(&world, "SELECT count(*) FROM moves WHERE NOT halt_pending").await;
    assert_eq!(world.repo().pushed_branches(), Vec::<String>::new());
    assert!(world.model.requests_of(Role::Worker)[2].mentions("outcome unknown: the ticket moved"));
}

#[tokio::test]
async fn an_earlier_machines_farewell_does_not_end_the_wait_for_a_later_one() {
    let worker = |request: &Request| match request.replies {
        0 if request.mentions("has moved") => Answer::bash("touch arrived"),
        _ => Answer::empty().held(&Gate::new()),
    };
    let mut world = World::builder().worker(worker).with_hand().start().await;
    let ticket = world.open_ticket("Travel").await;
    world.model.wait_for(|request| request.role == Role::Worker).await;
    world.add_hand().await;
    world.add_hand().await;
    world.hands[0].daemon().pause().await;
    world.cli(&["move", &ticket, "mch_2"]).await.ok();
    world.shift_clock("3 minutes").await;
    world.hands[1].workspace_file("arrived").await;
    world.hands[1].daemon().pause().await;
    world.cli(&["move", &ticket, "mch_3"]).await.ok();

    world.hands[0].daemon().signal(Signal::CONT);
    until_some(&world, "SELECT count(*) FROM moves WHERE NOT halt_pending").await;
    assert_eq!(world.db.number("SELECT count(*) FROM sessions WHERE retry_at > clock()").await, 1);

    world.hands[1].daemon().signal(Signal::CONT);
    until_some(&world, "SELECT count(root) FROM assignments WHERE machine_id = 3").await;
}

#[tokio::test]
async fn a_move_that_cannot_be_made_names_its_cause() {
    let mut world = World::builder().worker(worker(UNPUSHED)).start().await;
    let ticket = under_way(&mut world, "").await;
    world.add_personal_hand("bo").await;
    let other = world.join_hand(&[&SampleRepo::named("other")]).await;
    world.enroll(other, None).await;
    world.hands[1].kill();
    world.offline(&world.hands[1]).await;

    for (machine, words) in
        [("mch_1", "already"), ("mch_2", "offline"), ("mch_3", "may use"), ("mch_4", "does not offer")]
    {
        world.cli(&["move", &ticket, machine]).await.fails_with(words);
    }
    let stranger = world.client_for("bo", "member").await;
    stranger.post(&format!("/api/tickets/{ticket}/move"), json!({"machine": "mch_3"})).await.expect(403);
    assert_eq!(world.db.number("SELECT count(*) FROM moves").await, 0);
}

#[tokio::test]
async fn a_machine_that_becomes_personal_gives_up_other_peoples_tickets() {
    let mut world = World::builder().worker(worker(UNPUSHED)).start().await;
    let ticket = under_way(&mut world, "").await;

    world.cli(&["machines", "approve", &world.hands[0].fingerprint, "--owner", "bo"]).await.ok();
    assert_eq!(world.stage(&ticket, "done").await["machine"], "mch_2");

    let second = world.open_ticket("Count to four again").await;
    world.model.wait_for(|request| request.role == Role::Worker && request.mentions("Count to four again")).await;
    world.cli(&["machines", "approve", &world.hands[1].fingerprint, "--owner", "bo"]).await.ok();
    assert!(text(&world.stage(&second, "blocked").await["note"]).contains("another person's own"));
}

#[tokio::test]
async fn a_hand_takes_over_only_the_tickets_own_branch() {
    let (mut rig, first) = Rig::with_ticket().await;
    for branch in ["main".into(), first.branch()] {
        let ticket = rig.new_ticket();
        let Action::Open(mut open) = ticket.opening(SampleRepo::NAME) else { unreachable!() };
        open.handover = Some(Box::new(Handover { branch, checkpoint: None }));
        assert!(rig.refusal(&ticket, Action::Open(open)).await.contains("can continue only"));
    }
}
