//! A reverse proxy on pingora's HTTP sessions that leaves the choice of an upstream to its handler.
//!
//! The router and the agent's gate are both a [`Handler`]. A request lives on one thread, which has
//! its own connection pool:
//!
//! ```text
//! accept ─► connection ─► Handler::handle ─► Call::send ──► Answer ─► Call::forward
//!                                 │              ▲    │
//!                                 │              └────┴─ a failure or a refusal: send again
//!                                 └─► Call::reply, Call::refuse
//! ```

mod backpressure;
mod call;
mod client;
mod connection;
mod descriptors;
mod edit;
mod fields;
mod forward;
mod http1;
mod http2;
mod http2_stream;
mod informational;
mod options;
mod pool;
mod probe;
mod quota;
mod refusal;
mod running;
mod send;
mod socket;
mod timer;
mod upload;
mod upstream_session;
mod waiting;
mod worker;

pub use call::{Answer, Call, Failure, Peer};
pub(crate) use descriptors::is_out_of_descriptors;
pub use edit::Edit;
pub use fields::tokens;
pub use options::{Limits, Options, Timeouts};
pub use pingora_http::{RequestHeader, ResponseHeader};
pub use pool::Upstream;
pub use probe::probe;
pub(crate) use probe::{Responder, ping};
pub use quorate_api::tls::{
    ClientTls, ClientTlsSettings, KeyPair, ServerTls, ServerTlsSettings, TlsError,
};
pub use refusal::Refusal;
pub use refusal::new_request_id;
pub use running::{Listener, Relay};
pub use waiting::OnOverdue;

/// Decides what happens to each request.
pub trait Handler: Send + Sync + 'static {
    /// Answers one request. If it returns before the response is complete, the client's connection
    /// or stream is reset.
    fn handle(&self, call: &mut Call) -> impl Future<Output = ()>;

    /// Is told of each request that the relay refused by itself, as malformed or past a limit.
    fn turned_away(&self, _peer: &Peer, _request_id: &http::HeaderValue, _refusal: &Refusal) {}
}
