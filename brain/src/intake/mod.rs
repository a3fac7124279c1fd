//! Stores what comes in. It takes no lock and waits for nothing else; the gate looks at it afterwards.

mod queue;

pub use queue::Queue;

use crate::{
    error::{Result, refuse},
    mask::mask,
    store::{
        Conn,
        intake::{self, NewTrigger, Row},
        triggers::Receipt,
    },
    text::Text,
};

/// The source of what is posted with a token.
pub const API: &str = "api";

pub const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_KEY_BYTES: usize = 256;

/// As part of the caller's transaction.
pub async fn receive(conn: &mut Conn, new: NewTrigger<'_>) -> Result<Receipt> {
    Ok(intake::insert(conn, &checked(new)?).await?.receipt)
}

/// For a sender who can be told of a refusal.
pub fn checked(new: NewTrigger) -> Result<Row> {
    if new.text.trim().is_empty() {
        refuse!("`text` is empty");
    }
    if new.text.len() > MAX_TEXT_BYTES {
        refuse!("`text` has {} bytes, and the limit is {MAX_TEXT_BYTES}", new.text.len());
    }
    check_keys(&new)?;
    Ok(Row::from(&NewTrigger { text: &mask(new.text), ..new }))
}

/// A service's text as it is stored. Nobody could be told of a refusal, so what is over the limit is cut.
pub fn fit(text: &str) -> String {
    let text = mask(text.trim());
    Text::from(text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()).into()
}

pub fn check_keys(new: &NewTrigger) -> Result<()> {
    for (field, value) in [("thread", Some(new.thread_key)), ("key", new.key), ("event", Some(new.event))] {
        if value
            .is_some_and(|value| value.is_empty() || value.len() > MAX_KEY_BYTES || value.contains(char::is_control))
        {
            refuse!("`{field}` must have 1 to {MAX_KEY_BYTES} bytes and no control characters");
        }
    }
    Ok(())
}
