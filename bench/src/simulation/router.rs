//! A router process: it follows the feed, and sends each request as the product's choice says.

use std::{collections::BTreeMap, sync::Arc};

use quorate_policies::{
    protocol::{Endpoint, Feed, FeedPosition, RouterReport, RouterView, Routing, Traffic},
    requests::{Attestation, Demand, Denial, RawStamp, Requirement, Stamp},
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

struct Request {
    key: [u8; 2],
    requirement: Option<Requirement>,
    since: Timestamp,
}

pub struct Router {
    name: RouterName,
    pub boot: BootId,
    pub cut_off_until: Timestamp,
    position: FeedPosition,
    pub routing: Arc<Routing>,
    endpoints: BTreeMap<InstanceName, Arc<Endpoint>>,
    resync: bool,
    traffic: BTreeMap<Generation, Traffic>,
    waiting: Vec<Request>,
    reported_at: Timestamp,
}

impl Router {
    pub fn start(name: &str, scene: &mut Scene) -> Self {
        Self {
            name: name.parse().expect("a name"),
            boot: scene.fresh().into(),
            cut_off_until: Timestamp::default(),
            position: FeedPosition::default(),
            routing: Arc::default(),
            endpoints: BTreeMap::new(),
            resync: true,
            traffic: BTreeMap::new(),
            waiting: Vec::new(),
            reported_at: Timestamp::default(),
        }
    }

    /// Only the table was saved.
    pub fn restart(&mut self, scene: &mut Scene) {
        scene.note(format_args!("{}: restarts", self.name));
        (self.boot, self.resync) = (scene.fresh().into(), true);
        self.traffic.clear();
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
        self.resync &= feed.since.is_some();
        if let Some(news) = feed.configs.remove(&scene.config) {
            if feed.withheld.contains_key(&scene.bystander) {
                scene.count("tables sent beside a frozen config");
            }
            if feed.since.is_none() {
                self.endpoints.clear();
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

    /// With `must_serve`, a request without a requirement that is refused is a violation.
    pub fn step(
        &mut self,
        instances: &[Instance],
        must_serve: bool,
        truth: &Truth,
        scene: &mut Scene,
    ) {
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
            config: &config,
            key: &request.key,
            requirement: request.requirement,
            trusted: false,
            fallback: true,
            attempted: None,
        };
        let mut tried = Vec::new();
        loop {
            let holder = |generation| {
                let holds = |endpoint: &Endpoint| {
                    endpoint
                        .holds
                        .iter()
                        .any(|held| held.generation == generation)
                };
                let holders = self.endpoints.iter().filter(|(name, endpoint)| {
                    holds(endpoint) && !tried.contains(&(*name, generation))
                });
                holders.cycle().nth(usize::from(request.key[0] % 8))
            };
            let admission = self.routing.admit(&demand, || true, holder)?;
            let (generation, (name, endpoint)) = (admission.generation, admission.holder);
            tried.push((name, generation));
            demand.attempted = Some(generation);
            let routable = self
                .routing
                .generations
                .iter()
                .find(|one| one.generation == generation);
            let stamp = Stamp {
                generation: generation.to_string(),
                digest: routable
                    .map(|one| one.digest.to_string())
                    .unwrap_or_default(),
            };
            let raw = RawStamp {
                generation: Some(stamp.generation.as_bytes()),
                digest: Some(stamp.digest.as_bytes()),
                instance: Some(name.as_str().as_bytes()),
            };
            let listener = instances
                .iter()
                .rfind(|instance| instance.profile.address.as_ref() == Some(&endpoint.address));
            match listener.map(|instance| instance.execute(raw)) {
                None => {}
                Some(Err(_)) => scene.count("fence refusals"),
                Some(Ok((ran, digest))) => {
                    let echo = Stamp {
                        generation: [ran.to_string()],
                        digest: [digest.to_string()],
                    };
                    scene.require(
                        stamp.verify(echo) == Attestation::Attested,
                        format_args!("{name} ran {ran} for a stamp of {generation}"),
                    );
                    check_unmixed(request.requirement, ran, digest, truth, scene);
                    let errors =
                        (truth.natures.get(&digest) == Some(&Nature::FailsRequests)).into();
                    self.traffic.entry(generation).or_default().add(&Traffic {
                        requests: 1,
                        errors,
                        latency: [(40, 1)].into(),
                    });
                    return Ok(());
                }
            }
        }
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
