//! Works out which client a request comes from, since the application sees only the gate.

use std::net::{IpAddr, Ipv4Addr};

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use quorate_router::{Network, relay::tokens};
use quorate_sdk::headers;

pub const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
/// The gate tells every application the client's address in this header.
pub const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// The peers that may say which client a request comes from.
#[derive(Debug, Clone)]
pub enum TrustedRouters {
    /// Peers on this host or at a private address.
    Private,
    Listed(Vec<Network>),
    /// Every peer, because each has shown a client certificate.
    Authenticated,
}

/// What the gate tells the application about a request's client.
pub struct ClientAddress {
    pub address: IpAddr,
    /// The new value of `X-Forwarded-For`, with the peer added. It is `None` for a request from a
    /// router, which has set that header already.
    pub forwarded_for: Option<HeaderValue>,
}

impl TrustedRouters {
    pub fn client_of(&self, request: &HeaderMap, peer: IpAddr) -> ClientAddress {
        let peer = peer.to_canonical();
        if request.contains_key(headers::GENERATION) && self.includes(peer) {
            let named = named_client(request).unwrap_or(peer);
            // A loopback address from a router on another host is local only to that host, so the
            // router's address is used in its place.
            let is_elsewhere = named.is_loopback() && !peer.is_loopback();
            return ClientAddress {
                address: if is_elsewhere { peer } else { named },
                forwarded_for: None,
            };
        }
        let own_hop = peer.to_string();
        let hops = tokens(request, FORWARDED_FOR).filter(|hop| !hop.is_empty());
        let hops: Vec<_> = hops.chain([own_hop.as_bytes()]).collect();
        ClientAddress {
            address: peer,
            forwarded_for: HeaderValue::from_bytes(&hops.join(&b", "[..])).ok(),
        }
    }

    fn includes(&self, peer: IpAddr) -> bool {
        match (self, peer) {
            (Self::Authenticated, _) => true,
            (Self::Listed(networks), _) => Network::any_holds(networks, peer),
            (Self::Private, IpAddr::V4(peer)) => {
                // Many clusters number their pods from the carrier-grade NAT range.
                let is_shared = matches!(peer.octets(), [100, 64..128, ..]);
                peer == Ipv4Addr::LOCALHOST || peer.is_private() || is_shared
            }
            (Self::Private, IpAddr::V6(peer)) => peer.is_loopback() || peer.is_unique_local(),
        }
    }
}

/// Reads the client's address from a router's request. A router behind a trusted proxy states it in
/// a header. Otherwise the client is the router's own peer, which is the last entry of
/// `X-Forwarded-For`. A garbled address becomes 0.0.0.0, which no rule for a real client matches.
fn named_client(request: &HeaderMap) -> Option<IpAddr> {
    let named = request.get(headers::CLIENT).map(HeaderValue::as_bytes);
    let text = named.or_else(|| tokens(request, FORWARDED_FOR).last())?;
    let parsed = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    Some(parsed.map_or(Ipv4Addr::UNSPECIFIED.into(), |ip: IpAddr| ip.to_canonical()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trusted_router_names_the_client_and_never_as_local_from_another_host() {
        let listed = TrustedRouters::Listed(vec!["203.0.113.0/24".parse().unwrap()]);
        let private = TrustedRouters::Private;
        for (routers, peer, claim, believed) in [
            (&private, "10.0.0.1", "192.0.2.7", "192.0.2.7"),
            (
                &private,
                "::ffff:10.0.0.1",
                "10.9.9.9, 192.0.2.7",
                "192.0.2.7",
            ),
            (&private, "10.0.0.1", "127.0.0.1", "10.0.0.1"),
            (&private, "10.0.0.1", "::ffff:127.0.0.1", "10.0.0.1"),
            (&private, "127.0.0.1", "unknown", "0.0.0.0"),
            (&private, "203.0.113.1", "10.9.9.9", "203.0.113.1"),
            (&listed, "203.0.113.1", "10.9.9.9", "10.9.9.9"),
            (&listed, "10.0.0.1", "10.9.9.9", "10.0.0.1"),
        ] {
            let request = HeaderMap::from_iter([
                (headers::GENERATION, HeaderValue::from(1)),
                (FORWARDED_FOR, HeaderValue::from_static(claim)),
            ]);
            let client = routers.client_of(&request, peer.parse().unwrap());
            assert_eq!(client.address.to_string(), believed, "{peer} says {claim}");
        }
    }
}
