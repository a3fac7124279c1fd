//! The figures as a Markdown table.

use serde_json::Value;

/// What is measured, our figure, the peer's, and the digits to show.
struct Row(&'static str, &'static str, &'static str, usize);

const BRAIN: [Row; 6] = [
    Row("Step in one loop of 20, ms", "n20_ms_per_step", "n20_ms_per_step", 2),
    Row("Step in one loop of 200, ms", "n200_ms_per_step", "n200_ms_per_step", 2),
    Row("Steps a second, 32 loops of 50", "steps_per_s_32x50", "steps_per_s_32x50", 0),
    Row("Database growth over 200 steps, MB", "n200_growth_mb", "n200_growth_mb", 2),
    Row("Write-ahead log over 200 steps, MB", "n200_written_mb", "n200_written_mb", 2),
    Row("Before the first step: intake, Router, clone, sandbox, ms", "set_up_ms", "", 0),
];

const HAND: [Row; 5] = [
    Row("`true`, median, ms", "p50_ms", "p50_ms", 2),
    Row("`true`, 99th percentile, ms", "p99_ms", "p99_ms", 2),
    Row("Commands a second, 16 at once", "per_s_16", "per_s_16", 0),
    Row("Memory when connected and idle, MiB", "idle_rss_mib", "idle_rss_mib", 1),
    Row("Memory with one sandbox open, MiB", "working_rss_mib", "idle_rss_mib", 1),
];

pub fn render(figures: &Value) -> String {
    let mut lines = vec![line(["Measure", "Manyhands", "Peer", "", "Times better"]), line(["---"; 5])];
    let sections = [(&BRAIN[..], "brain", "dbos", "DBOS"), (&HAND[..], "hand", "ssh", "SSH")];
    for (rows, subject, peer, peer_name) in sections {
        for Row(measure, our_key, their_key, digits) in rows {
            let (ours, theirs) = (figures[subject][our_key].as_f64(), figures[peer][their_key].as_f64());
            let more_is_better = our_key.contains("per_s_");
            let ratio = ours.zip(theirs).map(|(us, them)| if more_is_better { us / them } else { them / us });
            let show = |figure: Option<f64>, digits| figure.map(|it| format!("{it:.digits$}")).unwrap_or_default();
            let peer_name = if theirs.is_some() { peer_name } else { "" };
            lines.push(line([measure, &show(ours, *digits), peer_name, &show(theirs, *digits), &show(ratio, 2)]));
        }
    }
    lines.concat()
}

fn line([measure, ours, peer, theirs, ratio]: [&str; 5]) -> String {
    format!("| {measure:<58} | {ours:>9} | {peer:<4} | {theirs:>6} | {ratio:>12} |\n")
}
