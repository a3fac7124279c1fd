//! Finds every process that a command started, even one that left its group, its parent and its environment.
//!
//! Linux no longer enforces the limit on file locks, but children still inherit it and `/proc` shows it. So the
//! runner sets that limit to a new number before each spawn, which marks the whole tree at no cost.

use std::{collections::HashSet, fs};

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// The id and the operation of what no command is known to have started.
const STRAY: u64 = u64::MAX;

pub struct Trees {
    /// Random, because without a sandbox the runners of all tickets see the same processes.
    first_mark: u64,
    /// Each process's id and operation, by mark.
    marked: Vec<(u64, Option<u64>)>,
    /// The shell that waits for a command and so is in no tree yet, with the place of its mark.
    spare: Option<(Pid, usize)>,
}

impl Trees {
    pub fn new() -> Self {
        let random = u64::from(u32::from_le_bytes(manyhands_protocol::random_bytes()));
        Self { first_mark: (random + 1) << 30, marked: Vec::new(), spare: None }
    }

    pub fn mark_next(&mut self, id: u64, seq: Option<u64>) {
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Resource, Rlimit, setrlimit};
            let mark = self.first_mark + self.marked.len() as u64;
            let _ = setrlimit(Resource::Locks, Rlimit { current: Some(mark), maximum: None });
        }
        self.marked.push((id, seq));
    }

    pub fn start_spare<T>(&mut self, spawn: impl FnOnce() -> Result<(Pid, T)>) -> Result<(Pid, T)> {
        self.mark_next(STRAY, Some(STRAY));
        spawn().inspect(|(pid, _)| self.spare = Some((*pid, self.marked.len() - 1)))
    }

    pub fn claim_spare(&mut self, id: u64, seq: Option<u64>) {
        if let Some((_, place)) = self.spare.take() {
            self.marked[place] = (id, seq);
        }
    }

    pub fn forget_spare(&mut self) {
        self.spare = None;
    }

    /// `shells` are those that still run. Their groups are all that can be found without `/proc`.
    pub fn kill(&self, shells: &[(u64, Pid)], is_doomed: impl Fn(u64, Option<u64>) -> bool) {
        for &(id, pid) in shells {
            if self.marked.iter().rfind(|(other, _)| *other == id).is_some_and(|&(id, seq)| is_doomed(id, seq)) {
                let _ = kill_process_group(pid, Signal::KILL);
            }
        }
        // A process may fork between the look and the kill, so look until there is nothing new.
        let mut seen = HashSet::new();
        let mut found_any = true;
        while std::mem::take(&mut found_any) {
            for (pid, id, seq) in self.members() {
                if is_doomed(id, seq) && seen.insert(pid) {
                    found_any |= kill_process(pid, Signal::KILL).is_ok();
                }
            }
        }
    }

    /// Each process with its tree's id and operation. In a sandbox, those that shed their marks are one more tree.
    pub fn members(&self) -> impl Iterator<Item = (Pid, u64, Option<u64>)> {
        let runner = rustix::process::getpid();
        let stray = runner.is_init().then_some((STRAY, Some(STRAY)));
        all_processes()
            .filter(move |pid| *pid != runner && self.spare.is_none_or(|(spare, _)| *pid != spare))
            .filter_map(move |pid| self.owner(pid).or(stray).map(|(id, seq)| (pid, id, seq)))
    }

    fn owner(&self, pid: Pid) -> Option<(u64, Option<u64>)> {
        let limits = fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
        let mark: u64 = limits.split_once("Max file locks")?.1.split_whitespace().next()?.parse().ok()?;
        self.marked.get(usize::try_from(mark.checked_sub(self.first_mark)?).ok()?).copied()
    }
}

fn all_processes() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}
