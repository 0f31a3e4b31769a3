//! A router process: it follows the feed, and sends each request as the product's choice says.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use quorate_policies::{
    protocol::{
        Ending, Endpoint, Feed, FeedPosition, Opinion, Reply, RouterReport, RouterView, Routing,
        Traffic, UserId,
    },
    requests::{
        Asked, Asking, Attempted, Attestation, Current, Demand, Denial, REGISTRY_LOST_AFTER,
        RawStamp, Requirement, Stamp, Watch,
    },
    values::{BootId, Digest, Generation, InstanceName, RouterName, Span, Timestamp},
};
use rand::RngExt;

use super::{
    instance::Instance,
    scene::{Call, Message, Scene},
    truth::{Nature, Truth},
};

const REPORT_EVERY: Span = Span::from_millis(200);
/// How long a request waits for a holder.
const WAIT: Span = Span::from_secs(5);
const OBSERVATIONS: usize = 64;

struct Request {
    key: [u8; 2],
    requirement: Option<Requirement>,
    since: Timestamp,
}

pub struct Router {
    name: RouterName,
    pub boot: BootId,
    pub cut_off_until: Timestamp,
    /// When a registry last confirmed this config's table.
    confirmed_at: Timestamp,
    position: FeedPosition,
    pub routing: Arc<Routing>,
    endpoints: BTreeMap<InstanceName, Arc<Endpoint>>,
    resync: bool,
    traffic: BTreeMap<Generation, Traffic>,
    watch: Watch,
    waiting: Vec<Request>,
    reported_at: Timestamp,
}

impl Router {
    pub fn start(name: &str, scene: &mut Scene) -> Self {
        Self {
            name: name.parse().expect("a name"),
            boot: scene.fresh().into(),
            cut_off_until: Timestamp::default(),
            confirmed_at: Timestamp::default(),
            position: FeedPosition::default(),
            routing: Arc::default(),
            endpoints: BTreeMap::new(),
            resync: true,
            traffic: BTreeMap::new(),
            watch: Watch::default(),
            waiting: Vec::new(),
            reported_at: Timestamp::default(),
        }
    }

    /// Only the table was saved.
    pub fn restart(&mut self, scene: &mut Scene) {
        scene.note(format_args!("{}: restarts", self.name));
        (self.boot, self.resync) = (scene.fresh().into(), true);
        self.traffic.clear();
        self.watch = Watch::default();
        self.waiting.clear();
    }

    /// Restarts with the table that `other` has saved.
    pub fn restart_as(&mut self, other: &Self, scene: &mut Scene) {
        self.restart(scene);
        (self.position, self.routing) = (other.position.clone(), other.routing.clone());
        self.endpoints = other.endpoints.clone();
    }

    pub fn hear(&mut self, mut feed: Feed, scene: &mut Scene) {
        if scene.now < self.cut_off_until || self.position.advance(&feed).is_err() {
            return;
        }
        if feed.withheld.is_empty() {
            self.confirmed_at = scene.now;
        }
        self.resync &= feed.since.is_some();
        if let Some(news) = feed.configs.remove(&scene.config) {
            if feed.withheld.contains_key(&scene.bystander) {
                scene.count("tables sent beside a frozen config");
            }
            if feed.since.is_none() {
                self.endpoints.clear();
                self.watch.report_again();
            }
            if news.routing != self.routing {
                let Routing {
                    active,
                    candidate,
                    outgoing,
                    ..
                } = &*news.routing;
                scene.note(format_args!(
                    "{}: routes by {active:?}, {candidate:?}, {outgoing:?}",
                    self.name
                ));
            }
            self.routing = news.routing;
            self.endpoints
                .retain(|name, _| !news.removed.contains(name));
            self.endpoints.extend(news.endpoints);
        }
    }

    /// Routes by what the fences say, as a router does that has lost its registry.
    fn ask_fences(&mut self, instances: &[Instance], scene: &mut Scene) {
        for (name, mut endpoint) in self.endpoints.clone() {
            let is_there =
                |one: &&Instance| one.profile.address.as_ref() == Some(&endpoint.address);
            let listener = instances
                .iter()
                .rfind(is_there)
                .filter(|one| one.name == name);
            if let Some(Ok((generation, digest))) =
                listener.map(|one| one.execute(RawStamp::default()))
                && (Current { generation, digest }).amend(&mut self.routing, &mut endpoint, || {
                    holders(&self.endpoints, generation).count()
                })
            {
                scene.count("tables amended without a registry");
                self.endpoints.insert(name, endpoint);
                self.resync = true;
            }
        }
    }

