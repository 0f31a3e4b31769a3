//! An instance process: the SDK's machine, with its work played out over virtual time.

use std::collections::BTreeMap;

use quorate_policies::{
    protocol::{Assignment, Failure, InstanceReport, InstanceStatus, Lifecycle, Profile, Refusal},
    releases::Validator,
    requests::{Fenced, RawStamp},
    values::{BootId, Digest, Generation, InstanceName, Span, Timestamp},
};
use quorate_sdk::{
    OnFailure,
    internals::{Attempt, Machine, Outcome, Work},
};

use super::{
    scene::{Call, Message, Scene},
    truth::{Nature, Truth},
};

const HEARTBEAT: Span = Span::from_millis(300);
const CONFIRM_TIMEOUT: Span = Span::from_secs(2);

/// How a boot's content differs from what it was sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    OtherDigest,
    OtherValidator,
}

pub struct Instance {
    pub name: InstanceName,
    pub boot: BootId,
    pub profile: Profile,
    pub machine: Machine,
    pub flaw: Option<Flaw>,
    pub cut_off_until: Timestamp,
    pub has_exited: bool,
    /// What each prepared generation really contains.
    loaded: BTreeMap<Generation, Digest>,
    outcomes: Vec<(Timestamp, Attempt, Outcome)>,
    supersedes: Option<BootId>,
    status: InstanceStatus,
    sequence: u64,
    reported_at: Timestamp,
    is_stirred: bool,
}

fn failure(code: &str) -> Box<Failure> {
    Box::new(Failure {
        code: code.to_owned(),
        ..Failure::default()
    })
}

impl Instance {
    pub fn start(
        name: InstanceName,
        profile: Profile,
        saved: Option<Assignment>,
        scene: &mut Scene,
    ) -> Self {
        let mut machine = Machine::new(profile.max_generations, CONFIRM_TIMEOUT, OnFailure::Keep);
        saved.map(|assignment| machine.assign(assignment));
        let boot = BootId::from(scene.fresh());
        scene.note(format_args!(
            "{name}: starts as boot {boot}, holding up to {}",
            profile.max_generations
        ));
        Self {
            name,
            boot,
            profile,
            machine,
            flaw: None,
            cut_off_until: Timestamp::default(),
            has_exited: false,
            loaded: BTreeMap::new(),
            outcomes: Vec::new(),
            supersedes: None,
            status: InstanceStatus::default(),
            sequence: 0,
            reported_at: Timestamp::default(),
            is_stirred: true,
        }
    }

    /// Another boot of the same identity, from what this one saved.
    pub fn reborn(&self, scene: &mut Scene) -> Self {
        Self::start(
            self.name.clone(),
            self.profile.clone(),
            self.machine.lasting_assignment().cloned(),
            scene,
        )
    }

    pub fn leave(&mut self, scene: &mut Scene) {
        self.machine.leave(CONFIRM_TIMEOUT, scene.now);
        self.is_stirred = true;
    }

    /// One of its generations fails its probes for a while, or crashes.
    pub fn ail(&mut self, scene: &mut Scene) {
        let held: Vec<_> = self.machine.held().collect();
        let Some(attempt) = (!held.is_empty()).then(|| scene.pick(&held)) else {
            return;
        };
        if scene.chance(0.5) {
            self.outcomes
                .push((scene.now, attempt, Outcome::Crashed(failure("app_crashed"))));
        } else {
            self.outcomes.push((
                scene.now,
                attempt,
                Outcome::Unhealthy("probe failed".to_owned()),
            ));
            self.outcomes
                .push((scene.within(2000), attempt, Outcome::Healthy));
        }
    }

    pub fn hear(&mut self, answer: Result<Assignment, Refusal>, scene: &mut Scene) {
        match answer {
            _ if scene.now < self.cut_off_until => {}
            Ok(assignment) if Some(&assignment) == self.machine.assignment() => {}
            Ok(assignment) => self.is_stirred |= self.machine.assign(assignment),
            Err(Refusal::BootConflict(boot)) => self.supersedes = Some(boot),
            Err(Refusal::Superseded(_)) => {
                scene.note(format_args!(
                    "{}: boot {} is superseded and stops",
                    self.name, self.boot
                ));
                scene.count("superseded boots that stopped");
                self.has_exited = true;
            }
            Err(_) => {}
        }
    }

