//! What an instance reports: who it is and what it holds.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    BootId, Generation, GenerationStatus, Labels, Role, Selector, Version, Zone,
    text::{ParseError, as_text},
};

/// An instance's whole status. Each one replaces the one before.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct InstanceReport {
    pub boot: BootId,
    /// The boot that this one replaces, as a `boot_conflict` refusal named it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supersedes: Option<BootId>,
    /// Rises whenever `profile` or `status` changes, so a late report cannot undo a newer one.
    pub sequence: u64,
    /// The version of the assignment that the instance follows, which may be a saved one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Version>,
    /// Holds the answer until the assignment changes or the next heartbeat is due.
    #[serde(default)]
    pub wait: bool,
    pub profile: Profile,
    pub status: InstanceStatus,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Profile {
    /// Where routers reach it. A worker has none, and still takes part in quorum.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<Address>,
    pub zone: Zone,
    pub role: Role,
    /// Its capacity for traffic, relative to other instances; 1 or more.
    pub weight: u32,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub program_version: Option<semver::Version>,
    /// Names the program's build, such as an image digest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program_artifact: Option<String>,
    /// How many generations it can apply together. With 1 it converts in place.
    pub max_generations: u8,
    /// Its only proof of a switch is a command's exit code.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub proof_by_exit_code: bool,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            address: None,
            zone: Zone::default(),
            role: Role::default(),
            weight: 1,
            labels: Labels::new(),
            program_version: None,
            program_artifact: None,
            max_generations: 3,
            proof_by_exit_code: false,
        }
    }
}

impl Profile {
    pub fn is_in_place(&self) -> bool {
        self.max_generations == 1
    }

    pub fn matches(&self, selector: &Selector) -> bool {
        selector.matches(&self.zone, &self.role, &self.labels)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct InstanceStatus {
    pub presence: Presence,
    pub generations: Vec<GenerationStatus>,
    /// The latest trouble that is no rejection: a crash's stderr, a failed probe or download.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
}

impl InstanceStatus {
    pub fn of(&self, generation: Generation) -> Option<&GenerationStatus> {
        self.generations
            .iter()
            .find(|status| status.generation == generation)
    }
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    #[default]
    Serving,
    /// Takes no new requests for now: it is about to switch in place, or is unready.
    Draining,
    /// Takes no new requests and is about to exit: a graceful departure.
    Leaving,
}

/// `host:port`, with `https://` before it for TLS, or `h2c://` or `h2://` for HTTP/2 without and
/// with TLS. The host is a DNS name, an IPv4 address or a bracketed IPv6 one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Address {
    /// Without brackets.
    pub host: String,
    pub port: u16,
    pub tls: bool,
    pub http2: bool,
}

/// Each scheme with whether it means TLS and HTTP/2. The last is the one left unwritten.
const SCHEMES: [(&str, bool, bool); 5] = [
    ("https://", true, false),
    ("h2://", true, true),
    ("h2c://", false, true),
    ("http://", false, false),
    ("", false, false),
];

impl FromStr for Address {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = |&(scheme, tls, http2): &(&str, bool, bool)| {
            let (host, port) = text.strip_prefix(scheme)?.rsplit_once(':')?;
            let is_name = |host: &&str| {
                (1..=253).contains(&host.len())
                    && host
                        .bytes()
                        .all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
            };
            let host = match host
                .strip_prefix('[')
                .and_then(|host| host.strip_suffix(']'))
            {
                Some(inner) => inner.parse::<std::net::Ipv6Addr>().ok()?.to_string(),
                None => Some(host).filter(is_name)?.to_owned(),
            };
            let port = port.parse().ok().filter(|port| *port != 0)?;
            Some(Self {
                host,
                port,
                tls,
                http2,
            })
        };
        SCHEMES.iter().find_map(parse).ok_or_else(|| {
            let remedy = "write host:port, after https://, h2:// or h2c:// where it applies";
            ParseError::new(text, "an address", remedy)
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scheme = SCHEMES
            .iter()
            .rfind(|(_, tls, http2)| (*tls, *http2) == (self.tls, self.http2));
        let scheme = scheme.map_or("", |(scheme, ..)| scheme);
        let (open, close) = if self.host.contains(':') {
            ("[", "]")
        } else {
            ("", "")
        };
        write!(f, "{scheme}{open}{}{close}:{}", self.host, self.port)
    }
}

as_text!(Address, "10.0.0.7:7001");
