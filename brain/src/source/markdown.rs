//! A model's Markdown as lines of styled text, which a chat shows as they are: nothing in them can ping anyone.

use std::sync::LazyLock;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd, TextMergeStream, html};
use regex::Regex;
use url::Url;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Span {
    /// Never empty.
    pub text: String,
    pub bold: bool,
    pub italic: bool,
    pub strike: bool,
    pub code: bool,
    pub link: Option<String>,
}

#[derive(Debug, PartialEq)]
pub enum Block {
    Line(Vec<Span>),
    Code { language: String, text: String },
}

fn parse(markdown: &str) -> impl Iterator<Item = Event<'_>> {
    TextMergeStream::new(Parser::new_ext(markdown, Options::ENABLE_STRIKETHROUGH))
}

fn link(target: &str) -> Option<String> {
    Url::parse(target).ok().filter(|url| matches!(url.scheme(), "http" | "https" | "mailto")).map(Into::into)
}

pub fn blocks(markdown: &str) -> Vec<Block> {
    let mut writer = Writer::default();
    parse(markdown).for_each(|event| writer.take(event));
    writer.end_line();
    writer.blocks
}

#[derive(Default)]
struct Writer {
    blocks: Vec<Block>,
    line: Vec<Span>,
    /// The style within each open tag.
    styles: Vec<Span>,
    /// The next number of each open list that has numbers.
    lists: Vec<Option<u64>>,
    quotes: usize,
    /// The next item's bullet, until the item has some text.
    bullet: Option<String>,
    in_code: bool,
}

impl Writer {
    fn take(&mut self, event: Event) {
        let style = self.styles.last().cloned().unwrap_or_default();
        match event {
            Event::Start(tag) => self.start(tag, style),
            Event::End(tag) => self.end(tag),
            Event::Text(more) if self.in_code => {
                if let Some(Block::Code { text, .. }) = self.blocks.last_mut() {
                    text.push_str(more.strip_suffix('\n').unwrap_or(&more));
                }
            }
            Event::Text(text) if style.link.is_none() => self.push_with_links(&text, &style),
            Event::Text(text) | Event::InlineHtml(text) => self.push(&text, style),
            Event::Html(text) => {
                self.push(text.trim_end(), style);
                self.end_line();
            }
            Event::Code(text) => self.push(&text, Span { code: true, ..style }),
            _ => self.end_line(),
        }
    }

    fn start(&mut self, tag: Tag, mut style: Span) {
        if self.styles.is_empty() && matches!(self.blocks.last(), Some(Block::Line(_))) {
            self.blocks.push(Block::Line(Vec::new()));
        }
        match tag {
            Tag::Strong | Tag::Heading { .. } => style.bold = true,
            Tag::Emphasis => style.italic = true,
            Tag::Strikethrough => style.strike = true,
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => style.link = link(&dest_url),
            Tag::BlockQuote(_) => self.quotes += 1,
            Tag::List(first) => {
                self.end_line();
                self.lists.push(first);
            }
            Tag::Item => {
                let number =
                    self.lists.last_mut().and_then(Option::as_mut).map(|next| std::mem::replace(next, *next + 1));
                self.bullet = Some(number.map_or("• ".into(), |number| format!("{number}. ")));
            }
            Tag::CodeBlock(kind) => {
                self.end_line();
                let language =
                    if let CodeBlockKind::Fenced(language) = kind { language.into_string() } else { String::new() };
                self.blocks.push(Block::Code { language, text: String::new() });
                self.in_code = true;
            }
            _ => {}
        }
        self.styles.push(style);
    }

    fn end(&mut self, tag: TagEnd) {
        self.styles.pop();
        match tag {
            TagEnd::Strong | TagEnd::Emphasis | TagEnd::Strikethrough | TagEnd::Link | TagEnd::Image => return,
            TagEnd::BlockQuote(_) => self.quotes -= 1,
            TagEnd::List(_) => drop(self.lists.pop()),
            TagEnd::CodeBlock => {
                self.in_code = false;
                self.blocks.pop_if(|block| matches!(block, Block::Code { text, .. } if text.is_empty()));
            }
            _ => {}
        }
        self.end_line();
    }

