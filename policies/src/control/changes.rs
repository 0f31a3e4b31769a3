//! What one round of decisions asks the registry to write and to announce.

use crate::{
    control::keys::Write,
    protocol::Event,
    values::{ConfigName, InstanceName},
};

/// One commit, and whom to wake once it is durable.
#[derive(Debug, Default)]
pub struct Changes {
    /// Each group is atomic, and they must land in this order. Empty when nothing changed.
    pub groups: Vec<Vec<Write>>,
    /// Configs all of whose instances have a new assignment.
    pub redirected: Vec<ConfigName>,
    /// Single instances that have a new assignment.
    pub reassigned: Vec<(ConfigName, InstanceName)>,
    /// The decisions among the audit log's new events.
    pub events: Vec<Event>,
}
