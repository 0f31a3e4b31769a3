//! Recounts each promotion from its receipt, against what the run knows to be true.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Count, Releases, Tally};

/// In percent, for the keys of a plan's `[quorum]`. They are the lowest that a plan may state, so
/// that a fleet can miss a zone's threshold and still meet the others.
pub const THRESHOLDS: [(&str, u64); 3] = [("zone", 50), ("role", 50), ("weight", 50)];

/// The receipts seen so far, and the facts to hold them against.
#[derive(Default)]
pub struct History {
    /// The zones that every promotion needs.
    pub zones: BTreeSet<String>,
    receipts: Vec<Value>,
    /// For each dead boot, the number of the last receipt that may still count its ACK.
    dead: BTreeMap<String, u64>,
}

impl History {
    pub fn moves(&self) -> u64 {
        self.receipts.len() as u64
    }

    /// Notes that `boot` had lost its lease or its name by the time of receipt `last`.
    pub fn bury(&mut self, boot: &str, last: u64) {
        self.dead.entry(boot.to_owned()).or_insert(last);
    }

    /// Takes receipt `number`, new or read again, and the validator that its release names.
    pub fn check(
        &mut self,
        number: u64,
        receipt: &Value,
        validator: &Value,
        releases: &Releases,
        tally: &mut Tally,
    ) {
        if let Some(known) = self.receipts.get(number as usize - 1) {
            if known != receipt {
                tally.violation(Count::Rewritten, (known.to_string(), receipt.to_string()));
            }
            return;
        }
        let pointer = self
            .receipts
            .last()
            .map_or(&Value::Null, |last| &last["to"]);
        let mut found = Vec::new();
        if receipt["number"] != number || receipt["from"] != *pointer {
            found.push(Count::Rewritten);
        }
        let release = receipt["to"].as_u64().and_then(|to| releases.get(&to));
        let acks = receipt["grounds"]["acks"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        let is_right = |ack: &Value| {
            let status = &ack["status"];
            (
                &status["generation"],
                &status["digest"],
                &status["validator"],
            ) == (&receipt["to"], &receipt["digest"], validator)
                && status["state"] == "HEALTHY_ACKED"
                && status["ack"]["rollout_epoch"] == receipt["rollout_epoch"]
                && status["ack"]["membership_epoch"]
                    == receipt["grounds"]["expected"]["membership_epoch"]
        };
        if release.is_none_or(|release| receipt["digest"] != release.digest)
            || !acks.iter().all(is_right)
        {
            found.push(Count::WrongDigest);
        }
        let (names, boots) = (distinct(acks, "instance"), distinct(acks, "boot"));
        if names.len() != acks.len() || boots.len() != acks.len() {
            found.push(Count::DuplicateIdentity);
        }
        if boots
            .iter()
            .any(|&boot| self.dead.get(boot).is_some_and(|&last| number > last))
        {
            found.push(Count::DeadBoot);
        }
        if receipt["kind"] == "promotion" && !self.is_quorum(&receipt["grounds"], &names) {
            found.push(Count::BelowThreshold);
        }
        for count in found {
            tally.violation(count, format_args!("{receipt}"));
        }
        tally.add(Count::PointerMoves);
        self.receipts.push(receipt.clone());
    }

    fn is_quorum(&self, grounds: &Value, acknowledged: &BTreeSet<&str>) -> bool {
        // This counts, for each group, how much has acknowledged and how much there is in all.
        let mut groups: BTreeMap<(&str, &str), (u64, u64)> = BTreeMap::new();
        groups.extend(
            self.zones
                .iter()
                .map(|zone| (("zone", zone.as_str()), (0, 0))),
        );
        for (name, member) in grounds["membership"]["members"]
            .as_object()
            .into_iter()
            .flatten()
        {
            for (kind, _) in THRESHOLDS {
                let group = member[kind].as_str().unwrap_or_default();
                let size = member[kind].as_u64().unwrap_or(1);
                let (have, total) = groups.entry((kind, group)).or_default();
                *have += size * u64::from(acknowledged.contains(name.as_str()));
                *total += size;
            }
        }
        let percent = BTreeMap::from(THRESHOLDS);
        let is_met = |kind, have, total| have > 0 && have * 100 >= total * percent[kind];
        !groups.is_empty()
            && groups
                .iter()
                .all(|(&(kind, _), &(have, total))| is_met(kind, have, total))
    }
}

fn distinct<'a>(acks: &'a [Value], field: &str) -> BTreeSet<&'a str> {
    acks.iter().filter_map(|ack| ack[field].as_str()).collect()
}
