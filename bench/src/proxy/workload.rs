//! What is asked of the proxies, and who takes part.

use clap::ValueEnum;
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
            _ => proxies.to_vec(),
        }
    }

    pub fn headers(self) -> &'static [&'static str] {
        match self {
            Self::Browser => BROWSER,
            Self::Post => &["Content-Type: application/octet-stream"],
            Self::Connect => &["Connection: close"],
            _ => &[],
        }
    }

    pub fn request_bytes(self) -> usize {
        if self == Self::Post { 1024 } else { 0 }
    }

    /// The path to ask for, and the length of its body.
    pub fn resource(self) -> (&'static str, usize) {
        match self {
            Self::Medium => ("/files/64k", 64 << 10),
            Self::Large => ("/files/1m", 1 << 20),
            _ => ("/cart/items", SMALL_BODY),
        }
    }

    pub fn connections(self) -> u32 {
        if self == Self::Hop { 1 } else { 64 }
    }

    pub fn is_secure(self) -> bool {
        matches!(self, Self::Tls | Self::Http2)
    }

    pub fn is_paced(self) -> bool {
        matches!(self, Self::Paced | Self::Hop)
    }
}

/// Returns the name of a workload or a proxy, as flags and JSON spell it.
pub fn name(item: impl Serialize) -> String {
    let name = serde_json::to_value(item).unwrap_or_default();
    name.as_str().unwrap_or_default().to_owned()
}
