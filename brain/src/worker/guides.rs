//! What a repository's default branch tells agents: AGENTS.md, CLAUDE.md and skills.

use std::path::Path;

use manyhands_protocol::action::{Guide, GuideKind};

use crate::text::{ends, headline, quote};

/// Before a path, it makes `read` take the file from the default branch.
pub const DEFAULT: &str = "default:";

fn name(path: &str) -> String {
    format!("{DEFAULT}{}", headline(path, 300))
}

/// For a new context. Each of its three parts takes at most about `bytes`.
pub fn overview(guides: &[Guide], bytes: usize) -> String {
    let (mut roots, mut nested, mut skills) = (Vec::new(), Vec::new(), Vec::new());
    for Guide { path, kind } in guides {
        match kind {
            GuideKind::Root(text) => roots.push((path, text)),
            GuideKind::Nested => nested.push(format!("- {}", name(path))),
            GuideKind::Skill { name: title, description } => {
                skills.push(format!("- {} ({}): {}", headline(title, 64), name(path), headline(description, 400)));
            }
        }
    }
    let lists = [("Instructions for single folders, to read before you work in one:", nested), ("Skills:", skills)];
    let lists = lists.iter().filter(|(_, lines)| !lines.is_empty());
    let lists =
        lists.map(|(heading, lines)| format!("{heading}\n{}", ends(&lines.join("\n"), bytes, "[more are cut]")));
    let texts = roots.iter().map(|(path, text)| card(path, text, bytes / roots.len()));
    Vec::from_iter(texts.chain(lists)).join("\n\n")
}

pub fn card(path: &str, text: &str, bytes: usize) -> String {
    let cut = format!("[cut: `read` {} for all of it]", name(path));
    format!("The repository's instructions in {}:\n{}", name(path), quote(&ends(text, bytes, &cut)))
}

/// The nested instructions that hold for a file, outermost first.
pub fn covering<'a>(guides: &'a [Guide], file: &Path) -> Vec<&'a str> {
    let nested = guides.iter().filter(|guide| guide.kind == GuideKind::Nested).map(|guide| guide.path.as_str());
    let mut found =
        Vec::from_iter(nested.filter(|path| Path::new(path).parent().is_some_and(|it| file.starts_with(it))));
    found.sort_by_key(|path| path.len());
    found
}
