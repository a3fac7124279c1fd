//! What people and CI do on the fake, and the changes that both they and the API make.

use chrono::{SecondsFormat, Utc};
use serde_json::{Value, json};

use super::{FakeGitHub, Hook, REPO, State};
use crate::{clean_command, text};

pub(super) fn now() -> String {
    Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true)
}

pub(super) fn user(login: &str) -> Value {
    json!({"login": login, "type": if login.ends_with("[bot]") { "Bot" } else { "User" }})
}

impl State {
    pub(super) fn repository(&self) -> Value {
        json!({"full_name": "Acme/calc", "private": !self.is_public, "default_branch": "main"})
    }

    pub(super) fn git(&self, args: &[&str]) -> Option<String> {
        let output = clean_command("git", &self.origin).args(args).output().expect("git is installed");
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
    }

    pub(super) fn tip(&self, branch: &str) -> Option<String> {
        let loose = std::fs::read_to_string(self.origin.join("refs/heads").join(branch)).ok();
        loose.map(|commit| commit.trim().into())
    }

    pub fn issue(&mut self, number: i64) -> &mut Value {
        &mut self.issues[number as usize - 1]
    }

    /// The fields that all messages have. `on` is the fake's own, and says which issue it belongs to.
    pub(super) fn message(&mut self, on: i64, login: &str, body: &Value) -> Value {
        self.last_id += 1;
        if let Some(issue) = self.issues.get_mut(on as usize - 1) {
            issue["updated_at"] = now().into();
        }
        let (id, url) = (self.last_id, format!("{}/{REPO}/issues/{on}", self.url));
        json!({"id": id, "node_id": format!("N{id}"), "on": on, "user": user(login), "body": body,
               "html_url": url, "created_at": now(), "updated_at": now()})
    }

    pub(super) fn open(&mut self, login: &str, title: &str, body: &Value, branch: Option<&str>) -> Value {
        let number = self.issues.len() as i64 + 1;
        let mut issue = self.message(number, login, body);
        (issue["number"], issue["title"], issue["state"]) = (number.into(), title.into(), "open".into());
        if let Some(branch) = branch {
            let side = |branch| json!({"ref": branch, "sha": self.tip(branch), "repo": self.repository()});
            (issue["head"], issue["base"], issue["pull_request"]) = (side(branch), side("main"), json!({}));
            (issue["html_url"], issue["draft"]) = (format!("{}/{REPO}/pull/{number}", self.url).into(), false.into());
        }
        self.issues.push(issue.clone());
        issue
    }

    pub(super) fn add_comment(&mut self, number: i64, login: &str, body: &Value) -> Value {
        let comment = self.message(number, login, body);
        self.comments.push(comment.clone());
        comment
    }

    pub(super) fn add_review(&mut self, number: i64, login: &str, state: &str, body: &Value) -> Value {
        let mut review = self.message(number, login, body);
        let fields = review.as_object_mut().expect("an object");
        fields.retain(|name, _| !name.ends_with("_at"));
        fields.extend([("submitted_at".into(), now().into()), ("state".into(), state.to_uppercase().into())]);
        self.reviews.push(review.clone());
        review
    }

    pub(super) fn add_inline(&mut self, review: &Value, body: &Value, line: i64, reply_to: Option<i64>) -> Value {
        let mut comment = self.message(review["on"].as_i64().expect("a number"), &text(&review["user"]["login"]), body);
        let more = json!({"pull_request_review_id": review["id"], "path": "calc.sh", "line": line, "original_line": line,
                          "diff_hunk": "@@ -1 +1 @@\n+add() {", "in_reply_to_id": reply_to});
        comment.as_object_mut().expect("an object").extend(more.as_object().cloned().expect("an object"));
        self.inline.push(comment.clone());
        comment
    }

