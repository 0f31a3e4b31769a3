//! Picks instances by zone, role and labels.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::values::{Role, Zone};

pub type Labels = BTreeMap<String, String>;

/// Every pair must match, so an empty selector picks all. The keys `zone` and `role` are built in.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(transparent)]
pub struct Selector(pub BTreeMap<String, String>);

impl Selector {
    pub fn only(key: &str, value: &str) -> Self {
        Self(BTreeMap::from([(key.to_owned(), value.to_owned())]))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether an instance whose `key` is `value` could match.
    #[cfg(feature = "promoter")]
    pub(crate) fn allows(&self, key: &str, value: &str) -> bool {
        self.0.get(key).is_none_or(|wanted| wanted == value)
    }

    pub fn matches(&self, zone: &Zone, role: &Role, labels: &Labels) -> bool {
        self.0.iter().all(|(key, value)| match key.as_str() {
            "zone" => zone.as_str() == value,
            "role" => role.as_str() == value,
            _ => labels.get(key) == Some(value),
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let pairs = Vec::from_iter(self.0.iter().map(|(key, value)| format!("{key}={value}")));
        match pairs.is_empty() {
            true => f.pad("all"),
            false => f.pad(&pairs.join(",")),
        }
    }
}
