//! The pages about work: the Overview, tickets, every other object, search and usage.

use askama::Template;
use axum::response::{IntoResponse, Redirect};
use manyhands_protocol::proof::Check;
use serde::Deserialize;

use super::{
    chart, diff,
    page::{Frame, Page, Shown, render},
    show,
};
use crate::{
    error::not_found,
    http::{
        self, Failure,
        extract::{Id, Paging, Query},
        overview::{Found, Words},
        tickets::{Activity, Changes, Tickets, Timeline},
    },
    ids::{ObjectId, TicketId},
    overview::Overview,
    policy::Access,
    recall::{
        objects::{Object, SessionView, ThreadView, TicketView, TriggerSummary},
        transcript::Said,
    },
    states::Stage,
    store::posts::Post,
    ticket::delivery,
    usage::Report,
};

const ROWS: i64 = 50;
const LATEST_STEPS: i64 = 6;

/// For a form's `key`, which makes sending it twice harmless, and for the thread of a new request.
pub fn fresh_key() -> String {
    hex::encode(manyhands_protocol::random_bytes::<8>())
}

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage {
    frame: Frame,
    it: Overview,
}

pub async fn overview(page: Page) -> Shown {
    let it = http::overview::overview(page.app(), page.person()).await?.0;
    let waiting = it.waiting.len() + it.pending_machines.len();
    let title = if waiting > 0 { format!("({waiting}) Overview") } else { "Overview".into() };
    render(OverviewPage { frame: page.frame("overview", title, "tickets messages steps health settings").await?, it })
}

#[derive(Template)]
#[template(path = "tickets.html")]
struct TicketsPage {
    frame: Frame,
    it: Tickets,
}

pub async fn tickets(page: Page) -> Shown {
    let it = http::tickets::list(page.app(), page.person(), page.paging(ROWS)?, page.query()?).await?.0;
    render(TicketsPage { frame: page.frame("tickets", "Tickets", "tickets").await?, it })
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Tab {
    #[default]
    Timeline,
    Transcript,
    Changes,
}

#[derive(Deserialize)]
struct Tabbed {
    #[serde(default)]
    tab: Tab,
}

/// Only the parts of the tab that is open are fetched.
#[derive(Template)]
#[template(path = "ticket.html")]
struct TicketPage {
    frame: Frame,
    it: Box<TicketView>,
    tab: Tab,
    now: Activity,
    timeline: Option<Timeline>,
    transcript: Option<SessionView>,
    changes: Option<Changes>,
}

impl TicketPage {
    fn stage(&self) -> Stage {
        self.it.summary.result.stage
    }
}

async fn look_up(page: &Page, id: ObjectId, paging: Query<Paging>) -> Result<Object, Failure> {
    Ok(http::work::object(page.app(), page.person(), Id(id), paging).await?.0)
}

pub async fn ticket(page: Page) -> Shown {
    let (id, Query(Tabbed { tab })): (TicketId, _) = (page.parameter()?, page.query()?);
    let page = page.at(ObjectId::Ticket(id)).await?;
    let Object::Ticket(it) = look_up(&page, ObjectId::Ticket(id), page.query()?).await? else {
        return Err(not_found(id).into());
    };
    let steps = match tab {
        Tab::Transcript => Some(page.paging(ROWS)?),
        Tab::Timeline if it.summary.result.stage == Stage::Working => {
            Some(Query(Paging { before: None, limit: Some(LATEST_STEPS) }))
        }
        _ => None,
    };
    let (mut transcript, mut timeline, mut changes) = (None, None, None);
    if let Some(steps) = steps
        && let Object::Session(session) = look_up(&page, ObjectId::Session(it.summary.session), steps).await?
    {
        transcript = Some(session);
    }
    match tab {
        Tab::Timeline => {
            timeline = Some(http::tickets::timeline(page.app(), page.person(), Id(id), page.paging(ROWS)?).await?.0)
        }
        Tab::Changes => changes = Some(http::tickets::diff(page.app(), page.person(), Id(id)).await?.0),
        Tab::Transcript => {}
    }
    let now = http::tickets::activity(page.app(), page.person(), Id(id)).await?.0;
    let topics = if tab == Tab::Changes { "tickets transcript" } else { "tickets messages health transcript" };
    let frame = page.frame("tickets", format!("{id} {}", it.summary.result.title), topics).await?;
    render(TicketPage { frame, it, tab, now, timeline, transcript, changes })
}

fn result_class(failed: &bool) -> &'static str {
    if *failed { "result failed" } else { "result" }
}

