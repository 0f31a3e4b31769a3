//! The wire contract of quorate: request and answer bodies, header names, error codes, the client.

mod bodies;
mod client;
mod dialer;
pub mod headers;
mod pack;
mod problem;
pub mod tls;
mod token;
mod transport;

pub use bodies::*;
pub use client::Client;
pub use dialer::{Dialer, http_client};
pub use pack::{MAX_PACKED_FILE_BYTES, unpack};
pub use problem::{Code, Problem};
pub use token::*;
pub use transport::{Backoff, ClientError, ClientSettings};
