//! Every instance that a config knows, whether or not a rollout counts it.
//!
//! All changes to an instance's record go through [`Roster::put`] and [`Roster::forget`]. Those
//! keep the routers' endpoints and the indexes up to date, and note what must be stored and whom to
//! wake.

mod endpoints;
mod instance;
mod leases;
mod limits;
mod reports;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
    sync::Arc,
};

pub(super) use self::instance::{Instance, Record};
use super::ledger::Ledger;
use crate::{
    control::{changes::Changes, env::Env, keys},
    protocol::{AttemptCount, Presence},
    values::{ConfigName, Generation, InstanceName, Revision, Timestamp},
};

#[derive(Debug, Default)]
pub(super) struct Roster {
    instances: BTreeMap<InstanceName, Instance>,
    /// The instances that convert in place, so that no step has to search the fleet for them.
    in_place: BTreeSet<InstanceName>,
    /// Instances that wait for the routers to apply the revision that took them out of service.
    draining: BTreeMap<InstanceName, Revision>,
    log: endpoints::EndpointLog,
    attempts: AttemptCount,
    /// The records that have changed since the last commit.
    unsaved: BTreeSet<InstanceName>,
    /// The instances whose assignment has changed since the last commit.
    reassigned: BTreeSet<InstanceName>,
    /// When a record last changed, unless the promoter has looked at the fleet since.
    news_at: Option<Timestamp>,
    lease_check_due: Timestamp,
}

impl Deref for Roster {
    type Target = BTreeMap<InstanceName, Instance>;

    fn deref(&self) -> &Self::Target {
        &self.instances
    }
}

impl Roster {
    pub fn live(&self) -> impl Iterator<Item = (&InstanceName, &Instance)> {
        self.iter().filter(|(_, instance)| instance.is_live())
    }

    /// Returns a function that finds instances whose names are asked for in ascending order. It
    /// walks the roster once, which in a large fleet is several times faster than a search for
    /// each.
    pub fn ascending<'a>(&'a self) -> impl FnMut(&InstanceName) -> Option<&'a Instance> + use<'a> {
        let mut rest = self.instances.iter().peekable();
        move |name| loop {
            let (found, instance) = rest.next_if(|(next, _)| *next <= name)?;
            if found == name {
                return Some(instance);
            }
        }
    }

    pub fn in_place(&self) -> impl Iterator<Item = (&InstanceName, &Instance)> {
        let (names, mut find) = (self.in_place.iter(), self.ascending());
        names.filter_map(move |name| Some((name, find(name)?)))
    }

    pub fn attempts(&self) -> AttemptCount {
        self.attempts
    }

    pub fn news_at(&self) -> Option<Timestamp> {
        self.news_at
    }

    /// Notes that the promoter has acted on every change so far.
    pub fn mark_read(&mut self) {
        self.news_at = None;
    }

    /// Tells an in-place instance which generation to hold.
    pub fn pin(&mut self, name: &InstanceName, generation: Generation, ledger: &Ledger, env: &Env) {
        self.edit(name, ledger, env, |record| record.pinned = Some(generation));
    }

    /// Tells each draining instance when every live router has stopped sending it requests.
    pub fn confirm_drains(&mut self, ledger: &Ledger, env: &Env) {
        let is_known = |_: &InstanceName, at: &mut Revision| env.routers_have(ledger.config(), *at);
        let confirmed: Vec<_> = self.draining.extract_if(.., is_known).collect();
        for (name, _) in confirmed {
            self.edit(&name, ledger, env, |record| record.drain_confirmed = true);
        }
    }

    fn edit(
        &mut self,
        name: &InstanceName,
        ledger: &Ledger,
        env: &Env,
        edit: impl FnOnce(&mut Record),
    ) {
        if let Some(mut record) = self.get(name).map(|instance| instance.record.clone()) {
            edit(&mut record);
            self.put(name, record, ledger, env);
        }
    }

    /// Adds or replaces an instance's record.
    fn put(&mut self, name: &InstanceName, mut record: Record, ledger: &Ledger, env: &Env) {
        record.note_failure(ledger.candidate());
        let entry = self.instances.entry(name.clone());
        let is_new = matches!(entry, std::collections::btree_map::Entry::Vacant(_));
        let instance = entry.or_insert_with(|| Instance::new(record.clone(), env.now));
        let old = std::mem::replace(&mut instance.record, record);
        instance.note_restart(&old, ledger.candidate());
        let record = &mut instance.record;
        let is_restated = is_new || !record.has_same_standing(&old);
        if is_restated {
            record.drain_confirmed = false;
            self.draining.remove(name);
        }
        if (&record.boot, record.pinned) != (&old.boot, old.pinned) {
            instance.pinned_at = env.now;
        }
        if is_restated
            || (record.pinned, record.drain_confirmed) != (old.pinned, old.drain_confirmed)
        {
            instance.assigned_at = env.pending().revision;
            self.reassigned.insert(name.clone());
        }
        self.unsaved.insert(name.clone());
        self.news_at = Some(env.now);
        self.index(name, ledger, env.pending().revision);
    }

    pub fn forget(&mut self, name: &InstanceName, env: &Env) {
        self.instances.remove(name);
        self.draining.remove(name);
        self.in_place.remove(name);
        let instances = self.instances.len();
        self.log.note(name, env.pending().revision, instances);
        self.unsaved.insert(name.clone());
        self.news_at = Some(env.now);
    }

    /// Updates the drain list, the list of in-place instances and the routers' endpoint after an
    /// instance's record has changed.
    fn index(&mut self, name: &InstanceName, ledger: &Ledger, revision: Revision) {
        let Some(instance) = self.instances.get_mut(name) else {
            return;
        };
        let record = &instance.record;
        if record.status.presence != Presence::Serving && !record.drain_confirmed {
            self.draining.entry(name.clone()).or_insert(revision);
        }
        if record.profile.is_in_place() {
            self.in_place.insert(name.clone());
        } else {
            self.in_place.remove(name);
        }
        let endpoint = endpoints::endpoint(record, ledger);
        if endpoint.as_ref() != instance.endpoint.as_deref() {
            instance.endpoint = endpoint.map(Arc::new);
            self.log.note(name, revision, self.instances.len());
        }
    }

    /// Adds a record that was read from the store.
    pub fn load(&mut self, name: InstanceName, mut record: Record, ledger: &Ledger, env: &Env) {
        // The leader that stored it may have had a wall clock that was ahead.
        record.lapsed_at = record.lapsed_at.map(|at| at.min(env.now));
        self.instances
            .insert(name.clone(), Instance::new(record, env.now));
        self.index(&name, ledger, env.committed.revision);
    }

    pub fn has_changes(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// Adds the records that have changed to `changes`, each as a write of its own.
    pub fn seal(&mut self, config: &ConfigName, changes: &mut Changes) {
        for name in std::mem::take(&mut self.unsaved) {
            let key = keys::instance(config, &name);
            changes.groups.push(vec![match self.get(&name) {
                Some(instance) => keys::put(key, &instance.record),
                None => (key, None),
            }]);
        }
        for name in std::mem::take(&mut self.reassigned) {
            changes.reassigned.push((config.clone(), name));
        }
    }
}