struct Run<'a> {
    check: &'a Check,
    context: String,
    is_good: bool,
}

/// What was run on the last commit pushed, and what failed on those that were held back.
fn runs(ticket: &TicketView) -> Vec<Run<'_>> {
    let pushed = ticket.verification.iter().map(|verified| (&verified.proof, None));
    let mut runs = Vec::new();
    for (proof, refuted) in pushed.chain(ticket.refuted.iter().map(|it| (&*it.proof, Some(show::short(&it.commit))))) {
        let commit = refuted.map(|commit| format!("on {commit}, not pushed: ")).unwrap_or_default();
        let checks = proof.checks.iter().map(|check| (check, "", check.passed()));
        let reproduction = proof.reproduction.iter().flat_map(|run| {
            [
                (&run.before, "without the fix: ", run.failed_before()),
                (&run.after, "with the fix: ", run.after.passed()),
            ]
        });
        let shown = checks.chain(reproduction).filter(|(.., is_good)| refuted.is_none() || !is_good);
        runs.extend(shown.map(|(check, side, is_good)| Run { check, context: format!("{commit}{side}"), is_good }));
    }
    runs
}

impl Timeline {
    fn repeats(&self, report: &str) -> bool {
        self.moments.iter().any(|moment| moment.sender.is_none() && moment.text.contains(report.trim()))
    }
}

fn ending(check: &Check) -> String {
    if check.passed() { "passed".into() } else { delivery::result(check) }
}

#[derive(Template)]
#[template(path = "object.html")]
struct ObjectPage {
    frame: Frame,
    it: Object,
}

enum Turn<'a> {
    Heard(&'a TriggerSummary),
    Said(&'a Post),
}

fn in_order(thread: &ThreadView) -> Vec<Turn<'_>> {
    let mut turns =
        Vec::from_iter(thread.triggers.iter().map(Turn::Heard).chain(thread.replies.iter().map(Turn::Said)));
    turns.sort_by_key(|turn| match turn {
        Turn::Heard(trigger) => Some(trigger.created_at),
        Turn::Said(post) => post.sent_at,
    });
    turns
}

pub async fn object(page: Page) -> Shown {
    let id: ObjectId = page.parameter()?;
    let (section, topics) = match id {
        ObjectId::Ticket(id) => return Ok(Redirect::to(&show::href(id)).into_response()),
        ObjectId::Trigger(_) => ("eval", "messages settings"),
        ObjectId::Thread(_) => ("tickets", "messages tickets"),
        ObjectId::Session(_) => ("tickets", "steps"),
        ObjectId::Machine(_) => ("machines", "health steps"),
        ObjectId::Memory(_) => ("memory", "settings"),
        ObjectId::Schedule(_) => ("schedules", "settings"),
    };
    let page = page.at(id).await?;
    render(ObjectPage {
        it: look_up(&page, id, page.paging(ROWS)?).await?,
        frame: page.frame(section, id, topics).await?,
    })
}

#[derive(Template)]
#[template(path = "search.html")]
struct SearchPage {
    frame: Frame,
    it: Found,
}

pub async fn search(page: Page) -> Shown {
    let Query(words): Query<Words> = page.query()?;
    if let Ok(id) = words.q.parse::<ObjectId>() {
        return Ok(Redirect::to(&show::href(id)).into_response());
    }
    let it = http::overview::search(page.app(), page.person(), Query(words)).await?.0;
    render(SearchPage { frame: page.frame("search", "Search", "").await?, it })
}

#[derive(Template)]
#[template(path = "usage.html")]
struct UsagePage {
    frame: Frame,
    it: Report,
}

pub async fn usage(page: Page) -> Shown {
    let it = http::overview::usage(page.app(), page.person(), page.query()?).await?.0;
    render(UsagePage { frame: page.frame("usage", "Usage", "tickets").await?, it })
}
