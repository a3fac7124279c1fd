//! Which of the runnable sessions start now.

use std::collections::HashMap;

use crate::{ids::SessionId, states::RoleName, store::leases::Candidate};

/// Takes candidates oldest first. On each machine the next slot goes to a person's follow-up, then to the person who
/// holds the fewest slots, then to whoever has waited longest. A follow-up may also take the one spare slot.
pub fn admit(candidates: &[Candidate], mut free_assessors: usize) -> Vec<SessionId> {
    let mut admitted = Vec::new();
    let mut queues: HashMap<_, Vec<_>> = HashMap::new();
    for candidate in candidates {
        match candidate.machine {
            Some(machine) if !candidate.has_slot => queues.entry(machine).or_default().push(candidate),
            _ if candidate.role != RoleName::Assessor => admitted.push(candidate.session),
            _ if free_assessors > 0 => {
                free_assessors -= 1;
                admitted.push(candidate.session);
            }
            _ => {}
        }
    }
    for mut queue in queues.into_values() {
        let (slots, mut busy) = (queue[0].slots as usize, queue[0].busy.len());
        let mut held: HashMap<_, usize> = HashMap::new();
        queue[0].busy.iter().for_each(|person| *held.entry(person).or_default() += 1);
        while let Some(place) =
            (0..queue.len()).min_by_key(|&i| (!queue[i].urgent, held.get(&queue[i].person).copied()))
        {
            let next = queue.remove(place);
            if busy >= slots + usize::from(next.urgent) {
                break;
            }
            busy += 1;
            *held.entry(&next.person).or_default() += 1;
            admitted.push(next.session);
        }
    }
    admitted
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::ids::MachineId;

    fn queue(waiting: &[(&str, bool)], busy: &[&str], slots: i32) -> Vec<Candidate> {
        let candidate = |(number, (person, urgent)): (usize, &(&str, bool))| Candidate {
            session: SessionId(number as i64),
            role: RoleName::Worker,
            machine: Some(MachineId(1)),
            person: Some(person.to_string()),
            urgent: *urgent,
            has_slot: false,
            slots,
            busy: busy.iter().map(|person| Some(person.to_string())).collect(),
        };
        waiting.iter().enumerate().map(candidate).collect()
    }

    #[test]
    fn one_persons_flood_does_not_keep_another_waiting() {
        let waiting = queue(&[("a", false), ("a", false), ("a", false), ("b", false)], &["a"], 3);
        assert_eq!(admit(&waiting, 0), [SessionId(3), SessionId(0)]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn slots_are_filled_and_only_a_follow_up_takes_the_spare(
            waiting in prop::collection::vec((prop::sample::select(&["a", "b", "c"][..]), any::<bool>()), 1..12),
            busy in 0usize..6,
            slots in 1usize..5,
        ) {
            let admitted = admit(&queue(&waiting, &vec!["a"; busy], slots as i32), 0);
            let follow_ups = waiting.iter().filter(|(_, urgent)| *urgent).count();
            let spare = usize::from(busy + follow_ups > slots);
            prop_assert_eq!(admitted.len(), (slots + spare).saturating_sub(busy).min(if spare == 1 { follow_ups } else { waiting.len() }));
            prop_assert!(admitted.iter().take(follow_ups).all(|id| waiting[id.0 as usize].1));
        }
    }
}
