//! The calls that share one commit.

use quorate_api::Problem;
use quorate_policies::{
    control::Control,
    protocol::{Feed, RouterReport},
    values::Timestamp,
};

use super::{
    held_calls::{HeldCalls, InstanceCall},
    job::{AfterCommit, Job, Reading, Reply},
};
use crate::store::Group;

/// Calls that wait for the round's commit.
#[derive(Default)]
pub struct Round {
    instances: Vec<InstanceCall>,
    routers: Vec<(Box<RouterReport>, Reply<Feed>)>,
    readings: Vec<Reading>,
    writers: Vec<Reply<()>>,
    /// What `writers` want committed.
    pub writes: Vec<Group>,
    /// A round takes one decision at most, so that a config's changes fit in one transaction.
    pub decision: Option<AfterCommit>,
    /// Whether anything but heartbeats and reads came in, so that there may be changes to commit.
    pub is_eventful: bool,
}

impl Round {
    pub fn take(&mut self, job: Job, control: &mut Control, now: Timestamp) {
        match job {
            Job::Instance(config, name, report, hold, reply) => {
                let (boot, seen, wait) = (report.boot.clone(), report.seen, report.wait);
                let heard = control.hear_instance(&config, &name, *report, now);
                self.is_eventful |= control.has_changes(&config);
                match heard {
                    Ok(()) => self.instances.push(InstanceCall {
                        config,
                        name,
                        boot,
                        seen,
                        wait,
                        hold,
                        reply,
                    }),
                    // The boot that a refusal names may not be durable yet, which costs a retry at worst.
                    Err(refusal) => drop(reply.send(Err(refusal.into()))),
                }
            }
            Job::Router(report, reply) => {
                self.is_eventful = true;
                match control.hear_router(&report, now) {
                    Ok(()) => self.routers.push((report, reply)),
                    Err(refusal) => drop(reply.send(Err(refusal.into()))),
                }
            }
            Job::Decide(decision) => {
                self.is_eventful = true;
                self.decision = Some(decision(Ok(control), now));
            }
            Job::Read(reading) => self.readings.push(reading),
            Job::Write(groups, reply) => {
                self.is_eventful = true;
                self.writes.extend(groups);
                self.writers.push(reply);
            }
        }
    }

    pub fn answer(self, held: &mut HeldCalls, control: &Control, now: Timestamp) {
        self.decision.into_iter().for_each(|tell| tell(Ok(())));
        for reply in self.writers {
            drop(reply.send(Ok(())));
        }
        for (report, reply) in self.routers {
            held.hold_or_answer_router(report, reply, control, now);
        }
        self.instances
            .into_iter()
            .for_each(|call| held.hold_or_answer_instance(call, control, now));
        self.readings
            .into_iter()
            .for_each(|reading| reading(Ok(control), now));
    }

    pub fn refuse(self, problem: &Problem, control: &Control, now: Timestamp) {
        self.decision
            .into_iter()
            .for_each(|tell| tell(Err(problem.clone())));
        for reply in self.writers {
            drop(reply.send(Err(problem.clone())));
        }
        self.instances
            .into_iter()
            .for_each(|call| drop(call.reply.send(Err(problem.clone()))));
        self.routers
            .into_iter()
            .for_each(|(_, reply)| drop(reply.send(Err(problem.clone()))));
        self.readings
            .into_iter()
            .for_each(|reading| reading(Ok(control), now));
    }
}
