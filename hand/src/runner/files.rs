//! The file tools. A path means what it would mean to a command.

use std::{
    fs::{self, File, Metadata, Permissions},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use manyhands_protocol::{
    action::{Content, Lines},
    limits::{IMAGE_BYTES, PAGE_BYTES},
};
use rustix::fs::{Mode, OFlags};

use crate::sandbox::channel::Reply;

const LARGEST_EDITABLE: u64 = 32 << 20;
const MOST_LINKS: usize = 40;

/// A picture of a kind that models take comes whole.
pub async fn read(path: &str, first_line: u64, max_lines: u32) -> Result<Reply> {
    let (file, metadata) = open(&resolve(path)?).with_context(|| format!("Cannot read {path}"))?;
    let (mut reader, size) = (BufReader::new(file), metadata.len());
    let start = reader.fill_buf()?;
    let start = &start[..start.len().min(32)];
    // Text can begin with `GIF8`, but holds no NUL.
    if imagesize::image_type(start).is_err() || str::from_utf8(start).is_ok_and(|text| !text.contains('\0')) {
        return lines(reader, (path, size), first_line, max_lines).await.map(Reply::Lines);
    }
    ensure!(
        size <= IMAGE_BYTES as u64,
        "{path} is an image of {size} bytes, and at most {IMAGE_BYTES} are shown. Scale a copy down"
    );
    let mut bytes = Vec::new();
    reader.take(IMAGE_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(Reply::Content(Content { text: String::new(), images: vec![bytes.into()] }))
}

async fn lines(
    mut reader: BufReader<File>,
    (path, file_bytes): (&str, u64),
    first_line: u64,
    max_lines: u32,
) -> Result<Lines> {
    let first_line = first_line.max(1);
    let mut skipped = 0;
    while skipped + 1 < first_line && skip_line(&mut reader).await? {
        skipped += 1;
    }
    if first_line > 1 && reader.fill_buf()?.is_empty() {
        bail!("{path} has {skipped} lines, so there is no line {first_line}");
    }

    let (mut bytes, mut count, mut cut, mut is_more) = (Vec::new(), 0, false, false);
    while count < u64::from(max_lines.max(1)) {
        let start = bytes.len();
        if reader.by_ref().take((PAGE_BYTES - start + 1) as u64).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        if bytes.len() > PAGE_BYTES {
            (cut, is_more) = (count == 0, count > 0);
            if cut && bytes.last() != Some(&b'\n') {
                skip_line(&mut reader).await?;
            }
            bytes.truncate(if cut { PAGE_BYTES } else { start });
            count = count.max(1);
            break;
        }
        count += 1;
    }
    let next_line = (is_more || !reader.fill_buf()?.is_empty()).then_some(first_line + count);
    Ok(Lines { bytes: bytes.into(), first_line, next_line, cut, file_bytes })
}

/// False at the end of the file. A huge file does not hold up the runner's other work.
async fn skip_line(reader: &mut impl BufRead) -> io::Result<bool> {
    let mut any = false;
    loop {
        tokio::task::consume_budget().await;
        let buffer = reader.fill_buf()?;
        let (length, end) = (buffer.len(), memchr::memchr(b'\n', buffer));
        reader.consume(end.map_or(length, |at| at + 1));
        any |= length > 0;
        if length == 0 || end.is_some() {
            return Ok(any);
        }
    }
}

/// Returns the line at which the new text starts.
pub fn edit(path: &str, old: &str, new: &str) -> Result<u64> {
    let change = || {
        let real = resolve(path)?;
        let (file, metadata) = open(&real)?;
        ensure!(
            metadata.len() <= LARGEST_EDITABLE,
            "it is over {} MiB. Change it with a command",
            LARGEST_EDITABLE >> 20
        );
        let mut before = Vec::new();
        file.take(2 * LARGEST_EDITABLE).read_to_end(&mut before)?;
        let (after, line) = super::edit::replace(&before, old, new)?;
        replace_file(&real, &after, Some(metadata.permissions()))?;
        Ok(line)
    };
    change().with_context(|| format!("{path} was not changed"))
}

/// True if the file is new.
pub fn write(path: &str, content: &[u8]) -> Result<bool> {
    let change = || {
        ensure!(!path.ends_with('/'), "the path names a folder");
        let real = resolve(path)?;
        let before = fs::metadata(&real).ok();
        before.as_ref().map(require_regular).transpose()?;
        replace_file(&real, content, before.as_ref().map(Metadata::permissions))?;
        Ok(before.is_none())
    };
    change().with_context(|| format!("{path} was not written"))
}

/// Expands `~/` and follows links, so that replacing the file leaves a link a link.
fn resolve(path: &str) -> Result<PathBuf> {
    ensure!(!path.is_empty(), "the path is empty");
    let mut path = match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((below, home)) => home.join(below),
        None => Path::new(".").join(path),
    };
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    bail!("its links go round in a circle")
}

fn open(path: &Path) -> Result<(File, Metadata)> {
    // Opening a named pipe would otherwise wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let metadata = file.metadata()?;
    require_regular(&metadata)?;
    Ok((file, metadata))
}

fn require_regular(metadata: &Metadata) -> Result<()> {
    ensure!(!metadata.is_dir(), "it is a folder. List it with `ls`");
    ensure!(metadata.is_file(), "it is not a regular file");
    Ok(())
}

fn replace_file(path: &Path, bytes: &[u8], permissions: Option<Permissions>) -> Result<()> {
    let folder = path.parent().context("the path names a folder")?;
    let write = || {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
        file.as_file_mut().write_all(bytes)?;
        permissions.map(|kept| file.as_file().set_permissions(kept)).transpose()?;
        file.persist(path)?;
        io::Result::Ok(())
    };
    // The kind alone, since the whole error names the temporary file.
    write().map_err(|error| anyhow::anyhow!("{}", error.kind()))
}
