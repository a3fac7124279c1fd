//! What one ticket may use of the machine.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    memory_mb: Option<u32>,
    /// Threads count too.
    pub processes: u32,
    pub disk_mb: u32,
    pub nice: u8,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory_mb: None, processes: 4096, disk_mb: 50 << 10, nice: 10 }
    }
}

impl Limits {
    pub(super) fn check(&self) -> Result<()> {
        ensure!(self.memory_mb.is_none_or(|mb| mb >= 32), "`memory_mb` must be at least 32");
        ensure!(self.processes >= 16, "`processes` must be at least 16");
        ensure!(self.disk_mb >= 1, "`disk_mb` must be at least 1");
        ensure!(self.nice <= 19, "`nice` must be from 0 to 19");
        Ok(())
    }

    /// Half of the machine's memory, unless the owner says otherwise.
    pub fn memory_mb(&self) -> u64 {
        let half = || {
            let figures = std::fs::read_to_string("/proc/meminfo").ok()?;
            Some((figures.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse::<u64>().ok()? >> 10) / 2)
        };
        self.memory_mb.map(u64::from).or_else(half).unwrap_or(u32::MAX.into())
    }

    pub fn disk_bytes(&self) -> u64 {
        u64::from(self.disk_mb) << 20
    }
}
