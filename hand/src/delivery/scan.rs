//! Looks for secrets in all that a push would add: every commit's message, file names and contents, and Git LFS files.

use std::io::{Seek, Write};

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};

use super::inspect::Candidate;
use crate::{
    git,
    redact::{Redactor, Stream},
};

const BUFFER_BYTES: usize = 64 << 10;

pub async fn refuse_secrets(candidate: &Candidate<'_>, detector: &Redactor) -> Result<()> {
    if detector.is_empty() {
        return Ok(());
    }
    let list = [&["rev-list", "--objects", candidate.head, "--not"], candidate.known].concat();
    let mut objects = tempfile::tempfile()?;
    objects.write_all(&git::finish(candidate.git.command(&list)).await?)?;
    objects.rewind()?;
    let mut show = candidate.git.command(&["cat-file", "--buffer", "--batch=%(objectsize) %(objecttype) %(rest)"]);
    let mut child = show.stdin(objects).kill_on_drop(true).spawn()?;
    let mut shown = BufReader::with_capacity(BUFFER_BYTES, child.stdout.take().expect("it is piped"));

    let mut header = Vec::new();
    while shown.read_until(b'\n', &mut header).await? > 0 {
        let line = String::from_utf8_lossy(&header).into_owned();
        let (size, rest) = line.split_once(' ').unwrap_or_default();
        let size: u64 = size.parse().context("A new object could not be read")?;
        // A line end follows each object.
        if let Some(what) = find(detector, (&mut shown).take(size + 1)).await? {
            return refuse(
                &what,
                &match rest.split_once(' ') {
                    Some(("blob", path)) => format!("a version of {}", path.trim_end().escape_debug()),
                    Some(("tree", _)) => "a file's name".into(),
                    _ => "a commit's message or author".into(),
                },
            );
        }
        header.clear();
    }
    ensure!(child.wait().await?.success(), "The new commits could not be read");

    for path in candidate.large_files {
        let file = BufReader::with_capacity(BUFFER_BYTES, tokio::fs::File::open(path).await?);
        if let Some(what) = find(detector, file).await? {
            return refuse(&what, "a Git LFS file");
        }
    }
    Ok(())
}

async fn find(detector: &Redactor, mut content: impl AsyncBufRead + Unpin) -> Result<Option<String>> {
    let (mut stream, mut found) = (Stream::default(), None);
    loop {
        let chunk = content.fill_buf().await?;
        let length = chunk.len();
        stream.push(detector, chunk, length == 0, |piece| found = found.take().or(piece.hidden_as.map(String::from)));
        content.consume(length);
        if length == 0 || found.is_some() {
            return Ok(found);
        }
    }
}

fn refuse(what: &str, place: &str) -> Result<()> {
    bail!(
        "The new commits hold {what}, in {place}. Take it out, and have the code read the variable when it runs. \
         Every commit is pushed, so one that removes it is not enough: use `git reset --soft` to go back to before it \
         was added, then deliver again"
    )
}
