//! The wire contract of quorate: request and answer bodies, header names, error codes, the client.

mod bodies;
mod client;
pub mod headers;
mod problem;
mod transport;

pub use bodies::*;
pub use client::Client;
pub use problem::{Code, Problem};
pub use transport::{Backoff, ClientError, ClientSettings, http_client};
