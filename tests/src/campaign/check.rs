//! The checker. It goes by the database, the hands' files, the remote and what the chat and the model have seen.

use std::{
    collections::{HashMap, HashSet},
    fmt, fs,
};

use serde_json::Value;

use super::{
    Campaign,
    work::{COMMANDS, request_text},
};
use crate::{Database, repo::git};

#[derive(Debug)]
pub struct Violation {
    pub promise: &'static str,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.promise, self.detail)
    }
}

async fn texts(db: &Database, sql: &'static str) -> Vec<String> {
    sqlx::query_scalar(sql).fetch_all(&db.pool).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

fn repeated<T: Clone + Eq + std::hash::Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| !seen.insert(item.clone())).collect()
}

pub async fn stuck(db: &Database) -> Vec<String> {
    texts(
        db,
        "SELECT format('tkt_%s is %s: %s', id, stage, coalesce(note, summary)) FROM tickets WHERE stage <> 'done'
         UNION ALL SELECT format('trg_%s is %s', trigger_id, outcome) FROM decisions
                   WHERE outcome IN ('received', 'with_router', 'with_assessor', 'with_worker', 'undecided')
         UNION ALL SELECT format('ses_%s is still to run', id) FROM sessions WHERE runnable_at IS NOT NULL OR holder IS NOT NULL
         UNION ALL SELECT format('job_%s of tkt_%s runs', seq, ticket_id) FROM jobs WHERE running
         UNION ALL SELECT format('the halt of tkt_%s is not confirmed', ticket_id) FROM assignments WHERE halt_pending
         UNION ALL SELECT format('post %s is not sent: %s', id, error) FROM posts WHERE sent_at IS NULL AND is_reply(purpose)
         UNION ALL SELECT format('mch_%s is offline', id) FROM machines WHERE NOT is_alive(replica_id)",
    )
    .await
}

impl Campaign {
    /// The replicas' and the hands' logs, for a campaign that has failed.
    pub fn logs(&self) -> String {
        self.seats.iter().map(|seat| seat.log()).chain(self.world.hands.iter().map(|hand| hand.log())).collect()
    }

    pub async fn check(&self) -> Vec<Violation> {
        let (transcripts, finished) = self.transcripts().await;
        let all = [
            ("no acknowledged trigger is lost", self.lost().await),
            ("no command starts twice", self.started_twice()),
            ("no finished command is lost", self.undelivered(&finished).await),
            ("no trigger or ticket is duplicated", self.duplicates().await),
            ("each result is posted once", self.posts().await),
            ("every transcript is valid", transcripts),
            ("nothing is stuck", stuck(&self.world.db).await),
        ];
        let violations =
            |(promise, details): (_, Vec<_>)| details.into_iter().map(move |detail| Violation { promise, detail });
        all.into_iter().flat_map(violations).collect()
    }

    /// Each must have reached a Worker's log.
    async fn lost(&self) -> Vec<String> {
        let sql = "SELECT t.id, t.text FROM triggers t JOIN inputs i ON i.trigger_id = t.id
                   JOIN sessions s ON s.ticket_id = i.ticket_id WHERE EXISTS (
                       SELECT FROM entries WHERE session_id = s.id AND strpos(body, 'Message trg_' || t.id || ' ') > 0)";
        let read: Vec<(i64, String)> = sqlx::query_as(sql).fetch_all(&self.world.db.pool).await.expect("a valid query");
        let lost = self.acknowledged.iter().filter(|sent| {
            !read.iter().any(|(id, text)| text.ends_with(&sent.text) && sent.trigger.is_none_or(|given| given == *id))
        });
        lost.map(|sent| format!("no Worker has read `{}`", sent.text)).collect()
    }

    fn started_twice(&self) -> Vec<String> {
        let workspaces = self.world.hands.iter().flat_map(|hand| fs::read_dir(hand.hand_home().join("workspaces")));
        let files = workspaces.flatten().flatten().flat_map(|it| fs::read_to_string(it.path().join("clone/runs")));
        let lines = Vec::from_iter(files).concat();
        let none = lines.is_empty().then(|| "no workspace shows any command, so nothing could be checked".into());
        repeated(lines.lines()).iter().map(|line| format!("command {line} ran again")).chain(none).collect()
    }

