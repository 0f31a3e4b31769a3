//! Immutable snapshots, and the set of them that an instance holds.

use std::{ops::Deref, sync::Arc};

use http::{HeaderMap, HeaderName, HeaderValue};
use quorate_api::headers;
use quorate_policies::values::{BootId, Digest, Generation, InstanceName};
use tokio_util::sync::DropGuard;

use crate::{Bundle, Holder, Usage, machine::Attempt, usage::Holds, validators::CacheValidators};

/// A generation that has been verified and loaded, and can be brought into service.
pub(crate) struct Staged<T> {
    pub bundle: Bundle,
    pub config: T,
}

/// A generation in service. It is freed when it is withdrawn and its last snapshot is dropped.
pub(crate) struct Applied<T> {
    pub attempt: Attempt,
    pub staged: Arc<Staged<T>>,
    echo: [(HeaderName, HeaderValue); 4],
    pub cache_validators: CacheValidators,
    pub holds: Arc<Holds>,
    _released: DropGuard,
}

impl<T> Applied<T> {
    pub fn new(
        attempt: Attempt,
        staged: Arc<Staged<T>>,
        name: &InstanceName,
        boot: &BootId,
        released: DropGuard,
    ) -> Self {
        let echo = [
            (headers::GENERATION, header_value(attempt.generation)),
            (headers::DIGEST, header_value(staged.bundle.digest())),
            (headers::INSTANCE, header_value(name)),
            (headers::BOOT, header_value(boot)),
        ];
        Self {
            cache_validators: CacheValidators::new(attempt.generation, staged.bundle.file_time()),
            attempt,
            staged,
            echo,
            holds: Arc::new(Holds::new()),
            _released: released,
        }
    }

    pub fn usage(&self) -> Usage {
        self.holds.usage(
            self.attempt.generation,
            self.staged.bundle.listing().bytes(),
        )
    }
}

pub(crate) fn header_value(value: impl ToString) -> HeaderValue {
    HeaderValue::try_from(value.to_string()).expect("names, numbers and digests are plain ASCII")
}

/// The generations that the fence admits requests to. Each change replaces the whole value, so
/// readers need no lock.
pub(crate) struct Held<T> {
    pub current: Option<Generation>,
    pub generations: Vec<Arc<Applied<T>>>,
}

impl<T> Held<T> {
    pub fn get(&self, generation: Generation) -> Option<&Arc<Applied<T>>> {
        self.generations
            .iter()
            .find(|applied| applied.attempt.generation == generation)
    }
}

/// One generation's config, which stays the same for as long as the snapshot is kept. It derefs to
/// the config, and is cheap to clone.
///
/// ```
/// use axum::Extension;
/// use quorate_sdk::Snapshot;
///
/// struct Prices {
///     cents: u64,
/// }
///
/// async fn quote(Extension(prices): Extension<Snapshot<Prices>>) -> String {
///     format!("{} cents in generation {}", prices.cents, prices.generation())
/// }
/// ```
pub struct Snapshot<T> {
    pub(crate) applied: Arc<Applied<T>>,
    holder: Holder,
    since: u64,
}

impl<T> Snapshot<T> {
    pub(crate) fn new(applied: &Arc<Applied<T>>, holder: Holder) -> Self {
        Self {
            since: applied.holds.acquire(holder),
            applied: applied.clone(),
            holder,
        }
    }

    /// Returns the number of the generation.
    pub fn generation(&self) -> Generation {
        self.applied.attempt.generation
    }

    /// Returns the digest of the generation's bundle.
    pub fn digest(&self) -> Digest {
        self.applied.staged.bundle.digest()
    }

    /// Returns the headers by which a fence tells the router that a response came from this
    /// snapshot.
    pub fn echo(&self) -> &[(HeaderName, HeaderValue); 4] {
        &self.applied.echo
    }

    /// Returns the `X-Config-Require` header that keeps an outgoing call on this generation. It
    /// also passes on what `incoming`, the request being served, required of other configs.
    pub fn forward(&self, incoming: &HeaderMap) -> (HeaderName, HeaderValue) {
        let config = self.applied.staged.bundle.release.config.as_str();
        let own = format!("{config}={}", self.generation());
        let lists = incoming
            .get_all(headers::REQUIRE)
            .iter()
            .filter_map(|value| value.to_str().ok());
        let others = lists
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .filter(|entry| {
                entry
                    .split_once(['=', '>'])
                    .is_some_and(|(name, _)| !["", config].contains(&name.trim()))
            });
        let entries: Vec<_> = [own.as_str()].into_iter().chain(others).collect();
        (headers::REQUIRE, header_value(entries.join(", ")))
    }
}

impl<T> Deref for Snapshot<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.applied.staged.config
    }
}

impl<T> Clone for Snapshot<T> {
    fn clone(&self) -> Self {
        Self::new(&self.applied, self.holder)
    }
}

impl<T> Drop for Snapshot<T> {
    fn drop(&mut self) {
        self.applied.holds.release(self.holder, self.since);
    }
}
