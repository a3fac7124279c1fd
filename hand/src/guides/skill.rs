//! A skill's name and description, from the front matter of its SKILL.md.

use manyhands_protocol::action::GuideKind;

const LONGEST_FIELD: usize = 1024;

/// Front matter in the wild is often not valid YAML, with a colon in a plain description, so no YAML parser reads it.
pub fn describe(folder: &str, text: &str) -> GuideKind {
    let mut lines = text.lines().map(str::trim_end);
    let has_front = lines.next() == Some("---");
    let front = Vec::from_iter(lines.take_while(|line| has_front && *line != "---"));
    let field = |name: &str| {
        let is_it =
            |line: &&str| line.split_once(':').is_some_and(|(key, _)| key.trim_end().eq_ignore_ascii_case(name));
        let at = front.iter().position(is_it)?;
        let first = front[at].split_once(':')?.1.trim();
        let first = Some(first).filter(|first| first.len() > 2 || !first.starts_with(['>', '|']));
        let rest = front[at + 1..].iter().copied().take_while(|line| line.is_empty() || line.starts_with([' ', '\t']));
        let value = Vec::from_iter(first.into_iter().chain(rest).flat_map(str::split_whitespace)).join(" ");
        let unquoted =
            ['"', '\''].iter().find_map(|&mark| value.strip_prefix(mark)?.strip_suffix(mark)).unwrap_or(&value);
        let short = if unquoted.len() > LONGEST_FIELD {
            unquoted[..unquoted.floor_char_boundary(LONGEST_FIELD)].rsplit_once(' ')?.0
        } else {
            unquoted
        };
        Some(short.to_owned()).filter(|value| !value.is_empty())
    };
    let name = field("name").unwrap_or_else(|| folder.rsplit('/').next().unwrap_or_default().into());
    GuideKind::Skill { name, description: field("description").unwrap_or_default() }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn front_matter_is_read_as_people_write_it() {
        let skill =
            |name: &str, description: &str| GuideKind::Skill { name: name.into(), description: description.into() };
        for front in [
            "name: ship\ndescription: Use when: it is time",
            "Description : \"Use when: it is time\" \nname: 'ship'\nmetadata:\n  name: other",
            "description: >-\n  Use when:\n\n  it is time\nlicense: MIT",
        ] {
            let text = format!("--- \n{front}\n---\nname: body");
            assert_eq!(describe("skills/ship", &text), skill("ship", "Use when: it is time"), "{front}");
        }
        assert_eq!(describe("a/b", "# Title\nname: no"), skill("b", ""));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_text_gives_one_short_line(text in "---\n((name|description| )?:?['\">|]?\\PC{0,600}\n){0,5}") {
            let GuideKind::Skill { name, description } = describe("folder", &text) else { unreachable!() };
            prop_assert!(!name.is_empty() && description.len() <= LONGEST_FIELD && !description.contains('\n'));
        }
    }
}
