//! `hand allow`

use anyhow::{Context, Result, ensure};
use toml_edit::{Array, DocumentMut, Item};

use crate::{
    daemon::control,
    home::Home,
    policy::{self, HostRule, Policy},
};

#[derive(clap::Args)]
pub struct Args {
    /// With no port, 443 and 80. `*.example.com` is every name below that. With no host, list what is allowed
    #[arg(value_name = "HOST[:PORT]")]
    hosts: Vec<String>,
    /// Only for this repository [default: for all]
    #[arg(long, value_name = "NAME")]
    repo: Option<String>,
    /// Take the hosts off the list
    #[arg(long, requires = "hosts")]
    remove: bool,
}

pub async fn run(home: Home, args: Args) -> Result<()> {
    let (policy, repo) = (Policy::load(&home)?, args.repo.as_deref());
    repo.map(|name| policy.repo(name)).transpose()?;
    let hosts: Vec<HostRule> = args.hosts.iter().map(|text| text.parse()).collect::<Result<_>>()?;
    if hosts.is_empty() {
        list(&policy, repo);
        return Ok(());
    }
    if args.remove { remove(&home, repo, &hosts).await } else { add(&home, repo, &hosts).await }
}

pub async fn add(home: &Home, repo: Option<&str>, hosts: &[HostRule]) -> Result<()> {
    change(home, |file| {
        let list = list_in(file, repo)?;
        for host in hosts {
            if !list.iter().any(|entry| spells(entry, host)) {
                list.push(host.to_string());
            }
        }
        Ok(())
    })
    .await?;
    for host in hosts {
        eprintln!("Commands of {} may reach {host}.", repo.map_or("every repository".into(), |it| format!("`{it}`")));
        hint_at_port(host);
    }
    Ok(())
}

async fn remove(home: &Home, repo: Option<&str>, hosts: &[HostRule]) -> Result<()> {
    change(home, |file| {
        let list = list_in(file, repo)?;
        for host in hosts {
            let before = list.len();
            list.retain(|entry| !spells(entry, host));
            ensure!(list.len() < before, "{host} is not on that list. `hand allow` shows each host and its repository");
        }
        Ok(())
    })
    .await?;
    eprintln!("Removed. These are still allowed:");
    list(&Policy::load(home)?, repo);
    Ok(())
}

/// When this returns, a running daemon goes by the new policy.
pub async fn change(home: &Home, edit: impl FnOnce(&mut DocumentMut) -> Result<()>) -> Result<()> {
    policy::edit(home, edit)?;
    control::reload(home).await
}

pub fn hint_at_port(host: &HostRule) {
    if host.host.is_loopback() && host.port.is_none_or(|port| port < 1024) {
        eprintln!("A sandbox's own {} stands for this machine's only at a named port from 1024 up.", host.host);
    }
}

fn list_in<'a>(file: &'a mut DocumentMut, repo: Option<&str>) -> Result<&'a mut Array> {
    let owner: &mut Item = match repo {
        Some(name) => &mut file["repos"][name],
        None => file.as_item_mut(),
    };
    owner["allow"].or_insert(toml_edit::value(Array::new())).as_array_mut().context("`allow` is not a list")
}

fn spells(entry: &toml_edit::Value, host: &HostRule) -> bool {
    entry.as_str().and_then(|text| text.parse().ok()).as_ref() == Some(host)
}

fn list(policy: &Policy, only: Option<&str>) {
    policy.allow.iter().for_each(|host| say!("{host}\tevery repository"));
    for (name, repo) in policy.repos.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)) {
        repo.allow.iter().for_each(|host| say!("{host}\t{name}"));
        for (variable, secret) in &repo.secrets {
            secret.hosts.iter().for_each(|host| say!("{host}\t{name}, with ${variable}"));
        }
    }
}
