//! Decides which routes each resource gets. A host stays with the namespace that holds it, however
//! old another's resource is.

use std::collections::{BTreeMap, BTreeSet};

use quorate_router::RouteSettings;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::hosts::Hosts;
use crate::{names::Key, resource::Route};

/// A ConfigMap holds 1 MiB.
const MOST_BYTES: usize = 1_000_000;
/// No namespace may use up the room of all the others.
const MOST_BYTES_EACH: usize = MOST_BYTES / 4;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    #[serde(flatten)]
    pub owner: Key,
    pub route: Route,
}

impl Grant {
    /// The route as a router takes it.
    pub fn settings(&self) -> Result<RouteSettings, String> {
        let mut route = json!(self.route);
        if route.get("config").is_some() {
            return Err("a route leads to its own resource: remove `config`".to_owned());
        }
        route["config"] = json!(self.owner.config());
        let settings: RouteSettings =
            serde_json::from_value(route).map_err(|error| error.to_string())?;
        settings.check().map_err(|error| error.to_string())?;
        Ok(settings)
    }
}

/// Returns the new grants, and each resource's refusals. `wanted` has the oldest resource first.
pub fn settle(
    before: &[Grant],
    wanted: &[(&Key, &[Route])],
    has_pods: impl Fn(&Key) -> bool,
) -> (Vec<Grant>, BTreeMap<Key, Vec<String>>) {
    let mut refusals = BTreeMap::<Key, Vec<String>>::new();
    let mut claims = Vec::new();
    for &(key, routes) in wanted {
        for route in routes {
            let grant = Grant {
                owner: key.clone(),
                route: route.clone(),
            };
            match grant.settings() {
                Ok(settings) => claims.push((grant, settings.place())),
                Err(why) => refusals
                    .entry(key.clone())
                    .or_default()
                    .push(refusal(route, &why)),
            }
        }
    }
    let held = before
        .iter()
        .filter_map(|grant| Some((grant, grant.settings().ok()?.place())));
    let held: Vec<_> = held.collect();
    let places: BTreeSet<_> = held
        .iter()
        .map(|(grant, place)| (&grant.owner, place))
        .collect();
    let (renewed, new): (Vec<_>, Vec<_>) = claims
        .iter()
        .partition(|(grant, place)| places.contains(&(&grant.owner, place)));

    // Neither a mistake in a resource nor its deletion takes traffic away from running pods.
    let existing: BTreeSet<_> = wanted.iter().map(|(key, _)| *key).collect();
    let mut table = Table::default();
    let mut refused = Vec::new();
    let mut claim = |table: &mut Table, (grant, place): &(Grant, Place)| {
        if let Err(why) = table.add(grant, place) {
            refused.push((grant.owner.clone(), refusal(&grant.route, &why)));
        }
    };
    renewed.into_iter().for_each(|one| claim(&mut table, one));
    let mut orphans = Vec::new();
    for (grant, place) in &held {
        if refusals.contains_key(&grant.owner) {
            let _ = table.add(grant, place);
        } else if !existing.contains(&grant.owner) && has_pods(&grant.owner) {
            table.hosts.insert(&place.0, &grant.owner.namespace);
            orphans.push((grant, place));
        }
    }
    new.into_iter().for_each(|one| claim(&mut table, one));
    // These come last, so that another resource of their namespace can take their place.
    for (grant, place) in orphans {
        let _ = table.add(grant, place);
    }
    for (owner, why) in refused {
        refusals.entry(owner).or_default().push(why);
    }
    (table.grants.into_values().collect(), refusals)
}

fn refusal(route: &Route, why: &str) -> String {
    format!(
        "{}{}: {why}",
        route.host,
        route.path.as_deref().unwrap_or("/")
    )
}

/// A host and a path, as requests are compared with them.
type Place = (String, Vec<u8>);

#[derive(Default)]
struct Table {
    grants: BTreeMap<Place, Grant>,
    hosts: Hosts,
    /// The bytes that each namespace's grants take.
    bytes: BTreeMap<String, usize>,
    total_bytes: usize,
}

