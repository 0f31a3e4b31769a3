//! Who sent a request, as far as the router may believe it.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderName, HeaderValue};
use quorate_api::headers::{CLIENT, REQUEST_ID};

use crate::{
    Settings,
    hops::Hop,
    relay::{Call, Edit, Peer, new_request_id, tokens},
    settings::Network,
};

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const FORWARDED_ANY: HeaderName = HeaderName::from_static("x-forwarded-");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
const LONGEST_ID: usize = 128;
static HTTP: HeaderValue = HeaderValue::from_static("http");
static HTTPS: HeaderValue = HeaderValue::from_static("https");

pub struct Origin {
    pub request_id: HeaderValue,
    pub client: IpAddr,
    /// It may require a shadow candidate, and is told which instance served it.
    pub trusted: bool,
    pub secure: bool,
    /// The peer's port, where the peer may be a balancer with many users behind it.
    pub shared_port: Option<u16>,
    pub hop: Hop,
    /// The client's address as a header value, for a request that came through a trusted proxy.
    proxied_client: Option<HeaderValue>,
    chain: HeaderValue,
    host: Option<HeaderValue>,
    proto: HeaderValue,
}

impl Origin {
    pub fn of(call: &Call, settings: &Settings) -> Self {
        let (request, peer) = (call.request(), call.peer());
        let ip = peer.address.ip();
        let via_proxy = Network::any_holds(&settings.trusted_proxies, ip);
        let told = |name| via_proxy.then(|| request.headers.get(name).cloned())?;
        let proto = told(FORWARDED_PROTO);
        let proto = proto.unwrap_or_else(|| if peer.tls { &HTTPS } else { &HTTP }.clone());
        let (client, chain) = match via_proxy {
            true => behind_proxies(&request.headers, peer, &settings.trusted_proxies),
            false => (Some(ip), peer.ip.clone()),
        };
        Self {
            request_id: own_id(&request.headers).unwrap_or_else(new_request_id),
            client: client.unwrap_or(ip),
            trusted: client.is_some_and(|ip| Network::any_holds(&settings.trusted_clients, ip)),
            secure: proto == HTTPS,
            shared_port: (!via_proxy && is_private(ip)).then_some(peer.address.port()),
            host: told(FORWARDED_HOST).or_else(|| call.host().cloned()),
            hop: Hop::of(request),
            proxied_client: via_proxy.then(|| {
                let known = client.and_then(|ip| ip.to_string().try_into().ok());
                known.unwrap_or(HeaderValue::from_static("unknown"))
            }),
            chain,
            proto,
        }
    }

    /// The bucket key of a request that brings none.
    pub fn key(&self) -> Vec<u8> {
        match self.shared_port {
            Some(port) => SocketAddr::new(self.client, port).to_string(),
            None => self.client.to_string(),
        }
        .into_bytes()
    }

    pub fn edits<'a>(&'a self, edits: &mut Vec<Edit<'a>>) {
        edits.extend([
            Edit::set(REQUEST_ID, &self.request_id),
            Edit::set(FORWARDED_FOR, &self.chain),
            Edit::set(FORWARDED_HOST, self.host.as_ref()),
            Edit::set(FORWARDED_PROTO, &self.proto),
        ]);
        self.hop.edits(edits);
        if let Some(client) = &self.proxied_client {
            edits.push(Edit::set(CLIENT, client));
        } else {
            edits.extend([
                Edit::remove_prefixed(FORWARDED_ANY),
                Edit::remove(http::header::FORWARDED),
                Edit::remove(REAL_IP),
            ]);
        }
    }
}

/// A client's own request id, if it is one plain word.
fn own_id(fields: &HeaderMap) -> Option<HeaderValue> {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.:=+/@".contains(byte);
    let id = fields.get(REQUEST_ID)?;
    ((1..=LONGEST_ID).contains(&id.len()) && id.as_bytes().iter().all(plain)).then(|| id.clone())
}

/// The nearest address in `X-Forwarded-For` that is no trusted proxy, unknown if that entry is
/// garbled, and the field with the peer added.
fn behind_proxies(
    fields: &HeaderMap,
    peer: &Peer,
    proxies: &[Network],
) -> (Option<IpAddr>, HeaderValue) {
    let hops = tokens(fields, FORWARDED_FOR).filter(|hop| !hop.is_empty());
    let hops: Vec<_> = hops.chain([peer.ip.as_bytes()]).collect();
    let parse = |hop: &[u8]| {
        let hop = str::from_utf8(hop).ok()?;
        let with_port = || hop.parse::<SocketAddr>().ok().map(|address| address.ip());
        hop.parse()
            .ok()
            .or_else(with_port)
            .map(|ip: IpAddr| ip.to_canonical())
    };
    let mut nearest_first = hops.iter().rev().map(|hop| parse(hop));
    let client = nearest_first.find(|ip| ip.is_none_or(|ip| !Network::any_holds(proxies, ip)));
    let chain = HeaderValue::from_bytes(&hops.join(&b", "[..]));
    (
        client.unwrap_or_else(|| parse(hops[0])),
        chain.unwrap_or_else(|_| peer.ip.clone()),
    )
}

fn is_private(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(v4) => {
            // Carrier-grade NAT space is what many clusters number their pods from.
            let shared = matches!(v4.octets(), [100, 64..128, ..]);
            v4.is_private() || v4.is_loopback() || v4.is_link_local() || shared
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}
