//! Markdown as a reader sees it: what is hidden, whom it mentions, and how to mention nobody.

use std::{ops::Range, sync::LazyLock};

use pulldown_cmark::{CodeBlockKind, Event, LinkType, Parser, Tag, TagEnd};
use regex::{Captures, Regex};

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("valid")
}

fn is_invisible(c: char) -> bool {
    c.is_control() && !matches!(c, '\n' | '\t')
        || matches!(c, '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
        || matches!(c, '\u{feff}' | '\u{e0000}'..='\u{e0fff}')
}

/// Takes ranges in order. One that overlaps the one before is left out.
fn splice(text: &str, changes: impl IntoIterator<Item = (Range<usize>, String)>) -> String {
    let (mut result, mut done) = (String::with_capacity(text.len()), 0);
    for (range, new) in changes {
        if range.start >= done {
            result.extend([&text[done..range.start], &new]);
            done = range.end;
        }
    }
    result + &text[done..]
}

/// Without comments and the like, and without attributes other than addresses.
fn bare_html(html: &str) -> String {
    static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
        regex(r#"(?s)<!--.*?(?:-->|$)|<[!?].*?(?:>|$)|<(/?[A-Za-z][\w-]*)((?:"[^"]*"|'[^']*'|[^>])*)>?"#)
    });
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?i)\s(?:src|href)\s*=\s*["'][^\s"']*["']"#));
    let bare = |tag: &Captures| match tag.get(1) {
        Some(name) => format!("<{}{}>", name.as_str(), ADDRESS.find(&tag[2]).map_or("", |found| found.as_str())),
        None => String::new(),
    };
    MARKUP.replace_all(html, bare).into()
}

/// The text without what its page does not show: comments, attributes, alternative texts, link titles and
/// definitions, unused footnotes and invisible characters. Code is kept as it is.
pub fn visible(text: &str) -> String {
    static FOOTNOTE: LazyLock<Regex> = LazyLock::new(|| regex(r"(?m)(^ {0,3})?(\[\^[^\]\s]+\])(:.*(?:\n.+)*)?"));
    let text = text.replace("\r\n", "\n").replace(is_invisible, "");
    let (mut changes, mut shown, mut inner_end) = (Vec::new(), vec![false; text.len()], 0);
    let mut code = vec![false; text.len()];
    for (event, range) in Parser::new(&text).into_offset_iter() {
        match &event {
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => {
                changes.push((range.clone(), bare_html(&text[range.clone()])));
            }
            Event::Start(Tag::Image { dest_url, .. }) => changes.push((range.clone(), image(dest_url))),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                let line = text[range.clone()].lines().next().unwrap_or_default();
                let rest = info.find(' ').and_then(|_| line.trim_start_matches(['`', '~', ' ']).split_once(' '));
                let end = range.start + line.len();
                changes.extend(rest.map(|(_, rest)| (end - rest.len() - 1..end, String::new())));
            }
            Event::Start(Tag::Link { link_type: LinkType::Autolink | LinkType::Email, .. }) => {}
            Event::Start(Tag::Link { dest_url, .. }) => {
                // Its start is known once the words in it have been read.
                changes.push((range.end..range.end, format!("]({})", first_word(dest_url))));
                inner_end = range.start + 1;
            }
            Event::End(TagEnd::Link) => {
                if let Some((tail, _)) = changes.iter_mut().rev().take(64).find(|(it, _)| *it == (range.end..range.end))
                {
                    tail.start = inner_end.min(range.end);
                }
            }
            _ => {}
        }
        if !matches!(event, Event::Start(_)) {
            inner_end = range.end;
        }
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))) {
            code[range.clone()].fill(true);
        }
        let is_container = matches!(event, Event::Start(Tag::BlockQuote(_) | Tag::List(_) | Tag::Item) | Event::End(_));
        if !is_container && !shown.get(range.start).is_some_and(|shown| *shown) {
            shown[range].fill(true);
        }
    }
    // No event covers a link definition.
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let range = start..start + line.len();
        if line.contains(char::is_alphanumeric) && !shown[range.clone()].contains(&true) {
            changes.push((range.clone(), String::new()));
        }
        start = range.end;
    }
    let notes = Vec::from_iter(FOOTNOTE.captures_iter(&text).filter(|note| !code[note.get_match().start()]));
    let is_definition = |note: &Captures| note.get(1).is_some() && note.get(3).is_some();
    let used: std::collections::HashSet<_> = notes.iter().filter(|it| !is_definition(it)).map(|it| &it[2]).collect();
    let unused = notes.iter().filter(|note| is_definition(note) && !used.contains(&note[2]));
    changes.extend(unused.map(|note| (note.get_match().range(), String::new())));
    changes.sort_by_key(|(range, _)| (range.start, usize::MAX - range.end));
    trim(&splice(&text, changes)).into()
}

