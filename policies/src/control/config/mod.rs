//! One config as a state machine. Each file adds one kind of decision to [`Config`].
//!
//! | files | job |
//! |---|---|
//! | `ledger`, `rollout`, `roster` | the stored state: the pointer, the running rollout, the instances |
//! | `journal`, `audit`, `operations` | what a decision writes to the store |
//! | `publish`, `planning`, `preview`, `orders`, `retirement`, `freeze` | what people ask for |
//! | `reports`, `directive`, `table` | what instances say, and what they and routers are told |
//! | `promoter`, `blockers`, `pointer` | the next step, what holds it up, and the pointer's moves |
//! | `turnover`, `roll`, `roll_call` | who counts toward quorum, and the count |
//! | `capacity`, `conversion` | the effective weight, and the batches of in-place instances |
//! | `analysis`, `gates` | the verdict |
//! | `status`, `census` | what operators see |

mod analysis;
mod audit;
mod blockers;
mod capacity;
mod census;
mod conversion;
mod directive;
mod freeze;
mod gates;
mod journal;
mod ledger;
mod operations;
mod orders;
mod planning;
mod pointer;
mod preview;
mod promoter;
mod publish;
mod reports;
mod retirement;
mod roll;
mod roll_call;
mod rollout;
mod roster;
mod status;
mod table;
mod turnover;

use std::collections::{BTreeMap, BTreeSet};

pub use gates::GateQuery;

use self::audit::{Author, PROMOTER};
use crate::{
    control::Env,
    protocol::Refusal,
    rollouts::Membership,
    values::{ConfigName, Generation, Incarnation, InstanceName, Revision, Timestamp},
};

const MAX_TEXT_BYTES: usize = 4096;

#[derive(Debug)]
pub(crate) struct Config {
    name: ConfigName,
    ledger: ledger::Ledger,
    /// Of the running rollout, or the last one.
    membership: Membership,
    /// Every known instance, member or not.
    roster: BTreeMap<InstanceName, roster::Instance>,

    /// The ledger as the store holds it.
    committed: ledger::Ledger,
    journal: journal::Journal,
    /// The ledger is part of the commit under way.
    is_sealed: bool,
    is_promotion_unknown: bool,

    table: table::Table,
    directive: directive::Directive,
    /// When `directive` last changed.
    directed_at: Revision,
    /// Instances that wait for the routers to apply the revision that took them out of service.
    draining: BTreeMap<InstanceName, Revision>,
    analysis: analysis::Analysis,
    /// The instances that convert in place, so that no step searches the roster for them.
    in_place: BTreeSet<InstanceName>,
    /// In-place instances that wait for room in a batch.
    unconverted: u64,
    /// Since when too few members have been present for a quorum.
    short_since: Option<Timestamp>,
    attempts: crate::protocol::AttemptCount,

    /// Something has happened that the promoter has not looked at.
    needs_step: bool,
    /// When an instance's record last changed.
    touched_at: Timestamp,
    stepped_at: Timestamp,
    lease_check_due: Timestamp,
}

impl Config {
    pub fn new(name: ConfigName, incarnation: Incarnation) -> Self {
        let ledger = ledger::Ledger {
            incarnation,
            ..Default::default()
        };
        Self {
            name,
            committed: ledger.clone(),
            ledger,
            membership: Membership::default(),
            roster: BTreeMap::new(),
            journal: Default::default(),
            is_sealed: false,
            is_promotion_unknown: false,
            table: Default::default(),
            directive: Default::default(),
            directed_at: Revision::default(),
            draining: BTreeMap::new(),
            analysis: Default::default(),
            in_place: BTreeSet::new(),
            unconverted: 0,
            short_since: None,
            attempts: Default::default(),
            needs_step: false,
            touched_at: Timestamp::default(),
            stepped_at: Timestamp::default(),
            lease_check_due: Timestamp::default(),
        }
    }

    /// The active generation, which is 0 until a published config's first promotion.
    pub fn pointer(&self) -> Option<Generation> {
        (self.ledger.latest > Generation::default())
            .then(|| self.ledger.active().unwrap_or_default())
    }

    /// Whether there is nothing to remember it for.
    pub fn is_blank(&self) -> bool {
        self.roster.is_empty() && self.ledger.events == 0 && self.journal.instances.is_empty()
    }
}

fn check_length(text: Option<&str>) -> Result<(), Refusal> {
    if text.is_some_and(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(Refusal::Invalid(
            "a reason, message or build id may be at most 4,096 bytes".to_owned(),
        ));
    }
    Ok(())
}
