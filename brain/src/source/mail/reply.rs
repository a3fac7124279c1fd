//! Writes a post as a mail to one person.

use anyhow::Context;
use mail_builder::{MessageBuilder, headers::raw::Raw};
use serde::{Deserialize, Serialize};

use super::{Mail, address, domain, inbox, smtp::Smtp};
use crate::{
    source::{Fault, Outgoing, Port, Source, markdown},
    store::{chats, tickets, triggers},
    text::headline,
};

/// A trigger's address.
#[derive(Serialize, Deserialize)]
pub struct ReturnAddress {
    pub to: String,
    pub subject: String,
    /// The last is the mail's own id.
    pub references: Vec<String>,
}

impl Mail {
    pub(super) async fn reply(&self, port: &Port, post: &Outgoing) -> Result<String, Fault> {
        let own = &self.identity.addresses[0];
        let id = format!("{}@{}", post.marker, domain(own));
        let ReturnAddress { to, subject, references } = destination(port, post).await?;
        let to = post.mention.as_deref().and_then(address).unwrap_or(to);
        let link = post.link(port).map(|link| format!("\n\n<{link}>")).unwrap_or_default();
        let pull_request = post.pull_request.as_ref().map(|url| format!("\n\n<{url}>"));
        let work = pull_request.or(post.branch.as_ref().map(|branch| format!("\n\nBranch: `{branch}`")));
        let text = format!("{}{}{link}\n", post.text, work.unwrap_or_default());

        let mut mail = MessageBuilder::new()
            .from(("Manyhands", &**own))
            .to(&*to)
            .subject(subject)
            .message_id(&*id)
            .header("Auto-Submitted", Raw::new(if references.is_empty() { "auto-generated" } else { "auto-replied" }))
            .header("X-Auto-Response-Suppress", Raw::new("All"))
            .text_body(&text)
            .html_body(markdown::to_html(&text));
        if let Some(parent) = references.last() {
            mail = mail.in_reply_to(parent.clone()).references(references.clone());
        }
        let mail = mail.write_to_string().context("the mail cannot be written")?;

        // The answer can come before SMTP has confirmed.
        inbox::remember(port, &id, &self.thread_opened(post, &id).unwrap_or(post.thread_key.clone())).await?;
        let mut smtp = Smtp::open(&self.dialer, &self.smtp, domain(own)).await?;
        smtp.offer(own, &to, &mail).await?;
        hand_over(smtp, port, post).await.map(|()| id)
    }
}

/// SMTP cannot be asked whether it has a mail, so the last step is put on record first, and taken once.
async fn hand_over(smtp: Smtp, port: &Port, post: &Outgoing) -> Result<(), Fault> {
    let db = &port.brain.db;
    if !chats::set_handed_over(&mut *db.conn().await?, post.id, true).await? {
        return Err(unconfirmed());
    }
    let answer = smtp.hand_over().await.ok_or_else(unconfirmed)?;
    if answer.is_err() {
        chats::set_handed_over(&mut *db.conn().await?, post.id, false).await?;
    }
    answer
}

/// Fails if an earlier try may have been delivered.
pub async fn ensure_unsent(port: &Port, post: &Outgoing) -> Result<(), Fault> {
    let may_be_delivered = chats::is_handed_over(&mut *port.brain.db.conn().await?, post.id).await?;
    if may_be_delivered { Err(unconfirmed()) } else { Ok(()) }
}

fn unconfirmed() -> Fault {
    let why = "the SMTP server was given the whole mail and did not confirm it. It has probably arrived, and is not \
               sent again; if it has not, retry this post";
    Fault::Final(why.into())
}

/// The address that a rule names; or the author of the mail that is answered; or the chain's last listed person.
async fn destination(port: &Port, post: &Outgoing) -> Result<ReturnAddress, Fault> {
    const LOOK_BACK: i64 = 100;
    let mut conn = port.brain.db.conn().await?;
    if let Some(to) = address(&post.thread_key) {
        let title = tickets::get_all(&mut conn, post.ticket.as_slice()).await?.pop().map(|ticket| ticket.title);
        let subject = headline(&title.unwrap_or("From Manyhands".into()), 200);
        return Ok(ReturnAddress { to, subject, references: Vec::new() });
    }
    let stored = match &post.address {
        Some(address) => Some(address.clone()),
        None => {
            let earlier = triggers::in_thread(&mut conn, post.thread, i64::MAX, LOOK_BACK).await?;
            earlier.into_iter().rev().filter(|trigger| trigger.person.is_some()).find_map(|trigger| trigger.address)
        }
    };
    let nobody = "automatic and unverified mail is never answered; give its rule a `report_to`";
    let mut answered: ReturnAddress = serde_json::from_str(&stored.ok_or(Fault::Final(nobody.into()))?)?;
    if !answered.subject.to_lowercase().starts_with("re:") {
        answered.subject.insert_str(0, "Re: ");
    }
    Ok(answered)
}
