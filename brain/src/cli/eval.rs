//! `brain eval`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{
    client::{print, print_json},
    layout::table,
    read_file,
};
use crate::{
    config::Config,
    eval::{
        self, Run, Settings,
        cases::{Cases, STARTER},
    },
    serve::interrupted,
    settings::parse_duration,
    text::inert,
};

const BELOW_THE_MARK: u8 = 4;

#[derive(clap::Args)]
#[command(
    after_help = "It calls the configured models, which costs tokens. It uses a database and a hand of its own, and \
                        posts nothing. The exit code is 4 if a pass rate is below --min."
)]
pub struct Eval {
    /// Files of cases [default: the starter set, whose expected results are model-labelled]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Run only `routing`, only `work`, or the cases whose names hold this
    #[arg(long, value_name = "WORD")]
    only: Option<String>,
    /// The brain.toml with the models and prompts to measure [env: BRAIN_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How many times to run each case
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=100))]
    repeat: u16,
    /// How many cases run at once
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64))]
    jobs: u16,
    /// The time after which a case fails
    #[arg(long, default_value = "20m", value_name = "TIME", value_parser = parse_duration)]
    timeout: Duration,
    /// The lowest pass rate that counts as success, in percent
    #[arg(long, default_value_t = 0, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(0..=100))]
    min: u8,
    /// A machine policy for the work cases, for the hosts, mounts and variables that they need
    #[arg(long, value_name = "FILE")]
    hand_policy: Option<PathBuf>,
    /// Print one file of the starter set, to copy from, and run nothing
    #[arg(long, value_name = "KIND", value_parser = ["routing", "work"])]
    starter: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(eval: Eval) -> Result<ExitCode> {
    if let Some((_, source)) = STARTER.iter().find(|(name, _)| Some(*name) == eval.starter.as_deref()) {
        print(source);
        return Ok(ExitCode::SUCCESS);
    }
    let (cases, config) = (eval.cases()?, Config::load(eval.config.as_deref())?);
    let id = |name: &String| config.models.endpoints[name].model.clone();
    let roles = &config.models;
    let models = json!({"router": id(&roles.router), "assessor": id(&roles.assessor), "worker": id(&roles.worker)});
    let settings = Settings {
        repeat: eval.repeat.into(),
        at_once: eval.jobs.into(),
        timeout: eval.timeout,
        hand_policy: eval.hand_policy.as_deref(),
    };
    let progress = |run: &Run| {
        let (word, why) = run.failure.as_ref().map_or(("pass", String::new()), |why| ("FAIL", format!(": {why}")));
        eprintln!("{}", inert(&format!("{word}  {} ({} tokens, {:.1} s){why}", run.name, run.tokens, run.seconds)));
    };
    let runs = eval::run(config, &cases, &settings, &progress, interrupted()?).await?;

    let totals = Vec::from_iter(["routing", "work"].iter().filter_map(|kind| total(kind, &runs, &models)));
    let is_below = totals.iter().any(|total| total["percent"].as_f64() < Some(eval.min.into()));
    if eval.json {
        print_json(&json!({"totals": totals, "runs": runs}));
    } else {
        let columns = [
            ("KIND", "/kind"),
            ("MODELS", "/models"),
            ("PASSED", "/passed"),
            ("OF", "/runs"),
            ("PERCENT", "/percent"),
            ("TOKENS", "/tokens"),
            ("MONEY", "/money"),
            ("MEDIAN SECONDS", "/median_seconds"),
        ];
        print(&table(&totals.into(), &columns, ""));
    }
    Ok(if is_below { BELOW_THE_MARK.into() } else { ExitCode::SUCCESS })
}

impl Eval {
    fn cases(&self) -> Result<Cases> {
        let read = |path: &PathBuf| {
            let source = read_file(path)?;
            Cases::parse(&source, path.parent().unwrap_or(path)).with_context(|| path.display().to_string())
        };
        let starter = STARTER.iter().filter(|_| self.files.is_empty()).map(|(_, it)| Cases::parse(it, Path::new("")));
        let only = self.only.as_deref().unwrap_or_default().trim().to_lowercase();
        let is_wanted = |kind: &str, name: &str| match &*only {
            "routing" | "work" => only == kind,
            _ => name.to_lowercase().contains(&only),
        };
        let mut all = Cases::default();
        for file in self.files.iter().map(read).chain(starter) {
            let file = file?;
            all.routing.extend(file.routing.into_iter().filter(|case| is_wanted("routing", &case.name)));
            all.work.extend(file.work.into_iter().filter(|case| is_wanted("work", &case.name)));
        }
        ensure!(
            all.routing.len() + all.work.len() > 0,
            "there is no case to run; `brain eval --starter routing` shows some"
        );
        Ok(all)
    }
}

/// None if no case of this kind was run.
fn total(kind: &str, runs: &[Run], models: &Value) -> Option<Value> {
    let mut runs = Vec::from_iter(runs.iter().filter(|run| run.kind == kind));
    runs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let (median, passed) = (runs.get(runs.len() / 2)?.seconds, runs.iter().filter(|run| run.failure.is_none()).count());
    let mut models =
        if kind == "work" { vec![&models["worker"]] } else { vec![&models["router"], &models["assessor"]] };
    models.dedup();
    Some(json!({
        "kind": kind,
        "models": models,
        "runs": runs.len(),
        "passed": passed,
        "percent": 100.0 * passed as f64 / runs.len() as f64,
        "tokens": runs.iter().map(|run| run.tokens).sum::<i64>(),
        "money": Some(runs.iter().map(|run| run.money).sum::<f64>()).filter(|money| *money > 0.0),
        "median_seconds": median,
    }))
}