    /// What a Worker was told had run is on its pushed branch.
    async fn undelivered(&self, finished: &HashMap<i64, Vec<String>>) -> Vec<String> {
        let sql = "SELECT s.id, a.branch, a.commit FROM sessions s JOIN assignments a USING (ticket_id) WHERE commit IS NOT NULL";
        let pushed: Vec<(i64, String, String)> =
            sqlx::query_as(sql).fetch_all(&self.world.db.pool).await.expect("valid");
        let (repo, mut problems) = (self.world.repo(), Vec::new());
        for (session, branch, commit) in &pushed {
            let runs = git(&repo.origin, &["show", "--format=", "--unified=0", &format!("main..{branch}")]);
            let missing = finished
                .get(session)
                .into_iter()
                .flatten()
                .filter(|line| !runs.lines().any(|it| it == format!("+{line}")));
            problems.extend(missing.map(|line| format!("command {line} is not on {branch}")));
            problems.extend((repo.head(branch) != *commit).then(|| format!("{branch} is not at {commit}")));
        }
        let branches = repo.pushed_branches().len();
        let tickets = self.plan.tickets;
        problems.extend(
            (branches != tickets || pushed.len() != tickets)
                .then(|| format!("{branches} branches, {} on record", pushed.len())),
        );
        problems
    }

    async fn duplicates(&self) -> Vec<String> {
        let triggers = texts(&self.world.db, "SELECT text FROM triggers WHERE sender <> 'ourselves'").await;
        let asked = texts(&self.world.db, "SELECT g.text FROM tickets t JOIN triggers g ON g.id = t.trigger_id").await;
        let counts = (0..self.plan.tickets).map(request_text).filter_map(|request| {
            let count = asked.iter().filter(|text| text.ends_with(&request)).count();
            (count != 1).then(|| format!("`{request}` has {count} tickets"))
        });
        let strays = (asked.len() > self.plan.tickets).then(|| format!("there are {} tickets", asked.len()));
        repeated(triggers).iter().map(|text| format!("`{text}` is stored twice")).chain(counts).chain(strays).collect()
    }

    /// Every report has words of its own.
    async fn posts(&self) -> Vec<String> {
        let sql = "SELECT text FROM posts p JOIN threads h ON h.id = p.thread_id WHERE source = 'api' AND sent_at IS NOT NULL";
        let in_chat = self.chat.posts().into_iter().map(|post| post.text);
        let mut posts = Vec::from_iter(texts(&self.world.db, sql).await.into_iter().chain(in_chat));
        posts.retain(|text| text.contains("Counted for"));
        let unheard = (0..self.plan.tickets)
            .filter(|number| !posts.iter().any(|text| text.contains(&format!("for {number} in"))));
        let unheard = Vec::from_iter(unheard.map(|number| format!("request {number} has no result")));
        repeated(&posts).iter().map(|text| format!("`{text}` was posted again")).chain(unheard).collect()
    }

    /// The model has checked each request against the one before. This checks what is stored, and also returns the
    /// commands that each session saw end well.
    async fn transcripts(&self) -> (Vec<String>, HashMap<i64, Vec<String>>) {
        let sql = "SELECT session_id, seq, body FROM entries ORDER BY session_id, seq";
        let rows: Vec<(i64, i32, String)> = sqlx::query_as(sql).fetch_all(&self.world.db.pool).await.expect("valid");
        let (mut problems, mut finished) = (self.world.model.refusals(), HashMap::<_, Vec<_>>::new());
        for log in rows.chunk_by(|a, b| a.0 == b.0) {
            let (session, mut open) = (log[0].0, Vec::<Value>::new());
            for (position, (_, seq, body)) in log.iter().enumerate() {
                let entry: Value = serde_json::from_str(body).expect("an entry is JSON");
                let is_result = entry.get("result").is_some();
                if *seq as usize != position || is_result == open.is_empty() {
                    problems.push(format!("ses_{session} has a gap, or a call without its one result, at entry {seq}"));
                    break;
                }
                if let Some(calls) = entry["reply"]["reply"]["calls"].as_array() {
                    open = calls.iter().rev().cloned().collect();
                } else if let Some(call) = open.pop() {
                    let arguments = crate::text(&call["arguments"]);
                    let line = arguments.split_once("echo ").and_then(|(_, rest)| rest.split_once(" >> runs"));
                    let has_ended_well = crate::text(&entry["result"]["text"]).contains("exit code 0");
                    finished
                        .entry(session)
                        .or_default()
                        .extend(line.filter(|_| has_ended_well).map(|(line, _)| line.to_owned()));
                }
            }
            problems.extend((!open.is_empty()).then(|| format!("ses_{session} ends with a call that has no result")));
        }
        let seen: usize = finished.values().map(Vec::len).sum();
        problems.extend(
            (seen < self.plan.tickets * COMMANDS / 4).then(|| format!("only {seen} commands were seen to end")),
        );
        (problems, finished)
    }
}
