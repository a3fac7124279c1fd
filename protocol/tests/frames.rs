//! Pins the bytes of every frame. Postcard is positional, so a change here breaks every hand that is installed:
//! append variants and their samples, and never edit a line of `frames.txt`.

use std::fmt::Debug;

use manyhands_protocol::{
    action::*,
    address::BrainUrl,
    frame::{Frame, FrameError},
    handshake::{Challenge, Proof, Verdict},
    key::SecretKey,
    limits,
    message::*,
    proof,
};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

const OP: OpId = OpId { workspace: WorkspaceId(*b"0123456789abcdef"), seq: 300 };

fn checkpoint() -> Checkpoint {
    Checkpoint { commit: "commit".into(), pack: "pack".into() }
}

fn to_hand() -> Vec<(&'static str, ToHand)> {
    let run = |action| ToHand::Run { op: OP, action, again: true };
    let handover = Some(Box::new(Handover { branch: "branch".into(), checkpoint: Some(checkpoint()) }));
    let requester = Some(Requester { name: "name".into(), email: Some("email".into()) });
    let bounds = Bounds { paths: vec!["docs/**".into()], max_lines: Some(200) };
    let trial = proof::Trial { reproduction: Some("test".into()), fix: vec!["path".into()], may_insist: true };
    let [server, tool, arguments] = ["server", "tool", "{}"].map(|text| Some(text.into()));
    let mcp = Mcp { server, tool, arguments, read_only: true };
    vec![
        (
            "open",
            run(Action::Open(Open {
                repo: "repo".into(),
                ticket: 12,
                title: "title".into(),
                requester,
                take_over: Some("branch".into()),
                handover,
            })),
        ),
        ("bash", run(Action::Bash { command: "true".into(), terminal: false, patience_ms: 5000, timeout_s: 60 })),
        ("output", run(Action::Output { job: 1, offset: 2 })),
        ("input", run(Action::Input { job: 1, text: "é\n".into() })),
        ("kill", run(Action::Kill { job: 1 })),
        ("read", run(Action::Read { path: "path".into(), first_line: 1, max_lines: 2 })),
        ("edit", run(Action::Edit { path: "path".into(), old: "old".into(), new: "new".into() })),
        ("write", run(Action::Write { path: "path".into(), content: "content".into() })),
        ("deliver", run(Action::Deliver { title: "title".into(), body: "body".into(), bounds, trial })),
        ("read-default", run(Action::ReadDefault { path: "path".into() })),
        ("mcp", run(Action::Mcp(mcp))),
        ("diff", run(Action::Diff)),
        ("release", ToHand::Release(OP)),
        ("release-job", ToHand::ReleaseJob(OP)),
        ("rest", ToHand::Rest(OP.workspace)),
        ("halt", ToHand::Halt(OP)),
        ("release-notice", ToHand::ReleaseNotice(OP)),
        ("expect", ToHand::Expect { last: OP, jobs: vec![1] }),
        ("release-below", ToHand::ReleaseBelow(OP)),
        ("release-checkpoint", ToHand::ReleaseCheckpoint(OP)),
        ("run-shared", ToHand::RunShared { op: OP, action: Action::Kill { job: 1 }, again: false }),
    ]
}

fn from_hand() -> Vec<(&'static str, FromHand)> {
    let done = |outcome| FromHand::Done { op: OP, outcome };
    let excerpt = || Excerpt { head: "head".into(), skipped: 9, tail: "tail".into() };
    let end = |exit| Finished { exit, output: excerpt() };
    let offer = Offer {
        repos: vec!["repo".into()],
        slots: 3,
        confined: true,
        unavailable: Some("why".into()),
        platform: "linux".into(),
        remotes: [("repo".into(), "host/path".into())].into(),
    };
    let kinds = [
        GuideKind::Root("text".into()),
        GuideKind::Nested,
        GuideKind::Skill { name: "name".into(), description: "what".into() },
    ];
    let check = |code| proof::Check { command: "test".into(), exit: Exit::Code(code), output: "out".into() };
    let reproduction =
        proof::Reproduction { base: "base".into(), fix: vec!["path".into()], before: check(1), after: check(0) };
    let proof = proof::Proof { checks: vec![check(2)], reproduction: Some(reproduction.into()) };
    let opened = Opened {
        branch: "branch".into(),
        base_branch: "main".into(),
        base_commit: "commit".into(),
        root: "/root".into(),
        notes: vec!["note".into()],
        guides: kinds.map(|kind| Guide { path: "path".into(), kind }).into(),
    };
    let lines = Lines { bytes: "line\n".into(), first_line: 2, next_line: Some(3), cut: false, file_bytes: 4 };
    let delivered = Delivered {
        branch: "branch".into(),
        commit: "commit".into(),
        files: 1,
        added: 2,
        removed: 3,
        proof: proof.clone(),
        patch: "patch".into(),
    };
    vec![
        ("offer", FromHand::Offer(offer)),
        ("failed", done(Outcome::Failed("why".into()))),
        ("unknown", done(Outcome::Unknown("why".into()))),
        ("ahead", done(Outcome::Ahead)),
        ("opened", done(Outcome::Opened(opened))),
        ("exit-code", done(Outcome::Finished(end(Exit::Code(-2))))),
        ("exit-signal", done(Outcome::Finished(end(Exit::Signal(9))))),
        ("exit-timed-out", done(Outcome::Finished(end(Exit::TimedOut)))),
        ("exit-stopped", done(Outcome::Finished(end(Exit::Stopped)))),
        ("exit-lost", done(Outcome::Finished(end(Exit::Lost("why".into()))))),
        ("running", done(Outcome::Running(excerpt()))),
        ("page", done(Outcome::Page(Page { offset: 1, bytes: vec![0, 255].into(), total: 3, exit: None }))),
        ("lines", done(Outcome::Lines(lines))),
        ("edited", done(Outcome::Edited { line: 7 })),
        ("written", done(Outcome::Written { created: true })),
        ("delivered", done(Outcome::Delivered(delivered))),
        ("refuted", done(Outcome::Refuted { commit: "commit".into(), proof })),
        ("content", done(Outcome::Content(Content { text: "text".into(), images: vec!["image".into()] }))),
        ("job-ended", FromHand::JobEnded { op: OP, end: end(Exit::Code(0)) }),
        ("is-ahead", FromHand::Ahead(OP)),
        ("checkpoint", FromHand::Checkpoint { op: OP, taken: Ok(checkpoint()) }),
        ("halted", FromHand::Halted(OP)),
        ("notice", FromHand::Notice { op: OP, text: "text".into() }),
    ]
}

