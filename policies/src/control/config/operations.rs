//! Remembers recent mutations by operation id, so that a retry gets the first answer again.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Config;
use crate::{
    protocol::Refusal,
    values::{Digest, OperationId},
};

const OPERATIONS_KEPT: usize = 64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Operation {
    id: OperationId,
    request: Digest,
    answer: serde_json::Value,
}

impl Config {
    /// Runs `decide` unless `request` was already carried out under `id`.
    pub(super) fn once<T: Serialize + DeserializeOwned>(
        &mut self,
        id: Option<&OperationId>,
        request: &impl Serialize,
        decide: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let Some(id) = id else { return decide(self) };
        let request = Digest::of(&serde_json::to_vec(request).unwrap_or_default());
        if let Some(done) = self.ledger.operations.iter().find(|done| done.id == *id) {
            let answer = T::deserialize(&done.answer)
                .ok()
                .filter(|_| done.request == request);
            return answer.ok_or(Refusal::OperationReused);
        }
        let answer = decide(self)?;
        self.ledger.operations.truncate(OPERATIONS_KEPT - 1);
        self.ledger.operations.push_front(Operation {
            id: id.clone(),
            request,
            answer: serde_json::to_value(&answer).unwrap_or_default(),
        });
        Ok(answer)
    }
}
