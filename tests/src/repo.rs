//! A small repository whose one test fails. It needs only sh and git.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use crate::process::clean_command;

const FILES: [(&str, &str); 3] = [
    ("README.md", include_str!("../sample/README.md")),
    ("calc.sh", include_str!("../sample/calc.sh")),
    ("test.sh", include_str!("../sample/test.sh")),
];

/// A person's checkout on `main`, and the bare repository that is its `origin`.
pub struct SampleRepo {
    pub checkout: PathBuf,
    pub origin: PathBuf,
    _folder: Option<TempDir>,
}

impl SampleRepo {
    pub const NAME: &str = "calc";
    pub const TEST: &str = "sh test.sh";
    /// Replacing `FAULT` with `FIX` in `FAULTY_FILE` makes the test pass.
    pub const FAULTY_FILE: &str = "calc.sh";
    pub const FAULT: &str = "$1 - $2";
    pub const FIX: &str = "$1 + $2";

    pub fn create() -> Self {
        Self::named(Self::NAME)
    }

    pub fn named(name: &str) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let made = Self::create_in(folder.path(), name);
        Self { _folder: Some(folder), ..made }
    }

    /// Makes `NAME` and `NAME.git` in a folder that the caller owns.
    pub fn create_in(folder: &Path, name: &str) -> Self {
        let repo = Self { checkout: folder.join(name), origin: folder.join(format!("{name}.git")), _folder: None };
        let origin = repo.origin.to_str().expect("a UTF-8 path");
        git(folder, &["init", "--quiet", "--template=", "--initial-branch=main", "--bare", origin]);
        git(folder, &["init", "--quiet", "--template=", "--initial-branch=main", name]);
        git(&repo.checkout, &["remote", "add", "origin", origin]);
        repo.push_files("Add a calculator", &FILES);
        repo
    }

    /// Commits these files in the checkout and pushes its current branch. Returns the commit.
    pub fn push_files(&self, message: &str, files: &[(&str, impl AsRef<[u8]>)]) -> String {
        for (name, content) in files {
            let path = self.checkout.join(name);
            fs::create_dir_all(path.parent().expect("a file is in a folder")).expect("a writable checkout");
            fs::write(path, content).expect("a writable checkout");
        }
        git(&self.checkout, &["add", "--all"]);
        git(&self.checkout, &["commit", "--quiet", "--message", message]);
        git(&self.checkout, &["push", "--quiet", "--set-upstream", "origin", "HEAD"]);
        git(&self.checkout, &["rev-parse", "HEAD"])
    }

    /// The origin's branches other than `main`.
    pub fn pushed_branches(&self) -> Vec<String> {
        let all = git(&self.origin, &["branch", "--format=%(refname:short)"]);
        all.lines().filter(|name| *name != "main").map(String::from).collect()
    }

    /// The commit at a branch of the origin.
    pub fn head(&self, branch: &str) -> String {
        git(&self.origin, &["rev-parse", branch])
    }

    /// A file's trimmed text on a branch of the origin.
    pub fn file(&self, branch: &str, path: &str) -> String {
        git(&self.origin, &["show", &format!("{branch}:{path}")])
    }

    /// Runs the test in a fresh clone of a branch of the origin.
    pub fn test_passes(&self, branch: &str) -> bool {
        let clone = TempDir::new().expect("a temporary folder");
        git(clone.path(), &["clone", "--quiet", "--branch", branch, self.origin.to_str().expect("a UTF-8 path"), "."]);
        clean_command("sh", clone.path()).args(["-c", Self::TEST]).output().expect("sh is installed").status.success()
    }
}

/// Runs git, which must succeed, as a person called Ada. Returns its trimmed output.
#[track_caller]
pub fn git(folder: &Path, args: &[&str]) -> String {
    let output = clean_command("git", folder)
        .args(["-c", "user.name=Ada", "-c", "user.email=ada@example.com"])
        .args(args)
        .output()
        .expect("git is installed");
    assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}
