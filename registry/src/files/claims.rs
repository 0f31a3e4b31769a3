//! Which files a publish under way may count on, so that a sweep spares them.

use std::{collections::HashMap, time::Duration};

use quorate_policies::values::{ConfigName, Digest};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::Instant,
};

/// How long a publisher has from asking about a file, or uploading it, to its publish.
pub const PATIENCE: Duration = Duration::from_secs(30 * 60);

type Expiries = HashMap<(ConfigName, Digest), Instant>;

pub struct Claims {
    /// Before this time, claims that an earlier leader granted may still hold, unknown to this one.
    known_from: Instant,
    expiries: Mutex<Expiries>,
}

/// No claim is granted while this is held, so nobody is promised a file as it is being deleted.
pub struct Frozen<'a>(MutexGuard<'a, Expiries>);

impl Claims {
    pub fn new() -> Self {
        Self {
            known_from: Instant::now() + PATIENCE,
            expiries: Mutex::default(),
        }
    }

    pub async fn renew(&self, config: &ConfigName, hashes: &[Digest]) {
        let expiry = Instant::now() + PATIENCE;
        let claims = hashes.iter().map(|hash| ((config.clone(), *hash), expiry));
        self.expiries.lock().await.extend(claims);
    }

    /// Stops granting claims, for a sweep. It returns `None` soon after this leader took over, when an
    /// earlier one may still have promised any file to a publisher.
    pub async fn freeze(&self) -> Option<Frozen<'_>> {
        let mut expiries = self.expiries.lock().await;
        let now = Instant::now();
        expiries.retain(|_, expiry| *expiry > now);
        (now >= self.known_from).then_some(Frozen(expiries))
    }
}

impl Frozen<'_> {
    pub fn contains(&self, config: &ConfigName, hash: Digest) -> bool {
        self.0.contains_key(&(config.clone(), hash))
    }
}
