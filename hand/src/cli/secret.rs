//! `hand secret`

use std::{
    fs,
    io::{self, IsTerminal},
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use toml_edit::{Array, Item, Table, value};

use super::allow::{change, hint_at_port};
use crate::{
    home::{self, Home},
    policy::{Policy, Secret},
    secret::{Value, stored_at, stored_for},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add or replace a secret, whose value is read from standard input. Commands see a placeholder in $NAME
    Add(Add),
    /// List the secrets, without their values
    List,
    /// Forget a secret. Its hosts are no longer allowed on its account
    Remove {
        name: String,
        /// Needed when several repositories are on offer
        #[arg(long, value_name = "NAME")]
        repo: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Add {
    /// The variable's name, such as GH_TOKEN
    name: String,
    /// The only place that the value is sent to, which this also allows. Repeat it for more
    #[arg(long, value_name = "HOST[:PORT]", required = true, value_delimiter = ',')]
    host: Vec<String>,
    /// Needed when several repositories are on offer
    #[arg(long, value_name = "NAME")]
    repo: Option<String>,
    /// Only in requests with this method. Repeat it for more
    #[arg(long, value_delimiter = ',')]
    method: Vec<String>,
    /// Only in requests for this path or one below it. Repeat it for more
    #[arg(long)]
    path: Vec<String>,
    /// Read the value from this private file at each use
    #[arg(long, conflicts_with = "command")]
    file: Option<PathBuf>,
    /// Take the value from this shell command, such as 'gh auth token', again each minute that it is in use
    #[arg(long)]
    command: Option<String>,
}

pub async fn run(home: Home, command: Command) -> Result<()> {
    let policy = Policy::load(&home)?;
    match command {
        Command::Add(args) => add(&home, &policy, args).await,
        Command::List => {
            for repo in policy.repos.keys() {
                for (name, secret) in policy.secrets(repo) {
                    let source = match (&secret.file, &secret.command) {
                        (Some(file), _) => format!("from {}", file.display()),
                        (_, Some(_)) => "from a command".into(),
                        _ => "stored".into(),
                    };
                    say!("{name}\t{repo}\t{}\t{source}", secret.scope());
                }
            }
            Ok(())
        }
        Command::Remove { name, repo } => {
            let repo = choose(&policy, repo)?;
            remove(&home, &repo, &name).await?;
            eprintln!("`{repo}` no longer has ${name}.");
            Ok(())
        }
    }
}

fn choose(policy: &Policy, given: Option<String>) -> Result<String> {
    let names: Vec<_> = policy.repos.keys().cloned().collect();
    match (given, &names[..]) {
        (Some(name), _) => policy.repo(&name).map(|_| name),
        (None, [only]) => Ok(only.clone()),
        (None, []) => bail!("a secret belongs to a repository, and none is on offer. Run `hand repo add PATH` first"),
        (None, _) => bail!("a secret belongs to one repository. Choose with --repo: {}", names.join(", ")),
    }
}

async fn add(home: &Home, policy: &Policy, args: Add) -> Result<()> {
    let (repo, name) = (choose(policy, args.repo)?, args.name);
    let secret = Secret {
        hosts: args.host.iter().map(|text| text.parse()).collect::<Result<_>>()?,
        methods: args.method.iter().map(|method| method.trim().to_uppercase()).collect(),
        paths: args.path,
        file: args.file.map(std::path::absolute).transpose()?,
        command: args.command,
    };
    let mut after = policy.clone();
    after.repos.entry(repo.clone()).or_default().secrets.insert(name.clone(), secret.clone());
    after.check_secrets()?;
    let to_store = match (&secret.file, &secret.command) {
        (Some(file), _) => Value::from_file(file).map(|_| None),
        (_, Some(command)) => Value::from_command(policy, command).await.map(|_| None),
        _ => ask_for(&name).map(Some),
    };
    let to_store = to_store.with_context(|| format!("{name} was not added"))?;

    // Or for a moment the new value could go to the old hosts.
    if policy.repo(&repo)?.secrets.get(&name).is_some_and(|old| *old != secret) {
        remove(home, &repo, &name).await?;
    }
    if let Some(value) = to_store {
        home::private_dir(&stored_for(home, &repo))?;
        home::save(&stored_at(home, &repo, &name), value.expose().as_bytes())?;
    }
    change(home, |file| {
        let mut none = Table::new();
        none.set_implicit(true);
        file["repos"][&repo]["secrets"].or_insert(none.into())[&name] = table_of(&secret)?.into();
        Ok(())
    })
    .await?;
    eprintln!("Commands of `{repo}` see a placeholder in ${name}. Its value goes only to {}.", secret.scope());
    secret.hosts.iter().for_each(hint_at_port);
    Ok(())
}

fn ask_for(name: &str) -> Result<Value> {
    if io::stdin().is_terminal() {
        Value::read(rpassword::prompt_password(format!("The value of {name} (not shown): "))?.as_bytes())
    } else {
        Value::read(io::stdin())
    }
}

fn table_of(secret: &Secret) -> Result<Table> {
    let mut table = Table::new();
    let hosts: Vec<_> = secret.hosts.iter().map(ToString::to_string).collect();
    for (key, list) in [("hosts", &hosts), ("methods", &secret.methods), ("paths", &secret.paths)] {
        if !list.is_empty() {
            table[key] = value(Array::from_iter(list));
        }
    }
    if let Some(file) = &secret.file {
        table["file"] = value(file.to_str().context("the file's path is not UTF-8")?);
    }
    if let Some(command) = &secret.command {
        table["command"] = value(command);
    }
    Ok(table)
}

async fn remove(home: &Home, repo: &str, name: &str) -> Result<()> {
    change(home, |file| {
        let secrets = file["repos"][repo].get_mut("secrets").and_then(Item::as_table_like_mut);
        let removed = secrets.and_then(|secrets| secrets.remove(name));
        removed.map(drop).with_context(|| format!("`{repo}` has no such secret. `hand secret list` shows what it has"))
    })
    .await?;
    match fs::remove_file(stored_at(home, repo, name)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).context("cannot remove its stored value"),
        _ => Ok(()),
    }
}
