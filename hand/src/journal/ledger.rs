//! What the journal knows, and what follows from it. No input or output happens here.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use manyhands_protocol::{
    action::{Action, Finished, Outcome},
    message::{FromHand, OpId, WorkspaceId},
};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// Beyond this many, a workspace's oldest outcomes, job ends and notices count as released.
const MOST_KEPT: usize = 256;
/// In a shared workspace a number can come after this many higher ones were released.
const MOST_OVERTAKING: usize = 4096;

/// Tells one action from another without keeping it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Digest([u8; 16]);

impl Digest {
    pub fn of(action: &Action) -> Self {
        let hash = Sha256::digest(postcard::to_stdvec(action).expect("an action can be encoded"));
        Self(*hash.first_chunk().expect("a hash has 32 bytes"))
    }
}

/// Stored as postcard, so variants are only appended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Entry {
    /// Everything up to here. A journal begins with one.
    Snapshot(Ledger),
    /// Nothing from this number on can have started without an entry.
    Trusted(OpId),
    Started(OpId, Digest),
    Answered(OpId, Digest, Outcome),
    Released(OpId),
    JobEnded(OpId, Finished),
    JobReleased(OpId),
    Halted(OpId),
    Noticed(OpId, String),
    NoticeReleased(OpId),
    Forgotten(WorkspaceId),
    /// From now on its numbers can come out of order.
    Shared(WorkspaceId),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger(HashMap<WorkspaceId, Book>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Book {
    trusted_from: Option<u64>,
    /// Every number up to this one counts as released.
    released: Option<u64>,
    /// In a shared workspace, the numbers above `released` and `halted` that have been released.
    released_apart: Option<BTreeSet<u64>>,
    halted: Option<u64>,
    operations: BTreeMap<u64, (Digest, Option<Outcome>)>,
    /// Commands that were answered with `Running`, and their ends.
    jobs: BTreeMap<u64, Option<Finished>>,
    notices: BTreeMap<u64, String>,
    last_notice: u64,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    /// It has never started.
    Start,
    /// It runs now.
    Wait,
    Answer(Outcome),
    /// It may have started, in a part of the journal that is lost.
    Doubt,
}

impl Ledger {
    pub fn admit(&self, op: OpId, digest: Digest, again: bool) -> Admission {
        let Some(book) = self.0.get(&op.workspace) else {
            return if again { Admission::Doubt } else { Admission::Start };
        };
        match book.operations.get(&op.seq) {
            Some((seen, _)) if !again || *seen != digest => Admission::Answer(Outcome::Ahead),
            Some((_, Some(outcome))) => Admission::Answer(outcome.clone()),
            Some((_, None)) => Admission::Wait,
            None if Some(op.seq) <= book.released => Admission::Answer(Outcome::Ahead),
            // What was halted cannot start, so it need not be told apart from what has run.
            None if book
                .released_apart
                .as_ref()
                .is_some_and(|it| it.contains(&op.seq) || !again && self.is_halted(op)) =>
            {
                Admission::Answer(Outcome::Ahead)
            }
            None if again && !self.is_trusted(op) => Admission::Doubt,
            None => Admission::Start,
        }
    }

    pub fn is_trusted(&self, op: OpId) -> bool {
        self.0.get(&op.workspace).and_then(|book| book.trusted_from).is_some_and(|from| from <= op.seq)
    }

    pub fn is_halted(&self, op: OpId) -> bool {
        self.0.get(&op.workspace).is_some_and(|book| Some(op.seq) <= book.halted)
    }

    pub fn is_shared(&self, workspace: WorkspaceId) -> bool {
        self.0.get(&workspace).is_some_and(|book| book.released_apart.is_some())
    }

    pub fn holds(&self, op: OpId) -> bool {
        self.0.get(&op.workspace).is_some_and(|book| book.operations.contains_key(&op.seq))
    }

    pub fn held_below(&self, op: OpId) -> Vec<OpId> {
        let held = self.0.get(&op.workspace).into_iter().flat_map(|book| book.operations.range(..op.seq));
        held.map(|(&seq, _)| OpId { seq, ..op }).collect()
    }

    pub fn has_job(&self, op: OpId) -> bool {
        self.0.get(&op.workspace).is_some_and(|book| book.jobs.contains_key(&op.seq))
    }

    /// The highest number that a brain has used in the workspace.
    pub fn last_seen(&self, workspace: WorkspaceId) -> Option<u64> {
        let book = self.0.get(&workspace)?;
        let apart = book.released_apart.as_ref().and_then(|numbers| numbers.last().copied());
        book.operations.keys().next_back().copied().max(book.released).max(book.halted).max(apart)
    }

    pub fn knows(&self, workspace: WorkspaceId) -> bool {
        self.0.contains_key(&workspace)
    }

    pub fn workspaces(&self) -> impl ExactSizeIterator<Item = WorkspaceId> {
        self.0.keys().copied()
    }

    pub fn job_end(&self, op: OpId) -> Option<&Finished> {
        self.0.get(&op.workspace)?.jobs.get(&op.seq)?.as_ref()
    }

    pub fn next_notice(&self, workspace: WorkspaceId) -> OpId {
        OpId { workspace, seq: self.0.get(&workspace).map_or(0, |book| book.last_notice) + 1 }
    }

    /// Operations with no outcome.
    pub fn unanswered(&self) -> Vec<(OpId, Digest)> {
        let open = self.each(|book| &book.operations).filter(|(_, (_, outcome))| outcome.is_none());
        open.map(|(op, (digest, _))| (op, *digest)).collect()
    }

    pub fn unended_jobs(&self) -> Vec<OpId> {
        self.each(|book| &book.jobs).filter(|(_, end)| end.is_none()).map(|(op, _)| op).collect()
    }

    /// What every new connection is told.
    pub fn unreleased(&self) -> impl Iterator<Item = FromHand> {
        let ends =
            self.each(|book| &book.jobs).filter_map(|(op, end)| Some(FromHand::JobEnded { op, end: end.clone()? }));
        ends.chain(self.each(|book| &book.notices).map(|(op, text)| FromHand::Notice { op, text: text.clone() }))
    }

    fn each<'a, T: 'a>(&'a self, part: fn(&Book) -> &BTreeMap<u64, T>) -> impl Iterator<Item = (OpId, &'a T)> {
        let books = self.0.iter();
        books.flat_map(move |(&workspace, book)| part(book).iter().map(move |(&seq, it)| (OpId { workspace, seq }, it)))
    }

    /// After damage, the lack of an entry proves nothing.
    pub fn distrust(&mut self) {
        self.0.values_mut().for_each(|book| book.trusted_from = None);
    }

    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Snapshot(ledger) => *self = ledger,
            Entry::Trusted(op) => _ = self.book(op).trusted_from.get_or_insert(op.seq),
            Entry::Started(op, digest) => _ = self.book(op).operations.insert(op.seq, (digest, None)),
            Entry::Answered(op, digest, outcome) => self.book(op).answer(op.seq, digest, outcome),
            Entry::Released(op) => self.book(op).release(op.seq),
            Entry::JobEnded(op, end) => _ = self.book(op).jobs.entry(op.seq).and_modify(|job| *job = Some(end)),
            Entry::JobReleased(op) => _ = self.book(op).jobs.remove(&op.seq),
            Entry::Halted(op) => {
                let book = self.book(op);
                book.halted = book.halted.max(Some(op.seq));
                book.jobs.retain(|&seq, _| seq > op.seq);
                book.released_apart.iter_mut().for_each(|apart| apart.retain(|&seq| seq > op.seq));
            }
            Entry::Noticed(op, text) => {
                let book = self.book(op);
                book.last_notice = op.seq;
                book.notices.insert(op.seq, text);
                if book.notices.len() > MOST_KEPT {
                    book.notices.pop_first();
                }
            }
            Entry::NoticeReleased(op) => _ = self.book(op).notices.remove(&op.seq),
            Entry::Shared(workspace) => _ = self.0.entry(workspace).or_default().released_apart.get_or_insert_default(),
            Entry::Forgotten(workspace) => _ = self.0.remove(&workspace),
        }
    }

    fn book(&mut self, op: OpId) -> &mut Book {
        self.0.entry(op.workspace).or_default()
    }
}

impl Book {
    fn answer(&mut self, seq: u64, digest: Digest, outcome: Outcome) {
        if matches!(outcome, Outcome::Running(_)) && Some(seq) > self.halted {
            if self.jobs.len() >= MOST_KEPT
                && let Some((&oldest, _)) = self.jobs.iter().find(|(_, end)| end.is_some())
            {
                self.jobs.remove(&oldest);
            }
            self.jobs.insert(seq, None);
        }
        if self.operations.len() > MOST_KEPT
            && let Some((&oldest, _)) = self.operations.iter().find(|(_, (_, outcome))| outcome.is_some())
        {
            self.release(oldest);
        }
        self.operations.insert(seq, (digest, Some(outcome)));
    }

    /// An operation that still runs has no outcome to release.
    fn release(&mut self, seq: u64) {
        if let Some((_, Some(_))) = self.operations.get(&seq) {
            self.operations.remove(&seq);
            let settled = self.released_apart.as_mut().map_or(Some(seq), |apart| {
                apart.insert(seq);
                (apart.len() > MOST_OVERTAKING).then(|| apart.pop_first())?
            });
            self.released = self.released.max(settled);
        }
    }
}