    fn hook(&mut self, event: &'static str, action: &str, login: &str, number: i64, more: Value) -> Hook {
        let mut payload = more;
        (payload["action"], payload["sender"], payload["repository"]) = (action.into(), user(login), self.repository());
        if number > 0 {
            payload[if event.starts_with("pull_request") { "pull_request" } else { "issue" }] =
                self.issue(number).clone();
        }
        Hook { event, payload }
    }
}

impl Hook {
    /// The id of the comment that it brings.
    pub fn comment(&self) -> i64 {
        self.payload["comment"]["id"].as_i64().expect("it brings a comment")
    }
}

impl FakeGitHub {
    /// Numbers count from 1.
    pub fn open_issue(&self, login: &str, title: &str, body: &str) -> Hook {
        let mut state = self.state();
        let number = state.open(login, title, &body.into(), None)["on"].as_i64().expect("a number");
        state.hook("issues", "opened", login, number, json!({}))
    }

    pub fn open_pull(&self, login: &str, branch: &str) -> Hook {
        let mut state = self.state();
        let number = state.open(login, "My change", &Value::Null, Some(branch))["on"].as_i64().expect("a number");
        state.hook("pull_request", "opened", login, number, json!({}))
    }

    pub fn comment(&self, number: i64, login: &str, body: &str) -> Hook {
        let mut state = self.state();
        let comment = state.add_comment(number, login, &body.into());
        state.hook("issue_comment", "created", login, number, json!({"comment": comment}))
    }

    /// The webhook for a comment that is there already.
    pub fn echo(&self, comment: &Value) -> Hook {
        let (login, number) = (text(&comment["user"]["login"]), comment["on"].as_i64().expect("a number"));
        self.state().hook("issue_comment", "created", &login, number, json!({"comment": comment}))
    }

    /// Of a comment, an inline comment or a review's summary.
    pub fn edit(&self, id: i64, login: &str, body: &str) -> Hook {
        let state = &mut *self.state();
        let kinds = [
            ("issue_comment", "comment", &mut state.comments),
            ("pull_request_review_comment", "comment", &mut state.inline),
            ("pull_request_review", "review", &mut state.reviews),
        ];
        let found = kinds
            .into_iter()
            .find_map(|(event, field, all)| Some((event, field, all.iter_mut().find(|it| it["id"] == id)?)));
        let (event, field, message) = found.expect("such a message");
        let before = std::mem::replace(&mut message["body"], body.into());
        message["editor"] = user(login);
        // An edit takes a person more than a moment. A review has no such time.
        let later = (Utc::now() + chrono::Duration::seconds(3)).to_rfc3339_opts(SecondsFormat::Secs, true);
        if field == "comment" {
            message["updated_at"] = later.clone().into();
        }
        let (message, number) = (message.clone(), message["on"].as_i64().expect("a number"));
        if field == "comment" {
            state.issue(number)["updated_at"] = later.into();
        }
        state.hook(event, "edited", login, number, json!({field: message, "changes": {"body": {"from": before}}}))
    }

    pub fn retitle(&self, number: i64, login: &str, title: &str) {
        let mut state = self.state();
        let id = state.message(number, login, &Value::Null)["id"].take();
        state
            .events
            .push(json!({"id": id, "on": number, "event": "renamed", "created_at": now(), "actor": user(login)}));
        state.issue(number)["title"] = title.into();
    }

    pub fn delete(&self, id: i64, login: &str) -> Hook {
        let mut state = self.state();
        let place = state.comments.iter().position(|it| it["id"] == id).expect("such a comment");
        let comment = state.comments.remove(place);
        state.hook(
            "issue_comment",
            "deleted",
            login,
            comment["on"].as_i64().expect("a number"),
            json!({"comment": comment}),
        )
    }

    /// `action` is `labeled` or `assigned`, and `name` the label or the assignee.
    pub fn hand_over(&self, number: i64, login: &str, action: &str, name: &str) -> Hook {
        let mut state = self.state();
        let id = state.message(number, login, &Value::Null)["id"].take();
        let mut event = json!({"id": id, "on": number, "event": action, "created_at": now(), "actor": user(login)});
        if action == "labeled" {
            event["label"] = json!({"name": name});
        } else {
            (event["actor"], event["assignee"], event["assigner"]) = (user(name), user(name), user(login));
        }
        state.events.push(event);
        state.hook("issues", action, login, number, json!({}))
    }

