//! `brain eval`. The models here are scripted, so the scores say nothing of any real one.

use std::fs;

use manyhands_tests::{
    Output, Process, SampleRepo, binary, clean_command,
    model::{Api, ScriptedModel, Trouble, default_router, steps},
    until,
    world::fix_and_deliver,
};

use super::*;

/// Words of each starter request, and a command that meets it.
const SOLUTIONS: [(&str, &str); 7] = [
    ("last page", "sed -i 's|total // size|-(-total // size)|' shop/paging.py"),
    (
        "priority",
        r#"echo '    priority: str = "normal"' >>todo/model.py; echo --priority >>README.md
           sed -i 's/Item(row\["text"\])/Item(**row)/; s/{"text": item.text}/vars(item)/' todo/store.py
           sed -i 's/^commands.add_parser("add").*/add = commands.add_parser("add"); add.add_argument("text"); order = ["high", "normal", "low"]; add.add_argument("--priority", choices=order, default="normal")/
                   s/Item(args.text/&, args.priority/; s/in items:/in sorted(items, key=lambda it: order.index(it.priority)):/
                   s/print(/&"! " * (item.priority == "high") + /' todo/__main__.py"#,
    ),
    (
        "backup.sh",
        r#"echo 'mkdir -p "$2"; for f in "$1"/* "$1"/.*; do [ ! -f "$f" ] || cp "$f" "$2/${f##*/}.bak"; done' >backup.sh"#,
    ),
    ("refunded", "echo refunded Refunded >>statuses.txt; python3 generate.py; sed -i '3i- Add refunded.' CHANGES.md"),
    (
        "find_user",
        r#"sed -i 's/\bget_user\b/find_user/' users.py greet.py; sed -i 's/users, method/users, {"get_user": "find_user"}.get(method, method)/' rpc.py"#,
    ),
    ("unittest", "sed -i 's|return.*|return [cents // people + (n < cents % people) for n in range(people)]|' bill.py"),
    (
        "duplicates",
        r#"echo 'import collections; duplicates = lambda rows: [e for e, n in collections.Counter(r["email"].strip().lower() for r in rows).items() if e and n > 1]' >report.py"#,
    ),
];

async fn eval(model: &ScriptedModel, arguments: &[&str], cases: &str) -> Output {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("cases.toml"), cases).unwrap();
    let mut brain = clean_command(binary("brain"), home.path());
    let mut process =
        Process::spawn(brain.arg("eval").args(arguments).envs(model.env(Api::Chat)).current_dir(home.path()));
    // The deadline is for each case, and not for all of them.
    while process.is_running() {
        let said = process.stderr();
        until("a case to end", async || !process.is_running() || process.stderr() != said).await;
    }
    let output = process.exit().await;
    model.assert_refused_nothing();
    output
}

fn failures(report: &Value) -> Vec<(&str, &str)> {
    let runs = report["runs"].as_array().unwrap().iter();
    runs.filter_map(|run| Some((run["name"].as_str()?, run["failure"].as_str()?))).collect()
}

async fn worker_model(worker: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> ScriptedModel {
    ScriptedModel::start(manyhands_tests::model::with_worker(worker)).await
}

#[tokio::test]
async fn every_starter_work_case_passes_with_a_solution_and_hides_its_check() {
    let model = worker_model(|request| {
        let asked = &request.user_texts().next().unwrap().rsplit_once("Message trg_").unwrap().1;
        let (_, command) = SOLUTIONS.iter().find(|(words, _)| asked.contains(words)).unwrap();
        steps([Answer::bash(&format!("ls; {command}")), Answer::deliver("Solve it", "Solved."), done()])(request)
    })
    .await;
    let report = eval(&model, &["--only", "work", "--json", "--min", "100"], "").await.json();

    assert_eq!((failures(&report), &report["totals"][0]["passed"]), (Vec::new(), &json!(SOLUTIONS.len())));
    assert!(model.requests().iter().all(|request| !request.mentions("hidden")));
}

#[tokio::test]
async fn a_claim_of_success_fails_the_starter_work_cases() {
    let claim = || Answer::deliver("Solve it", "Solved.");
    let model = worker_model(steps([write("notes", "Solved."), claim(), claim(), done()])).await;
    // The slow case fails only when its check's minute is over.
    let cases = eval(&model, &["--starter", "work"], "").await.ok().replace("timeout 60", "timeout 1");
    let output = eval(&model, &["cases.toml", "--json", "--min", "1"], &cases).await;

    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!((output.code, failures(&report).len()), (Some(4), SOLUTIONS.len()));
    failures(&report).iter().for_each(|(_, why)| assert_says(why, "the hidden check failed"));
}

#[tokio::test]
async fn routing_is_judged_by_outcome_repository_and_ticket() {
    let model = ScriptedModel::start(|request| {
        let Some(card) = request.cards().pop() else { return Answer::text("Yes.") };
        let search = regex::Regex::new(r#"(tkt_[0-9]+) "Speed up"#).unwrap();
        match search.captures(request.first_user_text()) {
            _ if request.role == Role::Assessor => Answer::call("ignore", json!({"trigger": card.id, "reason": "no"})),
            Some(found) => Answer::call("stop_ticket", json!({"trigger": card.id, "ticket": found[1]})),
            None => Answer::call("open_ticket", json!({"trigger": card.id, "title": "Do it", "repo": "api"})),
        }
    })
    .await;
    let report = eval(&model, &["--only", "routing", "--json"], "").await.json();

    let (failed, total) = (failures(&report), &report["totals"][0]);
    let why = |name| failed.iter().find(|(other, _)| *other == name).map_or("", |(_, why)| *why);
    assert_eq!(["bug in a named repository", "calling a ticket off", "green build"].map(why), [""; 3]);
    assert_says(why("feature in a named repository"), "opened, but the wrong one: \"Do it\" in api");
    assert_says(why("calling off by description"), "stopped, but the wrong one");
    assert_says(why("bug in passing"), "expected would_accept, got ignored");
    let spent: usize = model.requests().iter().filter(|it| !it.tools.is_empty()).map(|it| it.bytes / 4 + 20).sum();
    assert_eq!(
        (&total["runs"], &total["passed"], &total["tokens"]),
        (&json!(41), &json!(41 - failed.len()), &json!(spent))
    );
}

#[tokio::test]
async fn a_team_s_own_repository_is_used_at_a_commit_and_left_untouched() {
    let repo = SampleRepo::create();
    let commit = repo.head("main");
    repo.push_files("The answer", &[("answer", "")]);
    let work = steps([vec![Answer::bash("git log --all --oneline")], fix_and_deliver()].concat());
    let model =
        ScriptedModel::start(move |it| if it.role == Role::Worker { work(it) } else { default_router(it) }).await;
    let cases = format!(
        "[[work]]\nname = 'sum'\nrepo = {:?}\ncommit = '{commit}'\nrequest = 'Fix it'\ncheck = 'sh test.sh'",
        repo.origin
    );
    let table = eval(&model, &["cases.toml", "--repeat", "2"], &cases).await.ok();

    assert!(
        table.lines().nth(1).unwrap().split_whitespace().take(5).eq(["work", "scripted-worker", "2", "2", "100.00"]),
        "{table}"
    );
    assert!(
        repo.pushed_branches().is_empty() && model.requests().iter().all(|request| !request.mentions("The answer"))
    );
}

#[tokio::test]
async fn a_model_that_does_not_answer_gets_no_score() {
    let model = ScriptedModel::start(|_| Answer::refuse(Trouble::NoCredit)).await;
    let output = eval(&model, &[], "").await;

    output.fails_with("does not answer, so nothing was measured");
    assert_eq!(output.stdout, "");
}
