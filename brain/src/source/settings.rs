//! One source's settings. `api_url` is `BRAIN_NAME_API_URL`, or else `api_url` under `[sources.NAME]` in brain.toml.

use std::{cell::RefCell, collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use url::Url;

use crate::{ids, net, settings::parse_duration};

pub struct Settings<'a> {
    source: &'a str,
    table: toml::Table,
    folder: &'a Path,
    pub ca_file: Option<&'a Path>,
    env: &'a dyn Fn(&str) -> Option<String>,
    asked: RefCell<BTreeSet<String>>,
}

impl<'a> Settings<'a> {
    pub fn new(
        source: &'a str,
        table: toml::Table,
        folder: &'a Path,
        ca_file: Option<&'a Path>,
        env: &'a dyn Fn(&str) -> Option<String>,
    ) -> Self {
        Self { source, table, folder, ca_file, env, asked: RefCell::default() }
    }

    pub fn variable(&self, key: &str) -> String {
        format!("BRAIN_{}_{key}", self.source).to_uppercase()
    }

    fn in_file(&self, key: &str) -> Option<String> {
        fn plain(value: &toml::Value) -> String {
            match value {
                toml::Value::String(text) => text.trim().into(),
                toml::Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
                other => other.to_string(),
            }
        }
        self.asked.borrow_mut().insert(key.into());
        self.table.get(key).map(plain).filter(|text| !text.is_empty())
    }

    pub fn text(&self, key: &str) -> Option<String> {
        (self.env)(&self.variable(key)).or(self.in_file(key))
    }

    /// An array, or in the environment a list with commas.
    pub fn list(&self, key: &str) -> Vec<String> {
        let text = self.text(key).unwrap_or_default();
        text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
    }

    /// `read` is given the text, or `default`, and says what is wrong with it.
    pub fn parsed<T>(&self, key: &str, default: &str, read: impl FnOnce(&str) -> Result<T, String>) -> Result<T> {
        read(self.text(key).as_deref().unwrap_or(default))
            .map_err(|why| anyhow!("`{key}` ({}): {why}", self.variable(key)))
    }

    pub fn duration(&self, key: &str, default: &str) -> Result<Duration> {
        self.parsed(key, default, parse_duration)
    }

    pub fn space(&self, key: &str, default: &str) -> Result<String> {
        self.parsed(key, default, ids::name)
    }

    pub fn url(&self, key: &str, default: &str) -> Result<Url> {
        self.parsed(key, default, |text| {
            let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or(format!("it should be a URL such as {default}"))
        })
    }

    /// It follows no redirect.
    pub fn client(&self, server: &Url) -> Result<reqwest::Client> {
        net::client(server, self.ca_file)
    }

    pub fn dialer(&self) -> Result<net::Dialer> {
        net::Dialer::new(self.ca_file)
    }

    /// For what a source that is turned on cannot do without.
    pub fn required(&self, key: &str, value: Option<String>) -> Result<String> {
        value.with_context(|| format!("{} is not set; see docs/{}.md", self.variable(key), self.source))
    }

    /// A secret is never in brain.toml. It is in its variable, in the one that `KEY_env` names, or in the file that
    /// `KEY_file` names.
    pub fn secret(&self, key: &str) -> Result<Option<String>> {
        let (variable, file_key) = (self.variable(key), format!("{key}_file"));
        ensure!(!self.table.contains_key(key), "`{key}` is a secret: set {variable}, or give a path as `{file_key}`");
        let in_file = self.in_file(&file_key).map(|path| self.folder.join(path));
        let file = (self.env)(&self.variable(&file_key)).map(Into::into).or(in_file);
        match ((self.env)(&variable), self.in_file(&format!("{key}_env")), file) {
            (Some(secret), ..) => Ok(Some(secret)),
            (_, Some(name), _) => {
                (self.env)(&name).map(Some).with_context(|| format!("the variable that `{key}_env` names is not set"))
            }
            (_, _, Some(path)) => {
                let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
                let secret = text.trim_start_matches('\u{feff}').trim();
                ensure!(!secret.is_empty(), "{} is empty", path.display());
                Ok(Some(secret.into()))
            }
            _ => Ok(None),
        }
    }

    /// Refuses what the source never asked for.
    pub fn finish(&self, is_on: bool) -> Result<()> {
        let asked = self.asked.borrow();
        ensure!(is_on || self.table.is_empty(), "it has settings but no credential; see docs/{}.md", self.source);
        if let Some(key) = self.table.keys().find(|key| !asked.contains(*key)) {
            bail!("there is no setting `{key}`; it has {}", Vec::from_iter(asked.iter().cloned()).join(", "));
        }
        Ok(())
    }
}
