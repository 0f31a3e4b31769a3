//! What callers put in the leader's queue.

use quorate_api::Problem;
use quorate_policies::{
    control::Control,
    protocol::{Assignment, Feed, InstanceReport, RouterReport},
    values::{ConfigName, InstanceName, Span, Timestamp},
};
use tokio::sync::oneshot;

use crate::store::Group;

pub type Reply<T> = oneshot::Sender<Result<T, Problem>>;
/// Tells a decision's caller whether the decision was committed.
pub type AfterCommit = Box<dyn FnOnce(Result<(), Problem>) + Send>;
/// Changes the state, or is told why the leader cannot decide at the moment.
pub type Decision = Box<dyn FnOnce(Result<&mut Control, Problem>, Timestamp) -> AfterCommit + Send>;
/// Reads the committed state, or is told why there is none.
pub type Reading = Box<dyn FnOnce(Result<&Control, Problem>, Timestamp) + Send>;

pub enum Job {
    Instance(
        ConfigName,
        InstanceName,
        Box<InstanceReport>,
        Option<Span>,
        Reply<Assignment>,
    ),
    Router(Box<RouterReport>, Reply<Feed>),
    Decide(Decision),
    Read(Reading),
    /// Writes to keys that `Control` knows nothing of, such as tokens.
    Write(Vec<Group>, Reply<()>),
}
