//! The spellings that programs commonly give a value.

use std::collections::BTreeSet;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};

use super::pattern::ANCHOR_BYTES;

/// A part of a spelling that is shorter than this would turn up by chance.
const SHORTEST_PART: usize = 12;

pub fn of(value: &str) -> BTreeSet<String> {
    let json = serde_json::to_string(value).expect("a string is JSON");
    let json = &json[1..json.len() - 1];
    let percent = |kept: &str| -> String {
        let is_kept = |byte: u8| byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte);
        value.bytes().map(|byte| if is_kept(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
    };
    let mut all = BTreeSet::from([value.into(), json.into(), json.replace('/', "\\/")]);
    // What RFC 3986, Python, JavaScript and HTML forms leave as it is.
    all.extend([percent("-._~"), percent("-._~/"), percent("-._~!*'()"), percent("-._* ").replace(' ', "+")]);

    for text in base64(value).chain([hex::encode(value), hex::encode_upper(value)]) {
        // These are printed in lines. One that is broken within its anchor is found from just after that.
        all.extend(Some(&text[ANCHOR_BYTES..]).filter(|rest| rest.len() >= SHORTEST_PART).map(String::from));
        all.insert(text);
    }
    all
}

/// Inside a longer text a value can start at three places in a group. Only the letters that it alone decides count.
fn base64(value: &str) -> impl Iterator<Item = String> {
    (0..3).flat_map(move |before: usize| {
        let shifted = [&[0; 2][..before], value.as_bytes()].concat();
        let own = (before * 8).div_ceil(6)..shifted.len() * 8 / 6;
        [STANDARD_NO_PAD, URL_SAFE_NO_PAD].map(|alphabet| alphabet.encode(&shifted)[own.clone()].to_owned())
    })
}
