//! One command's output: its two ends in memory, and a capped spool on disk once it is large or long-lived.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use manyhands_protocol::{
    action::{Excerpt, Exit, Finished, Page},
    limits::{EXCERPT_HEAD_BYTES, EXCERPT_TAIL_BYTES, PAGE_BYTES},
    message::OpId,
};

use crate::{
    home::{self, Home},
    sandbox,
};

/// A spool keeps this much of the start, and as much of the end in a ring.
const HALF: u64 = 4 << 20;
/// Before the output come its length and then its exit.
const HEADER: u64 = 1024;
const SPOOLS_PER_WORKSPACE: usize = 32;

#[derive(Default)]
pub struct Output {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: u64,
    exit: Option<Exit>,
    /// Where the spool will be, until it has been tried.
    planned: Option<PathBuf>,
    spool: Option<File>,
}

fn path(home: &Home, op: OpId) -> PathBuf {
    home.workspace(op.workspace).join(format!("output/{:020}", op.seq))
}

impl Output {
    pub fn new(home: &Home, op: OpId) -> Self {
        Self { planned: Some(path(home, op)), ..Self::default() }
    }

    /// The output of a command that no longer runs.
    pub fn recover(home: &Home, op: OpId) -> Option<Self> {
        let spool = File::open(path(home, op)).ok()?;
        let mut header = [0; HEADER as usize];
        spool.read_exact_at(&mut header, 0).ok()?;
        let (total, exit) = header.split_first_chunk()?;
        let (total, exit): (_, Option<Exit>) = (u64::from_le_bytes(*total), postcard::from_bytes(exit).ok()?);
        let head_end = total.min(EXCERPT_HEAD_BYTES as u64);
        let tail_start = total.saturating_sub(EXCERPT_TAIL_BYTES as u64).max(head_end);
        let (head, tail) = (read(&spool, 0, head_end).ok()?, read(&spool, tail_start, total).ok()?);
        Some(Self { head, tail: tail.into(), total, exit: exit.or(Some(cut_off())), planned: None, spool: Some(spool) })
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.total + bytes.len() as u64 > (EXCERPT_HEAD_BYTES + EXCERPT_TAIL_BYTES) as u64 {
            self.start_spool();
        }
        // On a full disk the two ends are still right.
        self.spool.take_if(|spool| append(spool, self.total, bytes).is_err());
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(EXCERPT_HEAD_BYTES - self.head.len()));
        self.head.extend_from_slice(head);
        let rest = &rest[rest.len().saturating_sub(EXCERPT_TAIL_BYTES)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(EXCERPT_TAIL_BYTES));
        self.tail.extend(rest);
    }

    /// From now on the output survives the daemon.
    pub fn start_spool(&mut self) {
        let Some(path) = self.planned.take() else { return };
        let create = || {
            let folder = path.parent().expect("a spool is in a folder");
            home::private_dir(folder)?;
            remove_oldest(folder)?;
            let spool = File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
            spool.set_len(HEADER)?;
            append(&spool, 0, &[self.head.clone(), self.tail.clone().into()].concat())?;
            io::Result::Ok(spool)
        };
        self.spool = create().ok();
        self.store_exit();
    }

    pub fn end(&mut self, exit: Exit) {
        self.exit = Some(exit);
        self.store_exit();
    }

    fn store_exit(&self) {
        if let Some(spool) = &self.spool
            && let Ok(exit) = postcard::to_slice(&self.exit, &mut [0; HEADER as usize - size_of::<u64>()])
        {
            let _ = spool.write_all_at(exit, size_of::<u64>() as u64);
        }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn has_ended(&self) -> bool {
        self.exit.is_some()
    }

    pub fn excerpt(&self) -> Excerpt {
        let skipped = self.total - (self.head.len() + self.tail.len()) as u64;
        let (head, tail) = (self.head.clone(), Vec::from(self.tail.clone()));
        // With nothing between them they are one piece, or a character could be split for no reason.
        if skipped == 0 {
            return Excerpt { head: [head, tail].concat().into(), ..Excerpt::default() };
        }
        Excerpt { head: head.into(), skipped, tail: tail.into() }
    }

    pub fn finished(&self) -> Finished {
        Finished { exit: self.exit.clone().unwrap_or_else(cut_off), output: self.excerpt() }
    }

    pub fn page(&self, offset: u64) -> io::Result<Page> {
        // What is held is the bytes before the gap and those after it.
        let (gap_start, gap_end) = match self.spool {
            Some(_) => (HALF, self.total.saturating_sub(HALF)),
            None => (self.head.len() as u64, self.total - self.tail.len() as u64),
        };
        let mut range = offset.min(self.total)..self.total;
        if gap_start < gap_end {
            range = if range.start < gap_start { range.start..gap_start } else { range.start.max(gap_end)..self.total };
        }
        let (start, end) = (range.start, range.end.min(range.start + PAGE_BYTES as u64));
        let bytes = match &self.spool {
            Some(spool) => read(spool, start, end)?,
            None => {
                let skip = if start < gap_start { start } else { start - (gap_end - gap_start) };
                self.head.iter().chain(&self.tail).skip(skip as usize).take((end - start) as usize).copied().collect()
            }
        };
        Ok(Page { offset: start, bytes: bytes.into(), total: self.total, exit: self.exit.clone() })
    }
}

