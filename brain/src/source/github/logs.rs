//! The failing part of a job's log, in GitHub Actions or Gitea Actions.

use std::sync::LazyLock;

use regex::Regex;
use reqwest::Method;
use serde_json::Value;

use super::api::{Repo, encode};
use crate::{
    source::{Fault, http},
    text::{self, clip},
};

/// Failures are at the end of a log, so of a longer one the end is kept.
const LOG_BYTES: usize = 4 << 20;
const LINES_BEFORE_ERROR: usize = 60;
const EXCERPT_CHARS: usize = 6000;

/// Gitea's status gives only the page of its job, whose numbers are not the API's.
pub async fn of_page(api: Repo<'_>, commit: &str, page: &str) -> Result<String, Fault> {
    let reply = api.request(Method::GET, &format!("/actions/runs?head_sha={}&limit=50", encode(commit)), None).await?;
    if reply.status == 403 {
        return Err(Fault::Final("this Gitea lists a repository's runs only for its owners".into()));
    }
    let runs: Value = reply.json()?;
    let (run_page, _) = page.rsplit_once("/jobs/").unwrap_or_default();
    let is_at = |item: &Value, page: &str| item["html_url"].as_str().is_some_and(|url| url.ends_with(page));
    let gone = || Fault::Final("Gitea no longer has the job".into());
    let run =
        runs["workflow_runs"].as_array().into_iter().flatten().find(|run| is_at(run, run_page)).ok_or_else(gone)?;
    let jobs: Vec<Value> = api.list_under(&format!("/actions/runs/{}/jobs", run["id"]), "/jobs").await?;
    of_job(api, jobs.iter().find(|job| is_at(job, page)).and_then(|job| job["id"].as_i64()).ok_or_else(gone)?).await
}

pub async fn of_job(api: Repo<'_>, job: i64) -> Result<String, Fault> {
    let reply = api.request(Method::GET, &format!("/actions/jobs/{job}/logs"), None).await?.ok()?;
    let Some(url) = reply.location else { return Ok(failing_part(&text::from_bytes(&reply.body))) };
    let (mut response, mut end) = (http::download(&api.api.http, url, None).await?, Vec::new());
    while let Some(chunk) = response.chunk().await? {
        end.extend_from_slice(&chunk);
        if end.len() > 2 * LOG_BYTES {
            end.drain(..end.len() - LOG_BYTES);
        }
    }
    Ok(failing_part(&text::from_bytes(&end)))
}

/// What leads up to the first error that the runner marked, or else the end.
fn failing_part(log: &str) -> String {
    static NOISE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^\u{feff}?\d{4}-\d\d-\d\dT[\d:.]+Z ?|\x1b\[[0-9;]*[A-Za-z]").expect("valid"));
    let log = NOISE.replace_all(log, "");
    let lines = Vec::from_iter(log.lines());
    let is_error = |line: &&str| line.starts_with("##[error]") || line.trim_start().starts_with("❌  Failure - ");
    let (start, end) = match lines.iter().position(is_error) {
        Some(first) => {
            let last = lines.iter().take(first + LINES_BEFORE_ERROR).rposition(is_error).unwrap_or(first);
            (first.saturating_sub(LINES_BEFORE_ERROR), last + 1)
        }
        None => (lines.len().saturating_sub(LINES_BEFORE_ERROR), lines.len()),
    };
    let part = Vec::from_iter(lines[start..end].iter().map(|line| clip(line, 400))).join("\n");
    let part = &part[part.ceil_char_boundary(part.len().saturating_sub(EXCERPT_CHARS))..];
    format!("Its log, up to line {end} of {}:\n{part}", lines.len())
}
