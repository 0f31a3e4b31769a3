//! A registry process: the rounds that the product's leader runs around `Control`.

use quorate_policies::{
    control::{Control, ControlSettings, keys},
    protocol::{Action, Refusal},
    releases::{PublishOutcome, Published, Terms},
    values::Timestamp,
};

use super::{
    scene::{Call, LEASE, Message, Scene},
    store::{Commit, Store},
    truth::Truth,
};

#[derive(Default)]
pub struct Registry {
    /// The state machine. There is none until the store has been loaded, nor after a failed commit.
    pub control: Option<Control>,
    pub inbox: Vec<Call>,
    /// It does nothing before this time.
    pub paused_until: Timestamp,
}

impl Registry {
    pub fn step(&mut self, store: &mut Store, truth: &mut Truth, scene: &mut Scene) {
        if scene.now < self.paused_until {
            return;
        }
        let calls = std::mem::take(&mut self.inbox);
        let Some(control) = &mut self.control else {
            return self.load(store, truth, scene);
        };
        let mut published = Vec::new();
        let taken = |call: &Call| take(call, control, &mut published, truth, scene);
        let calls: Vec<_> = calls.into_iter().filter(taken).collect();
        control.tick(scene.now);
        let changes = control.seal(scene.now);
        if !changes.groups.is_empty() {
            let commit = store.commit(control.version().revision, changes.groups, truth, scene);
            for event in changes.events {
                let reason = event.reason.unwrap_or_default();
                scene.note(format_args!(
                    "registry: {} {reason} [{commit:?}]",
                    event.message
                ));
            }
            if commit != Commit::Applied {
                scene.note(format_args!("registry: its commit ended {commit:?}"));
                *self = Self {
                    paused_until: scene.within(800),
                    ..Self::default()
                };
                return;
            }
            control.mark_committed();
        }
        for Published {
            generation, digest, ..
        } in published
        {
            let is_stored = truth.contents.get(&generation) == Some(&digest);
            scene.require(
                is_stored,
                format_args!("generation {generation} was acknowledged and is not stored"),
            );
        }
        calls
            .into_iter()
            .for_each(|call| answer(call, control, scene));
    }

    /// Loads the store. As in the product, it first commits a barrier, so that no earlier write can
    /// still land.
    fn load(&mut self, store: &mut Store, truth: &mut Truth, scene: &mut Scene) {
        if store.commit(store.revision, Vec::new(), truth, scene) != Commit::Applied {
            return;
        }
        let live = store
            .records
            .iter()
            .filter(|(key, _)| key.starts_with(keys::LIVE));
        let records = live.map(|(key, json)| (key.as_str(), json.as_slice()));
        let settings = ControlSettings {
            lease: LEASE,
            retain: 3,
            ..ControlSettings::default()
        };
        self.control = Control::load(settings, store.revision, records, scene.now).ok();
        scene.require(
            self.control.is_some(),
            format_args!("the store does not load"),
        );
        scene.note(format_args!(
            "registry: takes over at revision {}",
            store.revision
        ));
    }
}

/// Passes a call to the decisions, and says whether it awaits an answer after the commit.
fn take(
    call: &Call,
    control: &mut Control,
    published: &mut Vec<Published>,
    truth: &mut Truth,
    scene: &mut Scene,
) -> bool {
    let (config, now) = (scene.config.clone(), scene.now);
    match call {
        Call::Instance(name, report) => {
            truth.heard.insert(report.boot.clone(), now);
            let heard = control.hear_instance(&config, name, (**report).clone(), now);
            heard
                .map_err(|refusal| {
                    scene.send(Message::Assignment(report.boot.clone(), Err(refusal)))
                })
                .is_ok()
        }
        Call::Lie(config, report) => {
            let name = "liar".parse().expect("a name");
            let _ = control.hear_instance(config, &name, (**report).clone(), now);
            false
        }
        Call::Router(report) => control.hear_router(report, now).is_ok(),
        Call::Publish(publish) => {
            let answer = control.publish(&config, publish, Terms::default(), "operator", now);
            published.extend(
                answer
                    .ok()
                    .filter(|answer| answer.outcome == PublishOutcome::Started),
            );
            false
        }
        Call::Order(order) => {
            // The operator picks orders blindly, so most refusals are right.
            match control.order(&config, order, "operator", now) {
                Ok(done) if done.warnings.iter().any(|one| one.contains("was frozen")) => {
                    scene.count("aborts and rollbacks of a frozen config");
                }
                Err(Refusal::Frozen(_)) => {
                    // A promotion of this same round is not in `truth` yet.
                    let has_candidate = control.status(&config, now).is_ok_and(|status| {
                        let active = status.active.map(|active| active.generation);
                        let rollout = status.rollout;
                        rollout.is_some_and(|one| {
                            !one.state.has_ended() && Some(one.generation) != active
                        })
                    });
                    let is_due = matches!(order.action, Action::Rollback { .. })
                        || order.action == Action::Abort && has_candidate;
                    scene.require(
                        !is_due,
                        format_args!("a freeze kept an operator from {:?}", order.action),
                    );
                }
                _ => {}
            }
            false
        }
    }
}

fn answer(call: Call, control: &Control, scene: &mut Scene) {
    match call {
        Call::Instance(name, report) => {
            let assignment = control.assignment(&scene.config, &name, &report.boot, scene.now);
            scene.send(Message::Assignment(report.boot, assignment));
        }
        Call::Router(report) => {
            let feed = control.feed(&report);
            scene.send(Message::Feed(report.boot, feed));
        }
        Call::Lie(..) | Call::Publish(_) | Call::Order(_) => {}
    }
}
