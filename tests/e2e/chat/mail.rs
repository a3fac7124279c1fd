//! Mail, against Dovecot and Mailpit.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use manyhands_tests::{
    Proxy,
    mail::{AGENT, MailServers, NAME, Tls},
    text,
};

use super::*;

const VOUCHED: &str = "Authentication-Results: mx.ours.example; dmarc=pass header.from=team.example\n";
const NOW: Duration = Duration::ZERO;

/// From ada, with more headers before these.
fn letter(id: &str, more: &str, body: &str) -> String {
    format!(
        "{VOUCHED}{more}From: Ada <ada@team.example>\nTo: {AGENT}\nSubject: Paint\nMessage-ID: <{id}@team.example>\n\n{body}\n"
    )
}

async fn start(servers: &MailServers, builder: Builder) -> World {
    start_in(with_env(builder, servers.env())).await
}

async fn start_in(builder: Builder) -> World {
    let world = builder.start().await;
    world.apply_policy(PEOPLE).await;
    holds(&world, "cursors WHERE source = 'mail'").await;
    world
}

#[tokio::test]
async fn a_chain_is_a_thread_and_gets_the_whole_write_up() {
    let write_up = format!("{}\n.\n.hidden 完成 <b>", "A sentence of five words. ".repeat(60).trim());
    let summary = write_up.clone();
    let worker = move |request: &Request| match request.replies {
        0 => Answer::report("question", "Which one?"),
        _ => Answer::report("done", &summary),
    };
    let servers = MailServers::start(Tls::Start).await;
    let world = start(&servers, scripted(worker).with_hand()).await;
    let parts = format!(
        "--b\n\nPaint the shed.\n--b\nContent-Type: image/png; name=shed.png\nContent-Transfer-Encoding: base64\n\n{PNG}\n\
         --b\nContent-Disposition: attachment; filename=colours.txt\n\nochre or teal\n--b--"
    );
    servers
        .deliver(&letter("1", "Reply-To: eve@else.example\nContent-Type: multipart/mixed; boundary=b\n", &parts), NOW);
    let request = worker_reads(&world, "> Paint the shed.").await;
    assert!(request.images == [png()] && request.mentions("ochre or teal"), "{request}");

    let question = servers.await_sent(1).await.remove(0);
    let header = |mail: &Value, name: &str| text(&mail["Headers"][name][0]);
    let names = ["To", "Subject", "In-Reply-To", "Auto-Submitted"];
    assert_eq!(
        names.map(|name| header(&question, name)),
        ["<ada@team.example>", "Re: Paint", "<1@team.example>", "auto-replied"]
    );

    // This program names only the mail that it answers.
    let answering = format!("In-Reply-To: {}\n", header(&question, "Message-Id"));
    servers.deliver(&letter("2", &answering, "Teal.\n\nOn 4 Jan 2027, Manyhands wrote:\n> Which one?"), NOW);
    let result = servers.await_sent(2).await.remove(1);
    let words = text(&result["Text"]).replace("\r\n", "\n");
    assert!(words.starts_with("Written by Manyhands") && words.contains(&write_up), "{words}");
    assert!(text(&result["HTML"]).contains("完成 &lt;b&gt;") && header(&result, "In-Reply-To") == "<2@team.example>");
    assert_eq!(stored_texts(&world, 2).await, ["Paint\n\nPaint the shed.", "Teal."]);
    assert!(world.tickets().await.len() == 1 && !servers.any_is_marked_read());
}

