use base64::{Engine, engine::general_purpose::STANDARD};
use manyhands_protocol::shapes::SHAPES;
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use super::*;

const VALUE: &str = "made/up+value \"7f3a\"=9c1e?5b";
/// It begins with the end of the other.
const OVERLAPPING: &str = "9c1e?5b-and-more";

fn redactor() -> Redactor {
    Redactor::with_shapes([("ONE", VALUE), ("TWO", OVERLAPPING)])
}

fn key() -> String {
    let line = "QUJD".repeat(16);
    format!("-----BEGIN EC {0} KEY-----\n{line}\n{line}\nQUJD==\n-----END EC {0} KEY-----\n", "PRIVATE")
}

fn wrapped(text: &str, width: usize) -> String {
    text.as_bytes().chunks(width).map(|line| str::from_utf8(line).unwrap()).collect::<Vec<_>>().join("\r\n")
}

fn in_chunks(redactor: &Redactor, text: &[u8], cuts: &[Index], style: Style) -> Vec<u8> {
    let mut ends: Vec<_> = cuts.iter().map(|cut| cut.index(text.len() + 1)).chain([text.len()]).collect();
    ends.sort();
    let (mut stream, mut clean, mut start) = (Stream::default(), Vec::new(), 0);
    for end in ends {
        stream.push(redactor, &text[start..end], false, |piece| clean.extend(&*piece.shown(style)));
        start = end;
    }
    stream.push(redactor, &[], true, |piece| clean.extend(&*piece.shown(style)));
    clean
}

fn fragment() -> impl Strategy<Value = Vec<u8>> {
    let mut secrets: Vec<_> = [VALUE, OVERLAPPING].into_iter().flat_map(encodings::of).collect();
    secrets.extend([key(), format!("ghp_{}", "a1".repeat(18)), wrapped(&hex::encode(VALUE), 7)]);
    let secret = proptest::sample::select(secrets).prop_map(String::into_bytes);
    let part = (secret.clone(), any::<[Index; 2]>()).prop_map(|(text, [from, to])| {
        let start = &text[..=to.index(text.len())];
        start[from.index(2 * start.len()).saturating_sub(start.len())..].to_vec()
    });
    prop_oneof![secret, part, "[ \r\nsk_a-]{0,4}".prop_map(String::into_bytes), any::<[u8; 3]>().prop_map(Vec::from)]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_chunking_changes_the_result_or_lets_a_value_through(
        fragments in proptest::collection::vec(fragment(), 0..10),
        cuts in proptest::collection::vec(any::<Index>(), 0..200),
    ) {
        let (redactor, text) = (redactor(), fragments.concat());
        let marked = in_chunks(&redactor, &text, &cuts, Style::Mark);
        prop_assert_eq!(&marked, &redactor.bytes(&text, Style::Mark));
        let line_ends = |text: &[u8]| memchr::memchr_iter(b'\n', text).count();
        prop_assert_eq!(line_ends(&marked), line_ends(&text));
        for spelling in [VALUE, OVERLAPPING].into_iter().flat_map(encodings::of) {
            prop_assert!(memchr::memmem::find(&marked, spelling.as_bytes()).is_none(), "{spelling} got through");
        }
        prop_assert_eq!(in_chunks(&redactor, &text, &cuts, Style::SameLength).len(), text.len());
    }

    #[test]
    fn text_without_secrets_is_untouched(
        text in "([a-z ]{0,9}|sk-|made/up|BEGIN |\n){0,30}",
        cuts in proptest::collection::vec(any::<Index>(), 0..20),
    ) {
        prop_assert_eq!(in_chunks(&redactor(), text.as_bytes(), &cuts, Style::Mark), text.as_bytes());
    }

    #[test]
    fn a_value_is_found_anywhere_in_wrapped_base64(value in "[!-~]{16,80}", before in "[a-z]{0,70}") {
        let encoded = wrapped(&STANDARD.encode(format!("{before}{value}:after")), 76);
        let clean = Redactor::of_values([("IT", value.as_str())]).bytes(encoded.as_bytes(), Style::SameLength);
        let hidden = clean.iter().zip(encoded.bytes()).filter(|(now, was)| *now != was).count();
        prop_assert!(hidden >= value.len(), "{}", String::from_utf8_lossy(&clean));
    }
}

#[test]
fn common_encodings_are_found() {
    for spelling in [
        VALUE,
        "made%2Fup%2Bvalue%20%227f3a%22%3D9c1e%3F5b",
        "made%2Fup%2Bvalue+%227f3a%22%3D9c1e%3F5b",
        r#"made/up+value \"7f3a\"=9c1e?5b"#,
        r#"made\/up+value \"7f3a\"=9c1e?5b"#,
        &hex::encode(VALUE),
        &hex::encode_upper(VALUE),
    ] {
        assert_eq!(redactor().text(&format!("x{spelling}y")), "x[redacted:ONE]y");
    }
    assert_eq!(redactor().text(&format!("{VALUE}-and-more.")), "[redacted:ONE][redacted:TWO].");
}

#[test]
fn every_well_known_shape_is_found_at_the_start_of_a_word() {
    for shape in SHAPES {
        for prefix in shape.prefixes {
            let token = format!("{prefix}{}", "Q".repeat(shape.min_len));
            assert_eq!(redactor().text(&format!("={token} ")), format!("=[redacted:{}] ", shape.name));
            for innocent in [&format!("a{token}"), &token[..token.len() - 1]] {
                assert_eq!(redactor().text(innocent), innocent);
            }
        }
    }
}

#[test]
fn a_private_key_is_hidden_and_code_about_keys_is_not() {
    let clean = |text: &str| redactor().text(text);
    assert_eq!(clean(&key()), "-----[redacted:private key]\n\n\n\n-----\n");
    assert_eq!(clean(&serde_json::to_string(&key()).unwrap()), r#""-----[redacted:private key]-----\n""#);
    assert_eq!(clean(&key()[..96]), "-----[redacted:private key]\n\n");
    let code = format!("if line == \"{}\" {{ parse() }}", key().lines().next().unwrap());
    for innocent in [code, key().replace("EC PRIVATE KEY", "CERTIFICATE")] {
        assert_eq!(clean(&innocent), innocent);
    }
}

#[test]
fn a_prompt_is_not_held_back_and_an_endless_token_is_not_held_for_ever() {
    let shown = |text: &str| {
        let mut count = 0;
        Stream::default().push(&redactor(), text.as_bytes(), false, |piece| count += piece.bytes.len());
        count
    };
    assert_eq!((shown("Name: "), shown("it is made/")), (6, 6));
    for start in ["ghp_", &key()[..32]] {
        assert_eq!(shown(&format!("{start}{}", "Q".repeat(20_000))), start.len() + 20_000);
    }
}
