//! Whether a log ends in the same few steps over and over.

use crate::session::log::Entry;

/// How often a cycle must come before it counts, and how many steps it may have.
pub const REPEATS: usize = 5;
const LONGEST_CYCLE: usize = 3;
/// Enough entries for that, with a few calls in each reply.
pub const ENTRIES: i64 = 64;

/// A reply's calls, without their ids, and their results.
#[derive(Debug, Default, PartialEq)]
pub struct Step {
    pub calls: Vec<String>,
    pub results: Vec<String>,
}

impl Step {
    /// Looking at a job, or sleeping, is how some models wait.
    fn waits(&self) -> bool {
        self.calls.iter().any(|call| call.starts_with("job ") || call.contains("sleep "))
    }
}

/// The whole steps since the last input. Anything new that a session is told may be a reason to try again.
pub fn steps(entries: &[Entry]) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for entry in entries {
        match entry {
            Entry::Input(_) => steps.clear(),
            Entry::Reply { reply, .. } => {
                let calls = reply.calls.iter().map(|call| format!("{} {}", call.name, call.arguments)).collect();
                steps.push(Step { calls, results: Vec::new() });
            }
            Entry::Result(answer) => {
                steps.last_mut().into_iter().for_each(|step| step.results.push(answer.text.clone()))
            }
        }
    }
    steps.pop_if(|step| step.results.len() < step.calls.len());
    steps
}

/// The steps that repeat.
pub fn cycle(steps: &[Step], has_job: bool) -> Option<&[Step]> {
    (1..=LONGEST_CYCLE).find_map(|length| {
        let tail = &steps[steps.len().checked_sub(length * REPEATS)?..];
        let cycle = &tail[..length];
        (tail.chunks(length).all(|round| round == cycle) && !(has_job && cycle.iter().any(Step::waits)))
            .then_some(cycle)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn step(call: &str, result: impl ToString) -> Step {
        Step { calls: vec![call.into()], results: vec![result.to_string()] }
    }

    #[test]
    fn waiting_for_a_job_is_no_loop_and_waiting_for_nothing_is() {
        let polls = Vec::from_iter((0..9).map(|_| step("job read", "still running")));
        assert_eq!(cycle(&polls, true), None);
        assert_eq!(cycle(&polls, false), Some(&polls[..1]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_cycle_counts_from_its_fifth_round(before in 0usize..9, length in 1usize..=LONGEST_CYCLE, rounds in 0usize..9) {
            let progress = (0..before).map(|number| step("bash make", number));
            let repeated = (0..length * rounds).map(|number| step(&format!("bash {}", number % length), "the same"));
            let found = cycle(&Vec::from_iter(progress.chain(repeated)), true).map(<[Step]>::len);
            prop_assert_eq!(found, (rounds >= REPEATS).then_some(length));
        }
    }
}