#[tokio::test]
async fn forged_and_automatic_mail_is_not_answered_and_a_busy_server_is_tried_again() {
    let servers = MailServers::start(Tls::Implicit).await;
    let world = start(&servers, talking()).await;
    servers.refuse_with(Some(451)).await;
    let failed = "Authentication-Results: mx.ours.example; dmarc=fail header.from=team.example\n";
    for mail in [
        letter("1", "", "say unvouched").replace(VOUCHED, ""),
        letter("2", "", "say vouched for by a stranger").replace("mx.ours", "mx.else"),
        format!("{failed}{}", letter("3", "", "say forged")),
        letter("4", "Auto-Submitted: auto-replied\n", "say I am away"),
        letter("5", "List-Id: <all.team.example>\n", "say news"),
        letter("6", "", "say only in copy").replace("To:", "To: bo@team.example\nCc:"),
        "\u{0}no mail at all".into(),
        letter("7", "", "say hello"),
        letter("7", "", "say hello"),
    ] {
        servers.deliver(&mail, NOW);
    }
    assert!(health(&world, "mail", false).await["faults"].to_string().contains("451"));
    servers.refuse_with(None).await;
    outbox_is_empty(&world).await;
    let sent = servers.await_sent(1).await;
    assert!(sent.len() == 1 && text(&sent[0]["Text"]).contains("hello"), "{sent:?}");
    let heard = Vec::from_iter(stored(&world, 7).await.into_iter().filter(|(_, outcome)| outcome != "filtered"));
    assert_eq!(heard, [("Paint\n\nsay hello".into(), "answered".into())]);
    health(&world, "mail", true).await;
}

#[tokio::test]
async fn a_rule_reports_a_listed_robots_mail_to_people_and_never_to_the_robot() {
    let servers = MailServers::start(Tls::Implicit).await;
    let world = start(&servers, asking()).await;
    let rule = "[[rules]]\nname = 'alerts'\nsource = 'mail'\nscope = ['ci@team.example/*']\nwhen = 'Always.'";
    let bots = "[[bots]]\nsource = 'mail'\naccount = 'ci@team.example'";
    world.apply_policy(&format!("mode = 'auto'\n{PEOPLE}\n{bots}\n{rule}\nreport_to = 'ada@team.example'")).await;
    servers.deliver(&letter("1", "Auto-Submitted: auto-generated\n", "It failed.").replace("ada@", "ci@"), NOW);
    let question = servers.await_sent(1).await.remove(0);
    outbox_is_empty(&world).await;
    servers.deliver(&letter("2", &format!("References: <{}>\n", text(&question["MessageID"])), "finish"), NOW);
    world.stage("tkt_1", "done").await;
    assert!(servers.await_sent(3).await.iter().all(|mail| mail["To"][0]["Address"] == "ada@team.example"));
}

#[tokio::test]
async fn one_replica_holds_the_mailbox_and_neither_its_death_nor_new_uids_lose_or_repeat_mail() {
    let servers = MailServers::start(Tls::Implicit).await;
    servers.deliver(&letter("0", "", "say from before the set-up"), Duration::from_secs(3600));
    let mut world = start(&servers, talking()).await;
    let second = world.start_replica().await;
    let mut holder = world.switch_to(second);
    servers.deliver(&letter("1", "", "say one"), NOW);
    servers.await_sent(1).await;
    outbox_is_empty(&world).await;
    assert_eq!(servers.imap.accepted(), 1);

    holder.process.kill();
    servers.deliver(&letter("2", "", "say two"), NOW);
    servers.await_sent(2).await;
    assert_eq!(servers.imap.accepted(), 2);

    servers.imap.unplug();
    health(&world, "mail", false).await;
    servers.renumber().await;
    servers.deliver(&letter("3", "", "say three"), NOW);
    servers.imap.point_to(servers.imap_address);
    holds(&world, "cursors WHERE value->>'validity' = '77' AND value->>'next' = '5'").await;
    assert_eq!(stored_texts(&world, 3).await, ["one", "two", "three"].map(|word| format!("Paint\n\nsay {word}")));
    assert_eq!(servers.await_sent(3).await.len(), 3);
}

#[tokio::test]
async fn a_wrong_password_and_an_unknown_certificate_are_named() {
    let servers = MailServers::start(Tls::Start).await;
    for (variable, value) in [("BRAIN_CA_FILE", ""), ("BRAIN_MAIL_PASSWORD", "mistyped")] {
        let world = with_env(talking(), servers.env()).env(variable, value).start().await;
        let faults = health(&world, "mail", false).await["faults"].to_string();
        assert!(faults.contains(variable) && !faults.contains("mistyped"), "{faults}");
    }
}

