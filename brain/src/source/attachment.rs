//! Images and text files that come with a message, and are kept for its Worker.

use crate::{
    mask::mask,
    store::{Conn, attachments},
    text::{self, Text, headline},
};

/// The most that model providers take for an image, once it is in base64.
pub const MAX_BYTES: usize = 3_750_000;
pub const MAX_PER_TRIGGER: usize = 8;
const MAX_TEXT_CHARS: usize = 200_000;

pub struct Attachment {
    pub name: String,
    /// Or why it could not be had, which the Worker is told.
    pub content: Result<Vec<u8>, String>,
}

impl Attachment {
    pub fn too_large(name: String) -> Self {
        Self { name, content: Err(too_large()) }
    }
}

fn too_large() -> String {
    format!("it is over {MAX_BYTES} bytes")
}

/// The bytes say what a file is, not its name or its sender.
fn classify(bytes: Vec<u8>) -> Result<(&'static str, Vec<u8>), String> {
    match &bytes[..] {
        all if all.len() > MAX_BYTES => Err(too_large()),
        [0x89, b'P', b'N', b'G', ..] => Ok(("image/png", bytes)),
        [0xff, 0xd8, 0xff, ..] => Ok(("image/jpeg", bytes)),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Ok(("image/gif", bytes)),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Ok(("image/webp", bytes)),
        all if all.contains(&0) => Err("it is neither an image nor text".into()),
        all => Ok(("text/plain", text::clip(&mask(&text::from_bytes(all)), MAX_TEXT_CHARS).as_bytes().to_vec())),
    }
}

pub(super) async fn keep(conn: &mut Conn, trigger: crate::ids::TriggerId, all: Vec<Attachment>) -> sqlx::Result<()> {
    let over = all.len().saturating_sub(MAX_PER_TRIGGER);
    let rest = (over > 0).then(|| Attachment {
        name: format!("{over} more"),
        content: Err(format!("a message keeps {MAX_PER_TRIGGER} attachments")),
    });
    for Attachment { name, content } in all.into_iter().take(MAX_PER_TRIGGER).chain(rest) {
        let name = Text::from(headline(&mask(&name), 120));
        match content.and_then(classify) {
            Ok((media_type, bytes)) => attachments::insert(conn, trigger, &name, Some(media_type), &bytes).await?,
            Err(why) => attachments::insert(conn, trigger, &name, None, headline(&why, 300).as_bytes()).await?,
        }
    }
    Ok(())
}
