//! Starts a new context when the old one is full. Code restates what binds the Worker, word for word; the model adds
//! its own notes where it can. No call and no result crosses over but as text, so none can lose its partner.

use manyhands_protocol::action::Lines;

use super::{Bench, ending, mail};
use crate::{
    error::Result,
    model::FEWEST_BYTES_PER_TOKEN,
    session::{
        Session, Turn,
        log::{Answer, Entry, Input, Log, Mark, Next},
    },
    space::Tx,
    store::{inbox, sessions},
    text::{ends, quote},
};

const ASK_FOR_NOTES: &str = "Your context is full, and a new one starts after this reply. Call no tool now. Write the \
    notes that you will go on from: what is done and how it was checked, what you learned (paths, commands, causes, \
    dead ends), and what is left, with the very next step. Keep what still matters of earlier notes. The request, \
    later messages and running jobs are restated for you.";

/// Contexts in a row that came to nothing, after which a person must look. The last holds only what is restated.
const MOST_TRIES: u32 = 3;
/// A context with this many replies has been of use.
const USEFUL_REPLIES: u32 = 2;
const MOST_STEPS_SHOWN: i64 = 200;
const MOST_STEP_BYTES: usize = 24 << 10;
const LEAST_BYTES: usize = 1500;

#[derive(Debug, PartialEq)]
enum Move {
    /// In this context, whose prefix the provider has cached.
    AskForNotes,
    AwaitNotes,
    /// `for_notes` makes a context that only shows the latest steps and asks for notes.
    Restart {
        tries: u32,
        for_notes: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Size {
    Fits,
    Full,
    /// A request of this size has been refused, or would be.
    Over,
}

fn decide(log: &Log, size: Size) -> Option<Move> {
    let tries = if log.replies >= USEFUL_REPLIES { 0 } else { log.tries };
    match size {
        _ if log.has_given_notes() => {
            Some(Move::Restart { tries: tries + u32::from(log.replies == 1), for_notes: false })
        }
        Size::Over => Some(Move::Restart { tries: tries + 1, for_notes: log.replies > 0 && tries == 0 }),
        _ if log.awaits_notes() => Some(Move::AwaitNotes),
        Size::Full => Some(Move::AskForNotes),
        Size::Fits => None,
    }
}

pub fn is_full(session: &Session) -> bool {
    let conversation = session.conversation();
    session.log.replies > 0 && conversation.tokens() > session.engine().room() || conversation.has_too_many_images()
}

pub fn room_in_bytes(session: &Session) -> usize {
    session.engine().room() as usize * FEWEST_BYTES_PER_TOKEN
}

/// For the next result, so that one reply's results cannot swamp a small window.
fn result_bytes(session: &Session) -> usize {
    let used: usize = session.log.answers().iter().map(|answer| answer.text.len()).sum();
    (room_in_bytes(session) / 3).saturating_sub(used).max(LEAST_BYTES)
}

/// A file is cut after a line, so that its footer says where to read on.
pub fn fit_lines(session: &Session, lines: &mut Lines) {
    const FOOTER_BYTES: usize = 100;
    let head = lines.bytes.get(..result_bytes(session) - FOOTER_BYTES).unwrap_or_default();
    if let Some(end) = head.iter().rposition(|&byte| byte == b'\n').filter(|end| end + 1 < lines.bytes.len()) {
        lines.bytes.truncate(end + 1);
        let count = lines.bytes.iter().filter(|&&byte| byte == b'\n').count();
        lines.next_line = Some(lines.first_line.saturating_add(count as u64));
    }
}

/// Cuts a result once, before it is stored.
pub fn fit(session: &Session, mut answer: Answer) -> Answer {
    let limit = result_bytes(session);
    if answer.text.len() > limit {
        let mark = format!("[{} bytes cut to fit your context; ask for less at a time]", answer.text.len() - limit);
        answer.text = ends(&answer.text, limit, &mark).into();
    }
    answer
}

/// None while the context can go on as it is.
pub async fn turn(tx: &mut Tx, bench: &Bench, session: &Session, overflowed: bool) -> Result<Option<Turn>> {
    let (conversation, log) = (session.conversation(), &session.log);
    // A Worker that only waits needs no room yet.
    let is_full =
        is_full(session) && (log.next() == Next::Ask || !inbox::peek(tx, session.lease.session, 1).await?.is_empty());
    let leaves_no_room =
        conversation.tokens() > session.engine().capacity() * 15 / 16 || conversation.has_too_many_images();
    let size = match is_full {
        _ if overflowed => Size::Over,
        true if leaves_no_room => Size::Over,
        true => Size::Full,
        false => Size::Fits,
    };
    Ok(match decide(log, size) {
        None => None,
        Some(Move::AskForNotes) => Some(Turn::Ask(Some(Input::marked(Mark::AsksForNotes, ASK_FOR_NOTES)))),
        Some(Move::AwaitNotes) => Some(Turn::Ask(None)),
        Some(Move::Restart { tries, for_notes }) => Some(restart(tx, bench, session, tries, for_notes).await?),
    })
}

async fn restart(tx: &mut Tx, bench: &Bench, session: &Session, tries: u32, for_notes: bool) -> Result<Turn> {
    let (id, room) = (session.lease.session, room_in_bytes(session));
    let mut opening = mail::restate(tx, bench, session, tries == 0 && room > 200 << 10).await?;
    let bare = session.blank_conversation().bytes() + opening.text.len();
    if tries > MOST_TRIES || bare > room * 4 / 3 || tries > 1 && bare >= session.bytes() {
        sessions::set_stale(tx, id, false).await?;
        let why = format!(
            "The work does not fit the model's context window, taken to be {} tokens, even in a new context. Its request \
             and instructions alone have about {}. An operator can set a larger `window` or another model.",
            session.engine().window(),
            bare / 4
        );
        return ending::fault(tx, bench, &why).await.map(|()| Turn::Over);
    }
    // After a refusal the next request must be smaller.
    let ceiling = if tries == 0 || session.log.has_given_notes() { room } else { room.min(session.bytes() * 3 / 4) };
    let free = ceiling.saturating_sub(bare);
    let share = |bytes: usize| bytes.max(LEAST_BYTES) >> tries.saturating_sub(1);
    opening.text += &format!(
        "\n\nYour context was full, so this is a new one. The files are as you left them. All that was cut is in {id}: \
         `search` finds its entries, and `recall` reads one whole."
    );
    let notes = &session.log.notes;
    if tries < MOST_TRIES {
        if !notes.is_empty() {
            opening.text += &format!("\n\nYour notes:\n{}", quote(&ends(notes, share(free / 3), "[cut]")));
        }
        let bytes = share(if for_notes { free * 2 / 3 } else { (free / 6).min(MOST_STEP_BYTES) });
        let steps = latest_steps(&session.latest(tx, MOST_STEPS_SHOWN).await?, bytes);
        opening.text += &format!("\n\nYour latest entries, which are evidence:\n{steps}");
    }
    opening.mark = Some(Mark::Opening { notes: notes.clone(), tries });
    let then = match for_notes {
        true => Some(Input::marked(Mark::AsksForNotes, ASK_FOR_NOTES)),
        false => mail::take(tx, bench, session).await?,
    };
    Ok(Turn::Restart([opening].into_iter().chain(then).collect()))
}

/// About `bytes` of `entries`, which come newest first. The last few get the most room.
fn latest_steps(entries: &[(i32, Entry)], bytes: usize) -> String {
    let (mut steps, mut left) = (Vec::new(), bytes);
    for (place, (seq, entry)) in entries.iter().enumerate() {
        let answers =
            |mark| matches!(entries.get(place + 1), Some((_, Entry::Input(input))) if input.mark == Some(mark));
        let who = match entry {
            Entry::Input(Input { mark: None, .. }) => "You were told",
            Entry::Reply { .. } if !answers(Mark::AsksForNotes) => "You",
            Entry::Result(_) => "Result",
            _ => continue,
        };
        let limit = if steps.len() < 4 { bytes / 6 } else { (bytes / 100).max(200) };
        let step = format!("Entry {seq}. {who}:\n{}", quote(&ends(&entry.words(), limit, "[cut]")));
        let Some(rest) = left.checked_sub(step.len() + 1) else { break };
        left = rest;
        steps.push(step);
    }
    steps.reverse();
    steps.join("\n")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::Reply;

    fn reply(text: &str) -> Entry {
        let reply = Reply { text: text.into(), calls: Vec::new(), blocks: None, cut: false, usage: Default::default() };
        Entry::Reply { reply, first_op: 0 }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The model may or may not write notes, and may even take one step, but no context is ever of use.
        #[test]
        fn compaction_that_does_not_help_gives_up(earlier in 0u32..5, answers in prop::collection::vec(any::<bool>(), 20)) {
            let mut log = Log::default();
            (0..earlier).for_each(|_| log.push(reply("work")));
            let mut size = Size::Over;
            let gave_up = answers.iter().any(|&is_answered| {
                match decide(&log, size) {
                    Some(Move::Restart { tries, .. }) if tries > MOST_TRIES => return true,
                    Some(Move::Restart { tries, for_notes }) => {
                        log = Log::default();
                        log.push(Entry::Input(Input::marked(Mark::Opening { notes: String::new(), tries }, "")));
                        if for_notes {
                            log.push(Entry::Input(Input::marked(Mark::AsksForNotes, "")));
                        }
                    }
                    _ => log.push(Entry::Input(Input::marked(Mark::AsksForNotes, ""))),
                }
                size = if is_answered { Size::Full } else { Size::Over };
                if is_answered {
                    log.push(reply("words"));
                }
                false
            });
            prop_assert!(gave_up);
        }

        #[test]
        fn the_latest_steps_keep_to_their_size(texts in prop::collection::vec("(\\PC|\n){0,900}", 1..20), bytes in 750usize..9000) {
            let entries = Vec::from_iter(texts.iter().map(|text| (7, Entry::Result(Answer::ok(text)))));
            let steps = latest_steps(&entries, bytes);
            prop_assert!(!steps.is_empty() && steps.len() <= bytes);
            prop_assert!(steps.lines().all(|line| line.starts_with("> ") || line == "Entry 7. Result:"));
        }
    }
}
