//! Takes in the reports of instances, and decides which boot holds each name.

use super::{
    Config, Env,
    roster::{Instance, Record},
};
use crate::{
    protocol::{EventKind, GenerationStatus, InstanceReport, InstanceStatus, Lifecycle, Refusal},
    rollouts::NoEvidence,
    values::InstanceName,
};

const MAX_INSTANCES: usize = 50_000;
const FORMER_BOOTS_KEPT: usize = 8;

fn check(report: &InstanceReport) -> Result<(), Refusal> {
    let profile = &report.profile;
    let generations = &report.status.generations;
    let is_repeated = |(index, status): (usize, &GenerationStatus)| {
        generations[..index]
            .iter()
            .any(|other| other.generation == status.generation)
    };
    let fault = if !(1..=1_000_000).contains(&profile.weight) {
        "an instance's weight must be from 1 to 1,000,000"
    } else if profile.max_generations == 0 {
        "max_generations must be 1 or more"
    } else if profile.labels.len() > 64 {
        "an instance may have at most 64 labels"
    } else if generations.len() > 32 {
        "a report may list at most 32 generations"
    } else if generations.iter().enumerate().any(is_repeated) {
        "a report must list each generation once"
    } else {
        return Ok(());
    };
    Err(Refusal::Invalid(fault.to_owned()))
}

impl Config {
    /// Takes in a report and renews the instance's lease.
    pub fn hear(
        &mut self,
        name: &InstanceName,
        report: InstanceReport,
        env: &Env,
    ) -> Result<(), Refusal> {
        check(&report)?;
        let is_new = self.check_boot(name, &report, env)?;
        let known = self.roster.get_mut(name);
        let Some(instance) = known.filter(|_| !is_new) else {
            self.enrol(name, report, env);
            return Ok(());
        };
        instance.heard_at = Some(env.now);
        let record = &mut instance.record;
        let was_lapsed = record.lapsed_at.take().is_some();
        let is_news = report.sequence > record.sequence;
        if is_news {
            if report.profile != record.profile || report.status.presence != record.status.presence
            {
                record.drain_confirmed = false;
                instance.assigned_at = env.pending.revision;
                self.draining.remove(name);
                self.journal.reassigned.insert(name.clone());
            }
            record.sequence = report.sequence;
            record.profile = report.profile;
            let before = std::mem::replace(&mut record.status, report.status);
            self.attempts.add(&before, &record.status);
            self.log_late_acks(name, &before, env);
        }
        if is_news || was_lapsed {
            self.touch(name, env);
        }
        Ok(())
    }

    /// Whether the report starts a new boot, which takes the name by compare-and-swap.
    fn check_boot(
        &mut self,
        name: &InstanceName,
        report: &InstanceReport,
        env: &Env,
    ) -> Result<bool, Refusal> {
        let is_full = self.roster.len() >= MAX_INSTANCES;
        let Some(instance) = self.roster.get_mut(name) else {
            let limit = || format!("{} has reached the limit of 50,000 instances", self.name);
            return if is_full {
                Err(Refusal::LimitReached(limit()))
            } else {
                Ok(true)
            };
        };
        let (boot, present) = (&report.boot, instance.record.boot.clone());
        if *boot == present {
            return Ok(false);
        }
        if instance.record.former_boots.contains(boot) {
            if instance.late_boot.replace(boot.clone()).as_ref() != Some(boot) {
                let message = format!("ignored a report from superseded boot {boot}");
                self.log_instance(EventKind::LateMessage, name, &message, env);
            }
            return Err(Refusal::Superseded(present));
        }
        if report.supersedes.as_ref() != Some(&present) {
            return Err(Refusal::BootConflict(present));
        }
        if instance.is_live() {
            let message = format!("boot {boot} replaced boot {present}, whose lease still ran");
            self.log_instance(EventKind::BootSuperseded, name, &message, env);
        }
        Ok(true)
    }

    /// A new boot inherits its place in a rollout, and no evidence.
    fn enrol(&mut self, name: &InstanceName, report: InstanceReport, env: &Env) {
        let mut record = Record {
            boot: report.boot,
            former_boots: Vec::new(),
            sequence: report.sequence,
            profile: report.profile,
            status: report.status,
            lapsed_at: None,
            pinned: None,
            failed_on: None,
            drain_confirmed: false,
        };
        if let Some(Instance { record: old, .. }) = self.roster.remove(name) {
            record.former_boots = [old.boot]
                .into_iter()
                .chain(old.former_boots)
                .take(FORMER_BOOTS_KEPT)
                .collect();
            record.pinned = old.pinned;
            record.failed_on = old.failed_on;
        }
        let mut instance = Instance::new(record, env.now);
        instance.heard_at = Some(env.now);
        instance.assigned_at = env.pending.revision;
        self.roster.insert(name.clone(), instance);
        self.draining.remove(name);
        self.journal.reassigned.insert(name.clone());
        self.touch(name, env);
    }

    /// Logs an ACK that is new from this boot, and whose generation or epochs have been overtaken.
    fn log_late_acks(&mut self, name: &InstanceName, before: &InstanceStatus, env: &Env) {
        let is_ack =
            |status: &GenerationStatus| matches!(status.state, Lifecycle::HealthyAcked { .. });
        let expected = self.ledger.candidacy().map(|rollout| &rollout.expected);
        let lateness = |status: &GenerationStatus| {
            let generation = status.generation;
            if self.ledger.revoked.contains_key(&generation) {
                return Some(format!(
                    "ignored an ACK for revoked generation {generation}"
                ));
            }
            (expected?.acknowledged(Some(status)) == Err(NoEvidence::OldEpoch))
                .then(|| format!("ignored an ACK for generation {generation} under an old epoch"))
        };
        let reported = self
            .roster
            .get(name)
            .into_iter()
            .flat_map(|one| &one.record.status.generations);
        let late = reported
            .filter(|status| is_ack(status) && !before.of(status.generation).is_some_and(is_ack))
            .find_map(lateness);
        if let Some(message) = late {
            self.log_instance(EventKind::LateMessage, name, &message, env);
        }
    }
}
