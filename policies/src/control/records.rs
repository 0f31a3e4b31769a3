//! Loads the registry's state from a store's records, and collects the writes that keep them true.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;

use super::{Control, ControlSettings, config::Config, env::SharedState, lineage::Lineage};
use crate::{
    control::{changes::Changes, keys},
    values::{ConfigName, Incarnation, Revision, StoreId, Timestamp, Version},
};

#[derive(Debug, thiserror::Error)]
#[error("the store's record {key} is unreadable ({cause}): restore a backup")]
pub struct UnreadableRecord {
    key: String,
    cause: String,
}

fn unreadable(key: &str, cause: impl ToString) -> UnreadableRecord {
    let (key, cause) = (key.to_owned(), cause.to_string());
    UnreadableRecord { key, cause }
}

fn read<T: DeserializeOwned>(
    records: &BTreeMap<&str, &[u8]>,
    key: &str,
) -> Result<Option<T>, UnreadableRecord> {
    let stored = records.get(key).map(|json| serde_json::from_slice(json));
    stored.transpose().map_err(|error| unreadable(key, error))
}

impl Control {
    /// Takes over from the records under [`keys::LIVE`] as of `revision`. Those that are not its
    /// own, such as tokens, are passed over.
    pub fn load<'a>(
        settings: ControlSettings,
        revision: Revision,
        records: impl IntoIterator<Item = (&'a str, &'a [u8])>,
        now: Timestamp,
    ) -> Result<Self, UnreadableRecord> {
        let records: BTreeMap<_, _> = records.into_iter().collect();
        // Taken from the clock, so that no two stores start with the same.
        let incarnation =
            read(&records, keys::INCARNATION)?.unwrap_or(Incarnation::new(now.millis()));
        let origin: Option<StoreId> = read(&records, keys::ORIGIN)?;
        let loaded = Version {
            store: Some(origin.unwrap_or(StoreId::new(incarnation.get()))),
            incarnation,
            revision,
        };
        let shared = SharedState {
            settings,
            committed: loaded,
            lineage: Lineage::resume(read(&records, keys::LINEAGE)?, incarnation),
            awake_since: now,
            ticked_at: now,
            routers: Default::default(),
            pointers: BTreeMap::new(),
            outage: None,
        };
        let mut control = Self {
            shared,
            configs: BTreeMap::new(),
            loaded,
            is_new: origin.is_none(),
        };
        // An instance's record refers to its config's ledger, so the instances are read last.
        let mut records = Vec::from_iter(records);
        records.sort_by_key(|(key, _)| key.starts_with("live/instance/"));
        for (key, json) in records {
            control
                .load_record(key, json)
                .map_err(|cause| unreadable(key, cause))?;
        }
        for (name, config) in &mut control.configs {
            config.take_over(&control.shared.at(now));
            control.shared.note_pointer(name, config.pointer());
        }
        Ok(control)
    }

    fn load_record(&mut self, key: &str, json: &[u8]) -> Result<(), Box<dyn std::error::Error>> {
        let mut parts = key.splitn(4, '/').skip(1);
        match (parts.next(), parts.next()) {
            (Some("router"), Some(name)) => {
                let configs = serde_json::from_slice(json)?;
                self.shared.routers.load(name.parse()?, configs);
                Ok(())
            }
            (Some(kind @ ("ledger" | "membership" | "instance")), Some(name)) => {
                let name: ConfigName = name.parse()?;
                let blank = || Config::new(name.clone(), self.shared.lineage.present());
                let config = self.configs.entry(name.clone()).or_insert_with(blank);
                let env = self.shared.at(self.shared.awake_since);
                config.load(kind, parts.next(), json, &env)
            }
            _ => Ok(()),
        }
    }

    /// Whether a report to `config` did more than renew a lease.
    pub fn has_changes(&self, config: &ConfigName) -> bool {
        self.configs.get(config).is_some_and(Config::has_changes)
    }

    /// Collects everything that was decided since the last commit.
    pub fn seal(&mut self, now: Timestamp) -> Changes {
        let mut changes = Changes::default();
        let shared = &mut self.shared;
        if self.is_new || shared.lineage.present() != shared.committed.incarnation {
            changes.groups.push(vec![
                keys::put(keys::INCARNATION, &shared.lineage.present()),
                keys::put(keys::ORIGIN, &shared.committed.store),
                keys::put(keys::LINEAGE, &shared.lineage),
            ]);
        }
        for config in self.configs.values_mut() {
            config.seal(&mut changes, &shared.at(now));
        }
        shared.routers.seal(&mut changes);
        changes
    }

    /// The sealed changes are durable.
    pub fn mark_committed(&mut self) {
        self.is_new = false;
        self.shared.committed = self.shared.pending();
        self.configs.values_mut().for_each(Config::mark_committed);
    }

    /// The commit failed or, with `is_unknown`, may have. From here on this state is good for
    /// status alone: commit a barrier, then [`Control::load`] anew.
    pub fn mark_failed(&mut self, why: String, is_unknown: bool) {
        self.shared.outage = Some(why);
        self.configs
            .values_mut()
            .for_each(|config| config.revert(is_unknown));
    }
}
