//! The limits, timeouts and certificates that a relay works with.

use quorate_policies::values::Span;
use serde::Deserialize;

use super::{ClientTls, ServerTls};

#[derive(Clone, Default)]
pub struct Options {
    pub limits: Limits,
    /// The certificates of the listeners that have `tls` set.
    pub server_tls: Option<ServerTls>,
    pub client_tls: ClientTls,
}

/// What clients may ask of a relay.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub header_bytes: usize,
    /// The time from a request's first byte to the end of its header. It also bounds a TLS
    /// handshake.
    pub header_time: Span,
    /// How long a client may stay silent between requests, or leave a response unread.
    pub idle_time: Span,
    pub connections: usize,
    /// The number of HTTP/2 requests in progress. One connection carries many, so they need a limit
    /// of their own.
    pub streams: usize,
    /// The total size of the long request bodies that are kept for a retry.
    pub replay_bytes: usize,
    /// The number of one config's requests that may wait for a holder. The router enforces it, not
    /// the relay.
    pub waiting: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            header_bytes: 64 * 1024,
            header_time: Span::from_secs(30),
            // Balancers commonly keep a connection for 60 s, and should be the ones to close it.
            idle_time: Span::from_secs(75),
            connections: 50_000,
            streams: 50_000,
            replay_bytes: 256 << 20,
            waiting: 10_000,
        }
    }
}

/// How long an upstream may take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timeouts {
    pub connect: Span,
    /// How long the upstream may stay silent before its response header.
    pub response: Span,
    /// How long both sides may stay silent after the response header.
    pub stream: Span,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            connect: Span::from_secs(2),
            response: Span::from_secs(60),
            stream: Span::from_secs(3600),
        }
    }
}
