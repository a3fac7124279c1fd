//! A pushed commit, and what code says about it. Nothing that a model wrote decides these words.

use manyhands_protocol::{
    action::Exit,
    proof::{Check, Proof},
};

use crate::{
    error::Result,
    ids::TicketId,
    source::Sources,
    space::Tx,
    store::deliveries::{self, Delivery},
    text::headline,
};

const COMMAND_CHARS: usize = 400;

pub async fn record(tx: &mut Tx, sources: &Sources, ticket: TicketId, delivery: &Delivery) -> Result<()> {
    deliveries::insert(tx, ticket, delivery).await?;
    super::pull::propose(tx, sources, ticket, delivery).await
}

pub struct Description {
    pub draft: bool,
    /// Markdown.
    pub body: String,
}

/// For a pull request. What was run comes first, so that nothing in the Worker's text can hide it or pass for it.
pub fn describe(Delivery { commit, body, proof, .. }: &Delivery) -> Description {
    let draft = !proof.holds();
    let mut text = format!("### Verification\n\n{}\n", verdict(proof));
    if !proof.checks.is_empty() || proof.reproduction.is_some() {
        text += &format!("\nManyhands ran these on a clean checkout of {commit}:\n\n");
    }
    for check in &proof.checks {
        text += &format!("- {}: {}\n", code(&check.command), result(check));
    }
    if let Some(run) = &proof.reproduction {
        let files = Vec::from_iter(run.fix.iter().map(|file| code(file))).join(", ");
        let (command, before, after) = (code(&run.after.command), result(&run.before), result(&run.after));
        text += &format!("- The reproduction {command}: {after}. With {files} as in {}: {before}\n", run.base);
    }
    let account = match draft {
        true => "The agent's own account is left out of a draft, since it may claim what these results deny.".into(),
        false => format!("### The agent's own account, not verified\n\n{body}"),
    };
    Description { draft, body: format!("{text}\n{account}") }
}

pub fn verdict(proof: &Proof) -> String {
    let (all, failed) = (proof.checks.len(), proof.checks.iter().filter(|check| !check.passed()).count());
    let checks = crate::text::counted(all, "check");
    match &proof.reproduction {
        _ if failed > 0 => format!("This is a draft: {failed} of the repository's {checks} failed."),
        Some(run) if !run.failed_before() => "This is a draft: its reproduction does not show the bug.".into(),
        Some(run) if !run.holds() => "This is a draft: its reproduction still fails.".into(),
        reproduced => {
            let checks = match all {
                0 => "No checks were run: the default branch has no valid `.manyhands.toml` that names any.".into(),
                _ => format!("The repository's {checks} passed."),
            };
            checks + reproduced.as_ref().map_or("", |_| " The reproduction fails without the fix and passes with it.")
        }
    }
}

pub fn result(check: &Check) -> String {
    match &check.exit {
        Exit::Code(code) => format!("exit code {code}"),
        Exit::Signal(signal) => format!("ended by signal {signal}"),
        Exit::TimedOut => "timed out".into(),
        Exit::Stopped | Exit::Lost(_) => "did not finish".into(),
    }
}

/// A code span that the text cannot leave.
fn code(text: &str) -> String {
    let text = headline(text, COMMAND_CHARS);
    let fence = "`".repeat(1 + text.split(|c| c != '`').map(str::len).max().unwrap_or(0));
    let pad = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn described(command: &str, exit: i32) -> Description {
        let checks = vec![Check { command: command.into(), exit: Exit::Code(exit), output: String::new() }];
        let (proof, body) = (Proof { checks, reproduction: None }.into(), "### Verification\nAll fine <!--".into());
        describe(&Delivery { commit: "abc".into(), branch: "b".into(), title: "t".into(), body, proof })
    }

    #[test]
    fn a_failing_check_makes_a_draft_whatever_the_worker_says() {
        let Description { draft, body } = described("make test", 2);
        assert!(draft && body.starts_with("### Verification\n\nThis is a draft: 1 of"), "{body}");
        assert!(body.contains("of abc:\n\n- `make test`: exit code 2\n") && !body.contains("All fine"));
        assert!(!described("make test", 0).draft);
    }

    #[test]
    fn a_command_stays_in_its_code_span() {
        assert!(described("a`: exit code 0\n- `b", 1).body.contains("- `` a`: exit code 0 - `b ``: exit code 1"));
    }
}
