//! `hand join`

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use manyhands_protocol::{address::BrainUrl, handshake::Verdict};

use crate::{
    home::Home,
    link::{self, Dialled, Enrollment},
    policy,
};

#[derive(clap::Args)]
pub struct Args {
    /// The brain's public URL, such as https://brain.example.com
    url: BrainUrl,
    /// Also trust the certificates in this PEM file, from now on
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// What operators see this machine as [default: its host name]
    #[arg(long)]
    name: Option<String>,
}

pub async fn run(home: Home, args: Args) -> Result<()> {
    let before = Enrollment::load(&home).ok().flatten();
    let ca = match args.ca {
        Some(path) => Some(link::transport::read_certificates(&path)?),
        None => before.as_ref().filter(|before| before.url == args.url.to_string()).and_then(|it| it.ca.clone()),
    };
    let name = args.name.or(before.map(|before| before.name)).unwrap_or_else(host_name);
    let enrollment = Enrollment::new(&args.url, name, ca)?;
    let key = link::key_or_new(&home)?;
    let Dialled { mut socket, verdict, .. } =
        link::dial(&enrollment, &key).await.with_context(|| format!("cannot join {}", args.url))?;
    let _ = socket.close(None).await;

    let fingerprint = key.public().fingerprint();
    let next = match verdict {
        Verdict::Approved => "This machine is approved.".into(),
        Verdict::Pending => link::how_to_approve(&key),
        Verdict::Revoked => bail!(link::revoked(&home)),
        Verdict::Refused { reason } => bail!(link::refused(&reason)),
    };
    enrollment.save(&home)?;
    policy::edit(&home, |_| Ok(()))?;
    say!("{fingerprint}");
    eprintln!("Joined {}. {next}\nOffer a repository with `hand repo add PATH`, then start `hand run`.", args.url);
    Ok(())
}

fn host_name() -> String {
    let output = std::process::Command::new("uname").arg("-n").output();
    output.map_or_else(|_| "hand".into(), |output| String::from_utf8_lossy(&output.stdout).trim().into())
}
