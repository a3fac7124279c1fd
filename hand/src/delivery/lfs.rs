//! The Git LFS files that a delivery's commits point to.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::PathBuf,
    rc::Rc,
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use super::staging::Staging;
use crate::{
    git::{self, Mirror, Remote, lfs},
    home,
    sandbox::Sandbox,
};

const MOST_FILES: usize = 1000;

/// Takes the files that the remote lacks out of the sandbox, and returns their paths in the staging repository.
pub async fn import(
    staging: &Staging,
    mirror: &Mirror,
    sandbox: &Rc<Sandbox>,
    seq: u64,
    head: &str,
    known: &[&str],
) -> Result<Vec<PathBuf>> {
    if !lfs::is_used(&staging.git, head).await? {
        return Ok(Vec::new());
    }
    let mut oids = pointers(staging, head, known).await?;
    oids.retain(|oid| !lfs::object_path(mirror.path(), oid).exists());
    ensure!(oids.len() <= MOST_FILES, "The commits add more than {MOST_FILES} Git LFS files");
    let mut paths = Vec::new();
    for oid in oids {
        let inside = lfs::object_path(".git".as_ref(), &oid).display().to_string();
        let exported = staging.export(sandbox, seq, r#"cat "$1""#, vec![inside]).await;
        let exported = exported.with_context(|| format!("The Git LFS file {oid:.12} is not in the clone"))?;
        let path = lfs::object_path(staging.folder.path(), &oid);
        let target = path.clone();
        let hash = tokio::task::spawn_blocking(move || copy_and_hash(exported, target)).await??;
        ensure!(hash == oid, "The Git LFS file {oid:.12} is damaged. `git lfs fsck` says more");
        paths.push(path);
    }
    Ok(paths)
}

async fn pointers(staging: &Staging, head: &str, known: &[&str]) -> Result<BTreeSet<String>> {
    // A pointer is under 1024 bytes.
    let filters = "--filter=combine:object:type=blob+blob:limit=1024";
    let list =
        [&["rev-list", "--objects", "--no-object-names", filters, "--filter-provided-objects", head, "--not"], known];
    let mut blobs = tempfile::tempfile_in(staging.folder.path())?;
    blobs.write_all(&git::finish(staging.git.command(&list.concat())).await?)?;
    blobs.rewind()?;
    let mut show = staging.git.command(&["cat-file", "--batch=--next blob--"]);
    show.stdin(blobs);
    let contents = String::from_utf8_lossy(&git::finish(show).await?).into_owned();
    let oids = contents.split("--next blob--\nversion https://git-lfs.github.com/spec/v1\noid sha256:").skip(1);
    let oids = oids.filter_map(|rest| rest.get(..64)).filter(|oid| oid.bytes().all(|byte| byte.is_ascii_hexdigit()));
    Ok(oids.map(String::from).collect())
}

fn copy_and_hash(mut from: File, to: PathBuf) -> io::Result<String> {
    home::private_dir(to.parent().expect("an object is in a folder"))?;
    let (mut to, mut hash, mut buffer) = (File::create(to)?, Sha256::new(), vec![0; 64 << 10]);
    while let length @ 1.. = from.read(&mut buffer)? {
        hash.update(&buffer[..length]);
        to.write_all(&buffer[..length])?;
    }
    Ok(hex::encode(hash.finalize()))
}

/// Uploads the files, and then keeps them with the mirror.
pub async fn push(staging: &Staging, mirror: &Mirror, remote: &Remote, base: &str, files: &[PathBuf]) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let oids: Vec<_> = files.iter().filter_map(|file| file.file_name()?.to_str()).collect();
    let client = lfs::client(&staging.git, remote, &remote.push_url, base).await?;
    client.text(&[&["lfs", "push", "--object-id", "origin"], &oids[..]].concat()).await?;
    for (file, oid) in files.iter().zip(oids) {
        let kept = lfs::object_path(mirror.path(), oid);
        home::private_dir(kept.parent().expect("an object is in a folder"))?;
        fs::rename(file, kept)?;
    }
    Ok(())
}
