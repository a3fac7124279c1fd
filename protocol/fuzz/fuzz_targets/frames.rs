//! Any bytes are refused, or are a frame that can be sent on unchanged.

#![no_main]

use std::fmt::Debug;

use manyhands_protocol::{
    frame::Frame,
    handshake::{Challenge, Proof, Verdict},
    message::{FromHand, ToHand},
};

fn decode<T: Frame + PartialEq + Debug>(bytes: &[u8]) -> Option<T> {
    let frame = T::decode(bytes).ok()?;
    let again = frame.encode().unwrap();
    assert!(again.len() <= bytes.len());
    assert_eq!(T::decode(&again).unwrap(), frame);
    Some(frame)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    decode::<ToHand>(bytes);
    decode::<FromHand>(bytes);
    decode::<Challenge>(bytes);
    decode::<Verdict>(bytes);
    if let Some(proof) = decode::<Proof>(bytes) {
        assert!(Challenge::fresh().check(&proof, &"https://example.com".parse().unwrap()).is_err());
    }
});
