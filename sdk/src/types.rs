//! The types that occur inside the SDK's settings, reports and errors.
//!
//! Most names and addresses are parsed from text, so a program seldom has to write their types:
//!
//! ```
//! use quorate_sdk::types::{ParseError, Zone};
//!
//! let zone: Zone = "eu-west-1a".parse()?;
//! assert_eq!(zone.as_str(), "eu-west-1a");
//! assert!("not a zone".parse::<Zone>().is_err());
//! # Ok::<(), ParseError>(())
//! ```
//!
//! [`Client`](crate::Client) also has the calls of an operator, such as publishing. A program that
//! makes those depends on `quorate-api` and `quorate-policies` for their types.

pub use bytes::Bytes;
pub use futures::future::BoxFuture;
pub use quorate_api::{
    Code, Problem,
    tls::{ClientTlsSettings, KeyPair},
};
pub use quorate_policies::{
    protocol::{Ack, Exits, Failure, GenerationStatus, InstanceStatus, Lifecycle, Presence},
    releases::{
        AppValidator, BundlePath, FileEntry, Listing, SignatureError, TrustedKey, Validator,
    },
    requests::{Fenced, RawStamp},
    values::{
        Address, BootId, ConfigName, InstanceName, Labels, MembershipEpoch, ParseError, Role,
        RolloutEpoch, Zone,
    },
};
pub use semver::Version as ProgramVersion;
pub use url::Url;
