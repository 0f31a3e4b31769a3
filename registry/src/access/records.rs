//! How tokens and pins are kept in the store: as JSON, under `tokens/` and `pins/`.

use quorate_api::Token;
use quorate_policies::values::TokenName;
use serde::{Serialize, de::DeserializeOwned};

use crate::store::{Group, Store, StoreError};

pub const TOKENS: &str = "tokens/";
pub const PINS: &str = "pins/";

pub fn token_key(name: &TokenName) -> String {
    format!("{TOKENS}{name}")
}

/// What the keys of a token's pins start with. It includes the time of creation, so that a token
/// which is created again under the same name starts without pins.
pub fn pin_prefix(token: &Token) -> String {
    format!("{PINS}{}/{}", token.name, token.created_at.millis())
}

/// A write that stores `value` under `key`, or deletes the key if there is no value.
pub fn write(key: String, value: Option<&impl Serialize>) -> Group {
    let json = value.map(|value| serde_json::json!(value).to_string().into());
    vec![(key, json)]
}

pub fn decode<T: DeserializeOwned>(key: &str, json: &[u8]) -> Result<T, StoreError> {
    serde_json::from_slice(json).map_err(|error| StoreError::Damaged(format!("{key}: {error}")))
}

pub async fn has_tokens(store: &dyn Store) -> Result<bool, StoreError> {
    Ok(!store.last(TOKENS, None, 1).await?.is_empty())
}
