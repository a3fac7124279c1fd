//! The owner's record of what was done on this machine. It is only ever appended to, no sandbox sees it, and no
//! message reads or changes it. Old days are never removed, or a flood of entries could push out earlier ones.

use std::{
    cell::RefCell,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt},
    path::PathBuf,
    rc::Rc,
};

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, NaiveDate, Utc};
use manyhands_protocol::action::{Action, Mcp};
use serde::{Deserialize, Serialize};

use crate::{
    home::{self, Home},
    secret::Vault,
};

const LARGEST_DAY: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Command,
    /// Typed into a command's terminal
    Input,
    /// Written or edited with a file tool
    File,
    /// Of an MCP server
    Tool,
    /// Admitted, once for each sandbox
    Host,
    Refused,
    Secret,
    Push,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub time: DateTime<Utc>,
    pub repo: String,
    pub ticket: String,
    pub kind: Kind,
    pub text: String,
}

/// Whose doing something is.
#[derive(Clone)]
pub struct Actor {
    pub repo: String,
    /// A ticket's name, or what else a sandbox was started for.
    pub ticket: String,
}

pub struct Log {
    folder: PathBuf,
    vault: Rc<Vault>,
    open: RefCell<Option<(NaiveDate, File)>>,
}

/// What the log keeps of an action. A delivery is recorded when it pushes.
pub fn deed(action: &Action) -> Option<(Kind, String)> {
    match action {
        Action::Bash { command, .. } => Some((Kind::Command, command.clone())),
        Action::Input { text, .. } => Some((Kind::Input, text.clone())),
        Action::Edit { path, .. } | Action::Write { path, .. } => Some((Kind::File, path.clone())),
        Action::Mcp(Mcp { server: Some(server), tool: Some(tool), arguments, .. }) => {
            Some((Kind::Tool, format!("{server} {tool} {}", arguments.as_deref().unwrap_or_default())))
        }
        _ => None,
    }
}

fn folder(home: &Home) -> PathBuf {
    home.path().join("log")
}

/// Oldest first.
pub fn days(home: &Home) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder(home)).into_iter().flatten().flatten().map(|it| it.path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    files
}

impl Log {
    pub fn new(home: &Home, vault: Rc<Vault>) -> Self {
        Self { folder: folder(home), vault, open: RefCell::default() }
    }

    /// Called before the deed. What cannot be recorded is not done.
    pub fn record(&self, actor: &Actor, kind: Kind, text: &str) -> Result<()> {
        let (Actor { repo, ticket }, text) = (actor.clone(), self.vault.redactor().text(text));
        let appended = self.append(&Entry { time: Utc::now(), repo, ticket, kind, text });
        appended.context("This was not done, because the machine cannot write its log")
    }

    fn append(&self, entry: &Entry) -> Result<()> {
        let today = entry.time.date_naive();
        // The owner may have removed the file.
        let is_current = |(day, file): &(_, File)| *day == today && file.metadata().is_ok_and(|it| it.nlink() > 0);
        let (_, mut file) = match self.open.take().filter(is_current) {
            Some(open) => open,
            None => (today, self.open_day(today)?),
        };
        ensure!(file.metadata()?.len() < LARGEST_DAY, "today's is over {} GiB", LARGEST_DAY >> 30);
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        file.write_all(&line)?;
        self.open.replace(Some((today, file)));
        Ok(())
    }

    fn open_day(&self, day: NaiveDate) -> io::Result<File> {
        home::private_dir(&self.folder)?;
        let path = self.folder.join(format!("{day}.jsonl"));
        let mut file = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        // A line that a full disk cut short must not take the next one with it.
        let mut last = *b"\n";
        file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
        if last != *b"\n" {
            file.write_all(b"\n")?;
        }
        Ok(file)
    }
}
