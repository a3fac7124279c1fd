//! Finding the Postgres programs on this machine.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};

/// Where packages keep one folder for each major version: a parent, and how the names in it begin.
const VERSIONED: [(&str, &str); 5] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/home/linuxbrew/.linuxbrew/opt", "postgresql"),
];

#[derive(Debug, PartialEq)]
pub struct Installation {
    pub major: u32,
    pub bin: PathBuf,
}

/// The folders that hold both `initdb` and `postgres`, those on `PATH` first.
pub fn candidates() -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let packaged = VERSIONED.into_iter().flat_map(|(parent, prefix)| {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries.filter(move |it| it.file_name().to_string_lossy().starts_with(prefix)).map(|it| it.path().join("bin"))
    });
    let real_folder = |bin: PathBuf| bin.join("initdb").canonicalize().ok()?.parent().map(Path::to_owned);
    env::split_paths(&path).chain(packaged).filter_map(real_folder).filter(|it| it.join("postgres").exists()).collect()
}

/// Reads what `postgres --version` prints.
pub fn major_version(banner: &str) -> Option<u32> {
    banner.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

/// Data opens only with the major version that made it. New data gets the newest.
pub fn choose(found: Vec<Installation>, made_by: Option<u32>) -> Result<Installation> {
    let fitting = found.into_iter().filter(|it| made_by.is_none_or(|major| it.major == major));
    fitting.min_by_key(|it| std::cmp::Reverse(it.major)).ok_or_else(|| match made_by {
        Some(major) => anyhow!(
            "this data was made by Postgres {major}, which is not installed. Install it (`apt install \
             postgresql-{major}` or `brew install postgresql@{major}`), or start afresh with another --data folder"
        ),
        None => anyhow!(
            "found no Postgres server that can run. Install one (`apt install postgresql` or `brew install \
             postgresql@17`), or put the folder with `initdb` and `postgres` on PATH"
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_major_version_of_releases_and_betas() {
        assert_eq!(major_version("postgres (PostgreSQL) 15.18 (Debian 15.18-0+deb12u1)\n"), Some(15));
        assert_eq!(major_version("postgres (PostgreSQL) 18beta1"), Some(18));
        assert_eq!(major_version("Permission denied"), None);
    }

    #[test]
    fn new_data_gets_the_newest_and_old_data_its_own() {
        let found = || [15, 17, 16].map(|major| Installation { major, bin: PathBuf::new() }).into();
        assert_eq!(choose(found(), None).unwrap().major, 17);
        assert_eq!(choose(found(), Some(15)).unwrap().major, 15);
        assert!(choose(found(), Some(14)).unwrap_err().to_string().contains("apt install postgresql-14"));
        assert!(choose(Vec::new(), None).unwrap_err().to_string().contains("apt install postgresql"));
    }
}