    pub fn step(&mut self, truth: &mut Truth, scene: &mut Scene) {
        let now = scene.now;
        for (_, attempt, outcome) in self.outcomes.extract_if(.., |(at, ..)| *at <= now) {
            // A conflict is the machine's way of ignoring an attempt that it has cancelled.
            let _ = self.machine.record(attempt, outcome, now);
            self.is_stirred = true;
        }
        let sequence = self.sequence;
        if std::mem::take(&mut self.is_stirred)
            || self.machine.wake_at().is_some_and(|at| at <= now)
        {
            self.machine
                .step(now)
                .into_iter()
                .for_each(|work| self.begin(work, truth, scene));
            self.check_held(truth, scene);
            self.update_status(scene);
        }
        if (self.sequence > sequence || now - self.reported_at >= HEARTBEAT)
            && now >= self.cut_off_until
        {
            self.reported_at = now;
            let report = InstanceReport {
                boot: self.boot.clone(),
                supersedes: self.supersedes.clone(),
                sequence: self.sequence,
                seen: self.machine.seen(),
                wait: false,
                profile: self.profile.clone(),
                status: self.status.clone(),
            };
            scene.send(Message::Call(Call::Instance(
                self.name.clone(),
                Box::new(report),
            )));
        }
    }

    fn begin(&mut self, work: Work, truth: &Truth, scene: &mut Scene) {
        let at = scene.within(300);
        let nature = |digest| truth.natures.get(digest).copied();
        match work {
            Work::Prepare(attempt, assigned)
                if nature(&assigned.digest) == Some(Nature::Invalid) =>
            {
                self.outcomes
                    .push((at, attempt, Outcome::Failed(failure("invalid_bundle"))));
            }
            Work::Prepare(attempt, assigned) => {
                let (mut digest, mut validator) = (assigned.digest, Validator::none());
                match self.flaw {
                    Some(Flaw::OtherDigest) => digest = Digest::of(b"tampered"),
                    Some(Flaw::OtherValidator) => validator.version.push('b'),
                    None => {}
                }
                self.loaded.insert(attempt.generation, digest);
                let stages = [
                    Outcome::Downloaded,
                    Outcome::Validated(validator),
                    Outcome::Staged,
                ];
                self.outcomes
                    .extend(stages.map(|outcome| (at, attempt, outcome)));
            }
            Work::Apply(attempt) => {
                let crashes = self.loaded.get(&attempt.generation).and_then(nature)
                    == Some(Nature::CrashesOnStart);
                let outcome = if crashes {
                    Outcome::Failed(failure("start_failed"))
                } else {
                    Outcome::Ready
                };
                self.outcomes.push((at, attempt, outcome));
                // Once it is a predecessor, it is stopped at this time or as the guard ends.
                if self.profile.stops_predecessor {
                    self.outcomes
                        .push((scene.within(15_000), attempt, Outcome::Idle(true)));
                }
            }
            Work::Withdraw(attempt) => self.outcomes.push((at, attempt, Outcome::Stopped)),
            Work::Discard(generation) => _ = self.loaded.remove(&generation),
            Work::Cancel(..) => {}
            Work::Exit(_) => self.has_exited = true,
        }
    }

    /// Checks that the instance holds only generations that it loaded whole, and no more than it
    /// has room for.
    fn check_held(&self, truth: &mut Truth, scene: &mut Scene) {
        let name = &self.name;
        let has_room = self.machine.held().count() <= self.profile.max_generations.into();
        scene.require(has_room, format_args!("{name} holds too many generations"));
        for Attempt { generation, .. } in self.machine.held() {
            let loaded = self.loaded.get(&generation).copied();
            scene.require(
                loaded.is_some(),
                format_args!("{name} holds generation {generation} without its files"),
            );
            truth.applied.extend(
                loaded
                    .filter(|_| self.flaw.is_none())
                    .map(|digest| (self.boot.clone(), digest)),
            );
        }
    }

    fn update_status(&mut self, scene: &mut Scene) {
        let mut status = self.machine.status();
        for one in &mut status.generations {
            one.digest = self
                .loaded
                .get(&one.generation)
                .copied()
                .unwrap_or(one.digest);
            let was_rejected = self
                .status
                .of(one.generation)
                .is_some_and(|old| matches!(old.state, Lifecycle::Rejected { .. }));
            let is_hidden = was_rejected
                && !matches!(one.state, Lifecycle::Rejected { .. })
                && !one.state.is_applied();
            let is_anew = one.state == Lifecycle::Discovered;
            scene.require(
                !is_hidden || is_anew,
                format_args!("{} hides its rejection of {}", self.name, one.generation),
            );
        }
        if status != self.status {
            let states = std::fmt::from_fn(|f| {
                status
                    .generations
                    .iter()
                    .try_for_each(|one| write!(f, " {} {}", one.generation, one.state.name()))
            });
            scene.note(format_args!("{}: {:?}{states}", self.name, status.presence));
            self.status = status;
            self.sequence += 1;
        }
    }

    /// Passes a request through the fence, and returns what it ran on.
    pub fn execute(&self, stamp: RawStamp) -> Result<(Generation, Digest), Fenced> {
        stamp.admit(&self.name, self.machine.current(), |generation| {
            let is_held = self
                .machine
                .held()
                .any(|held| held.generation == generation);
            let digest = *self.loaded.get(&generation).filter(|_| is_held)?;
            Some((digest, (generation, digest)))
        })
    }
}
