//! Changes one person's entry in the Policy, and leaves the rest of the text as its authors wrote it.

use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, Table, TableLike, Value, value};

use crate::{
    error::{Error, Result},
    space::Tx,
    store::audit::Actor,
    texts::{self, Kind},
};

pub enum Change<'a> {
    Link { source: &'a str, account: &'a str },
    Bar,
    Admit,
}

/// The result is put in force as the next version.
pub async fn change(tx: &mut Tx, actor: Actor<'_>, name: &str, change: Change<'_>) -> Result<()> {
    let space = tx.space;
    let current = texts::get(tx, space, Kind::Policy, None).await?;
    let edited = edit(&current.source, name, change);
    let edited = edited.ok_or_else(|| Error::Refused(format!("edit the entry of {name} in the Policy yourself")))?;
    texts::apply(tx, actor, Kind::Policy, &edited, None).await.map(drop)
}

fn edit(source: &str, name: &str, change: Change) -> Option<String> {
    let mut policy: DocumentMut = source.parse().ok()?;
    let people = policy.entry("people").or_insert(Item::ArrayOfTables(ArrayOfTables::new()));
    let is_theirs = |entry: &Item| entry.get("name")?.as_str().map(|own| own.trim().to_lowercase() == name);
    let count = (0..).take_while(|place| people.get(place).is_some()).count();
    let place = (0..count).find(|place| is_theirs(&people[place]) == Some(true)).unwrap_or(count);
    if place == count {
        match &mut *people {
            Item::ArrayOfTables(tables) => tables.push(Table::from_iter([("name", name)])),
            inline => inline.as_array_mut()?.push(InlineTable::from_iter([("name", name)])),
        }
    }
    let entry = people[place].as_table_like_mut()?;
    match change {
        Change::Bar => entry.insert("access", value("none")),
        Change::Admit => entry.remove("access"),
        Change::Link { source, account } => {
            let accounts = entry.entry("accounts").or_insert(Value::from(InlineTable::new()).into());
            let accounts: &mut dyn TableLike = accounts.as_table_like_mut()?;
            let spelling = accounts.iter().map(|(key, _)| key).find(|key| key.trim().eq_ignore_ascii_case(source));
            let key = spelling.unwrap_or(source).to_owned();
            let old = accounts.insert(&key, value(account));
            accounts.fmt();
            old
        }
    };
    Some(policy.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{Access, BUILT_IN, Policy};

    #[test]
    fn an_entry_is_changed_however_it_was_written_and_comments_stay() {
        for source in [
            BUILT_IN,
            "# Ours.\npeople = [{ name = 'Ada ', accounts = { GitHub = 'old' } }]",
            "# Ours.\npeople = []",
            "\u{feff}# Ours.\r\n[[people]]\r\nname = 'bo'\r\n[[people]]\r\nname = 'ada'\r\n[people.accounts]\r\nslack = 'U1'\r\n",
        ] {
            let linked = edit(source, "ada", Change::Link { source: "github", account: "ada\"l" }).unwrap();
            let barred = edit(&linked, "ada", Change::Bar).unwrap();
            let policy = Policy::parse(&barred).unwrap();
            assert_eq!((policy.account_of("ada", "github"), policy.access_of("ada")), (Some("ada\"l"), Access::None));
            assert_eq!(barred.matches('#').count(), source.matches('#').count());
            let admitted = Policy::parse(&edit(&barred, "ada", Change::Admit).unwrap()).unwrap();
            assert_eq!(admitted.access_of("ada"), Access::Propose);
        }
    }
}
