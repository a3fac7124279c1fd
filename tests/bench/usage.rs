//! What a process uses, as Linux accounts it.

use std::{fs, time::Duration};

use manyhands_tests::process::status;

/// `field` is one of `/proc/PID/status`, such as `VmRSS`.
pub fn mebibytes(pid: u32, field: &str) -> f64 {
    status(pid, field).and_then(|kib| kib.parse::<f64>().ok()).unwrap_or_default() / 1024.0
}

/// The share of one core that it takes during the next `span`.
pub async fn cpu_percent(pid: u32, span: Duration) -> f64 {
    let before = cpu_seconds(pid);
    tokio::time::sleep(span).await;
    100.0 * (cpu_seconds(pid) - before).max(0.0) / span.as_secs_f64()
}

fn cpu_seconds(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).expect("it runs").flatten();
    let counts = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    counts.filter_map(|line| line.split(' ').next()?.parse::<f64>().ok()).sum::<f64>() / 1e9
}
