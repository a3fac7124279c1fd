//! What the Router starts a new context from. Every part has a cap, so its size does not grow with history.

use crate::{
    error::Result,
    recall::cards,
    space::Tx,
    store::{
        decisions, posts, schedules,
        tickets::{self, OpenFilter},
        triggers,
    },
    text::headline,
};

const TICKETS: usize = 25;
const SCHEDULES: usize = 10;
const EXCHANGES: i64 = 6;

pub async fn board(tx: &mut Tx) -> Result<String> {
    let space = tx.space;
    let open = tickets::open(tx, space, OpenFilter { limit: Some(TICKETS as i64 + 1), ..Default::default() }).await?;
    let schedules = schedules::list(tx, space).await?;
    let ids = decisions::latest_exchanges(tx, space, EXCHANGES).await?;
    let mut exchanges = Vec::new();
    for trigger in triggers::get_all(tx, &ids).await? {
        let posts = posts::in_thread(tx, trigger.thread, trigger.created_at, None, 1).await?;
        let said = posts.first().map(|post| format!(" You last said there: {:?}", headline(&post.text, 200)));
        exchanges.push(format!("{}{}", cards::trigger_line(&trigger), said.unwrap_or_default()));
    }
    let sections = [
        section("Open tickets", open.iter().map(cards::ticket_line).collect(), TICKETS),
        section("Schedules", schedules.iter().take(SCHEDULES + 1).map(cards::schedule_line).collect(), SCHEDULES),
        section("Latest exchanges, all dealt with", exchanges, usize::MAX),
    ];
    let cap = format!("A reply may have {} words.", tx.policy.word_cap());
    Ok(crate::text::paragraphs([cap].into_iter().chain(sections)))
}

fn section(title: &str, mut lines: Vec<String>, limit: usize) -> String {
    if lines.len() > limit {
        lines.splice(limit.., ["and more, which `search` finds".into()]);
    }
    if lines.is_empty() { String::new() } else { format!("{title}:\n- {}", lines.join("\n- ")) }
}
