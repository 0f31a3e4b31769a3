//! The wire contract of quorate: request and answer bodies, header names, error codes, the client.

mod bodies;
mod client;
mod dialer;
pub mod headers;
mod limits;
mod pack;
mod problem;
mod proxy;
#[cfg(feature = "scrape")]
pub mod scrape;
mod synced;
pub mod tls;
mod token;
mod transport;

pub use bodies::{Page, ReleaseHead, ReleaseSummary, SetWeight, WeightSet};
pub use client::Client;
pub use dialer::{Dialer, http_client};
pub use limits::{AddressPattern, ProfileLimits};
pub use pack::{MAX_PACKED_FILE_BYTES, pack, unpack};
pub use problem::{Code, Problem};
pub use proxy::https_proxy;
pub use synced::{SyncOptions, Synced};
pub use token::{Credential, Grant, Token, TokenRole, new_secret};
pub use transport::{Backoff, ClientError, ClientSettings};
