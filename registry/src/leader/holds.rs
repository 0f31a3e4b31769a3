//! Sync calls whose answer waits for news or for the next heartbeat.

use std::collections::{BTreeMap, HashMap};

use quorate_api::Problem;
use quorate_policies::{
    control::{Changes, Control},
    protocol::{Assignment, Feed, RouterReport},
    values::{BootId, ConfigName, InstanceName, Span, Timestamp, Version},
};

use super::Reply;

pub struct InstanceCall {
    pub config: ConfigName,
    pub name: InstanceName,
    pub boot: BootId,
    pub seen: Option<Version>,
    pub wait: bool,
    pub reply: Reply<Assignment>,
}

impl InstanceCall {
    fn answer(self, control: &Control, now: Timestamp) {
        let assignment = control.assignment(&self.config, &self.name, &self.boot, now);
        drop(self.reply.send(assignment.map_err(Problem::from)));
    }
}

/// When a held call is due, made unique by the order of arrival.
type Ticket = (Timestamp, u64);

/// At most one call is held for each instance and each router.
pub struct Holds {
    longest: Span,
    tickets: u64,
    instances: BTreeMap<Ticket, InstanceCall>,
    by_name: HashMap<ConfigName, HashMap<InstanceName, Ticket>>,
    routers: Vec<(Timestamp, Box<RouterReport>, Reply<Feed>)>,
}

impl Holds {
    /// Two heartbeats and their round trips fit into a lease, so one lost call does not cost it.
    pub fn new(lease: Span) -> Self {
        Self {
            longest: Span::from_millis(lease.millis() * 2 / 5),
            tickets: 0,
            instances: BTreeMap::new(),
            by_name: HashMap::new(),
            routers: Vec::new(),
        }
    }

    pub fn admit_instance(&mut self, call: InstanceCall, control: &Control, now: Timestamp) {
        if !call.wait || control.has_news_for_instance(&call.config, &call.name, call.seen) {
            return call.answer(control, now);
        }
        self.release(&call.config, &call.name, control, now);
        self.tickets += 1;
        let ticket = (now + self.longest, self.tickets);
        self.by_name
            .entry(call.config.clone())
            .or_default()
            .insert(call.name.clone(), ticket);
        self.instances.insert(ticket, call);
    }

    fn release(
        &mut self,
        config: &ConfigName,
        name: &InstanceName,
        control: &Control,
        now: Timestamp,
    ) {
        let ticket = self
            .by_name
            .get_mut(config)
            .and_then(|tickets| tickets.remove(name));
        if let Some(call) = ticket.and_then(|ticket| self.instances.remove(&ticket)) {
            call.answer(control, now);
        }
    }

    pub fn admit_router(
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
            return drop(reply.send(control.feed(&report).map_err(Problem::from)));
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
            drop(reply.send(control.feed(&report).map_err(Problem::from)));
        }
    }

    /// Answers those whom a commit concerns. Routers go first: they stop the traffic of a rollback.
    pub fn announce(&mut self, changes: &Changes, control: &Control, now: Timestamp) {
        self.release_routers(control, |_, report| control.has_news_for_router(report));
        for (config, name) in &changes.reassigned {
            self.release(config, name, control, now);
        }
        for config in &changes.redirected {
            let tickets = self
                .by_name
                .remove(config)
                .unwrap_or_default()
                .into_values();
            tickets
                .filter_map(|ticket| self.instances.remove(&ticket))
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
                .and_then(|tickets| tickets.remove(&call.name));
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
