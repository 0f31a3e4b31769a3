//! The place of an assignment or a routing table in a store's history.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Incarnation, Revision, StoreId};

/// Orders the assignments and tables of one store. Generations cannot: a rollback goes from 84 to
/// 83. Versions of different stores have no order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Version {
    /// The store that issued it. Data folders of format 1 may lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreId>,
    pub incarnation: Incarnation,
    pub revision: Revision,
}

impl Version {
    /// Whether one store issued both. If only one of them names its store, the incarnations decide,
    /// since two stores do not start one in the same millisecond.
    pub fn shares_store(self, other: Self) -> bool {
        match (self.store, other.store) {
            (Some(_), None) | (None, Some(_)) => self.incarnation == other.incarnation,
            (own, other) => own == other,
        }
    }

    /// Whether `other` is a later version of the same store.
    pub fn precedes(self, other: Self) -> bool {
        self.shares_store(other)
            && (self.incarnation, self.revision) < (other.incarnation, other.revision)
    }

    /// Whether it is `other`, or a later version of the same store.
    pub fn has_reached(self, other: Self) -> bool {
        self.shares_store(other) && !self.precedes(other)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.incarnation, self.revision)
    }
}
