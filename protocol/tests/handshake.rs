use manyhands_protocol::{
    VERSION,
    address::BrainUrl,
    handshake::{Challenge, HandshakeError, Proof},
    key::{Fingerprint, KeyError, PublicKey, SecretKey},
};

const BRAIN: &str = "https://brain.example.com";

fn url(text: &str) -> BrainUrl {
    text.parse().unwrap()
}

fn answered(joined: &str) -> (Challenge, Proof) {
    let challenge = Challenge::fresh();
    let proof = challenge.answer(&SecretKey::generate(), &url(joined), "laptop").unwrap();
    (challenge, proof)
}

fn is_accepted(joined: &str, configured: &str) -> bool {
    let (challenge, proof) = answered(joined);
    challenge.check(&proof, &url(configured)).is_ok()
}

#[test]
fn a_proof_is_for_one_brain_however_its_url_is_spelled() {
    assert!(is_accepted(" WSS://Brain.Example.com:443/ ", BRAIN));
    assert!(is_accepted("ws://[::1]:7700", "http://127.0.0.1:7700"));
    for other in [
        "https://other.example.com",
        "http://brain.example.com",
        "https://brain.example.com:8443",
        "https://brain.example.com/a",
    ] {
        assert!(!is_accepted(other, BRAIN), "{other}");
    }
    assert!(!is_accepted("http://localhost:7701", "http://localhost:7700"));
}

#[test]
fn a_proof_cannot_be_replayed_or_claimed_for_another_key() {
    let (challenge, proof) = answered(BRAIN);
    let refused = Err(HandshakeError::Signature(BRAIN.into()));
    assert_eq!(Challenge::fresh().check(&proof, &url(BRAIN)), refused);
    assert_eq!(
        challenge.clone().check(&Proof { key: SecretKey::generate().public(), ..proof.clone() }, &url(BRAIN)),
        refused
    );

    // Under a lax check, this signature is valid for this key and every message.
    let (mut identity, mut signature) = ([0; 32], [0; 64]);
    (identity[0], signature[0]) = (1, 1);
    assert_eq!(
        challenge.check(&Proof { key: PublicKey(identity), signature: signature.into(), ..proof }, &url(BRAIN)),
        refused
    );
}

#[test]
fn both_sides_of_a_version_mismatch_say_which_to_upgrade() {
    for (theirs, when_hand_sees_it, when_brain_sees_it) in
        [(VERSION + 1, "hand", "brain"), (VERSION - 1, "brain", "hand")]
    {
        let (challenge, proof) = answered(BRAIN);
        let at_hand = Challenge { version: theirs, ..challenge }.answer(&SecretKey::generate(), &url(BRAIN), "laptop");
        assert!(at_hand.unwrap_err().to_string().ends_with(&format!("upgrade the {when_hand_sees_it}")));
        let at_brain = challenge.check(&Proof { version: theirs, ..proof }, &url(BRAIN));
        assert!(at_brain.unwrap_err().to_string().ends_with(&format!("upgrade the {when_brain_sees_it}")));
    }
}

#[test]
fn keys_and_fingerprints_are_read_back_whole_or_not_at_all() {
    let key = SecretKey::generate();
    assert_eq!(format!("{}\r\n", key.expose()).parse::<SecretKey>().unwrap().public(), key.public());
    assert_eq!(key.expose()[..70].parse::<SecretKey>().err(), Some(KeyError::Secret));

    let fingerprint = key.public().fingerprint();
    assert_eq!(format!(" {fingerprint}\n").replace("SHA", "sha").parse(), Ok(fingerprint));
    assert_eq!(fingerprint.to_string()[..47].parse::<Fingerprint>(), Err(KeyError::Fingerprint));
}

#[test]
fn only_a_plain_web_url_names_a_brain() {
    assert_eq!(url("https://example.com/brain/").link(), "wss://example.com/brain/hands");
    assert!(url("http://127.0.0.2").is_loopback() && !url("http://localhost.example.com").is_loopback());
    for text in [
        "",
        "example.com",
        "ftp://example.com",
        "https://ada@example.com",
        "https://example.com?a",
        "https://example.com#a",
    ] {
        assert!(text.parse::<BrainUrl>().is_err(), "{text}");
    }
}
