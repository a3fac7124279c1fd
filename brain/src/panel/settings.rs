//! The pages on which a team tunes and keeps its brain.

use askama::Template;

use super::{
    diff,
    page::{Frame, Page, Shown, render},
    show,
};
use crate::{
    http::{
        self, Failure,
        admin::Machines,
        extract::{Body, Id, Paging, Query},
        keeping::{Memories, Schedules},
        people::{Audit, People},
        policy::{Decisions, Rules, Trial},
        sources::{FailedPosts, Sources},
        texts::{Draft, History},
    },
    policy::{Access, Mode, replay::Replay},
    states::Disposition,
    store::replicas,
    texts::{Kind, Version},
};

const ROWS: i64 = 50;

/// Declares a page's template over the frame and these fields.
macro_rules! page {
    ($name:ident, $path:literal, $($field:ident: $kind:ty),*) => {
        #[derive(Template)]
        #[template(path = $path)]
        struct $name {
            frame: Frame,
            $($field: $kind),*
        }
    };
}

async fn in_force(page: &Page, kind: Kind) -> Result<Version, Failure> {
    Ok(http::texts::show(page.app(), page.person(), Id(kind), Query(http::texts::Which { version: None })).await?.0)
}

async fn machines_of(page: &Page) -> Result<Machines, Failure> {
    Ok(http::admin::machines(page.app(), page.person(), Query(Paging { before: None, limit: None })).await?.0)
}

page!(EvalPage, "eval.html", it: Decisions, scores: Rules, mode: Mode, policy: Version, repos: Vec<String>);

pub async fn eval(page: Page) -> Shown {
    let policy = page.caller.policy(&page.brain, &mut *page.brain.db.conn().await?).await?;
    let mut repos = Vec::from_iter(machines_of(&page).await?.machines.into_iter().flat_map(|machine| machine.repos));
    repos.retain(|repo| policy.permits(None, repo));
    repos.sort();
    repos.dedup();
    render(EvalPage {
        it: http::policy::decisions(page.app(), page.person(), page.paging(ROWS)?, page.query()?).await?.0,
        scores: http::policy::rules(page.app(), page.person()).await?.0,
        mode: policy.mode,
        policy: in_force(&page, Kind::Policy).await?,
        frame: page.frame("eval", "Eval", "messages settings").await?,
        repos,
    })
}

#[derive(Template)]
#[template(path = "trial.html")]
struct TrialResult {
    it: Replay,
}

/// This and `check` answer with a part of a page, and fail as the API does.
pub async fn trial(page: Page, trial: Body<Trial>) -> Result<Shown, Failure> {
    Ok(render(TrialResult { it: http::policy::replay(page.app(), page.operator()?, trial).await?.0 }))
}

#[derive(Template)]
#[template(path = "checked.html")]
struct CheckResult {
    patch: String,
}

pub async fn check(page: Page, draft: Body<Draft>) -> Result<Shown, Failure> {
    let checked = http::texts::check(page.app(), page.operator()?, Id(page.parameter()?), draft).await?.0;
    Ok(render(CheckResult { patch: checked.patch }))
}

page!(TextPage, "text.html", kind: Kind, it: Version, newest: i32, history: History);

pub async fn text(page: Page) -> Shown {
    let kind = page.parameter()?;
    render(TextPage {
        it: http::texts::show(page.app(), page.person(), Id(kind), page.query()?).await?.0,
        newest: in_force(&page, kind).await?.version,
        history: http::texts::history(page.app(), page.person(), Id(kind), page.paging(10)?).await?.0,
        // It is never fetched again unasked: that would hide from its editor that somebody else has applied a version.
        frame: page.frame("policy", show::words(kind.name()), "").await?,
        kind,
    })
}

page!(MachinesPage, "machines.html", it: Machines, paused: bool);

pub async fn machines(page: Page) -> Shown {
    let paused = replicas::is_paused(&mut *page.brain.db.conn().await?).await?;
    let it = http::admin::machines(page.app(), page.person(), page.paging(4 * ROWS)?).await?.0;
    render(MachinesPage { frame: page.frame("machines", "Machines", "health steps settings").await?, it, paused })
}

page!(SourcesPage, "sources.html", it: Option<Sources>, failed: FailedPosts, filtered: Decisions);

pub async fn sources(page: Page) -> Shown {
    let (latest, filtered) = (Paging { before: None, limit: Some(10) }, Some(Disposition::Filtered));
    let filtered = Query(http::policy::Which { outcome: filtered });
    render(SourcesPage {
        it: match page.caller.clone().unscoped() {
            Ok(operator) => Some(http::sources::health(page.app(), operator).await?.0),
            Err(_) => None,
        },
        failed: http::sources::failed_posts(page.app(), page.operator()?, page.paging(20)?).await?.0,
        filtered: http::policy::decisions(page.app(), page.person(), Query(latest), filtered).await?.0,
        frame: page.frame("sources", "Sources", "health messages settings").await?,
    })
}

page!(MemoryPage, "memory.html", it: Memories);

pub async fn memory(page: Page) -> Shown {
    let it = http::keeping::memories(page.app(), page.person(), page.paging(ROWS)?).await?.0;
    render(MemoryPage { frame: page.frame("memory", "Memory", "messages settings").await?, it })
}

page!(SchedulesPage, "schedules.html", it: Schedules);

pub async fn schedules(page: Page) -> Shown {
    let it = http::keeping::schedules(page.app(), page.person(), page.paging(ROWS)?).await?.0;
    render(SchedulesPage { frame: page.frame("schedules", "Schedules", "messages settings").await?, it })
}

page!(PeoplePage, "people.html", it: People);

pub async fn people(page: Page) -> Shown {
    let it = http::people::list(page.app(), page.operator()?, page.paging(4 * ROWS)?).await?.0;
    render(PeoplePage { frame: page.frame("people", "People", "settings").await?, it })
}

page!(AuditPage, "audit.html", it: Audit);

pub async fn audit(page: Page) -> Shown {
    let it = http::people::audit(page.app(), page.operator()?, page.paging(ROWS)?).await?.0;
    render(AuditPage { frame: page.frame("audit", "Audit log", "settings").await?, it })
}
