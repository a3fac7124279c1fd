//! Counting and indexing words, also in scripts that are written without spaces.

/// Chinese, and the Japanese syllabaries.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{3134f}')
}

/// For each character, its offset and the hundredths of a word that it adds. What takes 100 English words takes about
/// 165 Chinese characters. A run without spaces counts again every 40 characters, so that no text escapes the cap.
fn weights(text: &str) -> impl Iterator<Item = (usize, usize)> {
    text.char_indices().scan((0, false), |(run, counted), (offset, c)| {
        if c.is_whitespace() || is_unspaced(c) {
            (*run, *counted) = (0, false);
            return Some((offset, if is_unspaced(c) { 60 } else { 0 }));
        }
        *run += 1;
        let starts_word = c.is_alphanumeric() && !std::mem::replace(counted, true);
        Some((offset, if starts_word || *run % 40 == 0 { 100 } else { 0 }))
    })
}

pub fn count(text: &str) -> usize {
    weights(text).map(|(_, weight)| weight).sum::<usize>().div_ceil(100)
}

/// The start of `text` that counts as at most `limit` words, with a mark if more was cut.
pub fn fit(text: &str, limit: usize) -> String {
    let mut total = 0;
    let over = weights(text).find(|(_, weight)| {
        total += weight;
        total > limit * 100
    });
    over.map_or_else(|| text.into(), |(end, _)| format!("{} …", text[..end].trim_end()))
}

/// What the search index holds for a text. Unspaced scripts give each character and each pair. Terms are ASCII, so
/// that Postgres reads them alike in every locale.
pub fn index_terms(text: &str) -> String {
    terms(text, true).join(" ")
}

/// What a query looks for: pairs, where there is more than one unspaced character.
pub fn query_terms(text: &str) -> Vec<String> {
    terms(text, false)
}

fn terms(text: &str, with_singles: bool) -> Vec<String> {
    const INDEXED_CHARS: usize = 16_000;
    let chars: Vec<char> = text.chars().take(INDEXED_CHARS).flat_map(char::to_lowercase).collect();
    let term = |chars: &[char]| match String::from_iter(chars) {
        word if word.is_ascii() => word,
        word => format!("x{}0", hex::encode(word)),
    };
    let mut terms = Vec::new();
    for run in chars.chunk_by(|a, b| (a.is_alphanumeric(), is_unspaced(*a)) == (b.is_alphanumeric(), is_unspaced(*b))) {
        if is_unspaced(run[0]) {
            terms.extend(run.windows(2).map(term));
            if with_singles || run.len() == 1 {
                terms.extend(run.chunks(1).map(term));
            }
        } else if run[0].is_alphanumeric() && run.len() <= 64 {
            terms.push(term(run));
        }
    }
    terms
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::seeded;

    #[test]
    fn chinese_counts_fairly() {
        assert_eq!(count("Fixed the off-by-one in `parse` - see tkt_12."), 7);
        assert_eq!(count(&"修复，".repeat(80)), 96);
        assert_eq!(count("修复了 parse 的问题"), 5);
        assert!(count(&"x".repeat(5000)) > 100);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fitted_text_is_within_the_limit(text in "([a-z]{1,60}|[ ,\n]|[一-龥]{1,5}|.){0,80}", limit in 1usize..50) {
            prop_assert!(count(&fit(&text, limit)) <= limit);
            prop_assert!(count(&text) > limit || fit(&text, limit) == text);
        }

        #[test]
        fn a_chinese_phrase_is_found_in_any_text_that_holds_it(around in "\\PC{0,20}", phrase in "[一-龥]{1,6}") {
            let indexed = index_terms(&format!("{around}{phrase}{around}"));
            prop_assert!(indexed.bytes().all(|b| b.is_ascii_alphanumeric() || b == b' '));
            prop_assert!(query_terms(&phrase).iter().all(|term| indexed.split(' ').any(|held| held == term)));
        }
    }
}
