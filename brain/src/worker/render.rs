//! What a hand reports, in the words that a model reads.

use std::sync::LazyLock;

use manyhands_protocol::{
    action::{Action, Content, Excerpt, Exit, Finished, Lines, Opened, Outcome, Page},
    proof::{Check, Proof},
};
use regex::Regex;

use super::tools::PATIENCE_MS;
use crate::{
    ids::JobId,
    session::log::{Answer, Input},
    store::jobs::Job,
    text::{self, Text},
    ticket::delivery::verdict,
};

/// Colours and cursor movements cost tokens and mean nothing here.
pub fn plain(bytes: &[u8]) -> String {
    static ESCAPES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)").expect("valid"));
    ESCAPES.replace_all(&text::from_bytes(bytes), "").into_owned()
}

fn with_footer(body: &str, footer: &str) -> String {
    let gap = if body.is_empty() || body.ends_with('\n') { "" } else { "\n" };
    format!("{body}{gap}[{footer}]")
}

fn excerpt(job: JobId, Excerpt { head, skipped, tail }: &Excerpt, from: usize) -> String {
    if *skipped == 0 {
        return plain(&[&head[from..], tail].concat());
    }
    let cut = format!("{skipped} bytes cut; to see them, `job` can read {job} from offset {}", head.len());
    format!("{}\n{}", with_footer(&plain(&head[from..]), &cut), plain(tail))
}

fn exit(exit: &Exit) -> String {
    match exit {
        Exit::Code(code) => format!("exit code {code}"),
        Exit::Signal(signal) => format!("ended by signal {signal}"),
        Exit::TimedOut => "timed out and was ended, with all its processes".into(),
        Exit::Stopped => "stopped, with all its processes".into(),
        Exit::Lost(known) => format!("outcome unknown: {known}"),
    }
}

/// With what its call has not shown of its output. `job` is None if its start is not on record yet.
pub fn job_end(id: JobId, job: Option<&Job>, Finished { exit: how, output }: &Finished) -> Text {
    let command = job.map(|job| format!(" It was `{}`.", text::headline(&job.command, 100))).unwrap_or_default();
    let shown = job.map_or(0, |job| job.shown as u64);
    // From the start of a line.
    let seen = output.head.iter().take(shown as usize).rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
    let which = if seen == 0 { "Its output" } else { "The rest of its output" };
    let output = match excerpt(id, output, seen) {
        rest if rest.trim().is_empty() => format!("{which} is empty."),
        rest => format!("{which}, which is evidence:\n{}", text::quote(&rest)),
    };
    format!("{id} has ended ({}).{command} {output}", exit(how)).into()
}

fn page(Page { offset, bytes, total, exit: end }: &Page) -> String {
    let next = offset.saturating_add(bytes.len() as u64);
    let state = end.as_ref().map_or("still running".into(), exit);
    with_footer(&plain(bytes), &format!("bytes {offset} to {next} of {total}; {state}"))
}

fn lines(lines: &Lines) -> String {
    let (body, first) = (text::from_bytes(&lines.bytes), lines.first_line);
    let rest = lines.next_line.map(|next| format!("; read on with offset {next}")).unwrap_or_default();
    match lines.next_line {
        _ if lines.cut => {
            with_footer(&body, &format!("line {first} is too long to show whole; use `bash` for the rest{rest}"))
        }
        Some(next) => with_footer(
            &body,
            &format!("lines {first} to {} of a file of {} bytes{rest}", next.saturating_sub(1), lines.file_bytes),
        ),
        None if lines.file_bytes == 0 => "[the file is empty]".into(),
        None if body.is_empty() => format!("[the file ends before line {first}]"),
        None => body,
    }
}

pub fn briefing(opened: &Opened, platform: &str) -> String {
    let Opened { branch, base_branch, base_commit, root, notes, .. } = opened;
    let base = text::clip(base_commit, 12).replace('…', "");
    let place = format!("Workspace: {root} ({platform}), on your branch {branch}, made from {base_branch} at {base}.");
    text::Text::from([&[place], &notes[..]].concat().join("\n")).into()
}

fn refutation(commit: &str, proof: &Proof, may_insist: bool) -> String {
    let shown = |what: &str, check: &Check| {
        let end = format!("{what} `{}`: {}", check.command, exit(&check.exit));
        if check.output.is_empty() { end } else { format!("{end}\n{}", text::quote(&plain(check.output.as_bytes()))) }
    };
    let mut parts = vec![format!(
        "nothing was pushed. Your work is committed as {commit:.12}, and this was run on a clean checkout of it, which \
         lacks whatever git ignores and whatever you installed:"
    )];
    parts.extend(proof.checks.iter().map(|check| shown("The check", check)));
    if let Some(run) = &proof.reproduction {
        parts.push(shown("With the fix, which must pass,", &run.after));
        parts.push(shown("Without the fix, which must run and fail,", &run.before));
    }
    parts.push(String::from(match may_insist {
        true => "Mend that and deliver again. If it cannot be mended, delivering again with no change pushes a draft that says what failed.",
        false => "Mend that and deliver again. If it cannot be mended, report `dropped`.",
    }));
    parts.join("\n")
}

/// `job` is the one that the call started or named.
pub fn outcome(job: JobId, action: &Action, outcome: &Outcome) -> Answer {
    Answer::ok(match outcome {
        Outcome::Failed(why) => return Answer::failed(why),
        Outcome::Unknown(known) => return Answer::failed(format!("outcome unknown: {known}")),
        Outcome::Ahead => {
            return Answer::failed(
                "not run. The machine remembers later work on this ticket than this conversation does, probably \
                 because the database was restored. Look at the files and at `git log` before you go on",
            );
        }
        Outcome::Opened(_) => return Answer::failed("the machine gave an answer that does not fit this call"),
        Outcome::Finished(end) => with_footer(&excerpt(job, &end.output, 0), &exit(&end.exit)),
        Outcome::Running(output) => {
            let state =
                format!("still running as {job}. You will be told when it ends; to wait, reply with no tool call");
            let holds_up = matches!(action, Action::Bash { patience_ms: PATIENCE_MS, .. });
            return Answer { holds_up, ..Answer::ok(with_footer(&excerpt(job, output, 0), &state)) };
        }
        Outcome::Page(output) => page(output),
        Outcome::Lines(read) => lines(read),
        Outcome::Edited { line } => format!("Edited at line {line}."),
        Outcome::Written { created } => if *created { "Created." } else { "Replaced." }.into(),
        Outcome::Delivered(pushed) => format!(
            "Pushed {} to {}. Against its base the branch changes {} file(s): +{} -{}. {}",
            pushed.commit,
            pushed.branch,
            pushed.files,
            pushed.added,
            pushed.removed,
            verdict(&pushed.proof)
        ),
        Outcome::Refuted { commit, proof } => {
            let may_insist = matches!(action, Action::Deliver { trial, .. } if trial.may_insist);
            return Answer::failed(refutation(commit, proof, may_insist));
        }
        Outcome::Content(Content { text, images }) => {
            let mut shown = Input::from(text.clone());
            let name = if let Action::Read { path, .. } = action { path } else { "part of this result" };
            images.iter().for_each(|bytes| shown.attach(name, bytes));
            return Answer { images: shown.images, ..Answer::ok(shown.text) };
        }
    })
}
