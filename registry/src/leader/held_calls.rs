//! The long polls of instances and routers. The leader holds each one until it has news for the
//! caller, or until the caller's next heartbeat is due.

use std::collections::{BTreeMap, HashMap};

use quorate_api::Problem;
use quorate_policies::{
    control::{Changes, Control},
    protocol::{Assignment, Feed, RouterReport},
    values::{BootId, ConfigName, InstanceName, Span, Timestamp, Version},
};

use super::job::Reply;

pub struct InstanceCall {
    pub config: ConfigName,
    pub name: InstanceName,
    pub boot: BootId,
    pub seen: Option<Version>,
    pub wait: bool,
    /// The caller's own limit on how long it waits.
    pub hold: Option<Span>,
    pub reply: Reply<Assignment>,
}

impl InstanceCall {
    fn answer(self, control: &Control, now: Timestamp) {
        let assignment = control.assignment(&self.config, &self.name, &self.boot, now);
        drop(self.reply.send(assignment.map_err(Problem::from)));
    }
}

/// The time at which a held call must be answered, and its number in order of arrival.
type DueKey = (Timestamp, u64);

/// At most one call is held for each instance and each router.
pub struct HeldCalls {
    longest: Span,
    arrivals: u64,
    instances: BTreeMap<DueKey, InstanceCall>,
    by_name: HashMap<ConfigName, HashMap<InstanceName, DueKey>>,
    routers: Vec<(Timestamp, Box<RouterReport>, Reply<Feed>)>,
}

impl HeldCalls {
    /// Two heartbeats and their round trips fit into a lease, so one lost call does not cost it.
    pub fn new(lease: Span) -> Self {
        Self {
            longest: Span::from_millis(lease.millis() * 2 / 5),
            arrivals: 0,
            instances: BTreeMap::new(),
            by_name: HashMap::new(),
            routers: Vec::new(),
        }
    }

    pub fn hold_or_answer_instance(
        &mut self,
        call: InstanceCall,
        control: &Control,
        now: Timestamp,
    ) {
        if !call.wait || control.has_news_for_instance(&call.config, &call.name, call.seen) {
            return call.answer(control, now);
        }
        self.release(&call.config, &call.name, control, now);
        self.arrivals += 1;
        let hold = call
            .hold
            .map_or(self.longest, |hold| hold.min(self.longest));
        let key = (now + hold, self.arrivals);
        self.by_name
            .entry(call.config.clone())
            .or_default()
            .insert(call.name.clone(), key);
        self.instances.insert(key, call);
    }

    fn release(
        &mut self,
        config: &ConfigName,
        name: &InstanceName,
        control: &Control,
        now: Timestamp,
    ) {
        let key = self
            .by_name
            .get_mut(config)
            .and_then(|keys| keys.remove(name));
        if let Some(call) = key.and_then(|key| self.instances.remove(&key)) {
            call.answer(control, now);
        }
    }

    pub fn hold_or_answer_router(
        &mut self,
        report: Box<RouterReport>,
        reply: Reply<Feed>,
        control: &Control,
        now: Timestamp,
    ) {
        self.release_routers(control, |_, held| {
            held.name == report.name && held.boot == report.boot
        });
        if report.leaving || report.wait_ms == 0 || control.has_news_for_router(&report) {
            return drop(reply.send(Ok(control.feed(&report))));
        }
        self.routers.push((
            now + Span::from_millis(report.wait_ms).min(self.longest),
            report,
            reply,
        ));
    }

    fn release_routers(
        &mut self,
        control: &Control,
        is_due: impl Fn(Timestamp, &RouterReport) -> bool,
    ) {
        for (_, report, reply) in self
            .routers
            .extract_if(.., |(due, report, _)| is_due(*due, report))
        {
            drop(reply.send(Ok(control.feed(&report))));
        }
    }

    /// Answers the callers that a commit has news for. Routers go first, because in a rollback they
    /// are the ones that stop the traffic.
    pub fn announce(&mut self, changes: &Changes, control: &Control, now: Timestamp) {
        self.release_routers(control, |_, report| control.has_news_for_router(report));
        for (config, name) in &changes.reassigned {
            self.release(config, name, control, now);
        }
        for config in &changes.redirected {
            let keys = self
                .by_name
                .remove(config)
                .unwrap_or_default()
                .into_values();
            keys.filter_map(|key| self.instances.remove(&key))
                .for_each(|call| call.answer(control, now));
        }
    }

    /// Answers the calls that have been held for long enough.
    pub fn expire(&mut self, control: &Control, now: Timestamp) {
        self.release_routers(control, |due, _| due <= now);
        while let Some(entry) = self
            .instances
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
        {
            let call = entry.remove();
            self.by_name
                .get_mut(&call.config)
                .and_then(|keys| keys.remove(&call.name));
            call.answer(control, now);
        }
    }

    pub fn refuse_all(&mut self, problem: &Problem) {
        self.by_name.clear();
        std::mem::take(&mut self.instances)
            .into_values()
            .for_each(|call| drop(call.reply.send(Err(problem.clone()))));
        self.routers
            .drain(..)
            .for_each(|(.., reply)| drop(reply.send(Err(problem.clone()))));
    }
}
