//! A unified diff, in the rows that a page colours.

use crate::text::{clip, inert};

const LINE_CHARS: usize = 2000;

#[derive(Default)]
pub struct File {
    pub name: String,
    pub added: usize,
    pub removed: usize,
    pub rows: Vec<Row>,
}

pub struct Row {
    /// `add`, `del`, `same` or `note`.
    pub kind: &'static str,
    pub old: Option<u64>,
    pub new: Option<u64>,
    pub text: String,
}

/// It takes git's diffs, and hunks with no file header before them.
pub fn parse(patch: &str) -> Vec<File> {
    let mut files = vec![File::default()];
    // The next line's number on each side, once a hunk has begun.
    let mut next: Option<(u64, u64)> = None;
    for line in patch.lines() {
        if let Some(names) = line.strip_prefix("diff --git ") {
            // Without renames both names are the same, so the middle parts them whatever they hold.
            let name = names[names.ceil_char_boundary(names.len() / 2)..].trim().replacen("b/", "", 1);
            files.push(File { name: inert(&name), ..File::default() });
            next = None;
            continue;
        }
        let file = files.last_mut().expect("there is always one");
        let (kind, old, new, text) = match (&mut next, line.split_at_checked(1).unwrap_or(("", line))) {
            (_, ("@", _)) => {
                let start = |sign| line.split([' ', ',']).find_map(|word| word.strip_prefix(sign)?.parse::<u32>().ok());
                next = start('-').zip(start('+')).map(|(old, new)| (old.into(), new.into()));
                ("note", None, None, line)
            }
            (None, _) if ["index ", "--- ", "+++ "].iter().any(|header| line.starts_with(header)) => continue,
            (Some((_, new)), ("+", text)) => ("add", None, Some(advance(new)), text),
            (Some((old, _)), ("-", text)) => ("del", Some(advance(old)), None, text),
            (Some((old, new)), (" ", text)) => ("same", Some(advance(old)), Some(advance(new)), text),
            _ => ("note", None, None, line.trim_start_matches("\\ ")),
        };
        file.added += usize::from(kind == "add");
        file.removed += usize::from(kind == "del");
        file.rows.push(Row { kind, old, new, text: inert(&clip(text, LINE_CHARS)) });
    }
    files.retain(|file| !file.rows.is_empty() || !file.name.is_empty());
    files
}

fn advance(number: &mut u64) -> u64 {
    std::mem::replace(number, *number + 1)
}

/// What an `edit` call replaces. Its place in the file is not known.
pub fn between(old: &str, new: &str) -> Vec<File> {
    let mut files = parse(&crate::texts::patch(old, new));
    for file in &mut files {
        file.rows.remove(0);
        file.rows.iter_mut().for_each(|row| (row.old, row.new) = (None, None));
    }
    files
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_removed_line_that_looks_like_a_header_is_a_removed_line() {
        let files = parse("diff --git a/a b/c b/a b/c\nindex 1..2\n--- a/x\n+++ b/x\n@@ -3,2 +3 @@\n--- a/x\n same\n");
        let rows = Vec::from_iter(files[0].rows[1..].iter().map(|row| (row.kind, row.old, row.new, &*row.text)));
        assert_eq!(files[0].name, "a b/c");
        assert_eq!(rows, [("del", Some(3), None, "-- a/x"), ("same", Some(4), Some(3), "same")]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_row_is_the_line_that_its_number_names(old in "([-+@ 修a]{0,3}\n){0,20}", new in "([-+@ 修a]{0,3}\n){0,20}") {
            for row in parse(&crate::texts::patch(&old, &new)).iter().flat_map(|file| &file.rows) {
                for (number, side) in [(row.old, &old), (row.new, &new)] {
                    prop_assert!(number.is_none_or(|number| side.lines().nth(number as usize - 1) == Some(&row.text)));
                }
            }
        }
    }
}
