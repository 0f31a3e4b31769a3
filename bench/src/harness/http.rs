//! Plain HTTP calls whose answers are read whole.

use std::net::SocketAddr;

use reqwest::{Client, RequestBuilder, header::HeaderMap};
use serde_json::Value;

use super::PATIENCE;

/// A client with its own connections, which follows no redirect, uses no proxy and repeats nothing.
pub fn client() -> Client {
    let builder = quorate_api::http_client().tls_certs_only([]);
    let builder = builder.retry(reqwest::retry::never()).timeout(PATIENCE);
    builder.build().expect("an HTTP client")
}

#[derive(Debug, Clone)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns the generation in `X-Config-Generation`.
    pub fn generation(&self) -> Option<u64> {
        self.header("x-config-generation")?.parse().ok()
    }

    /// The body as JSON, or null.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }
}

pub async fn fetch(request: RequestBuilder) -> reqwest::Result<Reply> {
    let mut response = request.send().await?;
    Ok(Reply {
        status: response.status().as_u16(),
        headers: std::mem::take(response.headers_mut()),
        body: response.text().await?,
    })
}

/// One GET on a new connection.
pub async fn get(address: SocketAddr, path: &str, headers: &[(&str, &str)]) -> Reply {
    let request = client().get(format!("http://{address}{path}"));
    let request = headers.iter().fold(request, |request, (name, value)| {
        request.header(*name, *value)
    });
    let reply = fetch(request).await;
    reply.unwrap_or_else(|error| panic!("GET {path} from {address}: {error:?}"))
}
