//! Tokens as the API takes and lists them. No secret is ever among them.

use std::collections::BTreeSet;

use quorate_policies::values::{ConfigName, Digest, InstanceName, Timestamp, TokenName};
use serde::{Deserialize, Serialize};

use crate::limits::ProfileLimits;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum TokenRole {
    Admin,
    Publisher,
    Controller,
    Instance,
    Router,
    Reader,
}

impl std::fmt::Display for TokenRole {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// How a caller proves that a token is its own.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    /// A bearer secret with this hash.
    Secret(Digest),
    /// A client certificate with this SPIFFE id. One that ends in `/*` stands for any last part,
    /// which is then the caller's identity.
    Spiffe(String),
}

impl Credential {
    /// The credential that a bearer of `secret` presents.
    pub fn of(secret: &str) -> Self {
        Self::Secret(Digest::of(secret.as_bytes()))
    }
}

/// Makes a secret of 256 random bits. Its prefix gives secret scanners something to look for.
pub fn new_secret() -> String {
    let [high, low]: [u128; 2] = rand::random();
    format!("quorate_{high:032x}{low:032x}")
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub credential: Credential,
    pub role: TokenRole,
    /// The configs that the token may use, which are its scope. Empty means every config.
    #[serde(default)]
    pub configs: BTreeSet<ConfigName>,
    /// The only instance or router that it may speak as.
    pub identity: Option<InstanceName>,
    /// What an instance that holds it may report about itself.
    #[serde(default, skip_serializing_if = "ProfileLimits::is_empty")]
    pub limits: ProfileLimits,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Token {
    pub name: TokenName,
    pub grant: Grant,
    pub created_at: Timestamp,
    pub created_by: String,
}
