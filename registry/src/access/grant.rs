//! What a token may grant.

use quorate_api::{Credential, Grant, TokenRole};

const LONGEST_SPIFFE_ID: usize = 2048;

/// Refuses a grant that makes no sense, with the remedy.
pub(super) fn check(grant: &Grant) -> Result<(), &'static str> {
    let is_bound = grant.identity.is_some();
    if is_bound && !matches!(grant.role, TokenRole::Instance | TokenRole::Router) {
        return Err("only an instance or router token can be bound to an identity");
    }
    match &grant.credential {
        Credential::Spiffe(id) if !is_spiffe_id(id) => Err(
            "write a SPIFFE id like spiffe://example.org/web/web-1, or spiffe://example.org/web/*",
        ),
        Credential::Spiffe(id) if is_bound && id.ends_with("/*") => {
            Err("a SPIFFE id that ends in /* takes the identity from the certificate: give none")
        }
        secret if *secret == Credential::of("") => Err("the secret is empty"),
        _ => Ok(()),
    }
}

/// The last part of its path may be `*`.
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

/// For every config and any identity.
pub(super) fn unscoped(credential: Credential, role: TokenRole) -> Grant {
    Grant {
        credential,
        role,
        configs: Default::default(),
        identity: None,
    }
}