/// Starts a brain whose environment is that of the servers, with some of it replaced.
async fn start_with(servers: &MailServers, replaced: Vec<(&'static str, String)>) -> World {
    start_in(with_env(talking(), [servers.env(), replaced].concat())).await
}

#[tokio::test]
async fn servers_with_neither_idle_nor_auth_plain_work_too() {
    let servers = MailServers::start(Tls::Implicit).await;
    let plainer = |line: String| Some(line.replace(" AUTH=PLAIN", "").replace(" PLAIN", "").replace(" IDLE", ""));
    let imap = Proxy::editing_lines_of(servers.imap_address, &servers.ca, plainer).await;
    let smtp = Proxy::editing_lines_of(servers.smtp, &servers.ca, plainer).await;
    let env = vec![
        ("BRAIN_MAIL_IMAP_URL", format!("imaps://{}", imap.address)),
        ("BRAIN_MAIL_SMTP_URL", format!("smtps://{}", smtp.address)),
        ("BRAIN_MAIL_POLL", "100ms".into()),
        ("BRAIN_MAIL_AUTHSERV_ID", "mx.ours.example;".into()),
    ];
    let _world = start_with(&servers, env).await;
    let has_sent = |front: &Proxy, command: &str| front.requests().iter().any(|line| line.starts_with(command));
    until("a poll", async || has_sent(&imap, "m NOOP")).await;
    servers.deliver(&letter("1", "", "say hello"), NOW);
    assert!(text(&servers.await_sent(1).await[0]["Text"]).contains("hello"));
    assert!(has_sent(&imap, "m LOGIN") && !has_sent(&imap, "m IDLE") && has_sent(&smtp, "AUTH LOGIN"));
}

#[tokio::test]
async fn starttls_goes_through_a_proxy_that_itself_speaks_tls() {
    let servers = MailServers::start(Tls::Start).await;
    let proxy = Proxy::tunnelling_to(servers.imap_address).await;
    let front = Proxy::ending_tls_for(proxy.address, &servers.ca).await;
    let env =
        vec![("BRAIN_MAIL_IMAP_URL", format!("imap://{NAME}")), ("HTTPS_PROXY", format!("https://{}", front.address))];
    let _world = start_with(&servers, env).await;
    servers.deliver(&letter("1", "", "say hello"), NOW);
    servers.await_sent(1).await;
    assert!(proxy.requests()[0].starts_with("CONNECT mail.test:143 "));
}

#[tokio::test]
async fn a_mail_that_may_have_arrived_is_sent_again_only_when_a_person_says_so() {
    let servers = MailServers::start(Tls::Implicit).await;
    // What becomes of the next confirmations, last first. With `250-` the reply never ends.
    let fates = Arc::new(Mutex::new(vec![Some("250-"), None, Some("451 Try later")]));
    let left = fates.clone();
    let edit = move |line: String| match line.contains("queued").then(|| left.lock().unwrap().pop()).flatten() {
        Some(fate) => fate.map(String::from),
        None => Some(line),
    };
    let smtp = Proxy::editing_lines_of(servers.smtp, &servers.ca, edit).await;
    let mut world = start_with(&servers, vec![("BRAIN_MAIL_SMTP_URL", format!("smtps://{}", smtp.address))]).await;
    let unconfirmed = "posts WHERE failed_at IS NOT NULL AND error LIKE '%did not confirm%'";

    // The refusal is tried again, and the lost answer is not. Mailpit has taken both.
    servers.deliver(&letter("1", "", "say hello"), NOW);
    holds(&world, unconfirmed).await;
    assert_eq!(servers.await_sent(2).await.len(), 2);

    // Nor is it when the replica dies while it waits for the answer.
    let sql = "SELECT id FROM posts WHERE failed_at IS NOT NULL";
    let post: i64 = sqlx::query_scalar(sql).fetch_one(&world.db.pool).await.unwrap();
    world.post(&format!("/api/posts/{post}/retry"), json!({})).await;
    until("the third try", async || fates.lock().unwrap().is_empty()).await;
    world.restart_brain().await;
    holds(&world, unconfirmed).await;
    let sent = servers.await_sent(3).await;
    assert!(sent.len() == 3 && sent.iter().all(|mail| mail["MessageID"] == sent[0]["MessageID"]), "{sent:?}");
}
