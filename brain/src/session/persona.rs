//! What a role is to a model: a prompt, a tool set and the model itself. All are frozen while the brain runs.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use crate::{
    model::{Conversation, Endpoint, Model, Tool, Usage},
    money::{Amount, Prices},
};

pub struct Persona {
    prompt: &'static str,
    tools: Vec<Tool>,
    pub model: Model,
    pub prices: Prices,
    /// Names the hold that all users of this provider and key share.
    pub cooldown: String,
}

impl Persona {
    pub fn new(
        prompt: &'static str,
        tools: Vec<Tool>,
        endpoint: Endpoint,
        prices: &HashMap<String, Prices>,
        http: reqwest::Client,
    ) -> Self {
        let account = Sha256::digest(format!("{} {}", endpoint.url, endpoint.key.as_deref().unwrap_or_default()));
        Self {
            prompt,
            tools,
            prices: prices.get(&endpoint.model).copied().unwrap_or_default(),
            cooldown: format!("cooldown {}", hex::encode(&account[..6])),
            model: Model::new(endpoint, http),
        }
    }

    pub fn conversation(&self, cache_key: &str) -> Conversation {
        self.model.conversation(self.prompt, &self.tools, cache_key)
    }

    /// What is reserved for a request of this size: all of it uncached, and a reply of the usual length.
    pub fn estimate(&self, bytes: usize) -> Amount {
        self.prices.cost(Usage { input: bytes as u64 / 3, output: 1000, ..Usage::default() })
    }
}
