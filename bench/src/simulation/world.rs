//! One seed's run: set a fleet up, let faults loose on it, heal it, and require it to converge.

use quorate_policies::{Action, Address, InstanceName, Profile, RolloutState, Span, Status, Zone};
use rand::RngExt;

use super::{
    instance::{Flaw, Instance},
    operator,
    registry::Registry,
    router::Router,
    scene::{Counts, LEASE, Message, Scene, Violation},
    store::Store,
    truth::{Nature, Truth},
};

const STEP: Span = Span::from_millis(50);
const STEPS_WITH_FAULTS: u64 = 400;
/// Twice the deadline, for a rollout that pauses on it and is resumed.
const STEPS_TO_CONVERGE: u64 = 2 * operator::DEADLINE.millis() / STEP.millis();

pub struct World {
    scene: Scene,
    truth: Truth,
    store: Store,
    /// The last one takes most calls; another is a deposed leader that does not know it yet.
    registries: Vec<Registry>,
    instances: Vec<Instance>,
    /// The identities that should be running, each with what it starts as.
    seats: Vec<(InstanceName, Profile)>,
    routers: Vec<Router>,
    /// Faults strike only the registry, its store and the network, so no request may fail.
    is_gentle: bool,
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let mut scene = Scene::new(seed, is_traced);
        let kinds = scene.pick(&[[3, 3, 2], [1, 1, 1], [1, 3, 3]]);
        let mut seats = Vec::new();
        for zone in ["a", "b", "c"] {
            for _ in 0..scene.dice.random_range(1..=3) {
                let address = Address {
                    host: "host".to_owned(),
                    port: seats.len() as u16 + 1,
                    tls: false,
                    http2: false,
                };
                let profile = Profile {
                    address: Some(address),
                    zone: zone.parse().expect("a zone"),
                    weight: scene.pick(&[1, 1, 2]),
                    max_generations: scene.pick(&kinds),
                    ..Profile::default()
                };
                seats.push((newcomer(&profile.zone, &mut scene), profile));
            }
        }
        Self {
            truth: Truth::default(),
            store: Store::default(),
            registries: vec![Registry::default()],
            instances: Vec::new(),
            seats,
            routers: ["edge-1", "edge-2"]
                .map(|name| Router::start(name, &mut scene))
                .into(),
            is_gentle: scene.chance(0.3),
            scene,
        }
    }

    pub fn run(mut self) -> Result<Counts, Violation> {
        self.truth.zones.extend(
            self.seats
                .iter()
                .map(|(_, profile)| profile.zone.to_string()),
        );
        self.settle("the first release", true)?;
        let levels: &[f64] = if self.is_gentle {
            &[0.0, 0.02]
        } else {
            &[0.0, 0.02, 0.1, 0.25]
        };
        self.scene.mishap = self.scene.pick(levels);
        self.store.mishap = self.scene.pick(&[0.0, 0.02, 0.1]);
        let pace = self.scene.pick(&[0.01, 0.03, 0.08]);
        for _ in 0..STEPS_WITH_FAULTS {
            if self.scene.chance(0.06) {
                operator::act(&mut self.truth, &mut self.scene);
            }
            if self.scene.chance(pace) {
                self.strike();
            }
            self.step()?;
        }
        self.heal()?;
        self.settle("the end of every rollout", false)?;
        self.settle("a last, good release", true)?;
        self.scene.count("seeds");
        Ok(self.scene.counts)
    }

    fn step(&mut self) -> Result<(), Violation> {
        let Self {
            scene,
            truth,
            store,
            ..
        } = self;
        scene.now = scene.now + STEP;
        while let Some(message) = scene.arrival() {
            match message {
                Message::Call(call) => {
                    let index = scene.dice.random_range(0..self.registries.len());
                    self.registries[index].inbox.push(call);
                }
                Message::Assignment(boot, answer) => {
                    if let Some(instance) = self.instances.iter_mut().find(|one| one.boot == boot) {
                        instance.hear(answer, scene);
                    }
                }
                Message::Feed(boot, feed) => {
                    if let Some(router) = self.routers.iter_mut().find(|one| one.boot == boot) {
                        router.hear(feed, scene);
                    }
                }
            }
        }
        store.step(truth, scene);
        self.registries
            .iter_mut()
            .for_each(|registry| registry.step(store, truth, scene));
        // The election stops a deposed leader once it notices.
        if matches!(&self.registries[..], [deposed, _] if deposed.control.is_none() || scene.chance(0.05))
        {
            self.registries.remove(0);
        }
        self.instances
            .iter_mut()
            .for_each(|instance| instance.step(truth, scene));
        self.instances.retain(|instance| !instance.has_exited);
        for router in &mut self.routers {
            let must_serve = self.is_gentle && router.routing.active.is_some();
            router.step(&self.instances, must_serve, truth, scene);
        }
        self.supervise();
        self.scene.verdict()
    }

    /// Stops the identities that lost their seat, and sooner or later starts those that have one.
    fn supervise(&mut self) {
        for instance in &mut self.instances {
            if self.seats.iter().all(|(name, _)| *name != instance.name) {
                instance.leave(&mut self.scene);
            }
        }
        for (name, profile) in &self.seats {
            let is_running = self
                .instances
                .iter()
                .any(|one| one.profile.address == profile.address);
            if !is_running && self.scene.chance(0.05) {
                self.instances.push(Instance::start(
                    name.clone(),
                    profile.clone(),
                    None,
                    &mut self.scene,
                ));
            }
        }
    }

    fn strike(&mut self) {
        let scene = &mut self.scene;
        let until = scene.within(if self.is_gentle {
            LEASE.millis() / 3
        } else {
            2 * LEASE.millis()
        });
        let router = &mut self.routers[scene.dice.random_range(0..2)];
        match scene
            .dice
            .random_range(0..if self.is_gentle { 4 } else { 14 })
        {
            0 => {
                scene.note(format_args!("registry: crashes"));
                scene.count("registry crashes");
                self.registries = vec![Registry {
                    paused_until: until,
                    ..Registry::default()
                }];
            }
            1 => {
                scene.note(format_args!("registry: pauses"));
                self.registries[0].paused_until = until;
            }
            2 if self.registries.len() == 1 => {
                scene.note(format_args!("registry: a second one starts"));
                self.registries.push(Registry::default());
            }
            2 | 3 => router.cut_off_until = until,
            4 => router.restart(scene),
            _ if self.instances.is_empty() => {}
            _ => self.strike_instance(until),
        }
    }

    fn strike_instance(&mut self, until: quorate_policies::Timestamp) {
        let scene = &mut self.scene;
        let index = scene.dice.random_range(0..self.instances.len());
        let victim = &mut self.instances[index];
        match scene.dice.random_range(0..8) {
            0 => victim.cut_off_until = until,
            1 => {
                let zone = victim.profile.zone.clone();
                scene.note(format_args!("zone {zone}: is cut off"));
                self.instances
                    .iter_mut()
                    .filter(|one| one.profile.zone == zone)
                    .for_each(|one| one.cut_off_until = until);
            }
            2 => victim.ail(scene),
            3 => {
                // Its successor has another name and the same address.
                for seat in self
                    .seats
                    .iter_mut()
                    .filter(|(name, _)| *name == victim.name)
                {
                    seat.0 = newcomer(&seat.1.zone, scene);
                }
            }
            4 => {
                let twin = victim.reborn(scene);
                self.instances.push(twin);
            }
            5 => {
                scene.note(format_args!("{}: is killed", victim.name));
                scene.count("instance crashes");
                self.instances.remove(index);
            }
            _ => {
                scene.count("instance crashes");
                *victim = victim.reborn(scene);
                victim.flaw = scene.pick(&[
                    None,
                    None,
                    Some(Flaw::OtherDigest),
                    Some(Flaw::OtherValidator),
                ]);
            }
        }
    }

    /// Ends the faults, and waits until nothing that they delayed is still on its way.
    fn heal(&mut self) -> Result<(), Violation> {
        let scene = &mut self.scene;
        scene.note(format_args!("the faults end"));
        (scene.mishap, self.store.mishap) = (0.0, 0.0);
        for instance in self
            .instances
            .iter_mut()
            .filter(|instance| instance.flaw.is_some())
        {
            *instance = instance.reborn(scene);
        }
        (0..3 * LEASE.millis() / STEP.millis()).try_for_each(|_| self.step())
    }

    fn status(&self) -> Option<Status> {
        self.registries
            .last()?
            .control
            .as_ref()?
            .status(&self.scene.config, self.scene.now)
            .ok()
    }

    /// Whether every seat is taken by an instance that the registry counts as live.
    fn is_staffed(&self) -> bool {
        let control = self
            .registries
            .last()
            .and_then(|registry| registry.control.as_ref());
        let listed =
            control.and_then(|control| control.instances(&self.scene.config, self.scene.now).ok());
        let is_up =
            |name: &InstanceName| self.instances.iter().any(|instance| instance.name == *name);
        listed.is_some_and(|listed| {
            let live: Vec<_> = listed.iter().filter(|one| one.live).collect();
            live.iter().all(|one| is_up(&one.name))
                && self
                    .seats
                    .iter()
                    .all(|(name, _)| live.iter().any(|one| one.name == *name))
        })
    }

    /// Steps until the rollout has ended and every router and instance follows the pointer. An
    /// operator does only what a rollout is meant to wait for.
    fn settle(&mut self, what: &str, publishes: bool) -> Result<(), Violation> {
        let (mut wanted, mut has_resumed) = (None, false);
        for round in 0..STEPS_TO_CONVERGE / 5 {
            (0..5).try_for_each(|_| self.step())?;
            if publishes && wanted.is_none() && self.is_staffed() {
                let plan = operator::plan(Some(Vec::new()));
                wanted = Some(operator::publish(
                    Nature::Good,
                    plan,
                    false,
                    &mut self.truth,
                    &mut self.scene,
                ));
            }
            let Some(status) = self.status() else {
                continue;
            };
            match &status.rollout {
                Some(rollout) if rollout.state == RolloutState::Paused && round % 2 == 0 => {
                    let is_active = self.truth.active == Some(rollout.generation.get());
                    let give_up = if is_active {
                        Action::Rollback { to: None }
                    } else {
                        Action::Abort
                    };
                    operator::order(
                        if has_resumed { give_up } else { Action::Resume },
                        &mut self.scene,
                    );
                    has_resumed = true;
                }
                Some(rollout)
                    if rollout.state == RolloutState::Canary
                        && rollout
                            .stage
                            .is_some_and(|index| rollout.stages[index].manual) =>
                {
                    operator::order(Action::Advance, &mut self.scene);
                }
                _ if self.has_converged(&status)
                    && (!publishes || wanted == status.active.map(|active| active.digest)) =>
                {
                    return Ok(());
                }
                _ => {}
            }
        }
        let rollout = self.status().and_then(|status| status.rollout);
        let rollout = rollout.map(|rollout| {
            (
                rollout.state,
                Vec::from_iter(rollout.blockers.into_iter().map(|one| one.message)),
            )
        });
        let currents = Vec::from_iter(self.instances.iter().map(|one| {
            (
                one.name.as_str(),
                one.machine.current().map(|current| current.get()),
            )
        }));
        let routing = &self.routers[0].routing;
        self.scene.require(false, format_args!("waited in vain for {what}\nrollout: {rollout:?}\ninstances: {currents:?}\n{routing:?}"));
        self.scene.verdict()
    }

    fn has_converged(&self, status: &Status) -> bool {
        let active = status.active.as_ref().map(|active| active.generation);
        active.is_some()
            && status
                .rollout
                .as_ref()
                .is_some_and(|rollout| rollout.state.has_ended())
            && self
                .routers
                .iter()
                .all(|router| (router.routing.active, router.routing.outgoing) == (active, None))
            && self
                .instances
                .iter()
                .all(|instance| instance.machine.current() == active)
    }
}

fn newcomer(zone: &Zone, scene: &mut Scene) -> InstanceName {
    format!("{zone}{}", scene.fresh()).parse().expect("a name")
}
