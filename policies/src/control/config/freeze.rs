//! Holds a config still when its store may be an old copy, until an operator says what is active.
//!
//! A restore freezes every config. A store that was put back by other means gives itself away when
//! an instance or a router follows a version, or knows a generation, that the store has never
//! issued. That freezes only the config that the peer reports on, since the peer may be wrong.

use super::{
    Answer, Author, Config,
    blame::Blame,
    ledger::{Move, Target},
};
use crate::{
    control::env::Env,
    protocol::{EventKind, InstanceReport, Refusal, RolloutState},
    values::{Generation, Incarnation, InstanceName, Span, Version},
};

/// Numbers skipped beyond the highest that anyone has reported, for peers that are out of touch.
const SKIPPED: u64 = 100;
/// A peer that claims to be more generations ahead than this is broken, and is not believed.
const FURTHEST_AHEAD: u64 = 1_000_000;
/// Incarnations are readings of a clock, and no clock is wrong by more than this.
const CLOCK_ERROR: Span = Span::from_secs(365 * 86_400);

impl Config {
    /// The incarnation under which an operator last unfroze the config.
    pub fn confirmed(&self) -> Option<Incarnation> {
        self.ledger.confirmed
    }

    pub(super) fn check_not_frozen(&self) -> Result<(), Refusal> {
        let why = self.ledger.frozen.clone();
        why.map_or(Ok(()), |why| Err(Refusal::Frozen(why)))
    }

    /// Refuses while a router should keep the table that it has. If that table `is_foreign`, which
    /// means from another store, it stays until this one has something to serve in its place.
    pub fn check_routable(&self, is_foreign: bool) -> Result<(), Refusal> {
        self.check_not_frozen()?;
        // An in-place instance holds one generation, which in a rollout need not be the active one.
        let others = [self.ledger.candidate(), self.ledger.outgoing()];
        let is_served = |active| {
            let mut heard = self.roster.values().filter(|one| one.heard_at.is_some());
            heard.any(|one| {
                let serves_other = others.iter().flatten().any(|other| one.serves(*other));
                one.serves(active) || one.profile().is_in_place() && serves_other
            })
        };
        let fault = match self.ledger.active() {
            None if is_foreign || self.ledger.confirmed.is_some() => {
                "this store has no active generation of it yet".to_owned()
            }
            Some(active) if is_foreign && !is_served(active) => {
                format!("no instance serves this store's active generation {active} yet")
            }
            _ => return Ok(()),
        };
        Err(Refusal::WrongState(fault))
    }

    /// Takes in an instance's report and renews its lease.
    pub fn hear(
        &mut self,
        name: &InstanceName,
        mut report: InstanceReport,
        env: &Env,
    ) -> Result<(), Refusal> {
        let Some(seen) = report.seen else {
            return self.record_report(name, report, env);
        };
        check_plausible(seen, env)?;
        let (ledger, statuses) = (&self.ledger, &mut report.status.generations);
        if !seen.shares_store(env.committed) {
            // Another store's generation 5 may have failed, but that says nothing of this store's.
            statuses.retain(|status| {
                let own = ledger.content(status.generation);
                status.state.is_healthy() || own.is_none_or(|own| own.digest == status.digest)
            });
        }
        // An instance that has come from another store goes on listing that store's generations for
        // a while. So a number proves something only in a boot's first report to this process, and
        // only if the store has not seen it there before.
        let known = self.roster.get(name);
        let is_first =
            known.is_none_or(|one| one.heard_at.is_none() || one.record.boot != report.boot);
        let numbers = statuses.iter().map(|status| status.generation);
        let is_new = |number: &Generation| known.is_none_or(|one| one.status_of(*number).is_none());
        let highest = numbers.filter(is_new).max().unwrap_or_default();
        self.record_report(name, report, env)?;
        if self.ledger.active.is_none() || self.ledger.frozen.is_some() {
            // It keeps what it has until the config moves, so no release may take those numbers.
            self.skip_past(highest);
        }
        let known = if is_first {
            highest
        } else {
            Generation::default()
        };
        self.check_peer(name.as_str(), seen, known, env)
    }