/// The first line keeps its indent, which can make it code.
pub fn trim(text: &str) -> &str {
    let blank = &text[..text.len() - text.trim_start().len()];
    text[blank.rfind('\n').map_or(0, |end| end + 1)..].trim_end()
}

fn first_word(address: &str) -> &str {
    address.split_whitespace().next().unwrap_or_default()
}

fn image(address: &str) -> String {
    format!("![image]({})", first_word(address))
}

/// Whether the writer's own words hold `@handle`. Quotes, code and links do not count.
pub fn mentions(text: &str, handle: &str) -> bool {
    static FENCE: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i)<(/?)(?:blockquote|code|pre|a)\b"));
    let (mut prose, mut depth, mut html_depth) = (String::new(), 0, 0usize);
    for event in Parser::new(text) {
        match event {
            Event::Text(words) if depth == 0 && html_depth == 0 => {
                prose += &words;
                continue;
            }
            Event::Start(Tag::BlockQuote(_) | Tag::CodeBlock(_) | Tag::Link { .. } | Tag::Image { .. }) => depth += 1,
            Event::End(TagEnd::BlockQuote(_) | TagEnd::CodeBlock | TagEnd::Link | TagEnd::Image) => depth -= 1,
            Event::Html(html) | Event::InlineHtml(html) => {
                for tag in FENCE.captures_iter(&html) {
                    html_depth = if tag[1].is_empty() { html_depth + 1 } else { html_depth.saturating_sub(1) };
                }
            }
            _ => {}
        }
        prose.push(' ');
    }
    let prose = prose.to_lowercase();
    let joins = |c: char| c.is_ascii_alphanumeric() || "-_/".contains(c);
    prose.match_indices(&format!("@{handle}")).any(|(at, found)| {
        let rest = &prose[at + found.len()..];
        !prose[..at].ends_with(joins) && !rest.strip_prefix('.').unwrap_or(rest).starts_with(joins)
    })
}

/// Text that pings nobody, loads nothing, and cannot pass for a marker. Code is kept as it is.
pub fn harmless(text: &str) -> String {
    // Escaping markup can turn what was code into prose, so it is repeated until nothing changes.
    let mut text = text.to_owned();
    for _ in 0..4 {
        let code = Parser::new(&text).into_offset_iter();
        let code = code.filter(|(event, _)| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))));
        let (mut result, mut done) = (String::new(), 0);
        for (_, range) in code {
            result.extend([&defuse(&text[done..range.start]), &text[range.clone()]]);
            done = range.end;
        }
        result += &defuse(&text[done..]);
        if result == text {
            return text;
        }
        text = result;
    }
    defuse(&text)
}

/// A word joiner shows as nothing, and breaks a mention or an image.
fn defuse(prose: &str) -> String {
    static LIVE: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"(?i)https?://[^\s<>()\[\]`]+|(@|&#0*64;|&#x0*40;|&commat;)\u{2060}?|(!\[)|<(!--|img|picture|video)")
    });
    let defused = LIVE.replace_all(prose, |found: &Captures| {
        let in_word = prose[..found.get_match().start()].ends_with(|c: char| c.is_ascii_alphanumeric());
        match (found.get(1), found.get(2), found.get(3)) {
            (Some(at), ..) if !in_word => format!("{}\u{2060}", at.as_str()),
            (_, Some(_), _) => "!\u{2060}[".into(),
            (.., Some(tag)) => format!("&lt;{}", tag.as_str()),
            _ => found[0].into(),
        }
    });
    defused.into()
}

