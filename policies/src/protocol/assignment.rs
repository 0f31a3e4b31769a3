//! What the registry tells an instance to hold.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use crate::{
    releases::Release,
    values::{Digest, Generation, MembershipEpoch, RolloutEpoch, Version},
};

/// An instance's whole assignment. It drops any generation that is not listed, once it has
/// applied `current`, and ignores an assignment whose version precedes the one that it follows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Assignment {
    pub version: Version,
    pub membership_epoch: MembershipEpoch,
    pub rollout_epoch: RolloutEpoch,
    /// The generation that the pointer names.
    pub active: Option<Generation>,
    /// The generation that requests without a router's stamp run on. For an in-place instance it is
    /// the one generation to hold.
    pub current: Option<Generation>,
    /// The generations to hold, the most important first.
    pub generations: Vec<Assigned>,
    /// Every live router knows that this instance is draining or leaving.
    pub drain_confirmed: bool,
    /// How long the instance may stay silent. The registry answers a waiting report well within
    /// this time, so no answer for this long means that the link is dead.
    pub lease_ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enclosure: Option<Arc<Enclosure>>,
}

/// A small release with its changed files, sent with an assignment so that the instance need not
/// download them. The instance verifies them as it would a download.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Enclosure {
    pub release: Release,
    /// The files that the instance lacks, by hash, in base64.
    files: BTreeMap<Digest, String>,
}

impl Enclosure {
    pub fn new(release: Release, files: &[(Digest, Vec<u8>)]) -> Self {
        let encode = |(hash, content): &(Digest, _)| (*hash, BASE64_STANDARD.encode(content));
        let files = files.iter().map(encode).collect();
        Self { release, files }
    }

    pub fn file(&self, hash: Digest) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.files.get(&hash)?).ok()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Assigned {
    pub generation: Generation,
    pub digest: Digest,
    pub goal: Goal,
    /// How long the instance must stay healthy on it before it acknowledges.
    pub health_window_ms: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// Download, verify and validate it, and go no further.
    Stage,
    Apply,
    /// Do not start it. If it is applied, keep it so while requests come, but no longer than this
    /// after it stopped being current. Only an instance with `stops_predecessor` gets this goal.
    Standby {
        pin_for_ms: u64,
    },
}
