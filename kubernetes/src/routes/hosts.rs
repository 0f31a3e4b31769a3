//! Which namespace holds each host, indexed so that a claim need not be compared with every other.

use std::collections::BTreeMap;

/// The keys are the hosts written backwards, so that all those of a domain lie together.
#[derive(Default)]
pub struct Hosts(BTreeMap<String, String>);

impl Hosts {
    pub fn insert(&mut self, host: &str, namespace: &str) {
        self.0.insert(backwards(host), namespace.to_owned());
    }

    /// A host of another namespace that is `host`, a wildcard above it, or below it.
    pub fn conflict(&self, host: &str, namespace: &str) -> Option<String> {
        let key = backwards(host);
        let wildcards = key
            .match_indices('.')
            .map(|(at, _)| format!("{}.*", &key[..at]));
        let above = wildcards.chain([key.clone()]);
        let above = above.filter_map(|key| self.0.get_key_value(&key));
        let below = key.strip_suffix('*').into_iter().flat_map(|domain| {
            let from_first = self.0.range(domain.to_owned()..);
            from_first.take_while(move |(held, _)| held.starts_with(domain))
        });
        let (held, _) = above
            .chain(below)
            .find(|(_, holder)| *holder != namespace)?;
        Some(backwards(held))
    }
}

fn backwards(host: &str) -> String {
    host.chars().rev().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_conflicts_with_all_that_is_below_its_domain_and_with_nothing_beside_it() {
        for (first, second, conflicts) in [
            ("a.example", "a.example", true),
            ("*.example", "b.a.example", true),
            ("*.example", "*.a.example", true),
            ("*.example", "*.example", true),
            ("*.a.example", "a.example", false),
            ("*.a.example", "b.aa.example", false),
            ("a.example", "b.a.example", false),
        ] {
            for (held, wanted) in [(first, second), (second, first)] {
                let mut hosts = Hosts::default();
                hosts.insert(held, "shop");
                let expected = conflicts.then(|| held.to_owned());
                assert_eq!(hosts.conflict(wanted, "bank"), expected, "{wanted}");
                assert_eq!(hosts.conflict(wanted, "shop"), None);
            }
        }
    }
}
