//! Keeps a ticket within the owner's caps, so that the owner can keep working.
//!
//! Control groups need privileges that a hand does not have. So the kernel enforces what it can through resource
//! limits, and for the rest the runner looks twice a second while any command runs, and ends the tree that is to blame.

use std::{cell::Cell, collections::HashMap, fs, os::unix::fs::MetadataExt, path::PathBuf, rc::Rc, time::Duration};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Resource, Rlimit, getpid, setpriority_process, setrlimit};
use tokio::{
    sync::Notify,
    task::spawn_local,
    time::{Instant, sleep},
};

use super::process::Processes;
use crate::policy::Limits;

const TICK: Duration = Duration::from_millis(500);
/// Others may free space as fast as a ticket takes it, so the free space alone is not believed for longer than this,
/// nor for more than a hundred times as long as a walk takes.
const MEASURE_AGAIN: Duration = Duration::from_secs(120);

/// What every command inherits. Each is best effort: a limit that is already tighter stays.
pub fn apply(limits: &Limits) {
    let cap = |resource, most| _ = setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    let _ = setpriority_process(None, limits.nice.into());
    // Linux may share the processor between sessions first, and only then look at priorities.
    let _ = fs::write("/proc/self/autogroup", limits.nice.to_string());
    let _ = fs::write("/proc/self/oom_score_adj", "500");
    cap(Resource::Fsize, limits.disk_bytes());
    cap(Resource::Core, 0);
    // Only a recent kernel counts a user namespace's processes apart from the owner's. There is room above the cap,
    // so that the runner sees it passed and can say so.
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    if getpid().is_init() && version >= vec![5, 14] {
        cap(Resource::Nproc, u64::from(limits.processes) + 64);
    }
}

pub struct Guard {
    limits: Limits,
    processes: Rc<Processes>,
    activity: Notify,
    is_full: Cell<bool>,
}

impl Guard {
    pub fn start(limits: Limits, processes: Rc<Processes>) -> Rc<Self> {
        let guard = Rc::new(Self { limits, processes, activity: Notify::new(), is_full: Cell::new(false) });
        let (this, disk_is_due) = (guard.clone(), Rc::new(Notify::new()));
        spawn_local(guard.clone().watch_disk(disk_is_due.clone()));
        spawn_local(async move {
            loop {
                this.activity.notified().await;
                let mut is_busy = true;
                while is_busy {
                    sleep(TICK).await;
                    is_busy = this.check_processes();
                    disk_is_due.notify_one();
                }
            }
        });
        guard
    }

    pub fn note_activity(&self) {
        self.activity.notify_one();
    }

    pub fn require_room(&self) -> Result<()> {
        self.note_activity();
        ensure!(!self.is_full.get(), "Nothing was written, because {}", self.disk_complaint());
        Ok(())
    }

    fn disk_complaint(&self) -> String {
        format!("the workspace is over this machine's cap of {} MiB of disk. Delete some files", self.limits.disk_mb)
    }

    /// False when there are none.
    fn check_processes(&self) -> bool {
        let all = self.processes.descendants();
        let worst = |most: u64, measure: &dyn Fn(Pid) -> u64| {
            let mut trees = HashMap::new();
            all.iter().for_each(|&(id, pid)| *trees.entry(id).or_insert(0) += measure(pid));
            let is_over = trees.values().sum::<u64>() > most;
            trees.into_iter().max_by_key(|&(_, used)| used).filter(|_| is_over).map(|(id, _)| id)
        };
        let (tasks, memory_kb) = (self.limits.processes.into(), self.limits.memory_mb() << 10);
        let resident = |pid| sum(pid, "status", &["RssAnon:", "RssShmem:", "VmSwap:"]).unwrap_or(0);
        // This counts shared pages once, and is slow, so it only confirms.
        let share =
            |pid| sum(pid, "smaps_rollup", &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]).unwrap_or_else(|| resident(pid));

        if let Some(worst) = worst(tasks, &|pid| sum(pid, "status", &["Threads:"]).unwrap_or(0)) {
            let why = format!("the ticket had more than this machine's cap of {tasks} processes and threads");
            self.processes.end_because(&why, |id, _| id == worst);
        } else if let Some(worst) = worst(memory_kb, &resident).and_then(|_| worst(memory_kb, &share)) {
            let why = format!("the ticket used more than this machine's cap of {} MiB of memory", memory_kb >> 10);
            self.processes.end_because(&why, |id, _| id == worst);
        }
        !all.is_empty()
    }

    /// Walking the files is slow, so it is done only when the file system's free space says that it could matter.
    async fn watch_disk(self: Rc<Self>, is_due: Rc<Notify>) {
        let free = || rustix::fs::statvfs(".").map_or(0, |disk| disk.f_bavail * disk.f_frsize);
        let most = self.limits.disk_bytes();
        let mut last: Option<(u64, u64, Instant)> = None;
        loop {
            is_due.notified().await;
            let free_now = free();
            if last.is_some_and(|(used, free, believed_until)| {
                used + free.saturating_sub(free_now) <= most && Instant::now() < believed_until
            }) {
                continue;
            }
            let (began, used) = (Instant::now(), disk_used().await);
            self.is_full.set(used > most);
            // Only growth is punished, so that commands can still make room.
            if used > most && last.is_some_and(|(before, ..)| used > before) {
                self.processes.end_because(&self.disk_complaint(), |_, seq| seq.is_some());
                // What they wrote since the walk is not the next command's doing.
                last = None;
            } else {
                last = Some((used, free_now, began + MEASURE_AGAIN.min(began.elapsed() * 100)));
            }
            sleep(began.elapsed()).await;
        }
    }
}

/// The sum of the numbers on these lines of a process's file.
fn sum(pid: Pid, file: &str, labels: &[&str]) -> Option<u64> {
    let text = fs::read(format!("/proc/{pid}/{file}")).ok()?;
    let number = |line: &str| {
        labels.iter().find_map(|label| line.strip_prefix(label))?.split_whitespace().next()?.parse::<u64>().ok()
    };
    String::from_utf8_lossy(&text).lines().filter_map(number).reduce(|a, b| a + b)
}

async fn disk_used() -> u64 {
    let mut folders: Vec<PathBuf> = [".".into()].into_iter().chain(std::env::home_dir()).collect();
    let mut used = 0;
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            tokio::task::consume_budget().await;
            let Ok(metadata) = entry.metadata() else { continue };
            used += metadata.blocks() * 512 / if metadata.is_dir() { 1 } else { metadata.nlink().max(1) };
            if metadata.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    used
}
