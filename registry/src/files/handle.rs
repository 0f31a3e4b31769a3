//! The handle on the stored files, to which the other modules here add their operations.

use std::sync::Arc;

use quorate_policies::values::ConfigName;

use super::{caches::Caches, claims::Claims, layout::Stored};
use crate::store::{Store, StoreError};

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
}
