//! The figures as a Markdown table.

use serde_json::Value;

/// What is measured, the digits to show, our figure, and each thing that it stands beside with its figure. A figure is
/// a JSON pointer.
struct Row(&'static str, usize, &'static str, &'static [(&'static str, &'static str)]);

#[rustfmt::skip]
const ROWS: &[Row] = &[
    Row("Step in one loop of 20, ms", 2, "/steps/n20_ms_per_step", &[("DBOS", "/dbos/n20_ms_per_step"), ("two bare INSERTs", "/sql/n20_ms_per_step")]),
    Row("The same if the clock runs until the Router has the report", 2, "/steps/n20_routed_ms_per_step", &[("DBOS", "/dbos/n20_ms_per_step")]),
    Row("Step in one loop of 200, ms", 2, "/steps/n200_ms_per_step", &[("DBOS", "/dbos/n200_ms_per_step")]),
    Row("Steps a second, 32 loops of 50", 0, "/steps/steps_per_s_32x50", &[("DBOS", "/dbos/steps_per_s_32x50"), ("two bare INSERTs", "/sql/steps_per_s_32x50")]),
    Row("Database growth over 200 steps, MB", 2, "/steps/n200_growth_mb", &[("DBOS", "/dbos/n200_growth_mb")]),
    Row("Write-ahead log over 200 steps, MB", 2, "/steps/n200_written_mb", &[("DBOS", "/dbos/n200_written_mb")]),
    Row("Before the first step: intake, Router, clone, sandbox, ms", 0, "/steps/set_up_ms", &[]),
    Row("Signed webhooks stored a second, 32 clients", 0, "/webhooks/stored_per_s_32", &[("bare INSERTs", "/floor-pg/insert_2kb_tps_32")]),
    Row("The same until each is decided", 0, "/webhooks/decided_per_s_32", &[]),
    Row("`true`, median, ms", 2, "/commands/p50_ms", &[("SSH", "/ssh-library/p50_ms"), ("SWE-ReX", "/swerex/p50_ms"), ("bare bash", "/floor-exec/bash_p50_ms")]),
    Row("`true`, 99th percentile, ms", 2, "/commands/p99_ms", &[("SSH", "/ssh-library/p99_ms")]),
    Row("Commands a second, 16 at once", 0, "/commands/per_s_16", &[("SSH", "/ssh-library/per_s_16"), ("bare bash", "/floor-exec/bash_per_s_16")]),
    Row("A command that prints 100 MB, s", 3, "/bulk/bulk_100mb_s", &[("SSH", "/ssh-library/bulk_100mb_s")]),
    Row("Growth of the hand's peak memory over that, MiB", 1, "/bulk/growth_mib", &[]),
    Row("The hand's memory when connected and idle, MiB", 1, "/commands/idle_rss_mib", &[("SSH", "/ssh-library/idle_rss_mib")]),
    Row("The same with one sandbox open", 1, "/commands/working_rss_mib", &[]),
    Row("The idle hand's CPU, % of a core", 3, "/commands/idle_cpu_percent", &[]),
    Row("The hand's binary, MB", 1, "/commands/binary_mb", &[]),
    Row("A further workspace of 20,000 files, s", 2, "/workspaces/open_s", &[("`git worktree add`", "/workspaces/worktree_s")]),
    Row("100 MB through the proxy over HTTP, s", 3, "/bulk/http_s", &[("directly", "/bulk/http_direct_s")]),
    Row("The same over HTTPS", 3, "/bulk/https_s", &[("directly", "/bulk/https_direct_s")]),
    Row("The same from a host that has a secret, scrubbed", 3, "/bulk/scrubbed_s", &[("directly", "/bulk/scrubbed_direct_s")]),
    Row("10,000 hands: time to connect, s", 1, "/crowd/connect_s", &[]),
    Row("10,000 hands: the replica's peak memory, MiB", 0, "/crowd/hands_mib", &[]),
    Row("10,000 hands: its CPU, % of a core", 1, "/crowd/hands_cpu_percent", &[]),
    Row("1,000 Workers beside them: until all call their model, s", 1, "/crowd/start_workers_s", &[]),
    Row("1,000 Workers: CPU while they wait, % of a core", 1, "/crowd/workers_cpu_percent", &[]),
    Row("1,000 Workers: from the replies to the last result, s", 1, "/crowd/end_workers_s", &[]),
    Row("1,000 Workers: peak memory, MiB", 0, "/crowd/workers_mib", &[]),
];

/// What was not measured is left out.
pub fn render(figures: &Value) -> String {
    let mut table = line(["Measure", "Manyhands", "Beside it (and how many times better we are)"]) + &line(["---"; 3]);
    for Row(measure, digits, pointer, others) in ROWS {
        let Some(ours) = figures.pointer(pointer).and_then(Value::as_f64) else { continue };
        let others = others.iter().filter_map(|(name, theirs)| {
            let theirs = figures.pointer(theirs)?.as_f64()?;
            let ratio = if pointer.contains("per_s_") { ours / theirs } else { theirs / ours };
            Some(format!("{name} {theirs:.digits$} ({ratio:.2})"))
        });
        table += &line([measure, &format!("{ours:.digits$}"), &Vec::from_iter(others).join("; ")]);
    }
    table + &idle(&figures["idle"])
}

/// Each figure that was also taken with idle tickets.
fn idle(figures: &Value) -> String {
    let rows = ROWS.iter().filter_map(|Row(measure, digits, pointer, _)| {
        let name = pointer.rsplit('/').next()?;
        let (with, without) = (figures["with"][name].as_f64()?, figures["without"][name].as_f64()?);
        let change = format!("without {without:.digits$} ({:+.0}%)", (with / without - 1.0) * 100.0);
        Some(line([measure, &format!("{with:.digits$}"), &change]))
    });
    let rows = String::from_iter(rows);
    if rows.is_empty() {
        rows
    } else {
        format!("\n{}{}{rows}", line(["With 100,000 more idle tickets", "", ""]), line(["---"; 3]))
    }
}

fn line([measure, ours, others]: [&str; 3]) -> String {
    format!("| {measure:<58} | {ours:>9} | {others} |\n")
}
