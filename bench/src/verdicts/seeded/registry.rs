//! The shipped promoter, with six side-by-side instances in three zones that do as they are told.

use std::{collections::BTreeMap, time::Duration};

use quorate_policies::{
    control::{Control, ControlSettings},
    protocol::{
        Ack, Exit, Exits, GenerationStatus, Goal, InstanceReport, Lifecycle, Profile,
        RolloutStatus, RouterReport,
    },
    releases::{FileEntry, Publish, Terms, Validator},
    values::{ConfigName, Digest, Generation, InstanceName, Revision, Span, Timestamp},
};
use rand::{RngExt, rngs::StdRng};
use serde_json::{from_value, json};

use super::router::Router;
use crate::verdicts::scenario::Scenario;

const START: Timestamp = Timestamp::from_millis(1_800_000_000_000);

struct Instance {
    name: InstanceName,
    report: InstanceReport,
    /// For each applied generation: when it was applied, when its process started, and its exits.
    applied: BTreeMap<Generation, (Timestamp, Timestamp, Exits)>,
}

pub struct Registry {
    control: Control,
    config: ConfigName,
    instances: Vec<Instance>,
    router: RouterReport,
    lifetimes: [Option<Duration>; 2],
    /// Where in its life each of the first generation's processes is at the start.
    ages: Vec<f64>,
    now: Timestamp,
}

impl Registry {
    /// Publishes generation 1, which is active a few seconds later.
    pub fn new(scenario: &Scenario, random: &mut StdRng) -> Self {
        let instance = |name: &str| {
            let profile = Profile {
                address: "10.0.0.1:80".parse().ok(),
                zone: name[..1].parse().expect("a zone"),
                ..Profile::default()
            };
            let report = json!({ "boot": name, "sequence": 0, "profile": profile, "status": {} });
            Instance {
                name: name.parse().expect("a name"),
                report: from_value(report).expect("a report"),
                applied: BTreeMap::new(),
            }
        };
        let router =
            json!({ "name": "edge", "boot": "1", "configs": { "shop": {} }, "resync": true });
        let control = Control::load(ControlSettings::default(), Revision::default(), [], START);
        let mut registry = Self {
            control: control.expect("an empty store"),
            config: "shop".parse().expect("a name"),
            instances: ["a1", "a2", "b1", "b2", "c1", "c2"].map(instance).into(),
            router: from_value(router).expect("a report"),
            lifetimes: scenario.releases().map(|release| release.lifetime()),
            ages: (0..6).map(|_| random.random()).collect(),
            now: START,
        };
        registry.commit();
        registry.hear_instances();
        registry.publish(None);
        registry
    }

    pub fn publish(&mut self, may_change: Option<&str>) {
        let file = FileEntry {
            path: "shop.json".parse().expect("a path"),
            hash: Digest::of(&self.now.millis().to_le_bytes()),
            length: 1,
        };
        let may_change = may_change.map(|text| text.parse().expect("an allowance"));
        let publish = Publish {
            files: vec![file].try_into().expect("a listing"),
            may_change: may_change.into_iter().collect(),
            ..Publish::default()
        };
        let (config, terms) = (&self.config, Terms::default());
        let published = self
            .control
            .publish(config, &publish, terms, "bench", self.now);
        published.expect("it is published");
        self.commit();
    }

    pub fn rollout(&self) -> RolloutStatus {
        let status = self.control.status(&self.config, self.now);
        status.expect("a status").rollout.expect("a rollout")
    }

    /// Everyone reports, the promoter decides, and the router gets the new table.
    pub fn step(&mut self, elapsed: Span, router: &mut Router) {
        self.now = START + elapsed;
        self.hear_instances();
        let view = router.report(elapsed.duration());
        self.router.configs.insert(self.config.clone(), view);
        let heard = self.control.hear_router(&self.router, self.now);
        heard.expect("the router is heard");
        self.commit();
        let mut feed = self.control.feed(&self.router);
        self.router.applied = Some(feed.version);
        router.follow(feed.configs.remove(&self.config).expect("the table"));
    }

    fn commit(&mut self) {
        self.control.tick(self.now);
        if !self.control.seal(self.now).groups.is_empty() {
            self.control.mark_committed();
        }
    }

    fn hear_instances(&mut self) {
        let (config, now) = (&self.config, self.now);
        for (instance, age) in self.instances.iter_mut().zip(&self.ages) {
            let (name, report) = (&instance.name, &mut instance.report);
            let assignment = self.control.assignment(config, name, &report.boot, now);
            let assignment = assignment.unwrap_or_default();
            let mut generations = Vec::new();
            for assigned in &assignment.generations {
                let mut status = GenerationStatus {
                    generation: assigned.generation,
                    digest: assigned.digest,
                    validator: Some(Validator::none()),
                    state: Lifecycle::Staged,
                    ends: Exits::default(),
                };
                if assigned.goal == Goal::Apply {
                    let applied = instance.applied.entry(assigned.generation);
                    let (since, born, exits) = applied.or_insert((now, now, Exits::default()));
                    let index = assigned.generation.get() as usize - 1;
                    let is_first = index == 0 && exits.exits == 0;
                    let left = if is_first { *age } else { 1.0 };
                    if self.lifetimes[index]
                        .is_some_and(|life| (now - *born).duration() >= life.mul_f64(left))
                    {
                        exits.record(Exit::Crash, "exit status 1".to_owned());
                        *born = now;
                    }
                    let ack = Ack {
                        membership_epoch: assignment.membership_epoch,
                        rollout_epoch: assignment.rollout_epoch,
                        apply_sequence: 1,
                        healthy_ms: assigned.health_window_ms,
                    };
                    status.ends = exits.clone();
                    status.state = match (now - *since).millis() >= ack.healthy_ms {
                        true => Lifecycle::HealthyAcked { ack },
                        false => Lifecycle::Applied { healthy: true },
                    };
                }
                generations.push(status);
            }
            if generations != report.status.generations {
                (report.status.generations, report.sequence) = (generations, report.sequence + 1);
            }
            let heard = self
                .control
                .hear_instance(config, name, report.clone(), now);
            heard.expect("the instance is heard");
        }
    }
}