fn lines<T: Frame + PartialEq + Debug>(samples: Vec<(&str, T)>) -> String {
    let line = |(name, frame): (&str, T)| {
        let bytes = frame.encode().unwrap();
        assert_eq!(T::decode(&bytes).unwrap(), frame);
        format!("{name} {}\n", hex::encode(bytes))
    };
    samples.into_iter().map(line).collect()
}

#[test]
fn every_frame_has_its_pinned_bytes() {
    let challenge = Challenge { version: 1, nonce: [7; 32] };
    let key: SecretKey = format!("mh_handkey_{}", "01".repeat(32)).parse().unwrap();
    let brain: BrainUrl = "https://brain.example.com".parse().unwrap();
    // Signatures are deterministic, so this pins what is signed too.
    let proof: Proof = challenge.answer(&key, &brain, "laptop").unwrap();
    let verdicts = vec![
        ("approved", Verdict::Approved),
        ("pending", Verdict::Pending),
        ("revoked", Verdict::Revoked),
        ("refused", Verdict::Refused { reason: "why".into() }),
    ];
    let handshake = [lines(vec![("challenge", challenge)]), lines(vec![("proof", proof)]), lines(verdicts)].concat();
    let now = [handshake, lines(to_hand()), lines(from_hand())].concat();
    assert!(now == include_str!("frames.txt"), "the frames are now:\n{now}");
}

#[test]
fn a_frame_over_its_limit_is_neither_sent_nor_read() {
    let refusal = Verdict::Refused { reason: "x".repeat(limits::HANDSHAKE_BYTES) };
    assert!(matches!(refusal.encode(), Err(FrameError::TooLarge { .. })));
    assert!(matches!(Proof::decode(&[0; limits::HANDSHAKE_BYTES + 1]), Err(FrameError::TooLarge { .. })));
    assert!(matches!(ToHand::decode(&vec![0; limits::FRAME_BYTES + 1]), Err(FrameError::TooLarge { .. })));
}

#[test]
fn a_length_that_lies_is_refused() {
    let offer_of_endless_repos = [0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    assert!(matches!(FromHand::decode(&offer_of_endless_repos), Err(FrameError::Malformed(_))));
}

fn survives_damage<T: Frame + PartialEq + Debug>(frame: &T, place: Index, byte: u8) {
    let mut bytes = frame.encode().unwrap();
    let place = place.index(bytes.len());
    assert!(T::decode(&bytes[..place]).is_err(), "a frame that was cut short");
    assert!(matches!(T::decode(&[&bytes[..], &[byte]].concat()), Err(FrameError::Trailing(1))));
    bytes[place] = byte;
    if let Ok(other) = T::decode(&bytes) {
        assert_eq!(T::decode(&other.encode().unwrap()).unwrap(), other);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_frame_is_refused_or_is_another_whole_frame(sample: Index, place: Index, byte: u8) {
        survives_damage(&sample.get(&to_hand()).1, place, byte);
        survives_damage(&sample.get(&from_hand()).1, place, byte);
    }

    #[test]
    fn any_text_bytes_and_numbers_come_through(seq: u64, text: String, bytes: Vec<u8>, code: i32) {
        let op = OpId { seq, ..OP };
        let run = ToHand::Run { op, action: Action::Input { job: seq, text }, again: false };
        prop_assert_eq!(ToHand::decode(&run.encode()?)?, run);
        let page = Page { offset: seq, bytes: bytes.into(), total: !seq, exit: Some(Exit::Code(code)) };
        let done = FromHand::Done { op, outcome: Outcome::Page(page) };
        prop_assert_eq!(FromHand::decode(&done.encode()?)?, done);
    }
}
