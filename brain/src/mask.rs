//! Takes pasted credentials out of text before it is stored.

use std::{borrow::Cow, sync::LazyLock};

use manyhands_protocol::shapes::SHAPES;
use regex::{Captures, Regex};

/// One group for each shape, in order, and then these.
const OTHERS: [(&str, &str); 3] = [
    ("private key", r"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:(?s:.*?)-----END [A-Z ]+-----|[A-Za-z0-9+/=\s]*))"),
    ("JWT", r"(?-u:\b)(eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{16,})"),
    ("password", r"://[^\s/:@]*:([^\s/@]+)@"),
];

static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = SHAPES.iter().map(|shape| {
        let (prefixes, punctuation) = (shape.prefixes.join("|"), regex::escape(shape.punctuation));
        format!(r"(?-u:\b)((?:{prefixes})[A-Za-z0-9{punctuation}]{{{},}})", shape.min_len)
    });
    Regex::new(&shapes.chain(OTHERS.map(|(_, pattern)| pattern.into())).collect::<Vec<_>>().join("|")).expect("valid")
});

pub fn mask(text: &str) -> Cow<'_, str> {
    TOKENS.replace_all(text, |found: &Captures| {
        let names = SHAPES.iter().map(|shape| shape.name).chain(OTHERS.map(|(name, _)| name));
        let (name, secret) =
            names.zip(found.iter().skip(1)).find_map(|(name, group)| Some((name, group?))).expect("a group matched");
        let whole = found.get_match();
        format!("{}[masked {name}]{}", &text[whole.start()..secret.start()], &text[secret.end()..whole.end()])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shape_is_masked_even_between_chinese_words() {
        for shape in SHAPES {
            for prefix in shape.prefixes {
                let text = format!("请用{prefix}{}{}谢谢", "a1".repeat(shape.min_len), shape.punctuation);
                assert_eq!(mask(&text), format!("请用[masked {}]谢谢", shape.name));
            }
        }
    }

    #[test]
    fn keys_and_passwords_go_and_what_surrounds_them_stays() {
        let key = "a\n-----BEGIN OPENSSH PRIVATE KEY-----\nb3Bl\n-----END OPENSSH PRIVATE KEY-----\nb";
        assert_eq!(mask(key), "a\n[masked private key]\nb");
        assert_eq!(mask("-----BEGIN PRIVATE KEY-----\nb3Bl"), "[masked private key]");
        assert_eq!(mask("see postgres://app:hunter2@db/x"), "see postgres://app:[masked password]@db/x");
    }

    #[test]
    fn ordinary_words_stay() {
        let text = "task-runner-configuration-for-the-nightly-build sk-learn npm_config_prefix http://host:80/a@b";
        assert_eq!(mask(text), text);
    }
}
