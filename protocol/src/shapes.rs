//! What well-known tokens look like. The brain masks them in messages, and a hand in all that leaves it.

/// A token is its prefix, at the start of a word, and then at least `min_len` bytes that [`Shape::allows`].
pub struct Shape {
    pub name: &'static str,
    pub prefixes: &'static [&'static str],
    /// What it may hold besides ASCII letters and digits.
    pub punctuation: &'static str,
    pub min_len: usize,
}

impl Shape {
    pub fn allows(&self, byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || self.punctuation.as_bytes().contains(&byte)
    }
}

const fn shape(name: &'static str, prefixes: &'static [&str], punctuation: &'static str, min_len: usize) -> Shape {
    Shape { name, prefixes, punctuation, min_len }
}

pub const SHAPES: &[Shape] = &[
    shape("GitHub token", &["ghp_", "gho_", "ghu_", "ghr_", "github_pat_"], "_", 30),
    // An installation token holds a JWT.
    shape("GitHub token", &["ghs_"], "_.-", 30),
    shape("GitLab token", &["glpat-"], "_.-", 20),
    shape("Slack token", &["xoxb-", "xoxp-", "xoxa-", "xoxr-", "xoxs-", "xoxe-", "xapp-"], "-", 20),
    shape("model key", &["sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "sk-or-"], "_-", 20),
    shape("model key", &["sk-"], "", 32),
    shape("AWS key id", &["AKIA", "ASIA"], "", 16),
    shape("Google key", &["AIza"], "_-", 35),
    shape("npm token", &["npm_"], "", 36),
    shape("PyPI token", &["pypi-AgE"], "_-", 40),
    shape("Hugging Face token", &["hf_"], "", 34),
    shape("Stripe key", &["sk_live_", "rk_live_"], "", 20),
    shape("Manyhands token", &["mh_token_", "mh_handkey_"], "", 40),
];
