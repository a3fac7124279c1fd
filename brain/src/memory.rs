//! People's preferences and the team's facts.

use crate::{
    error::{Error, Result, not_found, refuse},
    ids::MemoryId,
    mask::mask,
    policy::Access,
    space::Tx,
    store::{
        documents::{self, Kind},
        memories::{self, Memory, NewMemory},
    },
    text::headline,
    words,
};

const MAX_CHARS: usize = 500;
const MAX_PER_SPACE: usize = 2000;
/// A model is given the newest that apply, and can search the rest.
const MAX_GIVEN: usize = 30;

/// Who wants to change a memory or a schedule.
#[derive(Clone, Copy)]
pub struct Editor<'a> {
    pub person: &'a str,
    pub is_operator: bool,
}

impl Editor<'_> {
    pub fn may_change(&self, what: impl std::fmt::Display, owner: Option<&str>) -> Result<()> {
        match owner {
            Some(owner) if owner != self.person && !self.is_operator => {
                Err(Error::Forbidden(format!("{what} is {owner}'s: only they or an operator can change it")))
            }
            _ => Ok(()),
        }
    }
}

/// The team's memory steers everybody's Workers, so changing it takes the authority that they have.
fn may_keep(tx: &Tx, owner: Option<&str>, author: &str) -> Result<()> {
    if owner.is_none() && tx.policy.access_of(author) < Access::Propose {
        return Err(Error::Forbidden(format!("{author} has read-only access, and can change only their own memories")));
    }
    Ok(())
}

fn tidy(text: &str) -> Result<String> {
    let length = text.trim().chars().count();
    if !(1..=MAX_CHARS).contains(&length) {
        refuse!("a memory has 1 to {MAX_CHARS} characters, and this has {length}");
    }
    Ok(headline(&mask(text), usize::MAX))
}

pub async fn add(tx: &mut Tx, new: NewMemory<'_>) -> Result<MemoryId> {
    may_keep(tx, new.person, new.author)?;
    let (space, text) = (tx.space, tidy(new.text)?);
    let all = memories::list(tx, space, None).await?;
    if let Some(same) =
        all.iter().find(|old| (old.person.as_deref(), old.repo.as_deref(), &old.text) == (new.person, new.repo, &text))
    {
        return Ok(same.id);
    }
    if all.len() >= MAX_PER_SPACE {
        refuse!("this space has {MAX_PER_SPACE} memories, which is the limit; delete some first");
    }
    let id = memories::insert(tx, space, &NewMemory { text: &text, ..new }).await?;
    documents::put(tx, space, Kind::Memory, vec![(id.0, words::index_terms(&text))]).await?;
    Ok(id)
}

/// Without a text, deletes it.
pub async fn change(tx: &mut Tx, id: MemoryId, text: Option<&str>, editor: Editor<'_>) -> Result<()> {
    let space = tx.space;
    let memory = memories::get(tx, id).await?.filter(|memory| memory.space == space).ok_or_else(|| not_found(id))?;
    editor.may_change(id, memory.person.as_deref())?;
    may_keep(tx, memory.person.as_deref(), editor.person)?;
    match text.map(tidy).transpose()? {
        Some(text) => {
            memories::set_text(tx, id, &text, editor.person).await?;
            documents::put(tx, space, Kind::Memory, vec![(id.0, words::index_terms(&text))]).await?;
        }
        None => memories::delete(tx, id).await?,
    }
    tx.restart_router().await
}

pub fn applies(memory: &Memory, people: &[String], repo: Option<&str>) -> bool {
    memory.person.as_ref().is_none_or(|person| people.contains(person))
        && memory.repo.as_deref().zip(repo).is_none_or(|(own, asked)| own.eq_ignore_ascii_case(asked))
}

/// A line for each memory that applies to these people and, if one is given, this repository.
pub async fn lines(tx: &mut Tx, people: &[String], repo: Option<&str>) -> Result<Vec<String>> {
    let space = tx.space;
    let all = memories::list(tx, space, Some(people)).await?;
    let applying: Vec<_> = all.iter().filter(|memory| applies(memory, people, repo)).collect();
    let more = (applying.len() > MAX_GIVEN).then(|| "Older memories are not shown; `search` finds them.".to_owned());
    Ok(more.into_iter().chain(applying.into_iter().take(MAX_GIVEN).rev().map(line)).collect())
}

pub fn line(memory: &Memory) -> String {
    let whose = memory.person.as_deref().unwrap_or("the team");
    let repo = memory.repo.as_ref().map(|repo| format!(", in {repo}")).unwrap_or_default();
    format!("Remembered as {} (for {whose}{repo}): {}", memory.id, memory.text)
}
