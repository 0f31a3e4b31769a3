//! Remembers recent publishes and orders by operation id, so that a retry gets the first answer.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Ledger;
use crate::{
    protocol::Refusal,
    values::{Digest, OperationId},
};

const OPERATIONS_KEPT: usize = 64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Operation {
    id: OperationId,
    request: Digest,
    answer: serde_json::Value,
}

impl Ledger {
    /// Returns the answer that `request` got under `id`, if it has been carried out before.
    pub fn recall<T: DeserializeOwned>(
        &self,
        id: &OperationId,
        request: Digest,
    ) -> Option<Result<T, Refusal>> {
        let done = self.operations.iter().find(|done| done.id == *id)?;
        let answer = T::deserialize(&done.answer).ok();
        let answer = answer.filter(|_| done.request == request);
        Some(answer.ok_or(Refusal::OperationReused))
    }

    pub fn remember(&mut self, id: &OperationId, request: Digest, answer: &impl Serialize) {
        let operations = &mut self.record.edit().operations;
        operations.truncate(OPERATIONS_KEPT - 1);
        operations.push_front(Operation {
            id: id.clone(),
            request,
            answer: serde_json::to_value(answer).unwrap_or_default(),
        });
    }
}
