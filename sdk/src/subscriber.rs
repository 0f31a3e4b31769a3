//! Tells subscribers of each change of the current generation, after it has happened.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::FutureExt;
use quorate_api::Backoff;
use quorate_policies::{
    releases::{BundlePath, FileEntry, Listing, Release},
    values::Generation,
};

use crate::{BoxError, Holder, Instance, Snapshot, fault::reportable};

/// The event that tells a subscriber of a new current generation.
pub struct Activation<T> {
    /// The generation of the last event that this subscriber handled without an error.
    pub old: Option<Generation>,
    /// The generation that is current now.
    pub new: Snapshot<T>,
    /// The id of the attempt that committed `new`.
    pub attempt: String,
    /// How the files of `new` differ from those of `old`.
    pub changes: Changes,
}

/// How the files of the new generation differ from those of the old.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Changes {
    /// The files that only the new generation has.
    pub added: Vec<BundlePath>,
    /// The files that both have, with different content.
    pub changed: Vec<BundlePath>,
    /// The files that only the old generation has.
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

/// How far one subscriber has come.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SubscriberRecord {
    /// The generation of the last event that it handled without an error.
    pub confirmed: Option<Generation>,
    /// The generation whose event it last failed on, and its error.
    pub last_failure: Option<(Generation, String)>,
}

impl<T: Send + Sync + 'static> Instance<T> {
    /// Offers `handle` the current generation, and then each new one. An event that it fails on is
    /// offered again until it succeeds or a newer one replaces it. A failure does not undo the
    /// activation. The [`journal`](Self::journal) lists the subscriber under `name`.
    ///
    /// ```
    /// # fn watch(instance: quorate_sdk::Instance<String>) {
    /// instance.subscribe("page cache", |event| async move {
    ///     for path in &event.changes.changed {
    ///         println!("{path} changed in generation {}", event.new.generation());
    ///     }
    ///     Ok(())
    /// });
    /// # }
    /// ```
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
        let mut news = self.shared.reported.subscribe();
        let mut confirmed: Option<Arc<Release>> = None;
        let mut backoff = Backoff::default();
        loop {
            let old = confirmed.as_ref().map(|release| release.generation);
            // The digest is compared too, because a registry with a new store counts from 1 again.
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
