//! `brain connect github`: makes a GitHub App, and keeps its credentials in a private folder.

use std::{
    fs::{DirBuilder, File},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::Subcommand;
use url::Url;

use super::client::print;
use crate::{
    config::env,
    source::github::{
        DEFAULT_API,
        manifest::{self, Created, Wanted},
    },
};

#[derive(Subcommand)]
pub enum Connect {
    /// Make a GitHub App with the least permissions, in the browser
    Github {
        /// The App's name, which people will mention. It must be free on all of GitHub
        #[arg(long)]
        name: String,
        /// The organization that owns the repositories [default: your own account]
        #[arg(long)]
        org: Option<String>,
        /// Where GitHub can reach the brain. Without it the brain only polls
        #[arg(long, value_name = "URL")]
        public_url: Option<Url>,
        /// For Enterprise Server, such as https://git.example.com/api/v3
        #[arg(long, env = "BRAIN_GITHUB_API_URL", default_value = DEFAULT_API, value_name = "URL")]
        api_url: Url,
        /// A new folder for the credentials and a brain.toml that names them
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
}

pub async fn run(Connect::Github { name, org, public_url, api_url, out }: Connect) -> anyhow::Result<()> {
    // GitHub shows the key once, so there must be a place for it before the App is made.
    let folder = std::path::absolute(out)?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)
        .with_context(|| format!("cannot make {}", folder.display()))?;
    ensure!(folder.read_dir()?.next().is_none(), "{} is not empty; name a new folder", folder.display());
    tempfile::tempfile_in(&folder).with_context(|| format!("cannot write in {}", folder.display()))?;

    let config = folder.join("brain.toml");
    let wanted = Wanted { api: api_url.clone(), organization: org, name, public_url };
    let announce = |page: &str| print(&format!("Open this in a browser on this machine: {page}"));
    let ca_file = env("BRAIN_CA_FILE").map(PathBuf::from);
    let app = manifest::create(wanted, ca_file.as_deref(), announce, move |app| keep(&folder, &api_url, app)).await?;
    print(&format!(
        "Made the App {0}. Install it on your repositories: {1}/installations/new\n\
         Then start the brain with --config {2}, and mention @{0}.",
        app.slug,
        app.html_url,
        config.display()
    ));
    Ok(())
}

fn keep(folder: &Path, api: &Url, app: &Created) -> anyhow::Result<()> {
    let write = |name: &str, text: &str| {
        let path = folder.join(name);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))
    };
    write("github-key.pem", &app.pem)?;
    let api = toml::Value::from(api.as_str());
    let mut config =
        format!("[sources.github]\napi_url = {api}\napp_id = {}\nprivate_key_file = \"github-key.pem\"\n", app.id);
    if let Some(secret) = &app.webhook_secret {
        write("github-webhook-secret", secret)?;
        config += "webhook_secret_file = \"github-webhook-secret\"\n";
    }
    write("brain.toml", &config)
}
