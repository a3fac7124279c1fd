//! A page of a session's log, without the provider's own blocks.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{Viewer, objects::Part};
use crate::{
    error::Result,
    ids::SessionId,
    model::{self, Usage},
    session::log::Entry,
    store::{Conn, Time, sessions},
    text::clip,
};

const MOST_ARGUMENTS: usize = 12;

#[derive(Serialize, JsonSchema)]
pub struct SessionView {
    #[serde(flatten)]
    pub session: sessions::Session,
    pub before: Option<i64>,
    /// Oldest first.
    pub entries: Vec<Line>,
}

#[derive(Serialize, JsonSchema)]
pub struct Line {
    pub seq: i32,
    pub at: Time,
    #[serde(flatten)]
    pub said: Said,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Said {
    Input {
        input: String,
    },
    Reply {
        reply: String,
        calls: Vec<Call>,
        usage: Usage,
    },
    /// Of the first call that had none yet.
    Result {
        result: String,
        failed: bool,
    },
}

#[derive(Serialize, JsonSchema)]
pub struct Call {
    pub name: String,
    /// Each as text. What was not a JSON object is under `malformed`.
    pub arguments: Map<String, Value>,
}

impl Call {
    fn of(call: &model::Call, chars: usize) -> Self {
        let malformed = |_| Map::from_iter([("malformed".into(), call.arguments.as_str().into())]);
        let all: Map<_, _> = serde_json::from_str(&call.arguments).unwrap_or_else(malformed);
        let shown = |(name, value): (String, Value)| {
            let text = value.as_str().map_or_else(|| value.to_string(), String::from);
            (clip(&name, 60).into(), clip(&text, chars).into())
        };
        Self { name: clip(&call.name, 60).into(), arguments: all.into_iter().take(MOST_ARGUMENTS).map(shown).collect() }
    }

    pub fn argument(&self, name: &str) -> Option<&str> {
        self.arguments.get(name)?.as_str()
    }

    /// What it is mainly about, such as its command.
    pub fn subject(&self) -> &str {
        let names = ["command", "path", "title", "state", "task", "query", "id", "job", "to", "trigger"];
        names.iter().find_map(|name| self.argument(name)).unwrap_or_default()
    }

    /// Its other arguments.
    pub fn details(&self) -> Vec<(&str, &str)> {
        let all = self.arguments.iter().filter_map(|(name, value)| Some((name.as_str(), value.as_str()?)));
        all.filter(|(_, value)| *value != self.subject()).collect()
    }
}

pub async fn lines(
    conn: &mut Conn,
    session: SessionId,
    (before, limit, chars): (i64, i64, usize),
) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    for row in sessions::entries(conn, session, before, limit).await?.iter().rev() {
        let said = match Entry::decode(&row.body)? {
            Entry::Input(input) => Said::Input { input: clip(&input.text, chars).into() },
            Entry::Result(answer) => Said::Result { result: clip(&answer.text, chars).into(), failed: answer.failed },
            Entry::Reply { reply, .. } => Said::Reply {
                reply: clip(&reply.text, chars).into(),
                calls: reply.calls.iter().map(|call| Call::of(call, chars)).collect(),
                usage: reply.usage,
            },
        };
        lines.push(Line { seq: row.seq, at: row.created_at, said });
    }
    Ok(lines)
}

pub async fn view(conn: &mut Conn, viewer: &Viewer<'_>, id: SessionId, part: Part) -> Result<Option<SessionView>> {
    let visible = |found: &sessions::Session| {
        viewer.is_in(found.space) && viewer.own_ticket().is_none_or(|own| Some(own.id) == found.ticket)
    };
    let Some(session) = sessions::get(conn, id).await?.filter(visible) else { return Ok(None) };
    let entries = lines(conn, id, part.bounds(viewer)).await?;
    let before = entries.first().map(|oldest| oldest.seq.into()).filter(|seq| *seq > 0);
    Ok(Some(SessionView { session, before, entries }))
}
