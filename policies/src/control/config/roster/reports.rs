//! Takes in the reports of instances, and decides which boot holds each name.

use super::{Ledger, Record, Roster, limits};
use crate::{
    control::env::Env,
    protocol::{EventKind, GenerationStatus, InstanceReport, InstanceStatus, Lifecycle, Refusal},
    rollouts::NoEvidence,
    values::InstanceName,
};

const MAX_INSTANCES: usize = 50_000;
const FORMER_BOOTS_KEPT: usize = 8;

impl Roster {
    /// Takes in a report and renews the instance's lease.
    pub fn hear(
        &mut self,
        name: &InstanceName,
        mut report: InstanceReport,
        ledger: &mut Ledger,
        env: &Env,
    ) -> Result<(), Refusal> {
        limits::check(&report)?;
        limits::shorten(&mut report.status);
        self.check_boot(name, &report, ledger, env)?;
        let old = self.instances.get(name).map(|instance| &instance.record);
        match old.filter(|old| old.boot == report.boot) {
            Some(old) if report.sequence > old.sequence => {
                self.attempts.add(&old.status, &report.status);
                if let Some(message) = late_ack(&old.status, &report.status, ledger) {
                    ledger.log_instance(EventKind::LateMessage, name, &message, env);
                }
                if let Some(message) = new_exit(&old.status, &report.status) {
                    ledger.log_instance(EventKind::AppExited, name, &message, env);
                }
                self.put(name, record_of(report, Some(old)), ledger, env);
            }
            Some(old) if old.lapsed_at.is_none() => {}
            Some(_) => self.edit(name, ledger, env, |record| record.lapsed_at = None),
            None => self.put(name, record_of(report, old), ledger, env),
        }
        if let Some(instance) = self.instances.get_mut(name) {
            instance.heard_at = Some(env.now);
        }
        Ok(())
    }

    /// Refuses a report unless its boot holds the name, or names the holder that it replaces.
    fn check_boot(
        &mut self,
        name: &InstanceName,
        report: &InstanceReport,
        ledger: &mut Ledger,
        env: &Env,
    ) -> Result<(), Refusal> {
        let has_room = self.instances.len() < MAX_INSTANCES;
        let Some(instance) = self.instances.get_mut(name) else {
            let config = ledger.config();
            let limit = || format!("{config} has reached the limit of 50,000 instances");
            return has_room.ok_or_else(|| Refusal::LimitReached(limit()));
        };
        let (boot, present) = (&report.boot, instance.record.boot.clone());
        if *boot == present {
            return Ok(());
        }
        if instance.record.former_boots.contains(boot) {
            if instance.late_boot.replace(boot.clone()).as_ref() != Some(boot) {
                let message = format!("ignored a report from superseded boot {boot}");
                ledger.log_instance(EventKind::LateMessage, name, &message, env);
            }
            return Err(Refusal::Superseded(present));
        }
        if report.supersedes.as_ref() != Some(&present) {
            return Err(Refusal::BootConflict(present));
        }
        if instance.is_live() {
            let message = format!("boot {boot} replaced boot {present}, whose lease still ran");
            ledger.log_instance(EventKind::BootSuperseded, name, &message, env);
        }
        Ok(())
    }
}

/// The record that follows `old` after `report`. A new boot inherits its place in a rollout from
/// the boot before it, but none of its evidence.
fn record_of(report: InstanceReport, old: Option<&Record>) -> Record {
    let boots = old
        .iter()
        .flat_map(|old| [&old.boot].into_iter().chain(&old.former_boots));
    let former_boots = boots.filter(|boot| **boot != report.boot);
    Record {
        former_boots: former_boots.take(FORMER_BOOTS_KEPT).cloned().collect(),
        boot: report.boot,
        sequence: report.sequence,
        profile: report.profile,
        status: report.status,
        lapsed_at: None,
        pinned: old.and_then(|old| old.pinned),
        failed_on: old.and_then(|old| old.failed_on),
        drain_confirmed: old.is_some_and(|old| old.drain_confirmed),
    }
}

/// Describes an exit of the application that is new in `after`. Past a generation's first ten, only
/// each doubling of the count is described, so that a crash loop cannot flood the audit log.
fn new_exit(before: &InstanceStatus, after: &InstanceStatus) -> Option<String> {
    after.generations.iter().find_map(|status| {
        let (generation, exits) = (status.generation, status.ends.exits);
        let earlier = before.of(generation).map_or(0, |status| status.ends.exits);
        let is_news = exits > earlier && (earlier < 10 || exits.ilog2() > earlier.ilog2());
        let cause = status.ends.last_exit.as_deref().unwrap_or("no cause given");
        is_news.then(|| format!("exit {exits} of generation {generation}: {cause}"))
    })
}

/// Describes an ACK that is new in `after` and comes too late, because its generation has been
/// revoked or its epochs have passed.
fn late_ack(before: &InstanceStatus, after: &InstanceStatus, ledger: &Ledger) -> Option<String> {
    let is_ack = |status: &GenerationStatus| matches!(status.state, Lifecycle::HealthyAcked { .. });
    let lateness = |status: &GenerationStatus| {
        let generation = status.generation;
        if ledger.revoked.contains_key(&generation) {
            return Some(format!(
                "ignored an ACK for revoked generation {generation}"
            ));
        }
        (ledger.candidacy()?.expected().acknowledged(Some(status)) == Err(NoEvidence::OldEpoch))
            .then(|| format!("ignored an ACK for generation {generation} under an old epoch"))
    };
    let acks = after.generations.iter().filter(|status| is_ack(status));
    acks.filter(|status| !before.of(status.generation).is_some_and(is_ack))
        .find_map(lateness)
}