    /// A webhook for each inline comment, given as its line and text, and then one for the review.
    pub fn review(&self, number: i64, login: &str, verdict: &str, body: &str, inline: &[(i64, &str)]) -> Vec<Hook> {
        let mut state = self.state();
        let mut review = state.add_review(number, login, verdict, &body.into());
        let mut hooks = Vec::new();
        for (line, words) in inline {
            let comment = state.add_inline(&review, &(*words).into(), *line, None);
            hooks.push(state.hook(
                "pull_request_review_comment",
                "created",
                login,
                number,
                json!({"comment": comment}),
            ));
        }
        review["state"] = verdict.into();
        review["body"] = Some(body).filter(|body| !body.is_empty()).into();
        hooks.push(state.hook("pull_request_review", "submitted", login, number, json!({"review": review})));
        hooks
    }

    pub fn reply(&self, number: i64, login: &str, to: i64, body: &str) -> Hook {
        let mut state = self.state();
        let review = state.add_review(number, login, "commented", &"".into());
        let comment = state.add_inline(&review, &body.into(), 1, Some(to));
        state.hook("pull_request_review_comment", "created", login, number, json!({"comment": comment}))
    }

    /// A job of GitHub Actions that has ended, with this log.
    pub fn check(&self, commit: &str, conclusion: &str, log: &str) -> Hook {
        let mut state = self.state();
        state.last_id += 1;
        let id = state.last_id;
        let run = json!({"id": id, "name": "test", "head_sha": commit, "status": "completed", "conclusion": conclusion,
                         "completed_at": now(), "app": {"slug": "github-actions"}, "check_suite": {"id": id},
                         "output": {"title": null, "summary": null, "annotations_count": 1}, "pull_requests": []});
        state.files.insert(format!("/logs/{id}"), log.into());
        state.checks.push(run.clone());
        let workflow = json!({"id": id + 10_000, "name": "CI", "head_sha": commit, "status": "completed",
                              "conclusion": conclusion, "updated_at": now(), "check_suite_id": id});
        state.workflow_runs.push(workflow);
        state.hook("check_run", "completed", "ci", 0, json!({"check_run": run}))
    }

    /// A workflow that fails before it has any job.
    pub fn break_workflow(&self, commit: &str) -> Hook {
        let mut state = self.state();
        state.last_id += 1;
        let run = json!({"id": state.last_id, "name": "Broken", "head_sha": commit, "status": "completed",
                         "conclusion": "startup_failure", "updated_at": now(), "check_suite_id": state.last_id});
        state.workflow_runs.push(run.clone());
        state.hook("workflow_run", "completed", "ci", 0, json!({"workflow_run": run}))
    }

    pub fn status(&self, commit: &str, outcome: &str) -> Hook {
        let mut state = self.state();
        state.last_id += 1;
        let status = json!({"id": state.last_id, "head_sha": commit, "context": "buildbot", "state": outcome,
                            "description": "2 tests failed", "updated_at": now()});
        state.statuses.retain(|old| old["head_sha"] != commit);
        state.statuses.push(status);
        let more = json!({"id": state.last_id, "sha": commit, "state": outcome});
        state.hook("status", "", "ci", 0, more)
    }

    /// `action` is `merged`, `closed`, `reopened` or `synchronize`.
    pub fn change_pull(&self, number: i64, action: &str) -> Hook {
        let mut state = self.state();
        let id = state.message(number, "ada", &Value::Null)["id"].take();
        let pull = state.issue(number);
        pull["state"] = if matches!(action, "merged" | "closed") { "closed" } else { "open" }.into();
        pull["merged_at"] = (action == "merged").then(now).into();
        state.hook("pull_request", &action.replace("merged", "closed"), "ada", number, json!({"after": id}))
    }
}
