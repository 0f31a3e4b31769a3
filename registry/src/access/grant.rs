//! What a token may grant.

use std::time::SystemTime;

use quorate_api::{Credential, Grant, Token, TokenRole};
use quorate_policies::values::TokenName;

const LONGEST_SPIFFE_ID: usize = 2048;

/// Fills in the defaults of a new token's grant. If the grant makes no sense, returns the remedy.
pub(super) fn complete(mut grant: Grant) -> Result<Grant, &'static str> {
    check(&grant)?;
    if grant.role == TokenRole::Instance && (grant.identity.is_some() || is_wildcard(&grant)) {
        grant.limits.max_weight.get_or_insert(1);
    }
    Ok(grant)
}

fn check(grant: &Grant) -> Result<(), &'static str> {
    if grant.role != TokenRole::Instance && !grant.limits.is_empty() {
        return Err("only an instance token can have a zone, a role, a weight or an address");
    }
    let is_weight = |weight| (1..=1_000_000).contains(&weight);
    if !grant.limits.max_weight.is_none_or(is_weight) {
        return Err("the greatest weight must be from 1 to 1,000,000");
    }
    let is_bound = grant.identity.is_some();
    if is_bound && !matches!(grant.role, TokenRole::Instance | TokenRole::Router) {
        return Err("only an instance or router token can be bound to an identity");
    }
    match &grant.credential {
        Credential::Spiffe(id) if !is_spiffe_id(id) => Err(
            "write a SPIFFE id like spiffe://example.org/web/web-1, or spiffe://example.org/web/*",
        ),
        _ if is_bound && is_wildcard(grant) => {
            Err("a SPIFFE id that ends in /* takes the identity from the certificate: give none")
        }
        secret if *secret == Credential::of("") => Err("the secret is empty"),
        _ => Ok(()),
    }
}

/// Whether a token stands for many certificates, each of which is bound to a name of its own.
pub(super) fn is_wildcard(grant: &Grant) -> bool {
    matches!(&grant.credential, Credential::Spiffe(id) if id.ends_with("/*"))
}

/// Whether `id` is a SPIFFE id, in which the last part of the path may be `*`.
fn is_spiffe_id(id: &str) -> bool {
    let is_plain = |part: &str| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        !part.is_empty() && part.bytes().all(allowed)
    };
    let parts = id
        .strip_suffix("/*")
        .unwrap_or(id)
        .strip_prefix("spiffe://");
    id.len() <= LONGEST_SPIFFE_ID && parts.is_some_and(|parts| parts.split('/').all(is_plain))
}

/// Whether a token can make others, and so do anything.
pub(super) fn is_root(grant: &Grant) -> bool {
    grant.role == TokenRole::Admin && grant.configs.is_empty()
}

/// A grant that covers every config and is bound to no identity.
pub(super) fn unscoped(credential: Credential, role: TokenRole) -> Grant {
    Grant {
        credential,
        role,
        configs: Default::default(),
        identity: None,
        limits: Default::default(),
    }
}

pub(super) fn issue(name: TokenName, grant: Grant, by: &str) -> Token {
    Token {
        name,
        grant,
        created_at: SystemTime::now().into(),
        created_by: by.to_owned(),
    }
}
