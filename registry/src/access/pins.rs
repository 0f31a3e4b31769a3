//! Holds each instance to the limits of its token. Where a bound token's grant leaves the zone, the
//! role or the weight unstated, the instance's first report fixes it. That record is a pin.

use std::{
    collections::{BTreeMap, HashSet},
    time::SystemTime,
};

use parking_lot::Mutex;
use quorate_api::{Code, Problem, ProfileLimits};
use quorate_policies::{
    protocol::Profile,
    values::{ConfigName, Span, Timestamp},
};
use serde::{Deserialize, Serialize};

use super::{
    caller::Caller,
    grant::is_wildcard,
    records::{self, PINS, decode},
};
use crate::{
    leader::Leader,
    store::{Group, Store, StoreError},
};

/// The names under a wildcard token come and go with their pods, so their pins lapse when they have
/// not been used for this long. The pins of other tokens last as long as the token.
const WILDCARD_LIFE: Span = Span::from_secs(30 * 86_400);
/// How often the use of such a pin is written to the store.
const RENEW_EVERY: Span = Span::from_secs(86_400);
/// One identity may report to this many configs, so that it cannot fill the store with pins.
const MOST_CONFIGS: usize = 1000;
/// A sweep deletes this many pins at most, so that its commit does not hold up the leader.
const SWEPT_AT_ONCE: usize = 5000;

#[derive(Clone, Serialize, Deserialize)]
struct Pin {
    limits: ProfileLimits,
    lapses: bool,
    /// When it was last written to the store. It is unset until the first write has succeeded.
    saved_at: Option<Timestamp>,
}

/// Every pin, by its key in the store: `<the token's prefix>/<instance>/<config>`.
pub struct Pins {
    leader: Leader,
    by_key: Mutex<BTreeMap<String, Pin>>,
}

impl Pins {
    pub async fn load(store: &dyn Store, leader: Leader) -> Result<Self, StoreError> {
        let mut by_key = BTreeMap::new();
        for (key, json) in store.load(PINS).await?.1 {
            let pin = decode(&key, &json)?;
            by_key.insert(key, pin);
        }
        let by_key = Mutex::new(by_key);
        Ok(Self { leader, by_key })
    }

    /// Refuses a profile that the caller's grant or its pin does not allow. A first report passes
    /// only once its pin is durable.
    pub async fn check(
        &self,
        caller: &Caller,
        config: &ConfigName,
        profile: &Profile,
    ) -> Result<(), Problem> {
        let now = SystemTime::now().into();
        if let Some((key, pin)) = self.decide(caller, config, profile, now)? {
            let write = records::write(key.clone(), Some(&pin));
            self.leader.write(vec![write]).await?;
            self.by_key.lock().insert(key, pin);
        }
        Ok(())
    }

    /// Checks the profile against memory, and returns its pin if that must be written to the store.
    fn decide(
        &self,
        caller: &Caller,
        config: &ConfigName,
        profile: &Profile,
        now: Timestamp,
    ) -> Result<Option<(String, Pin)>, Problem> {
        let grant = &caller.grant;
        caller.check_profile(profile, &grant.limits, "it was created for")?;
        let identity = grant.identity.as_ref();
        let Some(identity) = identity.filter(|_| !grant.limits.is_complete()) else {
            return Ok(None);
        };
        let prefix = format!("{}/{identity}/", caller.pin_prefix);
        let (key, mut by_key) = (format!("{prefix}{config}"), self.by_key.lock());
        if !by_key.contains_key(&key) {
            let from_prefix = by_key.range(prefix.clone()..);
            let own = from_prefix.take_while(|(key, _)| key.starts_with(&prefix));
            if own.count() >= MOST_CONFIGS {
                let detail = "a bound token may report to 1,000 configs at most";
                return Err(Problem::new(Code::LimitReached, detail));
            }
        }
        // The pin goes into memory before it is durable, so that two first reports cannot differ.
        let pin = by_key.entry(key.clone()).or_insert_with(|| Pin {
            limits: grant.limits.rest_from(profile),
            lapses: is_wildcard(grant),
            saved_at: None,
        });
        caller.check_profile(profile, &pin.limits, "its first report fixed")?;
        let is_due = (pin.saved_at).is_none_or(|at| pin.lapses && now - at >= RENEW_EVERY);
        let saved_at = Some(now);
        Ok(is_due.then(|| {
            (
                key,
                Pin {
                    saved_at,
                    ..pin.clone()
                },
            )
        }))
    }

    /// Deletes the pins that have lapsed, and those whose token's prefix is not among `tokens`.
    pub async fn sweep(&self, tokens: &HashSet<String>) -> Result<(), Problem> {
        let deletions = self.take_unused(tokens, SystemTime::now().into());
        self.leader.write(deletions).await
    }

    fn take_unused(&self, tokens: &HashSet<String>, now: Timestamp) -> Vec<Group> {
        let is_unused = |key: &String, pin: &mut Pin| {
            // A pin of the last day may belong to a token that was created after `tokens` was read.
            let age = now - pin.saved_at.unwrap_or(now);
            let has_token = key
                .rsplitn(3, '/')
                .last()
                .is_some_and(|it| tokens.contains(it));
            (!has_token && age >= RENEW_EVERY) || (pin.lapses && age >= WILDCARD_LIFE)
        };
        let mut by_key = self.by_key.lock();
        let unused = by_key.extract_if(.., is_unused).take(SWEPT_AT_ONCE);
        unused
            .map(|(key, _)| records::write(key, None::<&Pin>))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use quorate_api::{Credential, Grant, TokenRole};

    use super::{super::grant::unscoped, *};
    use crate::store::Embedded;

    #[tokio::test]
    async fn a_pin_is_swept_only_when_its_token_is_gone_or_its_wildcard_name_is_long_unused() {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Embedded::open(folder.path()).unwrap());
        let (leader, task) = Leader::new(store.clone(), Default::default(), None);
        tokio::spawn(task);
        let pins = Pins::load(&*store, leader).await.unwrap();
        let caller = |name: &str, id: &str| Caller {
            name: name.to_owned(),
            grant: Grant {
                identity: "web-1".parse().ok(),
                ..unscoped(Credential::Spiffe(id.to_owned()), TokenRole::Instance)
            },
            pin_prefix: format!("pins/{name}/1"),
        };
        let (config, profile) = ("shop".parse().unwrap(), Profile::default());
        let pods = caller("pods", "spiffe://test/*");
        for caller in [
            &pods,
            &caller("host", "spiffe://test/a"),
            &caller("revoked", "spiffe://test/b"),
        ] {
            pins.check(caller, &config, &profile).await.unwrap();
        }

        let after = |days: u64| Timestamp::from(SystemTime::now()) + Span::from_secs(days * 86_400);
        let is_renewed = |days| {
            pins.decide(&pods, &config, &profile, after(days))
                .unwrap()
                .is_some()
        };
        assert!(!is_renewed(0) && is_renewed(2));
        let tokens = ["pins/pods/1", "pins/host/1"].map(String::from).into();
        let swept = |days| -> Vec<_> {
            let deletions = pins.take_unused(&tokens, after(days)).concat();
            deletions.into_iter().map(|(key, _)| key).collect()
        };
        assert!(swept(0).is_empty());
        assert_eq!(swept(29), ["pins/revoked/1/web-1/shop"]);
        assert_eq!(swept(3650), ["pins/pods/1/web-1/shop"]);
    }
}
