//! The brain's side of a link that goes quiet, goes away or is replaced.

use std::{fs, net::TcpStream};

use manyhands_protocol::{
    frame::Frame,
    handshake::Verdict,
    limits,
    message::{FromHand, OpId, ToHand},
};
use manyhands_tests::{World, text, until, within, world::RawHand};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use tokio::io::AsyncReadExt;

use crate::held::HeldCommand;

#[tokio::test]
async fn the_brain_pings_and_drops_a_silent_hand_but_keeps_one_that_answers() {
    const PING_FRAME: u8 = 0x89;
    let world = World::builder().with_hand().start().await;
    let connections = world.relay.accepted();
    let mut never_proves = RawHand::dial(&world).await;
    let key = RawHand::approved_key(&world).await;
    let mut silent = RawHand::online(&world, &key).await;

    // Reading below the websocket library keeps it from answering.
    let mut heard = Vec::new();
    within("the brain to hang up", silent.socket.get_mut().read_to_end(&mut heard)).await.unwrap();

    assert_eq!(heard.first(), Some(&PING_FRAME));
    world.machine(&key.public().fingerprint().to_string(), "be offline", |it| it["online"] == false).await;
    assert!(matches!(never_proves.receive().await, None | Some(Verdict::Refused { .. })));
    world.online(&world.hands[0]).await;
    assert_eq!(world.relay.accepted(), connections + 1, "only `brain machines approve` called; the idle hand stayed");
}

#[tokio::test]
async fn a_ticket_goes_on_after_its_socket_was_left_half_open() {
    let mut world = HeldCommand::world().start().await;
    let command = HeldCommand::start(&mut world).await;

    world.relay.freeze();
    command.release().await;

    command.assert_ran_once(&world).await;
}

#[tokio::test]
async fn an_outage_makes_a_ticket_wait() {
    let mut world = HeldCommand::world().start().await;
    let command = HeldCommand::start(&mut world).await;

    world.relay.unplug();
    let attempts = world.relay.accepted();
    world.offline(&world.hands[0]).await;
    command.release().await;
    until("the hand to redial twice", async || world.relay.accepted() >= attempts + 2).await;
    let progress = world.get(&format!("/api/triggers/{}/progress", command.asked.trigger)).await.expect(200);
    assert!(text(&progress["activity"]).contains("offline"), "{progress:#}");
    assert!(world.replies(&command.asked, 0).await.is_empty(), "an outage is no news");
    world.relay.point_to(world.brain.address);

    command.assert_ran_once(&world).await;
}

/// The next operation that a link is given, or `None` once it is closed.
async fn next_operation(hand: &mut RawHand) -> Option<OpId> {
    loop {
        if let ToHand::Run { op, .. } = hand.receive().await? {
            return Some(op);
        }
    }
}

#[tokio::test]
async fn the_newest_connection_wins_at_one_replica_or_two() {
    let mut world = World::builder().start().await;
    let key = RawHand::approved_key(&world).await;
    let mut first = RawHand::online(&world, &key).await;
    world.ask("Fix the failing test").await;
    let workspace = next_operation(&mut first).await.unwrap().workspace;

    let mut second = RawHand::online(&world, &key).await;
    assert_eq!(next_operation(&mut second).await.unwrap().workspace, workspace);
    assert_eq!(next_operation(&mut first).await, None);

    let other_replica = world.start_replica().await;
    let _still_running = world.switch_to(other_replica);
    let mut third = RawHand::online(&world, &key).await;
    assert_eq!(next_operation(&mut third).await.unwrap().workspace, workspace);
    second.send(&RawHand::offer()).await;
    assert_eq!(next_operation(&mut second).await, None, "an old link cannot take the machine back");

    let machines = world.get("/api/machines").await.expect(200);
    assert_eq!(machines["machines"][0]["online"], true, "the end of an old link is not the end of the new one");
}

#[tokio::test]
async fn a_bad_frame_costs_a_hand_its_link_and_nothing_else() {
    let world = World::builder().start().await;
    let key = RawHand::approved_key(&world).await;
    let FromHand::Offer(mut greedy) = RawHand::offer() else { unreachable!() };
    greedy.slots = limits::SLOTS_PER_MACHINE + 1;
    let greedy = FromHand::Offer(greedy).encode().unwrap();

    for bad in [vec![0xff; 8], vec![0; limits::FRAME_BYTES + 1], greedy] {
        let mut hand = RawHand::online(&world, &key).await;
        hand.send_bytes(bad).await;
        assert_eq!(hand.receive::<ToHand>().await, None);
    }
    world.open_ticket("Are you still there?").await;
}

/// Borrows a child's connected TCP sockets.
fn connections_of(pid: u32) -> Vec<TcpStream> {
    let process = pidfd_open(Pid::from_raw(pid as i32).unwrap(), PidfdFlags::empty()).unwrap();
    let numbers = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    numbers
        .filter_map(|entry| {
            pidfd_getfd(&process, entry.file_name().to_str()?.parse().ok()?, PidfdGetfdFlags::empty()).ok()
        })
        .map(TcpStream::from)
        .filter(|socket| socket.peer_addr().is_ok())
        .collect()
}

#[tokio::test]
async fn no_socket_of_the_brain_holds_small_frames_back() {
    for builder in [World::builder(), World::builder().tls()] {
        let world = builder.with_hand().start().await;
        world.open_ticket("Hello").await;

        let sockets = connections_of(world.brain.process.pid());
        assert!(sockets.iter().any(|socket| socket.local_addr().unwrap() == world.brain.address));
        // The option is set just after connecting. These copies stay open, so one that lacks it cannot slip away.
        for socket in &sockets {
            until(&format!("TCP_NODELAY on {socket:?}"), async || socket.nodelay().unwrap()).await;
        }
    }
}
