//! Reads many small files of a commit with two runs of git.

use std::io::{Seek, Write};

use anyhow::{Context, Result};

use crate::git::{self, Git};

pub const LARGEST: usize = 512 << 10;
const LARGEST_IN_ALL: usize = 4 << 20;

/// In the order of `paths`, none of which holds a line break. None for what is no file, or too large. Links within the
/// commit are followed.
pub async fn read(git: &Git, commit: &str, paths: &[&str]) -> Result<Vec<Option<String>>> {
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let names = String::from_iter(paths.iter().map(|path| format!("{commit}:{path}\n")));
    let found = batch(git, &["cat-file", "--batch-check", "--follow-symlinks"], &names).await?;
    let found = String::from_utf8_lossy(&found);
    let (mut lines, mut blobs, mut left) = (found.lines(), Vec::new(), LARGEST_IN_ALL);
    while let Some(line) = lines.next() {
        let blob = match line.split(' ').collect::<Vec<_>>()[..] {
            [id, "blob", size] => size.parse().ok().filter(|size| *size <= LARGEST.min(left)).map(|size| (id, size)),
            // A link that leads nowhere, or out of the commit, takes a second line.
            ["symlink" | "dangling" | "loop" | "notdir", _] => lines.next().and(None),
            _ => None,
        };
        left -= blob.map_or(0, |(_, size)| size);
        blobs.push(blob);
    }
    let ids = String::from_iter(blobs.iter().flatten().map(|(id, _)| format!("{id}\n")));
    let contents = batch(git, &["cat-file", "--batch=-"], &ids).await?;
    let mut rest = &contents[..];
    let mut next = |(_, size): (&str, usize)| {
        let framed = rest.split_off(..size + "-\n\n".len()).context("git's answer was cut short")?;
        let text = String::from_utf8_lossy(&framed["-\n".len()..]);
        Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").trim().to_owned())
    };
    blobs.into_iter().map(|blob| blob.map(&mut next).transpose()).collect()
}

async fn batch(git: &Git, arguments: &[&str], input: &str) -> Result<Vec<u8>> {
    let (mut command, mut file) = (git.command(arguments), tempfile::tempfile()?);
    file.write_all(input.as_bytes())?;
    file.rewind()?;
    command.stdin(file);
    git::finish(command).await
}