impl Table {
    fn add(&mut self, grant: &Grant, place: &Place) -> Result<(), String> {
        let (host, namespace) = (&place.0, &grant.owner.namespace);
        if namespace_of_service(host).is_some_and(|owner| owner != namespace) {
            return Err("it names the Services of another namespace: route your own".to_owned());
        }
        if let Some(held) = self.hosts.conflict(host, namespace) {
            return Err(format!(
                "another namespace holds {held}: choose another host"
            ));
        }
        if let Some(other) = self.grants.get(place) {
            return Err(format!(
                "ConfigRollout {} routes it already: choose another path",
                other.owner.name
            ));
        }
        let size = json!(grant).to_string().len() + 1;
        let own = self.bytes.entry(namespace.clone()).or_default();
        if self.total_bytes + size > MOST_BYTES || *own + size > MOST_BYTES_EACH {
            return Err(
                "the routes fill their 1 MB, or the namespace its quarter: remove some".to_owned(),
            );
        }
        *own += size;
        self.total_bytes += size;
        self.hosts.insert(host, namespace);
        self.grants.insert(place.clone(), grant.clone());
        Ok(())
    }
}

/// The namespace in a name of the cluster's DNS, such as `cart.shop.svc.cluster.local`. It is `*`
/// for a wildcard over all namespaces.
fn namespace_of_service(host: &str) -> Option<&str> {
    let labels: Vec<_> = host.split('.').collect();
    match labels[..] {
        [.., namespace, "svc"] | [.., namespace, "svc", "cluster", "local"] => Some(namespace),
        ["*", "local"] | ["*", "cluster", "local"] => Some("*"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(owner: &str, route: serde_json::Value) -> Grant {
        let (namespace, name) = owner.split_once('/').unwrap();
        Grant {
            owner: Key::new(namespace, name),
            route: serde_json::from_value(route).unwrap(),
        }
    }

    fn settled(before: &[Grant], wanted: &[Grant], has_pods: bool) -> (Vec<Grant>, String) {
        let wanted = wanted
            .iter()
            .map(|one| (&one.owner, std::slice::from_ref(&one.route)));
        let (grants, refusals) = settle(before, &wanted.collect::<Vec<_>>(), |_| has_pods);
        (grants, refusals.into_values().flatten().collect())
    }

    #[test]
    fn an_older_resource_cannot_take_a_host_that_another_namespace_holds() {
        for (held, wanted) in [
            ("a.example", "a.example"),
            ("*.example", "a.example"),
            ("a.example", "*.example"),
        ] {
            let holder = [grant("shop/cart", json!({ "host": held }))];
            let elder = grant("other/cart", json!({ "host": wanted, "path": "/pay" }));
            let (grants, refusals) = settled(&holder, &[elder.clone(), holder[0].clone()], true);
            assert_eq!(grants, holder);
            assert!(refusals.contains("another namespace holds"), "{refusals}");
            assert_eq!(settled(&holder, &[elder], true).0, holder);
        }
    }

    #[test]
    fn the_names_of_services_belong_to_their_namespace() {
        for (host, is_granted) in [
            ("cart.shop.svc", true),
            ("cart.bank.svc.cluster.local", false),
            ("*.svc", false),
        ] {
            let wanted = [grant("shop/cart", json!({ "host": host }))];
            assert_eq!(
                settled(&[], &wanted, true).0.len(),
                usize::from(is_granted),
                "{host}"
            );
        }
    }

    #[test]
    fn routes_outlast_a_mistake_and_a_deletion_until_the_pods_are_gone() {
        let held = [grant("shop/cart", json!({ "host": "a.example" }))];
        for (key, value) in [("retrys", "1"), ("config", "bank.vault"), ("wait", "soon")] {
            let mistake = grant("shop/cart", json!({ "host": "a.example", key: value }));
            let (grants, refusals) = settled(&held, &[mistake], true);
            assert!(grants == held && !refusals.is_empty(), "{key}");
        }
        assert_eq!(settled(&held, &[], true).0, held);
        assert_eq!(settled(&held, &[], false).0, []);
        let heir = [grant("shop/basket", json!({ "host": "a.example" }))];
        assert_eq!(settled(&held, &heir, true).0, heir);
    }
}