    /// With `must_serve`, a request without a requirement that is refused is a violation.
    pub fn step(
        &mut self,
        instances: &[Instance],
        must_serve: bool,
        truth: &Truth,
        scene: &mut Scene,
    ) {
        if !self.waiting.is_empty() && scene.now - self.confirmed_at >= REGISTRY_LOST_AFTER {
            self.ask_fences(instances, scene);
        }
        self.watch.follow(&self.routing);
        let latest = self.routing.latest.get();
        let named = Generation::new(
            scene
                .dice
                .random_range(latest.saturating_sub(2)..=latest + 1),
        );
        let by_digest = truth
            .contents
            .get(&named)
            .map(|digest| Requirement::Digest(*digest));
        let requirement = scene.pick(&[
            None,
            None,
            None,
            Some(Requirement::Exactly(named)),
            Some(Requirement::AtLeast(named)),
            by_digest,
        ]);
        self.waiting.push(Request {
            key: scene.dice.random(),
            requirement,
            since: scene.now,
        });
        for request in std::mem::take(&mut self.waiting) {
            match self.serve(&request, instances, truth, scene) {
                Ok(()) => scene.count("requests served"),
                Err(_) if request.requirement.is_none() && scene.now - request.since < WAIT => {
                    self.waiting.push(request)
                }
                Err(denial) => {
                    scene.count("requests refused by name");
                    let is_excused = !must_serve || request.requirement.is_some();
                    scene.require(
                        is_excused,
                        format_args!("{} dropped a request: {denial}", self.name),
                    );
                }
            }
        }
        if scene.now - self.reported_at >= REPORT_EVERY && scene.now >= self.cut_off_until {
            self.report(scene);
        }
    }

    fn serve(
        &mut self,
        request: &Request,
        instances: &[Instance],
        truth: &Truth,
        scene: &mut Scene,
    ) -> Result<(), Denial> {
        let config = scene.config.clone();
        let mut demand = Demand {
            invited: false,
            config: &config,
            key: &request.key,
            requirement: request.requirement,
            trusted: false,
            fallback: true,
            attempted: None,
        };
        let user = UserId::of(&request.key);
        let asked = Asked {
            id: b"simulated",
            method: if request.key[1].is_multiple_of(2) {
                "GET"
            } else {
                "POST"
            },
            path: "/",
            query: "",
            user,
            address: user,
            is_pinned: request.requirement.is_some(),
            has_pin_cookie: false,
        };
        let mut tried = Vec::new();
        let (generation, name, reply) = loop {
            let (watch, endpoints, now) = (&mut self.watch, &self.endpoints, scene.now);
            let is_admitted = || !watch.is_breaker_open() || watch.admits(&asked, now);
            let holder = |generation| {
                let untried = holders(endpoints, generation)
                    .filter(|name| !tried.contains(&(generation, *name)));
                let untried = Vec::from_iter(untried);
                Some(untried[usize::from(request.key[0] % 8).checked_rem(untried.len())?])
            };
            let admission = self.routing.admit(&demand, is_admitted, holder)?;
            let (generation, name) = (admission.generation, admission.holder);
            tried.push((generation, name));
            demand.attempted = Some(generation);
            if let Some(reply) = self.attempt(request, (name, generation), instances, truth, scene)
            {
                break (generation, name, reply);
            }
        };
        self.traffic.entry(generation).or_default().add(&Traffic {
            requests: 1,
            errors: reply.is_error().into(),
            latency: [(40, 1)].into(),
        });
        let is_repeatable = asked.method == "GET" && !asked.is_pinned && reply.invites_opinion();
        let baseline = self.routing.baseline();
        let baseline =
            baseline.filter(|_| is_repeatable && self.routing.judged() == Some(generation));
        let opinion = match baseline
            .map(|baseline| (baseline, self.watch.asking(&asked, reply, scene.now)))
        {
            Some((baseline, Asking::Ask)) => {
                let ask = |name| self.attempt(request, (name, baseline), instances, truth, scene);
                let second = holders(&self.endpoints, baseline).find_map(ask);
                second.and_then(|second| {
                    scene.count("second opinions");
                    self.watch.compare(&asked, reply, second, scene.now)
                })
            }
            Some((_, Asking::Agreed)) => Some(Opinion::Same),
            _ => None,
        };
        let attempted = Attempted {
            generation,
            instance: name,
            zone: &self.endpoints[name].zone,
            reply,
            opinion,
            ejected: false,
        };
        self.watch.note(&asked, &attempted, scene.now);
        Ok(())
    }

