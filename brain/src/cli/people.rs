//! `brain people`, `audit`, `usage` and `prompt`.

use std::path::PathBuf;

use clap::Subcommand;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{Client, Options},
    layout::{items, more, outline, plain, table},
    read_file,
    work::Page,
};
use crate::ids;

#[derive(Subcommand)]
pub enum People {
    /// Make somebody a member of the space, or an operator: of the whole brain, or with --space of that one
    Add {
        #[arg(value_parser = ids::name)]
        name: String,
        #[arg(long, default_value = "member", value_parser = ["member", "operator"])]
        role: String,
    },
    /// Print a one-time sign-in link or, given accounts, link those to the person
    Link {
        /// Yourself, if left out
        #[arg(value_parser = ids::name)]
        name: Option<String>,
        /// Such as github:ada-l, slack:U024BE7LH or oidc:ada@example.com
        #[arg(value_name = "SERVICE:ACCOUNT", value_parser = account)]
        accounts: Vec<Value>,
    },
    /// Revoke somebody's tokens, sign-ins, machines and schedules, and park their tickets
    Remove {
        #[arg(value_parser = ids::name)]
        name: String,
    },
}

fn account(text: &str) -> Result<Value, &'static str> {
    let (service, account) = text.split_once([':', '=']).ok_or("write it as in github:ada-l")?;
    Ok(json!({"service": service, "account": account}))
}

pub async fn people(action: Option<People>, options: Options) -> anyhow::Result<()> {
    let (names_no_space, client) = (options.space.is_none(), Client::connect(options)?);
    match action {
        None => client.show(&client.get("people").await?, people_table),
        Some(People::Add { name, role }) => {
            let new = json!({"name": name, "role": role, "unscoped": role == "operator" && names_no_space});
            let added = client.call(Method::POST, "people", Some(new)).await?;
            client.show(&added, |_| format!("Added {name} as {role}. For a sign-in link: brain people link {name}"));
        }
        Some(People::Link { name: Some(name), accounts }) if !accounts.is_empty() => {
            let mut linked = Value::Null;
            for account in accounts {
                linked = client.call(Method::PUT, &format!("people/{name}/accounts"), Some(account)).await?;
            }
            client.show(&linked, |_| format!("Linked to {name}."));
        }
        Some(People::Link { name, .. }) => {
            let own = client.get("me").await?;
            let other = name.filter(|name| own["name"] != *name);
            let path = other.map_or("me/sign-in-link".into(), |name| format!("people/{name}/sign-in-link"));
            client.show(&client.call(Method::POST, &path, None).await?, |link| plain(&link["url"]));
        }
        Some(People::Remove { name }) => {
            let removal = client.call(Method::DELETE, &format!("people/{name}"), None).await?;
            client.show(&removal, |removal| format!("Removed {name}.\n{}", outline(removal)));
        }
    }
    Ok(())
}

fn people_table(answer: &Value) -> String {
    let row = |person: &Value| {
        let accounts = person["accounts"].as_object().into_iter().flatten();
        let mut row = person.clone();
        row["accounts"] = accounts.map(|(service, account)| format!("{service}:{}", plain(account))).collect();
        if person["unscoped"] == true {
            row["spaces"] = "(all)".into();
        }
        row
    };
    let columns =
        [("NAME", "/name"), ("ROLE", "/role"), ("SPACES", "/spaces"), ("ACCESS", "/access"), ("ACCOUNTS", "/accounts")];
    table(&items(&answer["people"]).iter().map(row).collect(), &columns, "Nobody.")
}

pub async fn audit(page: Page) -> anyhow::Result<()> {
    let path = format!("audit?{}", page.query());
    let client = Client::connect(page.options)?;
    let columns = [("WHEN", "/at"), ("WHO", "/actor"), ("DID", "/action"), ("TO", "/subject"), ("DETAIL", "/detail")];
    client
        .show(&client.get(&path).await?, |answer| table(&answer["records"], &columns, "Nothing yet.") + &more(answer));
    Ok(())
}

pub async fn usage(days: u16, options: Options) -> anyhow::Result<()> {
    let client = Client::connect(options)?;
    client.show(&client.get(&format!("usage?days={days}")).await?, |report| {
        let tables = [("DAY", "days"), ("PERSON", "people"), ("REPO", "repos")].map(|(heading, facet)| {
            let columns = [
                (heading, "/name"),
                ("FINISHED", "/finished"),
                ("SECONDS EACH", "/seconds_to_result"),
                ("MESSAGES EACH", "/messages_per_finished"),
                ("TOKENS", "/tokens"),
                ("CACHE HITS", "/cache_hit_rate"),
                ("MONEY", "/money"),
            ];
            table(&report[facet], &columns, "")
        });
        tables.join("\n\n")
    });
    Ok(())
}

#[derive(clap::Args)]
pub struct Prompt {
    /// Who reads it
    #[arg(value_parser = ["router", "worker"])]
    reader: String,
    /// Put this file's text in force as the next version
    #[arg(long, value_name = "FILE")]
    apply: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

pub async fn prompt(Prompt { reader, apply, options }: Prompt) -> anyhow::Result<()> {
    let (client, path) = (Client::connect(options)?, format!("texts/{reader}-prompt"));
    let Some(file) = apply else {
        client.show(&client.get(&path).await?, |prompt| plain(&prompt["source"]));
        return Ok(());
    };
    let source = read_file(&file)?;
    let applied = client.call(Method::PUT, &path, Some(json!({"source": source}))).await?;
    client.show(&applied, |applied| format!("Version {} is in force.", applied["version"]));
    Ok(())
}
