//! A store that keeps the contract and nothing more: commits may be refused, land in part, or land
//! long after they were given up on.

use std::collections::BTreeMap;

use quorate_policies::{
    control::keys::{INCARNATION, Write},
    values::{Revision, Timestamp},
};
use rand::RngExt;

use super::{scene::Scene, truth::Truth};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Commit {
    Applied,
    /// Nothing was written.
    Failed,
    Unknown,
}

struct Batch {
    expected: Revision,
    groups: Vec<Vec<Write>>,
    sent_at: Timestamp,
}

#[derive(Default)]
pub struct Store {
    pub revision: Revision,
    pub records: BTreeMap<String, Vec<u8>>,
    /// The chance of a commit going wrong.
    pub mishap: f64,
    late: Vec<(Timestamp, Batch)>,
}

impl Store {
    pub fn commit(
        &mut self,
        expected: Revision,
        groups: Vec<Vec<Write>>,
        truth: &mut Truth,
        scene: &mut Scene,
    ) -> Commit {
        let mut batch = Batch {
            expected,
            groups,
            sent_at: scene.now,
        };
        if !scene.chance(self.mishap) {
            return if self.land(batch, true, truth, scene) {
                Commit::Applied
            } else {
                Commit::Failed
            };
        }
        match scene.pick(&["is refused", "lands unheard", "lands in part", "is held up"]) {
            "is refused" => return Commit::Failed,
            "lands unheard" => _ = self.land(batch, true, truth, scene),
            "lands in part" => {
                batch
                    .groups
                    .truncate(scene.dice.random_range(0..=batch.groups.len()));
                self.land(batch, false, truth, scene);
            }
            _ => self.late.push((scene.within(1500), batch)),
        }
        scene.count("commits that ended unknown");
        Commit::Unknown
    }

    /// Replaces everything with `backup` as `quorate restore` does: under a new incarnation, and with
    /// revisions that start again.
    pub fn restore(&mut self, mut backup: BTreeMap<String, Vec<u8>>, now: Timestamp) {
        backup.insert(INCARNATION.to_owned(), now.millis().to_string().into());
        *self = Self {
            records: backup,
            mishap: self.mishap,
            ..Self::default()
        };
    }

    pub fn step(&mut self, truth: &mut Truth, scene: &mut Scene) {
        let due: Vec<_> = self
            .late
            .extract_if(.., |(at, _)| *at <= scene.now)
            .collect();
        for (_, batch) in due {
            if self.land(batch, true, truth, scene) {
                scene.note(format_args!("store: a commit lands late"));
                scene.count("commits that landed late");
            }
        }
    }

    fn land(&mut self, batch: Batch, is_whole: bool, truth: &mut Truth, scene: &mut Scene) -> bool {
        if batch.expected != self.revision {
            scene.count("commits that were fenced");
            return false;
        }
        for group in batch.groups {
            truth.inspect(&group, batch.sent_at, scene);
            for (key, value) in group {
                let is_fixed =
                    key.starts_with("archive/release/") || key.starts_with("archive/receipt/");
                scene.require(
                    !is_fixed || !self.records.contains_key(&key),
                    format_args!("{key} was rewritten"),
                );
                match value {
                    Some(json) => self.records.insert(key, json),
                    None => self.records.remove(&key),
                };
            }
        }
        if is_whole {
            self.revision = self.revision.next();
        }
        true
    }
}