    /// Sends a stamped request to one holder, and checks what ran. There is no reply if nothing did.
    fn attempt(
        &self,
        request: &Request,
        (name, generation): (&InstanceName, Generation),
        instances: &[Instance],
        truth: &Truth,
        scene: &mut Scene,
    ) -> Option<Reply> {
        let mut routable = self.routing.generations.iter();
        let routable = routable.find(|one| one.generation == generation)?;
        let stamp = Stamp {
            generation: generation.to_string(),
            digest: routable.digest.to_string(),
        };
        let raw = RawStamp {
            generation: Some(stamp.generation.as_bytes()),
            digest: Some(stamp.digest.as_bytes()),
            instance: Some(name.as_str().as_bytes()),
        };
        let address = Some(&self.endpoints[name].address);
        let listener = instances
            .iter()
            .rfind(|one| one.profile.address.as_ref() == address)?;
        let Ok((ran, digest)) = listener.execute(raw) else {
            scene.count("fence refusals");
            return None;
        };
        let echo = Stamp {
            generation: [ran.to_string()],
            digest: [digest.to_string()],
        };
        scene.require(
            stamp.verify(echo) == Attestation::Attested,
            format_args!("{name} ran {ran} for a stamp of {generation}"),
        );
        // For what it serves as a last resort, a router has only the instance's word.
        if !routable.is_unconfirmed || request.requirement.is_some() {
            check_unmixed(request.requirement, ran, digest, truth, scene);
        }
        let fails = truth.natures.get(&digest) == Some(&Nature::FailsRequests);
        let ending = Ending::Status(if fails { 500 } else { 200 });
        Some(Reply::new(ending, None, Duration::from_millis(1)))
    }

    fn report(&mut self, scene: &mut Scene) {
        self.reported_at = scene.now;
        self.traffic.retain(|generation, _| {
            self.routing
                .generations
                .iter()
                .any(|one| one.generation == *generation)
        });
        let view = RouterView {
            latest: self.routing.latest,
            traffic: self.traffic.clone(),
            sample: self.watch.sample(OBSERVATIONS, scene.now),
            tripped: self.watch.tripped(scene.now),
            ..RouterView::default()
        };
        scene.send(Message::Call(Call::Router(Box::new(RouterReport {
            name: self.name.clone(),
            boot: self.boot.clone(),
            configs: [
                (scene.config.clone(), view),
                (scene.bystander.clone(), RouterView::default()),
            ]
            .into(),
            applied: self.position.version(),
            kept: self.position.kept(),
            resync: self.resync,
            wait_ms: 0,
            leaving: false,
        }))));
    }
}

fn holders(
    endpoints: &BTreeMap<InstanceName, Arc<Endpoint>>,
    generation: Generation,
) -> impl Iterator<Item = &InstanceName> + Clone {
    endpoints.iter().filter_map(move |(name, endpoint)| {
        let mut holds = endpoint.holds.iter();
        holds
            .any(|held| held.generation == generation)
            .then_some(name)
    })
}

fn check_unmixed(
    requirement: Option<Requirement>,
    ran: Generation,
    digest: Digest,
    truth: &Truth,
    scene: &mut Scene,
) {
    let is_met = match requirement {
        None => true,
        Some(Requirement::Exactly(wanted)) => ran == wanted,
        Some(Requirement::AtLeast(least)) => ran >= least,
        Some(Requirement::Digest(wanted)) => digest == wanted,
    };
    let is_genuine =
        truth.contents.get(&ran) == Some(&digest) || truth.foreign.contains(&(ran, digest));
    scene.require(
        is_met && is_genuine,
        format_args!("a request for {requirement:?} ran on generation {ran} with {digest}"),
    );
}
