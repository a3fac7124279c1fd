//! What a session's earlier contexts held.

use crate::{
    error::{Result, not_found},
    ids::SessionId,
    session::log::{Entry, Mark},
    store::{Conn, sessions},
    text::headline,
};

const HITS: usize = 5;
/// Of a hit, around its first word.
const BYTES_AROUND: usize = 100;

/// Whole, as the model first saw it.
pub async fn entry(conn: &mut Conn, session: SessionId, seq: i64) -> Result<String> {
    let row = sessions::entries(conn, session, seq.saturating_add(1), 1).await?.pop();
    let row = row.filter(|row| i64::from(row.seq) == seq).ok_or_else(|| not_found(format!("entry {seq}")))?;
    Ok(Entry::decode(&row.body)?.words().into())
}

/// A line for each of the newest entries that hold all the words.
pub async fn search(conn: &mut Conn, session: SessionId, query: &str) -> Result<Vec<String>> {
    let words = query.split(|c: char| c.is_whitespace() || "\"\\".contains(c)).filter(|word| !word.is_empty());
    let words = Vec::from_iter(words.take(10).map(str::to_ascii_lowercase));
    let mut lines = Vec::new();
    for row in sessions::search(conn, session, &words, 10 * HITS as i64).await? {
        let entry = Entry::decode(&row.body)?;
        let is_a_copy = matches!(&entry, Entry::Input(input) if matches!(input.mark, Some(Mark::Opening { .. })));
        let text = entry.words();
        if let Some(at) = words.first().and_then(|word| text.to_ascii_lowercase().find(word)).filter(|_| !is_a_copy) {
            let around = &text[text.floor_char_boundary(at.saturating_sub(BYTES_AROUND))..];
            lines.push(format!("{session}, entry {}: {:?}", row.seq, headline(around, 3 * BYTES_AROUND)));
        }
    }
    lines.truncate(HITS);
    Ok(lines)
}
