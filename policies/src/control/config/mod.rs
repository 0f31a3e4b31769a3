//! One config as a state machine.
//!
//! Its stored state is in four types. Each can be changed only through its own methods, and works
//! out for itself what the next commit must write:
//!
//! | module | holds |
//! |---|---|
//! | `ledger` | the pointer, the generations and the audit log |
//! | `rollout` | the running rollout's phase, weight and clock; it is stored inside the ledger |
//! | `roster` | every known instance, with its last report and its lease |
//! | `members` | the instances that the rollout counts its quorum over |
//!
//! [`Config`] coordinates them. Each other file adds one kind of decision to it:
//!
//! | files | job |
//! |---|---|
//! | `publish`, `planning`, `preview`, `orders`, `retirement`, `freeze` | what people ask for |
//! | `policy`, `deletion` | what admins require of releases, and the end of a config |
//! | `urgency` | how an urgent release differs from any other |
//! | `directive`, `table` | what instances and routers are told |
//! | `promoter`, `blockers`, `pointer` | the next step, what holds it up, and how a rollout ends |
//! | `advice`, `estimate`, `blame` | what people are told to do, how long they will wait, and whose fault a failure is |
//! | `witness`, `quorum_count` | which members give evidence, and whether they are enough |
//! | `capacity`, `conversion` | the effective weight, and the batches of in-place instances |
//! | `verdict`, `analysis`, `gates` | the verdict, and the evidence that it rests on |
//! | `status`, `census`, `overview` | what operators see |
//! | `persistence` | loading from the store, and collecting the next commit |

mod advice;
mod analysis;
mod applications;
mod blame;
mod blockers;
mod capacity;
mod census;
mod conversion;
mod deletion;
mod directive;
mod estimate;
mod freeze;
mod gates;
mod ledger;
mod members;
mod orders;
mod overview;
mod persistence;
mod planning;
mod pointer;
mod policy;
mod preview;
mod promoter;
mod publish;
mod quorum_count;
mod retirement;
mod rollout;
mod roster;
mod status;
mod table;
mod tracked;
mod urgency;
mod verdict;
mod witness;

use std::sync::Arc;

pub use gates::GateQuery;
use serde::{Serialize, de::DeserializeOwned};

use self::{
    ledger::{Author, Ledger, PROMOTER},
    members::Members,
    roster::Roster,
};
use crate::{
    protocol::{Refusal, Routing},
    values::{ConfigName, Digest, Generation, Incarnation, OperationId, Revision, Timestamp},
};

const MAX_TEXT_BYTES: usize = 4096;

/// What an order did, in a sentence, or why it was refused.
type Answer = Result<String, Refusal>;

#[derive(Debug)]
pub(crate) struct Config {
    name: ConfigName,
    ledger: Ledger,
    roster: Roster,
    membership: Members,
    analysis: analysis::Analysis,
    request_rate: estimate::RequestRate,
    /// The blocker that the rollout has been waiting on, and since when.
    standstill: Option<advice::Standstill>,

    /// What routers are told of the ledger, and the revision at which that last changed.
    routing: Arc<Routing>,
    routed_at: Revision,
    /// What instances are told of the ledger, and the revision at which that last changed.
    directive: directive::Directive,
    directed_at: Revision,

    /// How many in-place instances wait for room in a batch.
    unconverted: u64,
    /// Something other than an instance's report has happened that the promoter has not looked at.
    needs_step: bool,
    stepped_at: Timestamp,
    /// An operator has unfrozen the config since this process took over. No peer can freeze it
    /// again, or one that keeps lying could keep an abort from ever reaching the routers.
    is_vouched_for: bool,
}

impl Config {
    pub fn new(name: ConfigName, incarnation: Incarnation) -> Self {
        let blank = ledger::Record {
            incarnation,
            ..Default::default()
        };
        Self {
            ledger: Ledger::new(name.clone(), blank),
            roster: Roster::default(),
            name,
            membership: Members::default(),
            analysis: Default::default(),
            request_rate: Default::default(),
            standstill: None,
            routing: Arc::default(),
            routed_at: Revision::default(),
            directive: Default::default(),
            directed_at: Revision::default(),
            unconverted: 0,
            needs_step: false,
            stepped_at: Timestamp::default(),
            is_vouched_for: false,
        }
    }

    /// The active generation. It is 0 between a config's first publish and its first promotion.
    pub fn pointer(&self) -> Option<Generation> {
        (self.ledger.latest > Generation::default() && !self.ledger.deleted)
            .then(|| self.ledger.active().unwrap_or_default())
    }

    /// Whether the config has no instance and no history, so that the registry can forget it.
    pub fn is_blank(&self) -> bool {
        self.roster.is_empty()
            && self.ledger.events == 0
            && self.pointer().is_none()
            && !self.roster.has_changes()
    }

    /// Runs `decide`, unless `request` has already been carried out under `id`.
    fn once<T: Serialize + DeserializeOwned>(
        &mut self,
        id: Option<&OperationId>,
        request: &impl Serialize,
        decide: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let Some(id) = id else { return decide(self) };
        let request = Digest::of(&serde_json::to_vec(request).unwrap_or_default());
        self.ledger.recall(id, request).unwrap_or_else(|| {
            decide(self).inspect(|answer| self.ledger.remember(id, request, answer))
        })
    }
}

/// Returns the reason, which `what` must have.
fn require_reason<'a>(reason: Option<&'a str>, what: &str) -> Result<&'a str, Refusal> {
    let given = reason.filter(|reason| !reason.trim().is_empty());
    given.ok_or_else(|| Refusal::Invalid(format!("{what} needs a reason: pass --reason")))
}

/// Refuses a caller who expected another generation than the `actual` one.
fn check_generation(expected: Option<Generation>, actual: Generation) -> Result<(), Refusal> {
    let expected = expected.unwrap_or(actual);
    (expected == actual).ok_or(Refusal::OtherGeneration { expected, actual })
}

fn check_length(text: Option<&str>) -> Result<(), Refusal> {
    let fault = "a reason, message or build id may be at most 4,096 bytes";
    let fits = text.is_none_or(|text| text.len() <= MAX_TEXT_BYTES);
    fits.ok_or_else(|| Refusal::Invalid(fault.to_owned()))
}
