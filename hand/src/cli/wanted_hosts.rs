//! For `hand repo add`: runs a repository's prepare command in a sandbox, and offers the hosts that it asks for.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    rc::Rc,
};

use anyhow::Result;

use crate::{
    home::Home,
    policy::{Host, HostRule, Policy},
    proxy::{self, Proxy},
    workspace::Recipe,
};

/// One host often leads to the next, as from a registry's index to its downloads.
const MOST_ROUNDS: usize = 10;
const MOST_OFFERED: usize = 20;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Choice {
    /// Ask about each
    Ask,
    /// Allow each, for a repository that you trust
    All,
    /// Do not run it
    None,
}

pub async fn offer(home: &Home, name: &str, choice: Option<Choice>) -> Result<()> {
    let choice = choice.unwrap_or(if io::stdin().is_terminal() { Choice::Ask } else { Choice::None });
    if choice == Choice::None {
        return Ok(());
    }
    let proxy = Proxy::new(home, Rc::new(Policy::load(home)?));
    let (mut recipe, _) = Recipe::for_trial(home, &proxy, name).await?;
    if recipe.project.prepare.list().is_empty() {
        recipe.problems.iter().for_each(|problem| eprintln!("{}", super::printable(problem)));
        return Ok(());
    }
    let folder = home.scratch()?;
    let sandbox = recipe.start_sandbox(home, &proxy.policy(), folder.path()).await?;
    recipe.check_out(&sandbox, "manyhands/trial", &recipe.base.clone(), "").await?;

    let (mut offered, mut prepared) = (BTreeSet::new(), Ok(()));
    for _ in 0..MOST_ROUNDS {
        eprintln!("Running its prepare command in a sandbox, to see which hosts it asks for. Ctrl-C skips this.");
        prepared = recipe.prepare(&sandbox).await;
        let mut accepted = Vec::new();
        for host in recipe.caller.take_wanted() {
            if offered.len() < MOST_OFFERED && offered.insert(host.clone()) && accepts(choice, name, &host)? {
                accepted.push(host);
            }
        }
        if accepted.is_empty() {
            break;
        }
        super::allow::add(home, Some(name), &accepted).await?;
        proxy.adopt(Rc::new(Policy::load(home)?));
    }
    sandbox.stop("the trial is over").await;
    match prepared {
        Ok(()) => eprintln!("Its prepare command works."),
        Err(error) => eprintln!("{}\n`hand doctor` tries it again.", super::printable(&format!("{error:#}"))),
    }
    Ok(())
}

fn accepts(choice: Choice, repo: &str, rule: &HostRule) -> Result<bool> {
    if rule.host.is_loopback() || matches!(rule.host, Host::Address(address) if !proxy::is_public(address)) {
        let command = format!("hand allow {} --repo {repo}", rule.as_argument());
        eprintln!("It asks for {rule}, which is private. If it should have that, run `{command}`.");
        return Ok(false);
    }
    if choice == Choice::All {
        return Ok(true);
    }
    eprint!("Allow {rule}? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