fn cut_off() -> Exit {
    sandbox::lost("the hand stopped without warning")
}

/// Where an offset of the output lies in the spool, and how many bytes follow it there before the ring turns.
fn locate(offset: u64) -> (u64, usize) {
    let position = if offset < HALF { offset } else { HALF + offset % HALF };
    (HEADER + position, (2 * HALF - position) as usize)
}

fn append(spool: &File, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        let (position, room) = locate(offset);
        let (now, later) = bytes.split_at(room.min(bytes.len()));
        spool.write_all_at(now, position)?;
        (offset, bytes) = (offset + now.len() as u64, later);
    }
    spool.write_all_at(&offset.to_le_bytes(), 0)
}

fn read(spool: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    let mut filled = 0;
    while filled < bytes.len() {
        let (position, room) = locate(start + filled as u64);
        let next = bytes.len().min(filled + room);
        spool.read_exact_at(&mut bytes[filled..next], position)?;
        filled = next;
    }
    Ok(bytes)
}

fn remove_oldest(folder: &Path) -> io::Result<()> {
    let mut spools: Vec<_> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect();
    spools.sort();
    spools.iter().rev().skip(SPOOLS_PER_WORKSPACE - 1).try_for_each(fs::remove_file)
}

#[cfg(test)]
mod tests {
    use manyhands_protocol::message::WorkspaceId;
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]

        #[test]
        fn however_output_is_chunked_every_byte_that_is_shown_is_in_its_place(
            sizes in vec(prop_oneof![0..100_usize, 0..20_000_usize], 0..8),
            offset in 0..60_000_u64,
            has_disk: bool,
        ) {
            let folder = tempfile::tempdir()?;
            let (home, op) = (Home::open(Some(folder.path().into())).unwrap(), OpId { workspace: WorkspaceId([0; 16]), seq: 1 });
            let mut output = if has_disk { Output::new(&home, op) } else { Output::default() };
            let whole: Vec<u8> = (0..sizes.iter().sum()).map(|at: usize| (at % 251) as u8).collect();
            for size in sizes {
                output.push(&whole[output.total as usize..][..size]);
            }
            output.end(Exit::Code(0));
            output.start_spool();

            let Excerpt { head, skipped, tail } = output.excerpt();
            prop_assert!(whole.starts_with(&head) && whole[head.len() + skipped as usize..] == tail);
            prop_assert_eq!(head.len() + tail.len(), whole.len().min(EXCERPT_HEAD_BYTES + EXCERPT_TAIL_BYTES));
            let page = output.page(offset)?;
            prop_assert!(whole[page.offset as usize..].starts_with(&page.bytes));
            prop_assert_eq!(page.bytes.is_empty(), offset >= page.total);
            prop_assert_eq!(Output::recover(&home, op).map(|it| it.finished()), has_disk.then(|| output.finished()));
        }
    }
}