    fn push_with_links(&mut self, text: &str, style: &Span) {
        static BARE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"https?://[[:graph:]&&[^<>"]]*[[:alnum:]/=#_-]"#).expect("valid"));
        let mut done = 0;
        for found in BARE.find_iter(text) {
            self.push(&text[done..found.start()], style.clone());
            self.push(found.as_str(), Span { link: link(found.as_str()), ..style.clone() });
            done = found.end();
        }
        self.push(&text[done..], style.clone());
    }

    fn push(&mut self, text: &str, style: Span) {
        const MAX_INDENT: usize = 6;
        if text.is_empty() {
            return;
        }
        if self.line.is_empty() {
            let depth = self.lists.len().saturating_sub(usize::from(self.bullet.is_some()));
            let margin = "> ".repeat(self.quotes.min(MAX_INDENT)) + &"    ".repeat(depth.min(MAX_INDENT));
            let margin = margin + &self.bullet.take().unwrap_or_default();
            self.line.extend((!margin.is_empty()).then(|| Span { text: margin, ..Span::default() }));
        }
        self.line.push(Span { text: text.into(), ..style });
    }

    fn end_line(&mut self) {
        if !self.line.is_empty() {
            self.blocks.push(Block::Line(std::mem::take(&mut self.line)));
        }
    }
}

/// For where there are no styles. A link is its address, after its label unless the address ends in that.
pub fn plain(blocks: &[Block]) -> String {
    let span = |Span { text, link, code, .. }: &Span| match link {
        Some(link) if link.trim_end_matches('/').ends_with(text.trim_end_matches('/')) => link.clone(),
        Some(link) => format!("{text} ({link})"),
        None if *code => format!("`{text}`"),
        None => text.clone(),
    };
    let block = |block: &Block| match block {
        Block::Line(spans) => spans.iter().map(span).collect(),
        Block::Code { text, .. } => format!("```\n{text}\n```"),
    };
    blocks.iter().map(block).collect::<Vec<String>>().join("\n")
}

/// HTML that loads nothing and runs nothing: tags are shown as text, and an image is a link.
pub fn to_html(markdown: &str) -> String {
    let events = parse(markdown).map(|event| match event {
        Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
        Event::SoftBreak => Event::HardBreak,
        Event::Start(Tag::Link { link_type, dest_url, title, id } | Tag::Image { link_type, dest_url, title, id }) => {
            Event::Start(Tag::Link { link_type, dest_url: link(&dest_url).unwrap_or_default().into(), title, id })
        }
        Event::End(TagEnd::Image) => Event::End(TagEnd::Link),
        other => other,
    });
    let mut page = String::new();
    html::push_html(&mut page, events);
    page
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn structure_is_kept() {
        let markdown = "# Done\n**Fixed** [it](https://a.example/x), see https://b.example.\n\n1. one\n   - `a*b*c`\n2. two\n\n> so";
        let expected =
            "Done\n\nFixed it (https://a.example/x), see https://b.example/.\n\n1. one\n    • `a*b*c`\n2. two\n\n> so";
        assert_eq!(plain(&blocks(markdown)), expected);
        let Block::Line(spans) = &blocks("**a *b***")[0] else { panic!("a line") };
        assert_eq!(Vec::from_iter(spans.iter().map(|span| (span.bold, span.italic))), [(true, false), (true, true)]);
    }

    #[test]
    fn html_loads_and_runs_nothing() {
        let page = to_html("<img src=x> ![a](https://a.example/?secret) [b](javascript:run())");
        assert_eq!(page, "<p>&lt;img src=x&gt; <a href=\"https://a.example/?secret\">a</a> <a href=\"\">b</a></p>\n");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn code_is_untouched(code in "[a-z][a-z*_~<>!@&\\[\\]()# \n-]{0,60}[a-z]") {
            let expected = [Block::Code { language: "sh".into(), text: code.clone() }];
            prop_assert_eq!(blocks(&format!("```sh\n{code}\n```")), expected);
        }

        #[test]
        fn no_part_is_empty(markdown in "([a-z *_~`<>!#\n\\[\\]()-]|```|1\\. |http://a){0,60}") {
            for block in blocks(&markdown) {
                match block {
                    Block::Line(spans) => prop_assert!(spans.iter().all(|span| !span.text.is_empty())),
                    Block::Code { text, .. } => prop_assert!(!text.is_empty()),
                }
            }
        }
    }
}
