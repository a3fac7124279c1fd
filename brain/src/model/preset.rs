//! The models to use when a provider's own key is all that is set.

use super::Api;

pub struct Preset {
    pub api: Api,
    pub url: url::Url,
    pub key: String,
    pub router: &'static str,
    pub worker: &'static str,
}

/// The variable, the API, its base, a light model and a strong one.
const PROVIDERS: [(&str, Api, &str, &str, &str); 3] = [
    // Flash is a version ahead of `deepseek-v4-pro`, at a third of its price.
    ("DEEPSEEK_API_KEY", Api::Chat, "https://api.deepseek.com", "deepseek-flash", "deepseek-flash"),
    ("ANTHROPIC_API_KEY", Api::Messages, "https://api.anthropic.com/v1", "claude-haiku-5-5", "claude-opus-5-6"),
    ("OPENAI_API_KEY", Api::Responses, "https://api.openai.com/v1", "gpt-6-luna", "gpt-6.2-sol"),
];

/// The first provider whose key is set and not blank.
pub fn preset(env: impl Fn(&str) -> Option<String>) -> Option<Preset> {
    PROVIDERS.into_iter().find_map(|(variable, api, url, router, worker)| {
        let key = env(variable)?.trim().to_owned();
        (!key.is_empty()).then(|| Preset { api, url: url.parse().expect("a valid URL"), key, router, worker })
    })
}
