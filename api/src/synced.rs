//! The options of an instance's report, and its answer in either form.

use std::sync::Arc;

use bytes::Bytes;
use quorate_policies::protocol::Assignment;
use serde::{Deserialize, Serialize};

use crate::pack::unpack_within;

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::IntoParams))]
#[cfg_attr(feature = "openapi", into_params(parameter_in = Query))]
pub struct SyncOptions {
    /// Answers a report that waits after this many milliseconds, if its heartbeat is not due sooner.
    pub wait_ms: Option<u64>,
    /// Lets an answer with an enclosure be `application/octet-stream`: each file, the enclosure
    /// without files, and the assignment, each after its length in four big-endian bytes.
    pub packed: Option<bool>,
}

/// The answer to an instance's report.
#[derive(Debug)]
pub struct Synced {
    pub assignment: Assignment,
    /// The files of a packed enclosure. Only its hash says which file each one is.
    pub files: Vec<Bytes>,
}

impl Synced {
    pub(crate) fn parse(body: Bytes, is_packed: bool) -> serde_json::Result<Self> {
        if !is_packed {
            let (assignment, files) = (serde_json::from_slice(&body)?, Vec::new());
            return Ok(Self { assignment, files });
        }
        // A broken pack fails as empty JSON does.
        let mut files = unpack_within(body, usize::MAX).unwrap_or_default();
        let mut last = || files.pop().unwrap_or_default();
        let mut assignment: Assignment = serde_json::from_slice(&last())?;
        assignment.enclosure = Some(Arc::new(serde_json::from_slice(&last())?));
        Ok(Self { assignment, files })
    }
}
