//! How objects of the cluster are named, there and in the registry.

use std::fmt;

use kube::api::ObjectMeta;
use quorate_policies::values::{ConfigName, Digest};

/// The field manager of everything that the operator writes, and the source of its events.
pub const MANAGER: &str = "quorate";

/// Whether Flagger has made the object for one of its Canaries.
pub fn is_flaggers(metadata: &ObjectMeta) -> bool {
    let mut owners = metadata.owner_references.iter().flatten();
    owners.any(|owner| owner.api_version.starts_with("flagger.app/"))
}

/// Names an object in a namespace. Keys sort by namespace first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Key {
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    pub fn of(metadata: &ObjectMeta) -> Self {
        Self {
            namespace: metadata.namespace.clone().unwrap_or_default(),
            name: metadata.name.clone().unwrap_or_default(),
        }
    }

    /// The key of another object in the same namespace.
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(&self.namespace, name)
    }

    /// The registry's name for the config of this `ConfigRollout`: `<namespace>.<name>`.
    ///
    /// No two keys share one, because a namespace has no dot. A name that is too long for the
    /// registry ends in `_` and a hash, and no Kubernetes name has an underscore.
    pub fn config(&self) -> ConfigName {
        let whole = format!("{}.{}", self.namespace, self.name);
        whole.parse().unwrap_or_else(|_| {
            let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || ".-".contains(*letter);
            let start: String = whole.chars().filter(is_plain).take(30).collect();
            let hash = Digest::of(whole.as_bytes()).leading_bits();
            let shortened = format!("{start}_{hash:032x}").parse();
            shortened.expect("a namespace starts with a letter or a digit")
        })
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_resource_has_a_config_of_its_own_however_long_its_name() {
        assert_eq!(Key::new("shop", "cart").config().as_str(), "shop.cart");
        let long = "a".repeat(63);
        assert_ne!(Key::new(&long, "x").config(), Key::new(&long, "y").config());
    }
}
