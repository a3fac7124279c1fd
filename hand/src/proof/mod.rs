//! Tries a commit before it is pushed. Every run has a fresh clone, home and sandbox, which no command of the ticket
//! has touched.

mod checkout;

use anyhow::{Result, bail, ensure};
use checkout::Checkout;
pub use checkout::Commit;
use manyhands_protocol::{
    action::Exit,
    proof::{Check, Proof, Reproduction, Trial},
};

use crate::workspace::{Lease, Recipe};

const LONGEST_COMMAND: usize = 4000;
const MOST_FILES_OF_A_FIX: usize = 200;

/// An error means that nothing could be learned, or that the trial is not a fair one.
pub async fn gather(lease: &Lease, recipe: &mut Recipe, commit: &Commit<'_>, trial: &Trial) -> Result<Proof> {
    require_fair(trial, commit)?;
    let mut proof = Proof::default();
    let commands = recipe.project.checks.list().to_vec();
    if !commands.is_empty() {
        let checkout = Checkout::make(lease, recipe, commit, &[]).await?;
        proof.checks.extend(checkout.failed_preparation.clone());
        for command in commands {
            proof.checks.push(checkout.run(&command).await?);
        }
        checkout.discard().await;
    }
    if let Some(command) = &trial.reproduction {
        let before = reproduce(Checkout::make(lease, recipe, commit, &trial.fix).await?, command).await?;
        let after = reproduce(Checkout::make(lease, recipe, commit, &[]).await?, command).await?;
        proof.reproduction =
            Some(Reproduction { base: commit.fork.into(), fix: trial.fix.clone(), before, after }.into());
    }
    Ok(proof)
}

/// A clone that could not be prepared shows nothing either way.
async fn reproduce(checkout: Checkout, command: &str) -> Result<Check> {
    let check = match checkout.failed_preparation.clone() {
        Some(failed) => Check { command: command.into(), exit: Exit::Lost("`prepare` failed".into()), ..failed },
        None => checkout.run(command).await?,
    };
    checkout.discard().await;
    Ok(check)
}

fn require_fair(trial: &Trial, commit: &Commit) -> Result<()> {
    let Some(command) = &trial.reproduction else { return Ok(()) };
    ensure!(
        command.len() <= LONGEST_COMMAND,
        "The reproduction is over {LONGEST_COMMAND} bytes. Put it in a test file"
    );
    let changed = || crate::delivery::name_some(&commit.changed);
    ensure!(
        (1..=MOST_FILES_OF_A_FIX).contains(&trial.fix.len()),
        "A reproduction needs `fix`: those of the changed files, at most {MOST_FILES_OF_A_FIX}, that hold the fix and not \
         its test. The branch changes {}",
        changed()
    );
    for path in &trial.fix {
        if !commit.changed.contains(&path.as_str()) {
            bail!("`fix` names {path:.300}, which the branch does not change. It changes {}", changed());
        }
        ensure!(
            !(commit.added.contains(&path.as_str()) && command.contains(path)),
            "{path} is new and the reproduction names it, so without it the command would fail whether or not there is \
             a bug. Leave the test out of `fix`"
        );
    }
    Ok(())
}
