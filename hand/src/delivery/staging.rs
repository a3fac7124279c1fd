//! A throwaway repository that takes a ticket's commits out of its sandbox. They do not go into the mirror, which
//! other tickets can read.

use std::{cell::Cell, fs::File, io::Write, rc::Rc};

use anyhow::{Context, Result, bail};
use manyhands_protocol::action::Exit;
use tokio::{sync::Notify, time::timeout};

use crate::{
    git::{self, Git, Mirror},
    home::{Home, Scratch},
    sandbox::{Sandbox, channel::Launch},
    workspace::SCRIPT_DEADLINE,
};

const LARGEST_EXPORT: u64 = 1 << 30;

pub struct Staging {
    pub git: Git,
    pub folder: Scratch,
}

impl Staging {
    pub async fn new(home: &Home, git: &Git, mirror: &Mirror) -> Result<Self> {
        let (git, folder) = mirror.lend(home, git).await?;
        Ok(Self { git, folder })
    }

    /// Takes in what `head` has and the `known` commits lack, and checks every object.
    pub async fn import(&self, sandbox: &Rc<Sandbox>, seq: u64, head: &str, known: &[&str]) -> Result<()> {
        let script = r#"printf '%s\n' "$@" | git pack-objects --quiet --revs --stdout 2>/dev/null"#;
        let revisions = [head.to_owned()].into_iter().chain(known.iter().map(|commit| format!("^{commit}")));
        let pack = self.export(sandbox, seq, script, revisions.collect()).await?;
        let mut index = self.git.command(&["index-pack", "--strict", "--stdin"]);
        // A few bytes of a pack can describe an object of any size.
        index.stdin(pack).env("GIT_ALLOC_LIMIT", LARGEST_EXPORT.to_string());
        git::finish(index).await.context("The commits hold objects that git finds malformed or unsafe")?;
        // Likewise a few trees can describe billions of files. Listing them streams, and comparing them would not.
        let listed = git::finish(self.git.command(&["ls-tree", "-r", "-t", "--name-only", head])).await;
        listed.context("The branch has too many files, or lacks some of its objects")?;
        self.git.text(&["update-ref", "refs/delivery/head", head]).await.map(drop)
    }

    /// What a script in the sandbox prints, as a file that is open at its start.
    pub async fn export(&self, sandbox: &Rc<Sandbox>, seq: u64, script: &str, arguments: Vec<String>) -> Result<File> {
        let (mut file, path) = tempfile::NamedTempFile::new_in(self.folder.path())?.into_parts();
        let (size, overflow) = (Cell::new(0), Rc::new(Notify::new()));
        let signal = overflow.clone();
        let sink = move |bytes: &[u8]| {
            size.update(|size| size + bytes.len() as u64);
            if size.get() > LARGEST_EXPORT || file.write_all(bytes).is_err() {
                signal.notify_one();
            }
        };
        let launch = Launch { script: script.into(), arguments, terminal: None, seq: Some(seq) };
        let mut process = sandbox.launch(launch, Box::new(sink))?;
        tokio::select! {
            biased;
            () = overflow.notified() => bail!(
                "The new commits are over {} GiB, or this machine's disk is full. Take large files out of them",
                LARGEST_EXPORT >> 30
            ),
            exit = timeout(SCRIPT_DEADLINE, process.wait()) => match exit {
                Ok(Ok(Exit::Code(0))) => Ok(File::open(path)?),
                _ => bail!("The commits could not be read from the clone. `git fsck` may say why"),
            },
        }
    }
}
