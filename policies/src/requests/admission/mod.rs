//! Which generation a request may run on.

#[cfg(test)]
mod tests;

use crate::{
    protocol::{Routable, Routing},
    requests::{Bucket, Requirement},
    values::{ConfigName, Generation, Weight},
};

/// What the choice of a generation depends on, apart from the table.
#[derive(Debug, Clone, Copy)]
pub struct Demand<'a> {
    pub config: &'a ConfigName,
    pub key: &'a [u8],
    pub requirement: Option<Requirement>,
    /// The client is trusted, so it may require a candidate that has not taken live traffic.
    pub trusted: bool,
    /// The request is in an audience of the candidate, or carries a preview of it.
    pub invited: bool,
    /// The request's route allows it to fall back to another generation.
    pub fallback: bool,
    /// The generation of its last attempt, which a retry keeps while it can.
    pub attempted: Option<Generation>,
}

/// A generation that has a holder, with that holder.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Admission<H> {
    pub generation: Generation,
    pub holder: H,
    /// The request's bucket. There is none while nothing splits the traffic.
    pub bucket: Option<Bucket>,
    /// A request without a requirement runs on another generation than its bucket selects.
    pub fallback: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("the required generation was revoked")]
    Revoked,
    #[error("the required generation is retired")]
    Retired,
    #[error("this router knows no such generation yet")]
    NotKnown,
    #[error("the required generation takes no live traffic yet")]
    NotLive,
    #[error("no generation is active yet")]
    NoneActive,
    #[error("no instance that can be reached holds generation {0}")]
    NoHolder(Generation),
}

impl Denial {
    pub fn code(self) -> &'static str {
        match self {
            Self::Revoked => "generation_revoked",
            Self::Retired => "generation_retired",
            Self::NotKnown => "generation_unknown",
            Self::NotLive => "generation_not_live",
            Self::NoneActive => "no_active_generation",
            Self::NoHolder(_) => "no_holder",
        }
    }

    /// No later table can admit the request.
    pub fn is_final(self) -> bool {
        match self {
            Self::Revoked | Self::Retired => true,
            Self::NotKnown | Self::NotLive | Self::NoneActive | Self::NoHolder(_) => false,
        }
    }
}

/// Where a request's bucket points.
struct Side {
    generation: Option<Generation>,
    bucket: Option<Bucket>,
    /// It points at the outgoing generation, which serves what the active one cannot carry yet.
    spilled: bool,
}

impl Routing {
    /// Chooses a generation, and through `holder` an instance for it. `candidate_open` is the
    /// router's breaker; it is asked only when the bucket points at the candidate.
    pub fn admit<H>(
        &self,
        demand: &Demand,
        candidate_open: impl FnOnce() -> bool,
        mut holder: impl FnMut(Generation) -> Option<H>,
    ) -> Result<Admission<H>, Denial> {
        let side = self.side(demand, candidate_open);
        let others = self.generations.iter().map(|other| other.generation);
        // What was revoked since the last attempt is no longer worth keeping.
        let kept = demand.attempted.filter(|kept| !self.revoked.contains(kept));
        let preferred = [kept, side.generation, self.active, self.live()];
        let mut unheld = None;
        for generation in preferred.into_iter().flatten().chain(others) {
            if !self.allows(demand, &side, generation) {
                continue;
            }
            let Some(holder) = holder(generation) else {
                unheld.get_or_insert(generation);
                continue;
            };
            let own_side = Some(generation) == side.generation && !side.spilled;
            return Ok(Admission {
                generation,
                holder,
                bucket: side.bucket,
                fallback: demand.requirement.is_none() && !own_side,
            });
        }
        Err(match (unheld, &demand.requirement) {
            (Some(generation), _) => Denial::NoHolder(generation),
            (None, Some(requirement)) => self.unmet(requirement),
            (None, None) => Denial::NoneActive,
        })
    }

    /// Whether requests without a requirement go to more than one generation by their key.
    pub fn is_split(&self) -> bool {
        self.candidate
            .is_some_and(|side| side.weight > Weight::ZERO)
            || self.outgoing.is_some_and(|side| side.spill > Weight::ZERO)
    }

    /// Whether requests without a requirement may run on `generation`, if only as a fallback.
    pub(super) fn is_serving(&self, generation: Generation) -> bool {
        let outgoing = self.outgoing.map(|outgoing| outgoing.generation);
        [self.active, self.live(), outgoing].contains(&Some(generation))
    }

    fn live(&self) -> Option<Generation> {
        let candidate = self.candidate?;
        (candidate.live || candidate.weight > Weight::ZERO).then_some(candidate.generation)
    }

    fn side(&self, demand: &Demand, candidate_open: impl FnOnce() -> bool) -> Side {
        let mut side = Side {
            generation: self.active,
            bucket: None,
            spilled: false,
        };
        let mut within = |generation, weight| {
            weight > Weight::ZERO && {
                let bucket = Bucket::of(demand.config, generation, demand.key);
                side.bucket = Some(bucket);
                bucket.is_within(weight)
            }
        };
        if let Some(candidate) = self.candidate
            && (demand.invited || within(candidate.generation, candidate.weight))
            && candidate_open()
        {
            side.generation = Some(candidate.generation);
        } else if let Some(outgoing) = self.outgoing.filter(|_| demand.fallback)
            && within(outgoing.generation, outgoing.spill)
        {
            (side.generation, side.spilled) = (Some(outgoing.generation), true);
        }
        side
    }

    fn allows(&self, demand: &Demand, side: &Side, generation: Generation) -> bool {
        let Some(routable) = self
            .routable(generation)
            .filter(|one| !self.is_overridden(one))
        else {
            return false;
        };
        let Some(requirement) = &demand.requirement else {
            return side.generation == Some(generation)
                || demand.fallback && self.is_serving(generation);
        };
        let in_shadow = self
            .candidate
            .is_some_and(|own| own.generation == generation)
            && self.live().is_none();
        let names_revoked =
            matches!(requirement, Requirement::Exactly(named) if self.revoked.contains(named));
        requirement.is_met_by(routable)
            && !self.revoked.contains(&generation)
            && !names_revoked
            && (demand.trusted || demand.invited || !in_shadow)
    }

    fn is_overridden(&self, routable: &Routable) -> bool {
        self.mandatory()
            .is_some_and(|urgent| routable.generation < urgent)
    }

    fn routable(&self, generation: Generation) -> Option<&Routable> {
        let mut all = self.generations.iter();
        all.find(|routable| routable.generation == generation)
    }

    /// Why no generation may serve `requirement`.
    fn unmet(&self, requirement: &Requirement) -> Denial {
        let meeting = || {
            self.generations
                .iter()
                .filter(|one| requirement.is_met_by(one))
        };
        let only_in_shadow = meeting()
            .any(|one| !self.revoked.contains(&one.generation) && !self.is_overridden(one));
        match *requirement {
            Requirement::Exactly(named) if self.revoked.contains(&named) => Denial::Revoked,
            _ if only_in_shadow => Denial::NotLive,
            Requirement::Digest(_) if meeting().any(|one| self.is_overridden(one)) => {
                Denial::Retired
            }
            Requirement::Digest(_) if meeting().next().is_some() => Denial::Revoked,
            Requirement::Digest(_) => Denial::NotKnown,
            Requirement::Exactly(named) | Requirement::AtLeast(named)
                if named > self.latest || self.latest == Generation::default() =>
            {
                Denial::NotKnown
            }
            Requirement::AtLeast(least) if self.revoked.range(least..).next().is_some() => {
                Denial::Revoked
            }
            _ => Denial::Retired,
        }
    }
}
