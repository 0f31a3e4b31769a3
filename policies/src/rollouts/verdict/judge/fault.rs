//! The ways in which an attempt can be bad, and which of them a reply shows.

use strum::VariantArray;

use super::profile::Profile;
use crate::{
    protocol::{Body, Ending, Reply},
    rollouts::Budget,
};

/// An instance's first requests load code and open connections, so their latency says nothing.
const STARTING: u32 = 10;
/// Until an instance has served this many, only extreme slowness counts.
const WARMING: u32 = 250;
/// Each worker of a program warms up on its own, so until this many, moderate slowness only holds
/// the rollout.
const WARM: u32 = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub(super) enum Fault {
    Error,
    /// The client gave up waiting.
    Stall,
    /// A success became a redirect or a 4xx.
    Refused,
    /// A redirect became a 4xx. A redirect is how most forms say that they succeeded.
    Rejected,
    /// A 401 or 403 became a success.
    Opened,
    Emptied,
    /// A body has another media type.
    Retyped,
    Slow,
    /// Slow on instances that may still be warming up. It can hold a rollout, but not fail it.
    SlowWhileNew,
    OverErrorBudget,
    OverLatencyBudget,
}

/// One value for each [`Fault`].
pub(super) type ByFault<T> = [T; Fault::ALL.len()];

impl Fault {
    pub const ALL: [Self; Self::VARIANTS.len()] = *Self::VARIANTS.as_array().unwrap();

    /// A changed answer is a breach only where it reaches most users. Any other fault is one at any
    /// share that can be proved.
    pub fn is_change(self) -> bool {
        matches!(
            self,
            Self::Refused | Self::Rejected | Self::Opened | Self::Emptied | Self::Retyped
        )
    }

    pub fn is_budget(self) -> bool {
        matches!(self, Self::OverErrorBudget | Self::OverLatencyBudget)
    }

    pub fn bit(self) -> u16 {
        1 << self as u16
    }
}

/// What a reply is compared with.
pub(super) struct Standard<'a> {
    /// Unset for a mixture of paths, whose answers have nothing in common.
    pub profile: Option<&'a Profile>,
    pub budget: &'a Budget,
    /// The baseline no longer serves, so its latency was measured under another load.
    pub is_guard: bool,
    /// How many requests the instance has served on this generation. Unset on the baseline.
    pub warmth: Option<u32>,
}

impl Standard<'_> {
    /// For each fault, whether `reply` shows it. Unset where the reply says nothing either way.
    pub fn read(&self, reply: Reply) -> ByFault<Option<bool>> {
        Fault::ALL.map(|fault| match (reply.ending, fault) {
            (_, Fault::Slow | Fault::SlowWhileNew) => self.is_slow(reply, fault),
            (Ending::Overdue, _) => None,
            (_, Fault::Error) => Some(reply.is_error()),
            (ending, Fault::Stall) => Some(ending == Ending::Abandoned),
            (_, Fault::OverErrorBudget) => self.budget.error_rate.map(|_| reply.spends_budget()),
            (_, Fault::OverLatencyBudget) => Some(reply.wait() > self.budget.p99?.duration()),
            _ => self.is_changed(reply, fault),
        })
    }

    fn is_changed(&self, reply: Reply, fault: Fault) -> Option<bool> {
        let usual_body = self.profile?.usual_body();
        let body = reply.body.filter(|_| reply.is_success());
        let is_either =
            |before: bool, after: bool| (before || after && !reply.intended).then_some(after);
        match fault {
            Fault::Refused => is_either(reply.is_success(), reply.is_refusal()),
            Fault::Rejected => is_either(reply.is_redirect(), reply.is_client_error()),
            Fault::Opened => is_either(reply.is_denial(), reply.is_success()),
            Fault::Emptied => Some(body? == Body::Empty),
            _ => Some(body.filter(|body| *body != Body::Empty)? != usual_body?),
        }
    }

    fn is_slow(&self, reply: Reply, fault: Fault) -> Option<bool> {
        let warmth = self.warmth.unwrap_or(u32::MAX);
        let least = match fault {
            Fault::Slow => STARTING,
            _ => WARMING,
        };
        let is_overdue = reply.ending == Ending::Overdue;
        if warmth <= least || !(is_overdue || Profile::is_timed(reply)) {
            return None;
        }
        let profile = self.profile?;
        let moderate = profile.slow_after(self.is_guard);
        let moderate = moderate.filter(|_| fault != Fault::Slow || warmth > WARM);
        let is_slow = reply.wait() > moderate.or(profile.very_slow_after())?;
        (is_slow || !is_overdue).then_some(is_slow)
    }
}
