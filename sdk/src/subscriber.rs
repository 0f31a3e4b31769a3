//! Tells subscribers of each change of the current generation, after it has happened.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use quorate_api::Backoff;
use quorate_policies::{
    releases::{BundlePath, FileEntry, Listing, Release},
    values::Generation,
};

use crate::{BoxError, Holder, Instance, Snapshot, fault::reportable};

pub struct Activation<T> {
    /// What this subscriber last confirmed.
    pub old: Option<Generation>,
    pub new: Snapshot<T>,
    /// The attempt that committed `new`.
    pub attempt: String,
    pub changes: Changes,
}

/// How the files of the new generation differ from those of the old.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Changes {
    pub added: Vec<BundlePath>,
    pub changed: Vec<BundlePath>,
    pub removed: Vec<BundlePath>,
}

impl Changes {
    fn between(old: &Listing, new: &Listing) -> Self {
        let paths =
            |of: &Listing, other: &Listing, test: fn(&FileEntry, Option<&FileEntry>) -> bool| {
                let files = of
                    .files()
                    .iter()
                    .filter(|file| test(file, other.get(file.path.as_str())));
                files.map(|file| file.path.clone()).collect()
            };
        Self {
            added: paths(new, old, |_, other| other.is_none()),
            changed: paths(new, old, |file, other| {
                other.is_some_and(|other| other != file)
            }),
            removed: paths(old, new, |_, other| other.is_none()),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SubscriberRecord {
    pub confirmed: Option<Generation>,
    /// The generation whose event it last failed on, and its error.
    pub last_failure: Option<(Generation, String)>,
}

impl<T: Send + Sync + 'static> Instance<T> {
    /// Offers `handle` the current generation, and then each new one. An event that it fails on is
    /// offered again until it succeeds or a newer one replaces it. The activation stands regardless.
    pub fn subscribe<F>(&self, name: &str, handle: impl FnMut(Activation<T>) -> F + Send + 'static)
    where
        F: Future<Output = Result<(), BoxError>> + Send,
    {
        self.shared
            .journal
            .lock()
            .subscribers
            .insert(name.to_owned(), SubscriberRecord::default());
        let (instance, name) = (self.clone(), name.to_owned());
        tokio::spawn(async move {
            instance
                .shared
                .stopped
                .run_until_cancelled(instance.notify(&name, handle))
                .await
        });
    }

    async fn notify<F>(&self, name: &str, mut handle: impl FnMut(Activation<T>) -> F)
    where
        F: Future<Output = Result<(), BoxError>>,
    {
        let mut news = self.shared.standing.subscribe();
        let mut confirmed: Option<Arc<Release>> = None;
        let mut backoff = Backoff::default();
        loop {
            let old = confirmed.as_ref().map(|release| release.generation);
            // A new registry counts from 1 again, so the number alone does not tell.
            let is_news = |new: &Snapshot<T>| {
                confirmed.as_ref().is_none_or(|known| {
                    (known.generation, known.digest) != (new.generation(), new.digest())
                })
            };
            let Some(new) = self.current(Holder::Subscriber).filter(is_news) else {
                let _ = news.changed().await;
                continue;
            };
            let bundle = new.applied.staged.bundle.clone();
            let before = confirmed.as_ref().map(|release| &release.files);
            let changes = Changes::between(before.unwrap_or(&Listing::default()), bundle.listing());
            let attempt = self.shared.attempt_id(new.applied.attempt);
            let offer = AssertUnwindSafe(async {
                handle(Activation {
                    old,
                    new,
                    attempt,
                    changes,
                })
                .await
            });
            let handled = offer
                .catch_unwind()
                .await
                .unwrap_or_else(|_| Err("it panicked".into()));
            let note = |change: &dyn Fn(&mut SubscriberRecord)| {
                self.shared
                    .journal
                    .lock()
                    .subscribers
                    .get_mut(name)
                    .map(change);
            };
            match handled.map_err(|error| reportable(&error.to_string(), bundle.secrets())) {
                Ok(()) => {
                    note(&|record| record.confirmed = Some(bundle.generation()));
                    confirmed = Some(bundle.release);
                    backoff.reset();
                }
                Err(error) => {
                    tracing::warn!(subscriber = name, generation = %bundle.generation(), ?error, "a subscriber failed");
                    note(&|record| {
                        record.last_failure = Some((bundle.generation(), error.clone()))
                    });
                    backoff.wait().await;
                }
            }
        }
    }
}
