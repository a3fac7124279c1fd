//! What a repository tells agents: AGENTS.md, CLAUDE.md and skills. They are read from the mirror's default branch, so
//! that no ticket or pull request can bring its own.

mod blobs;
mod skill;

use std::collections::HashSet;

use anyhow::{Context, Result};
use manyhands_protocol::{
    action::{Content, Guide, GuideKind},
    limits::PAGE_BYTES,
};

use crate::{daemon::Daemon, git::Git, workspace::Record};

const EMPTY_TREE: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
const PATTERNS: [&str; 5] = [
    ":(glob,icase)**/AGENTS.md",
    ":(glob,icase)**/CLAUDE.md",
    ":(glob,icase)**/SKILL.md",
    // Other people's code speaks to other people's agents.
    ":(glob,exclude)**/node_modules/**",
    ":(glob,exclude)**/vendor/**",
];
/// Those nearest to the root are kept.
const MOST_GUIDES: usize = 200;

pub async fn list(daemon: &Daemon, record: &Record) -> Result<Vec<Guide>> {
    let (git, base) = (mirror(daemon, record), record.base_commit.as_str());
    let listing =
        git.text(&[&["diff-tree", "-r", "-z", "--name-only", EMPTY_TREE, base, "--"], &PATTERNS[..]].concat()).await?;
    let mut paths =
        Vec::from_iter(listing.split('\0').filter(|path| !path.is_empty() && !path.contains(char::is_control)));
    paths.sort_by_key(|path| path.matches('/').count());
    paths.truncate(MOST_GUIDES);
    let texts = blobs::read(&git, base, &paths).await?;
    Ok(sort_out(paths.into_iter().zip(texts).filter_map(|(path, text)| Some((path, text?)))))
}

/// CLAUDE.md is often a link to AGENTS.md, a copy, or one line that points there. Then one of them is enough.
fn sort_out<'a>(files: impl Iterator<Item = (&'a str, String)>) -> Vec<Guide> {
    let mut seen = HashSet::new();
    let guide = |(path, text): (&'a str, String)| {
        let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
        let is_skill = file.eq_ignore_ascii_case("SKILL.md");
        let is_pointer = text.is_empty() || text.eq_ignore_ascii_case("@AGENTS.md");
        let kind = match folder {
            _ if is_pointer || !seen.insert((if is_skill { "" } else { folder }, text.clone())) => return None,
            _ if is_skill => skill::describe(folder, &text),
            "" | ".claude" => GuideKind::Root(page(text)),
            _ => GuideKind::Nested,
        };
        Some(Guide { path: path.into(), kind })
    };
    files.filter_map(guide).collect()
}

pub async fn read(daemon: &Daemon, record: &Record, path: &str) -> Result<Content> {
    let path = path.trim().trim_start_matches("./").trim_start_matches('/');
    let paths = Vec::from_iter(Some(path).filter(|path| !path.contains(char::is_control) && !path.starts_with("../")));
    let text = blobs::read(&mirror(daemon, record), &record.base_commit, &paths).await?.pop().flatten();
    let text = text.with_context(|| {
        format!(
            "The default branch has no file {path:.300} of at most {} KiB. Give its path from the root",
            blobs::LARGEST >> 10
        )
    })?;
    Ok(Content { text: page(text), images: Vec::new() })
}

fn mirror(daemon: &Daemon, record: &Record) -> Git {
    daemon.git().at(daemon.mirrors.of(&record.source).path())
}

/// Whole lines, so that no word is left in part.
fn page(text: String) -> String {
    if text.len() <= PAGE_BYTES {
        return text;
    }
    let kept = &text[..text[..text.floor_char_boundary(PAGE_BYTES)].rfind('\n').unwrap_or(0)];
    format!("{kept}\n[cut after line {}; `git show` has the rest]", kept.lines().count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_and_pointers_are_left_out() {
        let files = [
            ("AGENTS.md", "Use tabs."),
            ("CLAUDE.md", "Use tabs."),
            ("web/agents.md", "Use tabs."),
            ("web/CLAUDE.md", "@AGENTS.md"),
            ("db/CLAUDE.md", "No raw SQL."),
        ];
        let guides = sort_out(files.into_iter().map(|(path, text)| (path, text.into())));
        let paths = Vec::from_iter(guides.iter().map(|guide| &*guide.path));
        assert_eq!(paths, ["AGENTS.md", "web/agents.md", "db/CLAUDE.md"]);
    }
}
