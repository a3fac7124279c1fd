//! Replaces one piece of a file's bytes, and no other byte.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use memchr::{memchr, memchr_iter, memmem, memrchr};

const MOST_PLACES_NAMED: usize = 10;
const MOST_LINES_COMPARED: usize = 50_000;
const MOST_LINES_SHOWN: usize = 30;
const LONGEST_LINE_SHOWN: usize = 240;

/// The new bytes, and the line at which the new text starts.
///
/// A model rarely sees carriage returns. So unless `old` has one, its line ends match either kind, and the new
/// text takes the kind that is used where it goes.
pub fn replace(file: &[u8], old: &str, new: &str) -> Result<(Vec<u8>, u64)> {
    ensure!(!old.is_empty(), "`old` is empty. To make or replace a whole file, use `write`");
    ensure!(old != new, "`old` and `new` are the same");
    let is_literal = old.contains('\r');
    let returns: Vec<usize> = if is_literal { Vec::new() } else { memmem::find_iter(file, b"\r\n").collect() };
    let plain = without(file, &returns);

    let finder = memmem::Finder::new(old);
    let after = |&at: &usize| finder.find(&plain[at + 1..]).map(|next| at + 1 + next);
    let places: Vec<usize> = std::iter::successors(finder.find(&plain), after).take(MOST_PLACES_NAMED).collect();
    let line_of = |at: usize| memchr_iter(b'\n', &plain[..at]).count() as u64 + 1;
    let at = match places[..] {
        [at] => at,
        [] => bail!("`old` is not in the file. {}", nearest(&String::from_utf8_lossy(&plain), old)),
        _ => {
            let lines: Vec<_> = places.iter().map(|&at| line_of(at).to_string()).collect();
            bail!(
                "`old` is in more than one place (lines {}). Add lines around it until only one fits",
                lines.join(", ")
            )
        }
    };

    let in_file = |at: usize| at + returns.iter().enumerate().take_while(|&(count, &cr)| cr - count < at).count();
    let (start, end) = (in_file(at), in_file(at + old.len()));
    let line_end = memchr(b'\n', &file[start..]).map(|at| start + at).or_else(|| memrchr(b'\n', file));
    let new = match line_end {
        Some(at) if !is_literal && file[..at].ends_with(b"\r") => {
            Cow::from(new.replace("\r\n", "\n").replace('\n', "\r\n"))
        }
        _ => new.into(),
    };
    Ok(([&file[..start], new.as_bytes(), &file[end..]].concat(), line_of(at)))
}

fn without<'a>(bytes: &'a [u8], positions: &[usize]) -> Cow<'a, [u8]> {
    if positions.is_empty() {
        return bytes.into();
    }
    let starts = [0].into_iter().chain(positions.iter().map(|at| at + 1));
    let ends = positions.iter().copied().chain([bytes.len()]);
    starts.zip(ends).map(|(start, end)| &bytes[start..end]).collect::<Vec<_>>().concat().into()
}

/// Shows the lines that are most like `old`, going by its longest line.
fn nearest(text: &str, old: &str) -> String {
    fn short(line: &str) -> &str {
        &line[..line.floor_char_boundary(LONGEST_LINE_SHOWN)]
    }
    let (lead, anchor) = old.lines().enumerate().max_by_key(|(_, line)| line.trim().len()).unwrap_or_default();
    let lines = text.lines().take(MOST_LINES_COMPARED);
    let scores = lines.map(|line| strsim::sorensen_dice(short(line), short(anchor))).enumerate();
    let Some((best, _)) = scores.filter(|(_, score)| *score >= 0.4).min_by(|a, b| b.1.total_cmp(&a.1)) else {
        return "Nothing there is like it. Read the file again".into();
    };
    let shown = text.lines().zip(1..).skip(best.saturating_sub(lead)).take(old.lines().count().min(MOST_LINES_SHOWN));
    let shown: String = shown.map(|(line, number)| format!("\n{number}\t{}", short(line))).collect();
    format!("It must match exactly, spaces and tabs too. The nearest lines are:{shown}")
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;

    fn edited(file: &str, old: &str, new: &str) -> String {
        String::from_utf8(replace(file.as_bytes(), old, new).unwrap().0).unwrap()
    }

    #[test]
    fn line_ends_follow_the_place_of_the_edit() {
        assert_eq!(edited("a\nb\r\nc\n", "b", "1\n2"), "a\n1\r\n2\r\nc\n");
        assert_eq!(edited("a\r\nb", "b", "1\n2"), "a\r\n1\r\n2");
        assert_eq!(edited("a\r\nb\r\n", "\nb\n", ""), "a");
        assert_eq!(edited("a\r\nb\r\n", "a\r\n", "a\n"), "a\nb\r\n", "carriage returns in `old` are meant");
    }

    #[test]
    fn matches_that_overlap_are_two() {
        assert!(replace(b"aaa", "aa", "b").unwrap_err().to_string().contains("more than one place"));
    }

    fn any_bytes() -> impl Strategy<Value = Vec<u8>> {
        vec(select(&b"\r\n\r\nab \0\xff\xef\xbb"[..]), 0..40)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(1000))]

        #[test]
        fn no_byte_outside_the_edit_changes(before in any_bytes(), after in any_bytes(), crlf: bool) {
            let file = [&before[..], if crlf { b"X\r\nY" } else { b"X\nY" }, &after].concat();
            let (result, line) = replace(&file, "X\nY", "é\n").unwrap();
            prop_assert_eq!(result, [&before[..], if crlf { "é\r\n" } else { "é\n" }.as_bytes(), &after].concat());
            prop_assert_eq!(line as usize, before.split(|&byte| byte == b'\n').count());
        }

        #[test]
        fn a_miss_is_an_error_whatever_the_text(file in any_bytes(), old in "[ab é\r\n]{0,300}X") {
            prop_assert!(replace(&file, &old, "new").is_err());
        }
    }
}
