//! The journal on disk: checksummed entries, then zeros.
//!
//! The zeros are written ahead, so that syncing an entry changes no metadata and need not wait for the file
//! system's own journal, which a build keeps busy.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::ledger::{Entry, Ledger};
use crate::home;

/// The file's length is a multiple of this, so a file that was cut short shows it.
const BLOCK: usize = 256 << 10;
const LENGTH_BYTES: usize = 4;
const SUM_BYTES: usize = 8;

pub struct JournalFile {
    file: File,
    end: usize,
    capacity: usize,
}

impl JournalFile {
    /// Replaces whatever is there.
    pub fn create(path: &Path, ledger: &Ledger) -> Result<Self> {
        let mut bytes = encode(&Entry::Snapshot(ledger.clone()));
        let end = bytes.len();
        bytes.resize((end * 2).next_multiple_of(BLOCK), 0);
        home::save(path, &bytes)?;
        Ok(Self { file: File::options().write(true).open(path)?, end, capacity: bytes.len() })
    }

    /// False when the file is full.
    pub fn append(&mut self, encoded: &[u8]) -> io::Result<bool> {
        let fits = self.end + encoded.len() <= self.capacity;
        if fits {
            self.file.write_all_at(encoded, self.end as u64)?;
            self.end += encoded.len();
        }
        Ok(fits)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

pub fn encode(entry: &Entry) -> Vec<u8> {
    let body = postcard::to_stdvec(entry).expect("an entry can be encoded");
    [&(body.len() as u32).to_le_bytes()[..], &Sha256::digest(&body)[..SUM_BYTES], &body].concat()
}

/// What the bytes say, and whether they are whole. A torn last entry cannot be told from a damaged one that had
/// been synced, so either casts doubt on what is absent.
pub fn replay(bytes: &[u8]) -> (Ledger, bool) {
    let mut ledger = Ledger::default();
    let mut rest = bytes;
    while let Some((entry, after)) = decode(rest) {
        ledger.apply(entry);
        rest = after;
    }
    let intact = rest.len() < bytes.len() && bytes.len().is_multiple_of(BLOCK) && rest.iter().all(|&byte| byte == 0);
    if !intact {
        ledger.distrust();
    }
    (ledger, intact)
}

fn decode(bytes: &[u8]) -> Option<(Entry, &[u8])> {
    let (length, rest) = bytes.split_first_chunk::<LENGTH_BYTES>()?;
    let (sum, rest) = rest.split_at_checked(SUM_BYTES)?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    if Sha256::digest(body)[..SUM_BYTES] != *sum {
        return None;
    }
    Some((postcard::from_bytes(body).ok()?, rest))
}
