//! What a token lets an instance say about itself.

use std::{collections::BTreeSet, fmt, net::IpAddr, str::FromStr};

use ipnet::IpNet;
use quorate_policies::{
    protocol::Profile,
    values::{Address, Role, Zone},
};
use serde::{Deserialize, Serialize};

/// Limits on the profile that an instance reports. For a token that is bound to a name, the first
/// report fixes the zone and the role where these limits name none.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ProfileLimits {
    /// The zones that it may report.
    pub zones: BTreeSet<Zone>,
    /// The roles that it may report.
    pub roles: BTreeSet<Role>,
    /// The greatest weight that it may report. A bound token that is created without one gets 1.
    pub max_weight: Option<u32>,
    /// The hosts, `host:port` pairs and networks that its address must be in. Empty allows any.
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<String>))]
    pub addresses: Vec<AddressPattern>,
}

impl ProfileLimits {
    /// Whether these limits allow every profile.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether a zone, a role and a weight are all stated, so that a first report has nothing to fix.
    pub fn is_complete(&self) -> bool {
        !self.zones.is_empty() && !self.roles.is_empty() && self.max_weight.is_some()
    }

    /// Limits that hold an instance to `profile` in whatever these limits leave unstated.
    #[must_use]
    pub fn rest_from(&self, profile: &Profile) -> Self {
        let zone = self.zones.is_empty().then(|| profile.zone.clone());
        let role = self.roles.is_empty().then(|| profile.role.clone());
        Self {
            zones: zone.into_iter().collect(),
            roles: role.into_iter().collect(),
            max_weight: self.max_weight.is_none().then_some(profile.weight.max(1)),
            addresses: Vec::new(),
        }
    }

    /// Names the part of `profile` that these limits do not allow, such as `zone b`.
    pub fn excess(&self, profile: &Profile) -> Option<String> {
        let is_outside = |address: &&Address| {
            !self.addresses.is_empty() && !self.addresses.iter().any(|it| it.matches(address))
        };
        if !self.zones.is_empty() && !self.zones.contains(&profile.zone) {
            Some(format!("zone {}", profile.zone))
        } else if !self.roles.is_empty() && !self.roles.contains(&profile.role) {
            Some(format!("role {}", profile.role))
        } else if self.max_weight.is_some_and(|most| profile.weight > most) {
            Some(format!("weight {}", profile.weight))
        } else {
            let address = profile.address.as_ref().filter(is_outside)?;
            Some(format!("address {address}"))
        }
    }
}

impl fmt::Display for ProfileLimits {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fn any_of(what: &str, values: impl IntoIterator<Item: ToString>) -> Option<String> {
            let values: Vec<_> = values.into_iter().map(|it| it.to_string()).collect();
            (!values.is_empty()).then(|| format!("{what} {}", values.join(" or ")))
        }
        let parts = [
            any_of("zone", &self.zones),
            any_of("role", &self.roles),
            any_of("weight up to", self.max_weight),
            any_of("address", &self.addresses),
        ];
        f.pad(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

/// A set of addresses: `10.0.0.7`, `web-1.internal`, `10.0.0.7:7001` or `10.0.0.0/24`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum AddressPattern {
    /// Any port of an IP address in this network. A DNS name never matches, since whoever owns it
    /// can point it anywhere.
    Network(IpNet),
    /// Any port of the host with this DNS name.
    Name(String),
    /// This host and port, with any protocol.
    Socket(Address),
}

impl AddressPattern {
    fn matches(&self, address: &Address) -> bool {
        let is_host = |host: &str| host.eq_ignore_ascii_case(&address.host);
        match self {
            Self::Network(network) => {
                let ip = address.host.parse::<IpAddr>();
                ip.is_ok_and(|ip| network.contains(&ip.to_canonical()))
            }
            Self::Name(name) => is_host(name),
            Self::Socket(socket) => is_host(&socket.host) && socket.port == address.port,
        }
    }
}

impl FromStr for AddressPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ip = text.trim_matches(['[', ']']).parse::<IpAddr>();
        if let Ok(network) = text.parse().or(ip.map(IpNet::from)) {
            return Ok(Self::Network(network));
        }
        match (text.parse(), format!("{text}:1").parse::<Address>()) {
            (Ok(socket), _) => Ok(Self::Socket(socket)),
            (_, Ok(named)) => Ok(Self::Name(named.host)),
            _ => Err(format!(
                "{text:?} is not a host, a host:port or a network such as 10.0.0.0/24"
            )),
        }
    }
}

impl fmt::Display for AddressPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Network(network) => network.fmt(f),
            Self::Name(name) => name.fmt(f),
            Self::Socket(socket) => socket.fmt(f),
        }
    }
}

impl TryFrom<String> for AddressPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<AddressPattern> for String {
    fn from(pattern: AddressPattern) -> Self {
        pattern.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_its_own_addresses_only_and_survives_being_stored() {
        for (pattern, inside, outside) in [
            ("10.0.0.0/24", "h2c://10.0.0.7:1", "10.0.1.7:1"),
            ("10.0.0.0/24", "[::ffff:10.0.0.7]:1", "10.0.0.7.invalid:1"),
            ("10.0.0.7", "10.0.0.7:9", "10.0.0.70:9"),
            ("[fd00::1]", "[fd00:0::1]:9", "[fd00::2]:9"),
            ("10.0.0.7:7001", "https://10.0.0.7:7001", "10.0.0.7:7002"),
            ("Web-1.invalid", "web-1.invalid:80", "a.web-1.invalid:80"),
        ] {
            let pattern: AddressPattern = pattern.parse().unwrap();
            assert!(pattern.matches(&inside.parse().unwrap()), "{inside}");
            assert!(!pattern.matches(&outside.parse().unwrap()), "{outside}");
            assert_eq!(pattern.to_string().parse(), Ok(pattern));
        }
        for bad in ["", "10.0.0.0/33", "*.invalid", "a b", "a:0"] {
            assert!(bad.parse::<AddressPattern>().is_err(), "{bad}");
        }
    }
}
