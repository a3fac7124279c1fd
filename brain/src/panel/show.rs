//! How values appear on a page. Whatever people, models and commands wrote stays text.

use std::{
    borrow::Borrow,
    fmt::{self, Display, Write},
    sync::LazyLock,
};

use askama::filters::{Html as Escaper, HtmlSafe, escape};
use pulldown_cmark::{Alignment, CowStr, Event, Options, Parser, Tag, TagEnd, TextMergeStream, html};
use regex::Regex;

use crate::{ids::ObjectId, store::Time, text::inert};

/// Markup that templates do not escape again.
pub struct Markup(String);

impl Display for Markup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl HtmlSafe for Markup {}

fn escaped(text: &str) -> impl Display {
    let Ok(text) = escape(text, Escaper);
    text
}

pub fn href(id: impl Display) -> String {
    let id = id.to_string();
    format!("/{}/{id}", if id.starts_with("tkt") { "tickets" } else { "objects" })
}

/// Plain text in which every id is a link.
pub fn linked(text: impl Display) -> Markup {
    static ID: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u:\b)[a-z]{3}_[0-9]+(?-u:\b)").expect("valid"));
    let (text, mut out, mut done) = (inert(&text.to_string()), String::new(), 0);
    for id in ID.find_iter(&text).filter(|id| id.as_str().parse::<ObjectId>().is_ok()) {
        let (before, name) = (escaped(&text[done..id.start()]), id.as_str());
        write!(out, r#"{before}<a class="id" href="{}">{name}</a>"#, href(name)).expect("a string takes anything");
        done = id.end();
    }
    Markup(format!("{out}{}", escaped(&text[done..])))
}

/// Markdown, in which HTML is shown as it was written, an image becomes a link, and a link leads only to the web.
pub fn markdown(text: &str) -> Markup {
    let text = inert(text);
    let parser = Parser::new_ext(&text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH);
    // For each link that is open, whether it is shown as one.
    let mut links = Vec::new();
    let events = TextMergeStream::new(parser).filter_map(|event| {
        let in_link = links.contains(&true);
        Some(match event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                let url =
                    url::Url::parse(&dest_url).ok().filter(|url| matches!(url.scheme(), "http" | "https") && !in_link);
                links.push(url.is_some());
                let url = url?;
                let url = escaped(url.as_str());
                Event::InlineHtml(format!(r#"<a class="outside" rel="noreferrer" href="{url}" title="{url}">"#).into())
            }
            Event::End(TagEnd::Link | TagEnd::Image) => links.pop()?.then(|| Event::InlineHtml("</a>".into()))?,
            Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
            // An alignment would need an inline style.
            Event::Start(Tag::Table(columns)) => Event::Start(Tag::Table(vec![Alignment::None; columns.len()])),
            Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
            Event::Text(text) if !in_link => Event::InlineHtml(CowStr::from(linked(text).0)),
            Event::SoftBreak => Event::HardBreak,
            other => other,
        })
    });
    let mut out = String::from(r#"<div class="prose">"#);
    html::push_html(&mut out, events);
    Markup(out + "</div>")
}

/// The page's script rewrites it as "5 min ago".
pub fn time(time: &Time) -> Markup {
    Markup(format!(r#"<time datetime="{}">{}</time>"#, time.format("%FT%TZ"), time.format("%F %R UTC")))
}

/// Such as `Waiting for machine`.
pub fn words(name: impl Display) -> String {
    sentence(&name.to_string().replace(['_', '.', '-'], " "))
}

pub fn sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Such as `1.2M`.
pub fn count(number: impl Borrow<i64>) -> String {
    let number = *number.borrow() as f64;
    match [(1e9, "B"), (1e6, "M"), (1e3, "k")].into_iter().find(|(unit, _)| number >= unit * 0.9995) {
        Some((unit, letter)) => {
            format!("{:.*}{letter}", usize::from(number < 99.95 * unit), number / unit).replace(".0", "")
        }
        None => number.to_string(),
    }
}

const NOTHING: &str = "–";

/// Money is 0 where no prices are configured, which is not to say that it was free.
pub fn money(amount: impl Borrow<f64>) -> String {
    match *amount.borrow() {
        ..=0.0 => NOTHING.into(),
        ..0.01 => "< 0.01".into(),
        amount => format!("{amount:.2}"),
    }
}

pub fn percent(share: &Option<f64>) -> String {
    share.map_or(NOTHING.into(), |share| format!("{:.0}%", share * 100.0))
}

pub fn ratio(ratio: &Option<f64>) -> String {
    ratio.map_or(NOTHING.into(), |ratio| format!("{ratio:.1}"))
}

pub fn duration(seconds: &Option<f64>) -> String {
    match *seconds {
        None => NOTHING.into(),
        Some(seconds @ ..90.0) => format!("{seconds:.0} s"),
        Some(seconds @ ..5400.0) => format!("{:.0} min", seconds / 60.0),
        Some(seconds) => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn short(commit: &str) -> &str {
    &commit[..commit.floor_char_boundary(8)]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn ids_become_links_and_images_never_load() {
        let shown = markdown("See tkt_12, not abc_1. ![cat](https://example.com/a.png) [x](javascript:alert(1)) <b>").0;
        assert!(shown.contains(r#"<a class="id" href="/tickets/tkt_12">tkt_12</a>, not abc_1."#), "{shown}");
        assert!(shown.contains(r#"title="https://example.com/a.png">cat</a> x &lt;b&gt;"#), "{shown}");
    }

    #[test]
    fn numbers_are_short() {
        assert_eq!([0, 999, 1000, 12_340, 999_999, 300_000_000].map(count), ["0", "999", "1k", "12.3k", "1M", "300M"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_gives_only_harmless_tags(text in r#"(<img src=x>|<script>|!?\[a\]\((https://a/"|javascript:)x\)|```|tkt_1|\|:-\||[-<>"'&*\n \[\]()|:#]){0,30}"#) {
            static HARMLESS: LazyLock<Regex> = LazyLock::new(|| Regex::new(concat!(
                r#"</?(p|em|strong|del|pre|code|ul|ol|li|blockquote|h[1-6]|table|thead|tbody|tr|th|td|a|div)>|<[bh]r />"#,
                r#"|<div class="prose">|<ol start="\d+">|<code class="language-[^"<>]*">|<a class="id" href="/tickets/tkt_\d+">"#,
                r#"|<a class="outside" rel="noreferrer" href="https:[^"<>]*" title="[^"<>]*">"#,
            )).unwrap());
            let shown = markdown(&text).0;
            prop_assert!(!HARMLESS.replace_all(&shown, "").contains('<'), "{}", shown);
        }
    }
}
