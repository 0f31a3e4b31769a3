//! What a router does when it has lost its registry and requests find no holder.
//!
//! Instances may have switched since its last table. So it asks their fences what they run, and
//! amends the table. Each fence still checks each stamp, and a generation that no registry has
//! named meets no requirement.

use std::sync::Arc;

use crate::{
    protocol::{Endpoint, Holding, Outgoing, Routable, Routing},
    values::{Digest, Generation, Span, Weight},
};

/// A registry that has confirmed no table for this long is taken to be lost.
pub const REGISTRY_LOST_AFTER: Span = Span::from_secs(2);

/// The generation that a fence says its instance runs requests without a stamp on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Current {
    pub generation: Generation,
    pub digest: Digest,
}

impl Current {
    /// Reads what [`Display`](std::fmt::Display) writes.
    pub fn parse(text: &str) -> Option<Self> {
        let (generation, digest) = text.split_once(' ')?;
        Some(Self {
            generation: generation.parse().ok()?,
            digest: digest.parse().ok()?,
        })
    }

    /// Makes `endpoint` a holder of this generation, which `routing` then allows as a fallback.
    /// Returns whether that was news. `holders` counts the table's holders of this number.
    pub fn amend(
        self,
        routing: &mut Arc<Routing>,
        endpoint: &mut Arc<Endpoint>,
        holders: impl FnOnce() -> usize,
    ) -> bool {
        let Self { generation, digest } = self;
        let is_held = endpoint
            .holds
            .iter()
            .any(|one| one.generation == generation);
        let listed = routing
            .generations
            .iter()
            .find(|one| one.generation == generation);
        let is_listed = listed.is_some_and(|listed| listed.digest == digest);
        // Another store may give the number to other content. The table's content keeps the number
        // for as long as anyone may hold it.
        if listed.is_some() && !is_listed && holders() > usize::from(is_held) {
            Arc::make_mut(endpoint)
                .holds
                .retain(|one| one.generation != generation);
            return is_held;
        }
        let is_serving = routing.is_serving(generation);
        // An urgent release may have been taken back since, and must then not shut out what runs.
        let is_overridden = routing
            .mandatory()
            .is_some_and(|urgent| generation < urgent);
        if is_overridden {
            Arc::make_mut(routing).urgent = None;
        }
        if !is_listed {
            let generations = &mut Arc::make_mut(routing).generations;
            generations.retain(|one| one.generation != generation);
            generations.push(Routable {
                generation,
                digest,
                stands_in_for: Default::default(),
                is_unconfirmed: true,
            });
        }
        if !is_serving {
            let spill = Weight::ZERO;
            Arc::make_mut(routing).outgoing = Some(Outgoing { generation, spill });
        }
        if !is_held {
            let healthy = true;
            Arc::make_mut(endpoint).holds = vec![Holding {
                generation,
                healthy,
            }];
        }
        is_overridden || !(is_listed && is_serving && is_held)
    }
}

impl std::fmt::Display for Current {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} {}", self.generation, self.digest)
    }
}
