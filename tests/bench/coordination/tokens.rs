//! Input tokens by a real tokenizer, and how many of them a prefix cache could serve.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use manyhands_tests::model::Request;

/// Returns all input tokens, and those in whole messages that began an earlier request in the same way. The tools
/// and each message are counted as the JSON that was sent, which is a little more than a provider bills.
pub fn count(requests: &[Arc<Request>]) -> (usize, usize) {
    let tokenizer = tiktoken_rs::o200k_base_singleton();
    let (mut sizes, mut prefixes) = (HashMap::new(), HashSet::new());
    let (mut total, mut repeated) = (0, 0);
    for request in requests {
        let mut prefix = DefaultHasher::new();
        for part in [&request.raw["tools"]].into_iter().chain(request.raw["messages"].as_array().into_iter().flatten())
        {
            let part = part.to_string();
            part.hash(&mut prefix);
            let size = *sizes.entry(part).or_insert_with_key(|part| tokenizer.encode_ordinary(part).len());
            total += size;
            repeated += if prefixes.insert(prefix.finish()) { 0 } else { size };
        }
    }
    (total, repeated)
}
