//! `hand repo`

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{Item, Table, value};

use super::wanted_hosts;
use crate::{
    git::{Git, Remote, without_credentials},
    home::{self, Home},
    policy::{self, Policy},
    secret,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Offer a repository. Branches go to a checkout's `origin`, or to the checkout itself if it has none
    Add {
        /// A checkout, a bare repository, or an SSH or HTTPS URL
        #[arg(value_name = "PATH_OR_URL")]
        source: String,
        /// What people call it [default: the last part of the path]
        #[arg(long)]
        name: Option<String>,
        /// The branch that work starts from [default: the remote's default branch]
        #[arg(long)]
        branch: Option<String>,
        /// What to do about the hosts that its prepare command asks for [default: ask, or none without a terminal]
        #[arg(long, value_name = "CHOICE")]
        hosts: Option<wanted_hosts::Choice>,
    },
    /// List the repositories on offer
    List,
    /// Stop offering a repository. Its workspaces stay, and its secrets go
    Remove { name: String },
}

pub async fn run(home: Home, command: Command) -> Result<()> {
    match command {
        Command::Add { source, name, branch, hosts } => {
            let name = add(&home, source.trim(), name, branch).await?;
            wanted_hosts::offer(&home, &name, hosts).await.context("it is on offer, and could not be tried out")
        }
        Command::List => {
            for (name, repo) in &Policy::load(&home)?.repos {
                say!("{name}\t{}", without_credentials(&repo.source));
            }
            Ok(())
        }
        Command::Remove { name } => {
            policy::edit(&home, |file| {
                let removed = file.get_mut("repos").and_then(Item::as_table_like_mut).and_then(|it| it.remove(&name));
                removed.map(drop).with_context(|| format!("`{name}` is not on offer. `hand repo list` shows what is"))
            })?;
            home::remove_tree(&secret::stored_for(&home, &name))?;
            eprintln!("`{name}` is no longer on offer.");
            Ok(())
        }
    }
}

async fn add(home: &Home, given: &str, name: Option<String>, branch: Option<String>) -> Result<String> {
    let policy = Policy::load(home)?;
    let git = Git::new(&policy);
    let source = locate(&git, given).await?;
    let remote = Remote::of(&git, &source).await?;
    let default_branch = remote.default_branch(&git).await?;

    let known = policy.repos.iter().find(|(_, repo)| repo.source == source).map(|(name, _)| name.clone());
    let name = name.or(known).unwrap_or_else(|| name_of(&source));
    let before = policy.repos.get(&name);
    if let Some(other) = before.filter(|other| other.source != source) {
        bail!("`{name}` already names {}. Choose another with --name", without_credentials(&other.source));
    }
    // A checkout's HEAD moves as its owner works, so today's is written down.
    let is_own_remote = remote.url == source && Path::new(&source).join(".git").exists();
    let branch = branch.or(before.and_then(|it| it.branch.clone())).or(is_own_remote.then(|| default_branch.clone()));
    policy::edit(home, |file| {
        let repos = file.entry("repos").or_insert_with(|| {
            let mut repos = Table::new();
            repos.set_implicit(true);
            repos.into()
        });
        let repo = repos[&name].or_insert(toml_edit::table());
        repo["source"] = value(&source);
        if let Some(branch) = &branch {
            repo["branch"] = value(branch);
        }
        Ok(())
    })?;
    let (from, to) = (branch.unwrap_or(default_branch), without_credentials(&remote.url));
    eprintln!("Offering `{name}`. Work starts from `{from}`, and branches go to {to}.");
    Ok(name)
}

/// A URL as it is, or the top of the repository that a path lies in.
async fn locate(git: &Git, given: &str) -> Result<String> {
    if !Path::new(given).exists() {
        ensure!(given.contains(':'), "there is no folder {given}. Give a checkout's path, or an SSH or HTTPS URL");
        return Ok(given.into());
    }
    let ask = async |question| git.text(&["-C", given, "rev-parse", question]).await;
    match ask("--show-toplevel").await {
        Ok(top) => Ok(top),
        Err(_) => ask("--absolute-git-dir").await.with_context(|| format!("{given} is not a git repository")),
    }
}

fn name_of(source: &str) -> String {
    let last = source.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/').rsplit(['/', ':']).next();
    let name = last.unwrap_or_default().replace(|letter| !policy::fits_a_name(letter), "-");
    name.trim_start_matches(['.', '-']).into()
}