/// The addresses of the images in Markdown, or in HTML.
pub fn images(text: &str) -> Vec<String> {
    static IMG: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?i)<img\b[^>]*?\ssrc\s*=\s*["']([^\s"']+)"#));
    let found = |event| match event {
        Event::Start(Tag::Image { dest_url, .. }) => vec![dest_url.to_string()],
        Event::Html(html) | Event::InlineHtml(html) => {
            IMG.captures_iter(&html).map(|image| image[1].replace("&amp;", "&")).collect()
        }
        _ => Vec::new(),
    };
    Parser::new(text).flat_map(found).collect()
}

/// A code block that the text cannot leave.
pub fn fenced(language: &str, text: &str) -> String {
    let fence = "`".repeat(1 + text.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2));
    format!("{fence}{language}\n{}\n{fence}", text.trim_end())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_a_page_does_not_show_is_stripped() {
        for text in [
            "seen <!-- HIDDEN --> too",
            "seen\n\n<!--\n\nHIDDEN\n",
            "seen\n\n[//]: # (HIDDEN)\n[//]: # (HIDDEN again)",
            "> seen\n>\n> [a]: <> \"HIDDEN\"",
            "seen ![HIDDEN](a.png \"HIDDEN\")",
            "[*seen*](http://a \"HIDDEN\") [](<a HIDDEN>)",
            "[seen][x]\n\n[x]: http://a \"HIDDEN\"",
            "<p title='a > HIDDEN'>seen</p>\n\n<img alt=\"HIDDEN\" src=\"a.png\">",
            "seen <?HIDDEN?> <x HIDDEN>",
            "```sh HIDDEN\nseen\n```",
            "seen\n\n[^1]: HIDDEN words",
            "se\u{200b}en\u{e0048}\u{202e}",
        ] {
            let shown = visible(text);
            assert!(shown.contains("seen") && !shown.contains("HIDDEN") && shown.is_ascii(), "{text:?}: {shown:?}");
        }
    }

    #[test]
    fn what_it_shows_is_kept() {
        for text in [
            "Use `<!-- a -->` in Vec<String>, see [the docs](http://a/b) or <http://c>.",
            "```html\n<!-- a -->\n[b]: c\n[^1]: d e\n```",
            "# Title\n\n1. one\n2. two\n   - [ ] three\n\n> quote\n\n| a | b |\n|---|---|\n\n    code",
            "修复[^1] 这个\n\n[^1]: a used note",
            "[![image](a.png)](http://b)",
        ] {
            assert_eq!(visible(&text.replace('\n', "\r\n")), text);
        }
    }

    #[test]
    fn only_the_writers_own_words_mention() {
        for text in ["@agent fix", "请@Agent修复", "(@agent)", "> a\n\n**@agent**.", "@agent[bot], go", "- @agent"] {
            assert!(mentions(text, "agent"), "{text}");
        }
        let quoted = ["> @agent", "> a\n@agent", "`@agent`", "```\n@agent\n```", "    @agent", "<code>@agent</code>"];
        let others = ["@agents", "@agent-x", "@agent/team", "me@agent.com", "http://a/@agent", "<!-- @agent -->"];
        for text in quoted.into_iter().chain(others) {
            assert!(!mentions(text, "agent") && !mentions(&visible(text), "agent"), "{text}");
        }
    }

    #[test]
    fn code_and_addresses_survive_being_made_harmless() {
        let text = "`@Override` a@b.c https://npmjs.com/@types/node\n```\n@x ![a](b) <!--\n```";
        assert_eq!(harmless(text), text);
        assert_eq!(images(&harmless("![a](http://b) <img src='http://c'>")), [""; 0]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_is_survived_and_made_to_mention_nobody(
            text in r"(@bob|&#64;bob|[`\n *>\\\[\]()!<修]|```|    |<!--|-->|\[\^1\]:?|\[a\]: b){0,30}"
        ) {
            prop_assert!(visible(&text).len() <= 4 * text.len());
            prop_assert!(!mentions(&harmless(&text), "bob"));
        }
    }
}
