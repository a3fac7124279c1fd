//! At most once: an operation is on disk before it starts, and its outcome stays until the brain has committed it.

mod file;
mod ledger;
#[cfg(test)]
mod tests;

use std::{
    cell::{Cell, Ref, RefCell},
    path::PathBuf,
};

use anyhow::{Context, Result};
use file::JournalFile;
pub use ledger::{Admission, Digest, Entry, Ledger};

use crate::home::{self, Home};

pub struct Journal {
    path: PathBuf,
    ledger: RefCell<Ledger>,
    /// Absent when the file is behind the ledger, and must be written afresh.
    file: RefCell<Option<JournalFile>>,
    is_synced: Cell<bool>,
}

impl Journal {
    pub fn open(home: &Home) -> Result<Self> {
        home::private_dir(&home.journal())?;
        let path = home.journal().join("entries");
        let stored = home::read_if_present(&path)?.map(|bytes| file::replay(&bytes));
        if let Some((_, false)) = stored {
            tracing::warn!(
                "The journal is torn or damaged. Operations that it may have lost will be answered as unknown"
            );
        }
        let ledger = stored.map(|(ledger, _)| ledger).unwrap_or_default();
        let file = JournalFile::create(&path, &ledger)?;
        Ok(Self { path, ledger: ledger.into(), file: Some(file).into(), is_synced: true.into() })
    }

    pub fn ledger(&self) -> Ref<'_, Ledger> {
        self.ledger.borrow()
    }

    /// The entry now survives the death of this process. Only [`Self::sync`] makes it survive the machine's, and
    /// only that reports a disk that fails.
    pub fn note(&self, entry: Entry) {
        let encoded = file::encode(&entry);
        self.ledger.borrow_mut().apply(entry);
        self.is_synced.set(false);
        let mut file = self.file.borrow_mut();
        if !file.as_mut().is_some_and(|file| file.append(&encoded).unwrap_or(false)) {
            *file = JournalFile::create(&self.path, &self.ledger()).ok();
        }
    }

    pub fn sync(&self) -> Result<()> {
        if self.is_synced.get() {
            return Ok(());
        }
        // After a failed sync the kernel may have dropped the pages, so the file is not used again.
        let file = match self.file.take() {
            Some(file) => file.sync().map(|()| file).map_err(Into::into),
            None => JournalFile::create(&self.path, &self.ledger()),
        };
        self.file.replace(Some(file.context("the hand cannot write its journal. Its owner should check the disk")?));
        self.is_synced.set(true);
        Ok(())
    }

    /// Lets the tasks that are ready note their entries first, so that one sync serves them all.
    pub async fn sync_together(&self) -> Result<()> {
        let mut has_yielded = false;
        std::future::poll_fn(|context| {
            if std::mem::replace(&mut has_yielded, true) {
                return std::task::Poll::Ready(());
            }
            context.waker().wake_by_ref();
            std::task::Poll::Pending
        })
        .await;
        self.sync()
    }
}
