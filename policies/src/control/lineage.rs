//! Which versions a store has issued, so that a peer that follows any other can be recognised.

use serde::{Deserialize, Serialize};

use crate::values::{Incarnation, Version};

/// The incarnations that a store has had since it was created or last restored. It starts another
/// when an operator unfreezes a config whose peers are ahead of it, and that must not make the
/// peers of its other configs look as if they were behind.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Lineage {
    /// The last version of each earlier incarnation, oldest first.
    ended: Vec<Version>,
    present: Incarnation,
}

impl Lineage {
    /// Goes on with the stored lineage. A restore changes the store's incarnation without updating
    /// that record, so if the two differ, a new lineage begins.
    pub fn resume(stored: Option<Self>, present: Incarnation) -> Self {
        let stored = stored.filter(|stored| stored.present == present);
        let ended = stored.map(|stored| stored.ended).unwrap_or_default();
        Self { ended, present }
    }

    pub fn present(&self) -> Incarnation {
        self.present
    }

    /// The incarnation that the store was created or restored under.
    pub fn first(&self) -> Incarnation {
        self.ended
            .first()
            .map_or(self.present, |end| end.incarnation)
    }

    /// Starts `incarnation` if it is greater than the present one, which ends at `committed`.
    pub fn raise(&mut self, incarnation: Incarnation, committed: Version) {
        if incarnation > self.present {
            self.ended.push(committed);
            self.present = incarnation;
        }
    }

    /// Whether `seen`, a version of this store, comes from a later state of it than this copy has
    /// ever had.
    pub fn is_behind(&self, seen: Version, committed: Version) -> bool {
        let covers =
            |end: &Version| end.incarnation == seen.incarnation && seen.revision <= end.revision;
        seen.incarnation >= self.first() && !self.ended.iter().chain([&committed]).any(covers)
    }
}
