//! The handle on a store in etcd, to which the other modules here add their operations.

use std::sync::Arc;

use etcd_client::Compare;
use parking_lot::Mutex;

use super::{
    connection::{Connection, EtcdSettings},
    room::Room,
};

#[derive(Clone)]
pub struct Etcd {
    pub(super) connection: Arc<Connection>,
    /// The condition, added to every write, that this node still leads. It is empty for `restore`
    /// and `token recover`, which take no part in the election.
    pub(super) fence: Vec<Compare>,
    pub(super) room: Arc<Room>,
    /// Why the last compaction was left out, so that the log says it only once.
    pub(super) compaction_obstacle: Arc<Mutex<Option<&'static str>>>,
}

impl Etcd {
    pub(super) fn new(settings: EtcdSettings) -> Self {
        Self {
            connection: Arc::new(Connection::new(settings)),
            fence: Vec::new(),
            room: Arc::default(),
            compaction_obstacle: Arc::default(),
        }
    }
}
