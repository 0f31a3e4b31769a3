//! Makes a Rust service a quorate instance.
//!
//! [`Instance::start`] downloads, verifies and validates each generation that the registry assigns,
//! turns it into a typed [`Snapshot`] and acknowledges it. [`Instance::fence`] is the tower layer
//! that pins one snapshot for each request. This is a whole service:
//!
//! ```no_run
#![doc = include_str!("../examples/axum.rs")]
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Set the zone, the data folder or the trusted keys | [`Settings`] |
//! | Parse and validate the files of a generation | [`Bundle`] |
//! | Read the config outside a request | [`Instance::snapshot`], [`Instance::ready`] |
//! | React to a new generation | [`Instance::subscribe`] |
//! | Add a health check | [`Loader::probe`] |
//! | Fence a server that is not built on tower | [`Instance::admit`] |
//! | Run each generation as something other than a value | [`Host`] |

#![warn(missing_docs, unnameable_types)]

mod attempt;
mod bundle;
mod cache;
mod driver;
mod fault;
mod fence;
mod host;
mod instance;
mod journal;
mod layer;
mod machine;
mod runtime_cache;
mod secrets;
mod settings;
mod snapshot;
mod subscriber;
mod sync;
pub mod types;
mod usage;
mod validators;

pub use bundle::Bundle;
pub use fault::{Error, Fault, Stage};
pub use fence::{FenceRefusal, HeaderChange, ResponseChanges, raw_stamp};
pub use host::{BoxError, Host, Loader, Tenure};
pub use instance::Instance;
pub use journal::{AttemptRecord, Ending, Journal};
pub use layer::{Fence, FenceLayer, Pinned};
pub use machine::OnFailure;
pub use quorate_api::{Client, ClientError, ClientSettings, headers};
pub use quorate_policies::{
    protocol::{Exit, Profile},
    values::{Digest, Generation},
};
pub use quorate_rule_check::isolate_rule_checks;
pub use secrets::{SecretPlaces, Secrets};
pub use settings::Settings;
pub use snapshot::Snapshot;
pub use subscriber::{Activation, Changes, SubscriberRecord};
pub use usage::{Holder, Usage};

/// What quorate's own agent and simulation share with the SDK. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::{
        attempt::blocking,
        cache::EXTRAS,
        machine::{Attempt, Conflict, Machine, Outcome, Work},
    };
}
