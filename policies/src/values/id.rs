//! Names and counters, each a type of its own so that none can stand in for another.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::values::text::{ParseError, as_text};

macro_rules! counter {
    ($(#[$doc:meta])* $name:ident, $what:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
        #[serde(transparent)]
        pub struct $name(u64);

        impl $name {
            pub const fn new(number: u64) -> Self {
                Self(number)
            }

            pub const fn get(self) -> u64 {
                self.0
            }

            #[must_use]
            pub const fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                match text.parse() {
                    Ok(number) if !text.starts_with('+') => Ok(Self(number)),
                    _ => Err(ParseError::new(text, $what, "write a whole number, such as 84")),
                }
            }
        }
    };
}

counter! {
    /// Numbers a config's releases from 1. A number is never reused, and 0 precedes them all.
    Generation, "a generation"
}
counter! {
    /// Counts the store's commits. Decisions advance it; heartbeats do not.
    Revision, "a revision"
}
counter! {
    /// Rises when a store goes back to an older state, as in a restore, so that instances and
    /// routers follow it although its revision is lower. It is a reading of the clock, in
    /// milliseconds.
    Incarnation, "an incarnation"
}
counter! {
    /// Tells one store from another, such as production's from staging's. It is the store's first
    /// incarnation, so a restore keeps it.
    StoreId, "a store id"
}
counter! {
    /// Rises with each change to the set of instances that quorum is counted over.
    MembershipEpoch, "a membership epoch"
}
counter! {
    /// Rises with each rollout and rollback, which voids the ACKs before it.
    RolloutEpoch, "a rollout epoch"
}

/// A name is safe as it stands in a URL path, a header, a metric label, a file name and a shell.
fn check_name(text: &str, what: &'static str, longest: usize) -> Result<(), ParseError> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let starts_well = text.starts_with(|first: char| first.is_ascii_alphanumeric());
    if starts_well && text.len() <= longest && text.bytes().all(allowed) {
        return Ok(());
    }
    let remedy = format!(
        "use 1 to {longest} letters, digits, '.', '_' or '-', starting with a letter or digit"
    );
    Err(ParseError::new(text, what, remedy))
}

// `SmolStr` stores short names inline, which makes comparing the names of a large fleet faster.
macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $longest:literal, $example:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(SmolStr);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = ParseError;

            fn from_str(text: &str) -> Result<Self, ParseError> {
                check_name(text, $what, $longest).map(|()| Self(text.into()))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        as_text!($name, $example);
    };
}

name! {
    /// The thing being rolled out; it has one active pointer.
    ConfigName, "a config name", 63, "checkout"
}
name! {
    /// An instance's identity, which outlives its processes.
    InstanceName, "an instance name", 253, "web-1"
}
name! {
    /// A router's identity.
    RouterName, "a router name", 253, "edge-1"
}
name! {
    /// What the audit log calls the holder of a token.
    TokenName, "a token name", 253, "ci"
}
name! {
    /// A failure domain.
    Zone, "a zone", 63, "eu-west-1a"
}
name! {
    /// What an instance does; each role reaches quorum on its own.
    Role, "a role", 63, "web"
}
name! {
    /// One start of a process. Evidence belongs to a boot, never to a name.
    BootId, "a boot id", 64, "9f3c1a7e5b2d4c60"
}
name! {
    /// Chosen by a caller so that its retry of a mutation is harmless.
    OperationId, "an operation id", 128, "deploy-4711"
}

impl From<u64> for BootId {
    fn from(random: u64) -> Self {
        Self(format!("{random:016x}").into())
    }
}

impl From<u128> for OperationId {
    fn from(random: u128) -> Self {
        Self(format!("{random:032x}").into())
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self("default".into())
    }
}

impl Default for Role {
    fn default() -> Self {
        Self("default".into())
    }
}
