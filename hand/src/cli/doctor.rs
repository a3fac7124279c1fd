//! `hand doctor`: tries everything that a ticket needs, and names the fix for what fails.

use std::{
    rc::Rc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail, ensure};
use manyhands_protocol::handshake::Verdict;

use crate::{
    daemon::control,
    git::Git,
    home::Home,
    link::{self, Enrollment},
    policy::Policy,
    proxy::Proxy,
    sandbox,
    workspace::{Recipe, SCRIPT_DEADLINE},
};

const MOST_SKEW: Duration = Duration::from_secs(120);

/// A file at a repository's root, and the program that it calls for.
const TOOLS: &[(&str, &str)] = &[
    ("Cargo.toml", "cargo"),
    ("Gemfile", "ruby"),
    ("Makefile", "make"),
    ("go.mod", "go"),
    ("package.json", "node"),
    ("pnpm-lock.yaml", "pnpm"),
    ("pom.xml", "mvn"),
    ("pyproject.toml", "python3"),
    ("requirements.txt", "python3"),
    ("uv.lock", "uv"),
    ("yarn.lock", "yarn"),
];

#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    fn check<T>(&mut self, what: &str, result: Result<T>) -> Option<T> {
        match &result {
            Ok(_) => say!("ok    {what}"),
            Err(error) => {
                say!("FAIL  {what}: {}", super::printable(&format!("{error:#}")).replace('\n', "\n      "));
                self.failures += 1;
            }
        }
        result.ok()
    }
}

pub async fn run(home: Home) -> Result<()> {
    let mut report = Report::default();
    if let Some(brain_time) = report.check("link", probe_link(&home).await) {
        match brain_time {
            Some(brain_time) => _ = report.check("clock", compare_clocks(brain_time)),
            None => say!("?     clock: the brain did not say what time it is"),
        }
    }
    let live = control::status(&home).await;
    let advice = "it is not running. Start it with `hand run`, or for good with `hand service install`";
    report.check("daemon", live.and_then(|live| live.context(advice)));

    if let Some(policy) = report.check("policy", Policy::load(&home)) {
        if policy.paused {
            say!("note  the hand is paused. `hand resume` ends the pause");
        }
        let what = if policy.sandbox { "sandbox" } else { "commands, with the sandbox OFF" };
        let has_sandbox = report.check(what, sandbox::probe(&home, &policy).await).is_some();
        if policy.repos.is_empty() {
            report.check::<()>("repositories", Err(anyhow::anyhow!("none is on offer. Run `hand repo add PATH`")));
        }
        let proxy = Proxy::new(&home, policy.clone().into());
        for (name, repo) in &policy.repos {
            for (variable, secret) in &repo.secrets {
                report.check(&format!("{name}: ${variable}"), proxy.vault.value(&policy, name, variable, secret).await);
            }
            let recipe = report.check(&format!("{name}: git access"), probe_git(&home, &proxy, name).await);
            if let Some(recipe) = recipe.filter(|_| has_sandbox) {
                let trial = try_workspace(&mut report, &home, &policy, recipe).await;
                report.check(&format!("{name}: workspace"), trial);
            }
        }
    }
    ensure!(report.failures == 0, "{} of the checks failed", report.failures);
    Ok(())
}

/// Returns the brain's time.
async fn probe_link(home: &Home) -> Result<Option<SystemTime>> {
    let (enrollment, key) = (Enrollment::require(home)?, link::key(home)?);
    let mut dialled =
        link::dial(&enrollment, &key).await.with_context(|| format!("cannot reach {}", enrollment.url))?;
    let _ = dialled.socket.close(None).await;
    match dialled.verdict {
        Verdict::Approved => Ok(dialled.brain_time),
        Verdict::Pending => bail!(link::how_to_approve(&key)),
        Verdict::Revoked => bail!(link::revoked(home)),
        Verdict::Refused { reason } => bail!(link::refused(&reason)),
    }
}

fn compare_clocks(brain_time: SystemTime) -> Result<()> {
    let skew = brain_time.elapsed().unwrap_or_else(|ahead| ahead.duration());
    ensure!(
        skew <= MOST_SKEW,
        "it differs from the brain's by {} seconds, which upsets certificates and commit times. Turn on time \
         synchronisation (`sudo timedatectl set-ntp true`)",
        skew.as_secs()
    );
    Ok(())
}

async fn probe_git(home: &Home, proxy: &Rc<Proxy>, name: &str) -> Result<Recipe> {
    let (git, (recipe, remote)) = (Git::new(&proxy.policy()), Recipe::for_trial(home, proxy, name).await?);
    let (borrower, _folder) = recipe.mirror.lend(home, &git).await?;
    let what = format!("{}:refs/heads/manyhands/doctor", recipe.base);
    let pretended =
        borrower.towards(&remote).text(&["push", "--dry-run", "--quiet", "--", &remote.push_url, &what]).await;
    pretended.context("fetching works and pushing does not. Give your git credential the right to write")?;
    Ok(recipe)
}

async fn try_workspace(report: &mut Report, home: &Home, policy: &Policy, mut recipe: Recipe) -> Result<()> {
    let (folder, name) = (home.scratch()?, recipe.repo_name.clone());
    let sandbox = recipe.start_sandbox(home, policy, folder.path()).await?;
    recipe.check_out(&sandbox, "manyhands/doctor", &recipe.base.clone(), "").await?;
    for (file, tool) in
        TOOLS.iter().filter(|(file, _)| folder.path().join("clone").join(file).symlink_metadata().is_ok())
    {
        let found = sandbox.script(r#"command -v "$1""#, &[tool], None, SCRIPT_DEADLINE).await.ok();
        let advice = || match policy.find_program(tool) {
            Some(path) => format!(
                "{} is outside the sandbox. Add its installation to `mounts` in {}",
                path.display(),
                home.policy().display()
            ),
            None => format!(
                "{file} calls for it, and it is not on the `path` in {}. Install it, or add its folder",
                home.policy().display()
            ),
        };
        report.check(&format!("{name}: {tool}"), found.with_context(advice));
    }
    if !recipe.project.prepare.list().is_empty() {
        let advice = "fix the command in .manyhands.toml, or give it what it lacks in the policy";
        report.check(&format!("{name}: prepare"), recipe.prepare(&sandbox).await.context(advice));
    }
    if !recipe.project.services.is_empty() {
        report.check(&format!("{name}: services"), recipe.start_services(&sandbox).await);
    }
    sandbox.stop("the trial is over").await;
    let absent = policy.additions(&name).mounts.into_iter().filter(|mount| !mount.exists());
    recipe.problems.extend(absent.map(|mount| format!("{} is in `mounts` and does not exist", mount.display())));
    ensure!(recipe.problems.is_empty(), "{}", recipe.problems.join("\n"));
    Ok(())
}
