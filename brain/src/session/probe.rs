//! A trivial call tells a provider that is down from a request that breaks it. Only the second is given up.

use serde_json::json;

use super::{Persona, Session};
use crate::model::{Failure, FailureKind, Tool};

/// Broken calls in a row after which the next is made only if the model answers at all.
const SUSPECT_AFTER: i32 = 5;

impl Session {
    /// Fails if the model is down. A probe that breaks is not charged: it has a few dozen tokens.
    pub(super) async fn probe_if_in_doubt(&mut self) -> Result<(), Failure> {
        if self.counters.breaks.min(self.counters.failures) < SUSPECT_AFTER {
            return Ok(());
        }
        let parameters = json!({"type": "object", "properties": {}});
        let tool = Tool { name: "present".into(), description: "Say that you are there.".into(), parameters };
        let persona = Persona::new("This is a test of the connection.", vec![tool], self.persona.engine.clone());
        let mut conversation = persona.conversation("probe");
        conversation.push_input("Call `present`.", &[]);
        match crate::metrics::model_call(self.role, persona.engine.model.call(&conversation)).await {
            Ok(reply) => {
                let cost = persona.engine.prices.cost(reply.usage);
                (self.counters.allowance, self.counters.spent) =
                    (self.counters.allowance - cost, self.counters.spent + cost);
                Ok(())
            }
            Err(failure) => match failure.kind {
                FailureKind::Rejected | FailureKind::Overflow => Ok(()),
                FailureKind::Broken => Err(Failure { kind: FailureKind::Down, ..failure }),
                _ => Err(failure),
            },
        }
    }
}
