//! Holds a config still when the store may be behind its fleet, until an operator confirms it.

use super::{
    Author, Config,
    ledger::{Move, Target},
};
use crate::{
    control::env::Env,
    protocol::{EventKind, Refusal, RolloutState},
    values::{Generation, Version},
};

/// Numbers skipped beyond the highest that anyone has reported, for peers that are out of touch.
const SKIPPED: u64 = 100;
/// A peer that claims to be further ahead than this is broken, and is not believed.
const FURTHEST_AHEAD: u64 = 1_000_000;

impl Config {
    pub fn freeze(&mut self, why: &str, env: &Env) {
        self.ledger.freeze(why, env);
    }

    pub(super) fn check_not_frozen(&self) -> Result<(), Refusal> {
        self.ledger
            .frozen
            .clone()
            .map_or(Ok(()), |why| Err(Refusal::Frozen(why)))
    }

    /// Refuses while routers should keep the table that they have: after a wiped store, that is
    /// until it has a pointer of its own.
    pub fn check_routable(&self) -> Result<(), Refusal> {
        self.check_not_frozen()?;
        match self.ledger.confirmed {
            Some(_) if self.ledger.active.is_none() => Err(Refusal::WrongState(format!(
                "{} has no active generation yet: publish it",
                self.name
            ))),
            _ => Ok(()),
        }
    }

    /// Freezes the config if a peer knows a generation that this store never issued. `seen` is the
    /// version that the peer follows, and `known` its highest generation.
    pub fn check_peer(&mut self, peer: &str, seen: Version, known: Generation, env: &Env) {
        let is_beyond =
            known > self.ledger.latest && known.get() - self.ledger.latest.get() < FURTHEST_AHEAD;
        let is_foreign = seen.incarnation < env.origin && known > Generation::default();
        let was_confirmed_since = self
            .ledger
            .confirmed
            .is_some_and(|confirmed| seen.incarnation < confirmed);
        if (is_beyond || is_foreign) && !was_confirmed_since {
            self.freeze(
                &format!("{peer} knows generation {known} from another copy of the store"),
                env,
            );
        }
        if is_beyond {
            self.ledger.skip_to(known);
        }
    }

    /// Thaws the config. A rollout that the store remembers may long have ended, so it is dropped.
    pub(super) fn confirm(
        &mut self,
        to: Option<Generation>,
        author: Author,
        env: &Env,
    ) -> Result<String, Refusal> {
        if self.ledger.frozen.is_none() {
            return Err(Refusal::WrongState(format!(
                "{} is not frozen, so there is nothing to confirm",
                self.name
            )));
        }
        let to = to.map(|to| self.way_back_to(to)).transpose()?;
        let restored = author.because("the store was restored");
        self.cut_short(RolloutState::Aborted, restored, env);
        self.ledger.unfreeze(env);
        self.ledger.skip_to(Generation::new(
            self.ledger.latest.get().saturating_add(SKIPPED),
        ));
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
        self.ledger.log(EventKind::Confirmed, author, &message, env);
        Ok(message)
    }
}
