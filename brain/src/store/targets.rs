//! The tickets and repositories that an event's target names.

use sqlx::{Result, query_scalar, types::Json};

use super::{Conn, triggers::Trigger};
use crate::{ids::TicketId, target::Target};

/// The tickets whose own branch or pull request it is: the open ones first, and then the newest.
pub async fn owners(conn: &mut Conn, trigger: &Trigger) -> Result<Vec<TicketId>> {
    let Some(Json(Target { repo, branch, pull_request, .. })) = &trigger.target else { return Ok(Vec::new()) };
    query_scalar!(
        "SELECT t.id FROM tickets t JOIN assignments a ON a.ticket_id = t.id JOIN machines m ON m.id = a.machine_id
         WHERE t.space_id = $1 AND t.id IN (
               SELECT ticket_id FROM assignments WHERE branch = $3 UNION SELECT ticket_id FROM pulls WHERE number = $4)
           AND ($2::text IS NULL OR names_repo($2, t.repo, m.remotes ->> t.repo))
         ORDER BY t.stage IN ('done', 'blocked', 'dropped', 'stopped'), t.id DESC LIMIT 100",
        trigger.space.0,
        repo.as_deref(),
        branch.as_deref(),
        *pull_request
    )
    .fetch_all(conn)
    .await
}

/// Of a thread's tickets, those that were opened for the same target, at whichever commit.
pub async fn opened_for(conn: &mut Conn, tickets: &[TicketId], target: &Target) -> Result<Vec<TicketId>> {
    query_scalar!(
        "SELECT t.id FROM tickets t JOIN triggers origin ON origin.id = t.trigger_id
         WHERE t.id = ANY($1) AND origin.target - 'commit' = $2::jsonb - 'commit'",
        &super::numbers(tickets),
        Json(target) as _
    )
    .fetch_all(conn)
    .await
}

/// What machines call the target's repository. One that none offers keeps its name, so no other is taken for it.
pub async fn repo(conn: &mut Conn, trigger: &Trigger) -> Result<Option<String>> {
    let Some(named) = trigger.target.as_ref().and_then(|target| target.repo.as_ref()) else { return Ok(None) };
    let offered = query_scalar!(
        r#"SELECT offered AS "name!" FROM machines, unnest(repos) offered
           WHERE state = 'approved' AND names_repo($1, offered, remotes ->> offered)
           ORDER BY owner IS NOT DISTINCT FROM $2 DESC, owner IS NULL DESC, offered LIMIT 1"#,
        named,
        trigger.person
    )
    .fetch_optional(conn)
    .await?;
    Ok(Some(offered.unwrap_or(named.clone())))
}
