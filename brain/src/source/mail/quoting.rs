//! Tells what a mail's author wrote from the history and the signature that their mail program added.

use std::sync::LazyLock;

use regex::Regex;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valid")
}

/// What is forwarded is the point of the mail, and is kept.
pub fn is_forward(subject: &str) -> bool {
    static MARK: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i)^(fwd?|wg|tr|转发|轉寄)\s*[:：]"));
    MARK.is_match(subject)
}

/// The author's words, and the history after them. Quotations that the author answers in place stay.
pub fn split(body: &str, is_reply: bool) -> (String, String) {
    let lines = Vec::from_iter(body.lines());
    let (words, history) = lines.split_at(if is_reply { start_of_history(&lines) } else { lines.len() });
    let words = without_signature(words);
    (words.join("\n").trim().into(), history.join("\n").trim().into())
}

/// Below a longer one there may be more, such as a forwarded mail.
fn without_signature<'a>(lines: &'a [&'a str]) -> &'a [&'a str] {
    const LONGEST: usize = 10;
    static MOBILE: LazyLock<Regex> = LazyLock::new(|| regex(r"^(Sent from my|Get Outlook for|发自我的) ?\w+\s*$"));
    let start = lines.iter().rposition(|line| *line == "-- " || MOBILE.is_match(line));
    &lines[..start.filter(|start| lines.len() - start <= LONGEST).unwrap_or(lines.len())]
}

fn start_of_history(lines: &[&str]) -> usize {
    static RULE: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"(?i)^\s*-{2,}\s*(original( message)?|ursprüngliche nachricht|原始邮件|回复的原邮件)\s*-{2,}\s*$")
    });
    static FROM: LazyLock<Regex> = LazyLock::new(|| regex(r"^\*?(From|Von|De|发件人) ?[:：]"));
    static SENT: LazyLock<Regex> =
        LazyLock::new(|| regex(r"^\*?(Sent|Date|Gesendet|Envoyé|发送时间|时间|日期) ?[:：]"));
    let is_blank = |line: &str| line.trim().trim_matches('_').is_empty();
    let is_quoted = |line: &str| line.starts_with('>');

    // Some programs put the old mail below a head of its own, unmarked.
    let is_head = |at: &usize| {
        RULE.is_match(lines[*at])
            || FROM.is_match(lines[*at]) && lines[*at..].iter().take(4).any(|line| SENT.is_match(line))
    };
    let own = without_signature(&lines[..(0..lines.len()).find(is_head).unwrap_or(lines.len())]);
    let end = own.iter().rposition(|line| !is_blank(line) && !is_quoted(line)).map_or(0, |last| last + 1);
    if own[end..].iter().any(|line| is_quoted(line)) { without_attribution(&own[..end]) } else { end }
}

/// How many lines come before one like "On Monday, Ada wrote:", which may have been wrapped.
fn without_attribution(lines: &[&str]) -> usize {
    static OPENING: LazyLock<Regex> = LazyLock::new(|| regex(r"^(On|Am|Le|El|在) ?.*[0-9]"));
    static ATTRIBUTION: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(wrote|writes|schrieb.*|a écrit|escribió|写道|寫道|@.*>)\s*[:：]\s*$"));
    match lines {
        [.., last] if !ATTRIBUTION.is_match(last) => lines.len(),
        [before @ .., opening, last] if OPENING.is_match(opening) && !OPENING.is_match(last) => before.len(),
        _ => lines.len().saturating_sub(1),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HISTORIES: [&str; 6] = [
        "On Mon, 4 Jan 2027 at 10:00, Manyhands <agent@ours.example> wrote:\n> Done.\n>\n> More.\n",
        "On Mon, 4 Jan 2027 at 10:00, Manyhands <\nagent@ours.example> wrote:\n\n> Done.\n\n-- \nAda",
        "Manyhands <agent@ours.example> 于2027年1月4日周一 10:00写道：\n> Done.",
        "________________________________\nFrom: Manyhands\nSent: Monday\nTo: Ada\n\nDone.",
        "------------------ 原始邮件 ------------------\n发件人: Manyhands\n\nDone.",
        "Sent from my iPhone\n\n> On 4 Jan 2027, Manyhands wrote:\n> Done.",
    ];

    #[test]
    fn answers_between_quotations_and_forwarded_mail_stay() {
        let inline = "> Which one?\nThe second.\n> Now?\nYes, like this:";
        assert_eq!(split(&format!("{inline}\n> Bye."), true).0, inline);
        let forward = "See below.\n\nFrom: CI\nDate: Monday\n\nIt failed.";
        assert_eq!(split(forward, false).0, forward);
        assert!(is_forward("FW: red build") && !is_forward("Re: Fwd: red build"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_authors_words_come_out_whole(words in "[a-z]([a-z ,.停]|\n){0,60}[a-z]", kind in 0..HISTORIES.len(), crlf: bool) {
            let body = format!("{words}\n\n{}", HISTORIES[kind]).replace('\n', if crlf { "\r\n" } else { "\n" });
            let (own, history) = split(&body, true);
            prop_assert_eq!(own, words);
            prop_assert!(history.contains("Done."));
        }
    }
}
