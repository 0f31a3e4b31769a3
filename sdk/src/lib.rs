//! Makes a Rust service a quorate instance.
//!
//! [`Instance::start`] downloads, verifies and validates each assigned generation, turns it into a
//! typed [`Snapshot`] and acknowledges it. [`Instance::fence`] is the tower layer that pins one
//! snapshot for each request. `examples/axum.rs` shows both.

mod attempt;
mod bundle;
mod cache;
mod driver;
mod fault;
mod fence;
mod host;
mod instance;
mod journal;
pub mod machine;
mod runtime_cache;
mod secrets;
mod settings;
mod snapshot;
mod subscriber;
mod sync;
mod usage;
mod validators;

pub use attempt::blocking;
pub use bundle::Bundle;
pub use cache::EXTRAS;
pub use fault::{Error, Fault, Stage};
pub use fence::{Fence, FenceLayer, Pinned, raw_stamp};
pub use host::{BoxError, Host, Loader, Tenure};
pub use instance::Instance;
pub use journal::{AttemptRecord, Ending, Journal};
pub use machine::OnFailure;
pub use quorate_api::{Client, ClientSettings, headers};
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
pub use validators::{CacheValidators, HeaderChange};
