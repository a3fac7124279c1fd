use std::{collections::HashSet, fs};

use manyhands_protocol::{
    action::{Action, Outcome},
    message::{OpId, WorkspaceId},
};
use proptest::{collection::vec, prelude::*, sample::Index};

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Ask(u64),
    Finish(u64),
    Release(u64),
    Restart,
    /// A restart after a byte of the file was changed, or the file was cut there.
    Damage(Index, bool),
    Lose,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (0..8_u64).prop_map(Step::Ask),
        4 => (0..8_u64).prop_map(Step::Finish),
        2 => (0..8_u64).prop_map(Step::Release),
        1 => Just(Step::Restart),
        1 => any::<(Index, bool)>().prop_map(|(place, is_cut)| Step::Damage(place, is_cut)),
        1 => Just(Step::Lose),
    ]
}

proptest! {
    #![proptest_config(crate::testing::seeded(48))]

    #[test]
    fn whatever_becomes_of_the_file_nothing_starts_twice(steps in vec(step(), 0..40)) {
        let folder = tempfile::tempdir()?;
        let home = Home::open(Some(folder.path().into())).unwrap();
        let (op, digest) = (|seq| OpId { workspace: WorkspaceId([0; 16]), seq }, Digest::of(&Action::Kill { job: 0 }));
        let mut journal = Journal::open(&home).unwrap();
        let (mut next, mut started, mut is_intact) = (0, HashSet::new(), true);
        for step in steps {
            match step {
                Step::Ask(seq) => {
                    // A brain's numbers rise, and it says so when it may have sent one before.
                    let (seq, again) = (seq.min(next), seq < next);
                    next = next.max(seq + 1);
                    let admission = journal.ledger().admit(op(seq), digest, again);
                    prop_assert!(again || admission == Admission::Start);
                    prop_assert!(!is_intact || admission != Admission::Doubt);
                    if admission == Admission::Start {
                        prop_assert!(started.insert(seq), "{seq} started twice");
                        journal.note(Entry::Trusted(op(seq)));
                        journal.note(Entry::Started(op(seq), digest));
                    }
                }
                Step::Finish(seq) if journal.ledger().holds(op(seq)) => journal.note(Entry::Answered(op(seq), digest, Outcome::Edited { line: seq })),
                Step::Finish(_) => {}
                Step::Release(seq) => journal.note(Entry::Released(op(seq))),
                Step::Restart => {
                    let before = journal.ledger().clone();
                    journal = Journal::open(&home).unwrap();
                    prop_assert_eq!(&*journal.ledger(), &before);
                }
                Step::Damage(place, is_cut) => {
                    let mut bytes = fs::read(&journal.path)?;
                    let place = place.index(bytes[..4096].iter().rposition(|&byte| byte != 0).unwrap() + 1);
                    if is_cut { bytes.truncate(place) } else { bytes[place] ^= 0x10 }
                    fs::write(&journal.path, bytes)?;
                    (journal, is_intact) = (Journal::open(&home).unwrap(), false);
                }
                Step::Lose => {
                    fs::remove_file(&journal.path)?;
                    (journal, is_intact) = (Journal::open(&home).unwrap(), false);
                }
            }
        }
    }
}

#[test]
fn outcomes_that_are_never_released_do_not_pile_up_and_never_run_again() {
    let (mut ledger, digest) = (Ledger::default(), Digest::of(&Action::Kill { job: 0 }));
    let op = |seq| OpId { workspace: WorkspaceId([0; 16]), seq };
    (0..1000).for_each(|seq| ledger.apply(Entry::Answered(op(seq), digest, Outcome::Edited { line: seq })));
    assert_eq!(ledger.admit(op(0), digest, true), Admission::Answer(Outcome::Ahead));
    assert_eq!(ledger.admit(op(900), digest, true), Admission::Answer(Outcome::Edited { line: 900 }));
}

proptest! {
    #![proptest_config(crate::testing::seeded(48))]

    #[test]
    fn shared_numbers_start_in_any_order_and_each_once(order in Just(Vec::from_iter(1..30_u64)).prop_shuffle(), halt_at in 0..29_usize) {
        let (mut ledger, digest) = (Ledger::default(), Digest::of(&Action::Kill { job: 0 }));
        let op = |seq| OpId { workspace: WorkspaceId([0; 16]), seq };
        ledger.apply(Entry::Trusted(op(0)));
        ledger.apply(Entry::Shared(op(0).workspace));
        for (place, &seq) in order.iter().enumerate() {
            let starts = |ledger: &Ledger, seq, again| ledger.admit(op(seq), digest, again) == Admission::Start && !ledger.is_halted(op(seq));
            prop_assert_eq!(starts(&ledger, seq, false), !ledger.is_halted(op(seq)));
            ledger.apply(Entry::Answered(op(seq), digest, Outcome::Edited { line: seq }));
            ledger.apply(Entry::Released(op(seq)));
            if place == halt_at {
                ledger.apply(Entry::Halted(op(seq)));
            }
            prop_assert!(order[..=place].iter().all(|&done| !starts(&ledger, done, false) && !starts(&ledger, done, true)));
        }
    }
}
