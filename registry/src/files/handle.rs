//! The handle on the stored files, to which the other modules here add their operations.

use std::{collections::HashSet, sync::Arc};

use futures::future::try_join_all;
use quorate_policies::values::{ConfigName, Digest};

use super::{caches::Caches, claims::Claims, layout::Stored};
use crate::store::{Store, StoreError};

/// Up to this many files are looked up one by one. For more, reading every record is quicker.
const LOOKED_UP_SINGLY: usize = 32;

/// The files of all configs. Each new leader makes its own, and clones of it share their state.
#[derive(Clone)]
pub struct Files {
    pub(super) store: Arc<dyn Store>,
    pub(super) claims: Arc<Claims>,
    pub(super) caches: Arc<Caches>,
}

impl Files {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            claims: Arc::new(Claims::new()),
            caches: Arc::default(),
        }
    }

    /// Every upload of a config, finished or not.
    pub(super) async fn all(&self, config: &ConfigName) -> Result<Vec<Stored>, StoreError> {
        let (_, entries) = self.store.load(&format!("files/{config}/")).await?;
        entries.iter().map(Stored::parse).collect()
    }

    /// Every upload of one file, finished or not.
    pub(super) async fn copies_of(
        &self,
        config: &ConfigName,
        hash: Digest,
    ) -> Result<Vec<Stored>, StoreError> {
        let prefix = format!("files/{config}/{hash}/");
        let records = self.store.last(&prefix, None, usize::MAX).await?;
        records.iter().map(Stored::parse).collect()
    }

    /// Every upload of these files, and perhaps of others. What it returns is durable.
    pub(super) async fn uploads_of(
        &self,
        config: &ConfigName,
        hashes: &[Digest],
    ) -> Result<Vec<Stored>, StoreError> {
        let (distinct, recoveries) = (HashSet::<_>::from_iter(hashes), self.store.recoveries());
        if distinct.len() > LOOKED_UP_SINGLY {
            return self.all(config).await;
        }
        let each = Vec::from_iter(
            distinct
                .into_iter()
                .map(|hash| self.copies_of(config, *hash)),
        );
        let uploads = try_join_all(each).await?.concat();
        self.store.sync(recoveries).await.map(|()| uploads)
    }
}
