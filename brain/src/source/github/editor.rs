//! An edit is its editor's. A webhook names the editor. After a poll GitHub can be asked, and Gitea cannot.

use super::{
    GitHub, access,
    api::{Repo, unless_refused},
    said::About,
    wire::User,
};
use crate::{
    outbox,
    source::{DELETED, EDITED, Fault, Port},
    store::{tickets, triggers::Trigger},
};

/// The account of a polled text that may have been edited, until its editor is known. No login has a space, so
/// whatever fails on the way, the text cannot pass for its author's.
pub const UNKNOWN: &str = "an unknown editor";

const ASK_AGAIN: &str = "This was changed after it was written, and I cannot tell that the words are its author's. I have \
                         taken no instruction from it. Please say it again in a new comment.";

/// Who last changed a text. None if the service does not say, and an inner None if nobody has.
pub async fn of(api: Repo<'_>, node: Option<&str>) -> Result<Option<Option<User>>, Fault> {
    const EDITOR: &str = "query($id: ID!) { node(id: $id) { ... on Comment { editor { login __typename } } } }";
    let Some(node) = node else { return Ok(None) };
    let Some(mut answer) = unless_refused(api.graphql(EDITOR, node).await)? else { return Ok(None) };
    let editor: Option<User> = serde_json::from_value(answer["node"]["editor"].take())?;
    Ok(Some(editor.map(User::with_whole_login)))
}

pub enum Standing {
    /// It is the word of the trigger's account.
    Theirs,
    /// It goes on as a stranger's.
    Nobodys,
    Void(String),
}

/// Gives the trigger the account of whoever answers for its text.
pub async fn settle(
    github: &GitHub,
    port: &Port,
    api: Repo<'_>,
    about: &About,
    trigger: &mut Trigger,
) -> Result<Standing, Fault> {
    if trigger.account == UNKNOWN {
        let editor = match of(api, about.node.as_deref()).await? {
            None => return ask_again(github, port, api, about, trigger).await.map(|()| Standing::Nobodys),
            Some(None) if trigger.revises.is_some() => return Ok(Standing::Void("nobody has edited its text".into())),
            Some(editor) => editor.unwrap_or(about.author.clone()),
        };
        // With no earlier text to compare, a mention cannot be laid to the editor.
        if trigger.revises.is_none() && !about.author.is(&editor.login) {
            ask_again(github, port, api, about, trigger).await?;
            trigger.addressed = false;
        }
        (trigger.sender, trigger.account) = (editor.sender(), editor.login);
    }
    // Tidying somebody's words does not lend them the editor's authority.
    if about.author.is(&trigger.account) || trigger.event == DELETED || trigger.addressed {
        return Ok(Standing::Theirs);
    }
    Ok(Standing::Void(format!("{} edited what {} wrote, and added no mention", trigger.account, about.author.login)))
}

/// If the text would have set the agent to work as its author's, they hear that it has not.
async fn ask_again(github: &GitHub, port: &Port, api: Repo<'_>, about: &About, trigger: &Trigger) -> Result<(), Fault> {
    let has_ticket = !tickets::subscribed_to(&mut *port.brain.db.conn().await?, trigger.thread).await?.is_empty();
    if !(trigger.addressed || has_ticket && trigger.event != EDITED) {
        return Ok(());
    }
    let mut theirs = Trigger { account: about.author.login.clone(), sender: about.author.sender(), ..trigger.clone() };
    if access::vouch(github, port, api, &mut theirs).await?.is_some() || port.marks(&theirs).await?.person.is_none() {
        return Ok(());
    }
    let (mut tx, key) = (port.brain.begin(trigger.space).await?, format!("{:?} {} edited", about.form, about.id));
    outbox::notice(&mut tx, trigger.thread, Some(trigger.id), &key, ASK_AGAIN).await?;
    Ok(tx.commit().await?)
}
