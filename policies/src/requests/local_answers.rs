//! Remembers the zones and instances where the baseline answers unlike the rest of the fleet.
//!
//! A zone may redirect all its users, or one instance may run another program. A candidate that
//! gives the same answer there has changed nothing, even if that is the only place it has reached.

use std::collections::HashMap;

use super::users::EndpointIndex;
use crate::{
    protocol::{Reply, UserId},
    values::{InstanceName, Zone},
};

/// An unusual answer is a place's own once this many users in a row have got it there.
const USERS_IN_A_ROW: u8 = 3;
/// Past this many places, all are forgotten and learned again.
const KEPT: usize = 4096;

/// An endpoint on an instance, and the same endpoint in that instance's zone.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Places<'a>(pub EndpointIndex, pub &'a InstanceName, pub &'a Zone);

impl Places<'_> {
    fn keys(self) -> [(EndpointIndex, u32); 2] {
        let hash = |name: &str, seed| murmur3::murmur3_32_of_slice(name.as_bytes(), seed);
        [hash(self.1.as_str(), 0), hash(self.2.as_str(), 1)].map(|place| (self.0, place))
    }
}

#[derive(Debug, Clone, Copy)]
struct Streak {
    reply: Reply,
    users: u8,
    last_user: UserId,
}

impl Streak {
    fn is_of(&self, reply: Reply) -> bool {
        (self.reply.ending, self.reply.body) == (reply.ending, reply.body)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct LocalAnswers(HashMap<(EndpointIndex, u32), Streak>);

impl LocalAnswers {
    /// Notes a reply of the baseline, and whether it differs from what most users get.
    pub fn note(&mut self, places: Places, user: UserId, reply: Reply, is_unusual: bool) {
        if self.0.len() >= KEPT {
            self.0.clear();
        }
        if !is_unusual && self.0.is_empty() {
            return;
        }
        for key in places.keys() {
            match self.0.get_mut(&key) {
                Some(streak) if streak.is_of(reply) => {
                    let is_new = std::mem::replace(&mut streak.last_user, user) != user;
                    streak.users = streak.users.saturating_add(is_new.into());
                }
                _ if is_unusual => {
                    let (users, last_user) = (1, user);
                    self.0.insert(
                        key,
                        Streak {
                            reply,
                            users,
                            last_user,
                        },
                    );
                }
                _ => drop(self.0.remove(&key)),
            }
        }
    }

    /// Whether the baseline gives the same answer on that instance or in that zone.
    pub fn explains(&self, places: Places, reply: Reply) -> bool {
        let is_own = |streak: &Streak| streak.users >= USERS_IN_A_ROW && streak.is_of(reply);
        !self.0.is_empty()
            && places
                .keys()
                .iter()
                .any(|key| self.0.get(key).is_some_and(is_own))
    }
}
