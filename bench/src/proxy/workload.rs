//! What is asked of the proxies, and who takes part.

use clap::ValueEnum;
use nix::sys::resource::{Resource, getrlimit};
use serde::Serialize;

use super::origin::SMALL_BODY;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// GETs with two headers, for 65 bytes
    Small,
    /// The same with a browser's 14 more headers
    Browser,
    /// POSTs of 1 KiB
    Post,
    /// Responses of 64 KiB
    #[value(name = "64k")]
    #[serde(rename = "64k")]
    Medium,
    /// Responses of 1 MiB
    #[value(name = "1m")]
    #[serde(rename = "1m")]
    Large,
    /// Small, over TLS 1.3
    Tls,
    /// Small, over HTTP/2 and TLS: 8 connections of 8 streams
    Http2,
    /// Small, on a new connection each
    Connect,
    /// Small, with access logs on
    Logged,
    /// POSTs of 1 MiB
    Upload,
    /// Small, on a new TLS connection each, with a full handshake
    Handshake,
    /// Unary gRPC calls: 8 connections of 8 streams
    Grpc,
    /// Messages there and back on 64 gRPC streams
    GrpcStream,
    /// Messages there and back on 64 WebSockets
    Websocket,
    /// Events on 512 event streams, 40 a second on each
    Events,
    /// 10,000 connections that have made one request; the time is for each second of one
    Idle,
    /// The same with 10,000 silent event streams, or as many as the limit on open files allows
    IdleStreams,
    /// Small, with two threads on both cores
    Threads,
    /// Small, through the router and the gate, against two nginx in a row
    Chain,
    /// Small, at half the rate of the slowest proxy
    Paced,
    /// Small, while the canary's weight changes ten times a second
    Rollout,
    /// Small, over 10,000 instances and 1,000 routes
    Scale,
    /// Small, through the agent's gate
    Gate,
    /// Small and paced on one connection, through the gate and past it
    Hop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Contender {
    Quorate,
    Nginx,
    Haproxy,
    Pingora,
    Envoy,
    /// quorate, as the workload `rollout` has it.
    #[value(skip)]
    Shifting,
    /// quorate, as the workload `scale` has it.
    #[value(skip)]
    Crowded,
    #[value(skip)]
    Gate,
    /// The origin, with nothing in front.
    #[value(skip)]
    Direct,
}

const BROWSER: &[&str] = &[
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Accept-Language: en-GB,en;q=0.9",
    "Cache-Control: max-age=0",
    "Cookie: session=8f14e45fceea167a5a36dedd4bea2543; cart=c9f0f895fb98ab9159f51fd0297e236d; theme=dark; consent=analytics%3Dfalse%26ads%3Dfalse",
    "Referer: https://shop.example.com/products/kettle?colour=green",
    "Sec-Ch-Ua: \"Chromium\";v=\"140\", \"Not=A?Brand\";v=\"24\"",
    "Sec-Ch-Ua-Mobile: ?0",
    "Sec-Ch-Ua-Platform: \"Linux\"",
    "Sec-Fetch-Dest: document",
    "Sec-Fetch-Mode: navigate",
    "Sec-Fetch-Site: same-origin",
    "Upgrade-Insecure-Requests: 1",
];

impl Workload {
    pub fn contenders(self, proxies: &[Contender]) -> Vec<Contender> {
        match self {
            Self::Rollout => vec![Contender::Quorate, Contender::Shifting],
            Self::Scale => vec![Contender::Quorate, Contender::Crowded],
            Self::Gate => vec![Contender::Gate],
            Self::Hop => vec![Contender::Gate, Contender::Direct],
            _ => {
                let mut proxies = proxies.to_vec();
                proxies.retain(|proxy| self.suits(*proxy));
                proxies
            }
        }
    }

    fn suits(self, proxy: Contender) -> bool {
        match proxy {
            Contender::Quorate | Contender::Nginx => true,
            // It is there to show what the relay gains, so it is built for plain requests alone.
            Contender::Pingora if self.is_secure() || self.has_own_clients() => false,
            Contender::Pingora if self == Self::Threads => false,
            _ => self != Self::Chain,
        }
    }

    pub fn headers(self) -> &'static [&'static str] {
        match self {
            Self::Browser => BROWSER,
            Self::Post | Self::Upload => &["Content-Type: application/octet-stream"],
            Self::Connect => &["Connection: close"],
            _ => &[],
        }
    }

    pub fn request_bytes(self) -> usize {
        match self {
            Self::Post => 1024,
            Self::Upload => 1 << 20,
            _ => 0,
        }
    }

    /// The path to ask for, and the length of its body.
    pub fn resource(self) -> (&'static str, usize) {
        match self {
            Self::Medium => ("/files/64k", 64 << 10),
            Self::Large => ("/files/1m", 1 << 20),
            Self::Grpc | Self::GrpcStream => ("/shop.Cart/Echo", SMALL_BODY),
            Self::Websocket => ("/socket", SMALL_BODY),
            Self::Events => ("/events", SMALL_BODY),
            Self::IdleStreams => ("/silence", SMALL_BODY),
            _ => ("/cart/items", SMALL_BODY),
        }
    }

    pub fn connections(self) -> u32 {
        match self {
            Self::Hop => 1,
            Self::Events => 512,
            Self::Idle => 10_000,
            // Each takes two descriptors, and a router keeps an eighth of its own in reserve.
            Self::IdleStreams => (most_open_files() / 5 * 2).min(10_000) as u32,
            _ => 64,
        }
    }

    pub fn threads(self) -> u32 {
        if self == Self::Threads { 2 } else { 1 }
    }

    pub fn is_grpc(self) -> bool {
        matches!(self, Self::Grpc | Self::GrpcStream)
    }

    /// Whether nothing piles up while the proxy is stopped, because its clients wait for it.
    pub fn can_be_paused(self) -> bool {
        !(self.is_paced() || self.is_idle() || matches!(self, Self::Events | Self::Rollout))
    }

    pub fn is_idle(self) -> bool {
        matches!(self, Self::Idle | Self::IdleStreams)
    }

    /// Whether nginx cannot be its origin.
    pub fn needs_stream_origin(self) -> bool {
        use Workload::{Events, IdleStreams, Upload, Websocket};
        self.is_grpc() || matches!(self, Events | IdleStreams | Upload | Websocket)
    }

    /// Whether neither wrk nor h2load can drive it.
    pub fn has_own_clients(self) -> bool {
        use Workload::{Events, Handshake, Websocket};
        self.is_grpc() || self.is_idle() || matches!(self, Events | Handshake | Websocket)
    }

    pub fn is_secure(self) -> bool {
        matches!(self, Self::Tls | Self::Http2 | Self::Handshake)
    }

    pub fn is_paced(self) -> bool {
        matches!(self, Self::Paced | Self::Hop)
    }
}

fn most_open_files() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard)
}

/// Returns the name of a workload or a proxy, as flags and JSON spell it.
pub fn name(item: impl Serialize) -> String {
    let name = serde_json::to_value(item).unwrap_or_default();
    name.as_str().unwrap_or_default().to_owned()
}