    /// Freezes the config if a peer of this store is ahead of it. `seen` is the version that the
    /// peer follows, and `known` is the highest generation that it knows.
    pub fn check_peer(
        &mut self,
        peer: &str,
        seen: Version,
        known: Generation,
        env: &Env,
    ) -> Result<(), Refusal> {
        check_plausible(seen, env)?;
        let is_own = seen.shares_store(env.committed);
        let is_overruled = self.is_vouched_for || Some(seen.incarnation) < self.ledger.confirmed;
        if is_own && !is_overruled {
            if env.lineage.is_behind(seen, env.committed) {
                let why = format!("{peer} is ahead of the store, at version {seen}");
                self.ledger.freeze(&why, Some(seen.incarnation), env);
            } else if self.is_beyond(known) {
                let why = format!("{peer} knows generation {known} from another copy of the store");
                self.ledger.freeze(&why, Some(seen.incarnation), env);
            }
        }
        // Another store's numbers matter only while the fleet has to go on serving them.
        if is_own || self.ledger.frozen.is_some() || self.ledger.active.is_none() {
            self.skip_past(known);
        }
        Ok(())
    }

    fn is_beyond(&self, known: Generation) -> bool {
        (1..FURTHEST_AHEAD).contains(&known.get().saturating_sub(self.ledger.latest.get()))
    }

    fn skip_past(&mut self, known: Generation) {
        if self.is_beyond(known) {
            self.ledger.skip_to(known);
        }
    }

    /// Lets the config move again. Peers that are ahead follow it under a greater incarnation.
    pub(super) fn unfreeze(&mut self, author: Author, message: &str, env: &Env) {
        let present = env.pending().incarnation;
        let incarnation = match self.ledger.peer_incarnation.filter(|peer| *peer >= present) {
            Some(peer) => peer.next().max(Incarnation::new(env.now.millis())),
            None => present,
        };
        self.ledger.unfreeze(incarnation);
        let latest = self.ledger.latest.get().saturating_add(SKIPPED);
        self.ledger.skip_to(Generation::new(latest));
        self.ledger.log(EventKind::Confirmed, author, message, env);
        self.is_vouched_for = true;
    }

    /// Unfreezes the config with the pointer where it is, or at `to`. A rollout that the store
    /// remembers may long have ended, so it is dropped.
    pub(super) fn confirm(&mut self, to: Option<Generation>, author: Author, env: &Env) -> Answer {
        if self.ledger.frozen.is_none() {
            return Err(Refusal::WrongState(format!(
                "{} is not frozen, so there is nothing to confirm",
                self.name
            )));
        }
        let to = to.map(|to| self.way_back_to(to)).transpose()?;
        let restored = author.because("the store was restored");
        self.cut_short(RolloutState::Aborted, Blame::Circumstances, restored, env);
        let active = self.ledger.active.as_ref().map(|active| Target {
            generation: active.generation,
            digest: active.digest,
        });
        let message = match to.or(active) {
            Some(to) => {
                self.ledger
                    .move_pointer(to, Move::Confirmation, author, env);
                format!("confirmed generation {} as active", to.generation)
            }
            None => "confirmed that no generation is active".to_owned(),
        };
        self.unfreeze(author, &message, env);
        Ok(message)
    }
}

fn check_plausible(seen: Version, env: &Env) -> Result<(), Refusal> {
    let latest = Incarnation::new((env.now + CLOCK_ERROR).millis()).max(env.pending().incarnation);
    let is_plausible = !seen.shares_store(env.committed) || seen.incarnation <= latest;
    is_plausible.ok_or_else(|| Refusal::Invalid(format!("no registry has issued version {seen}")))
}
