//! The domain types of quorate and every decision about them, as pure functions.
//!
//! Time comes in as an argument, and `clippy.toml` keeps clocks, threads and IO out.

mod assignment;
mod bundle;
mod digest;
mod event;
mod evidence;
mod id;
mod instance;
mod lifecycle;
mod membership;
mod order;
mod plan;
mod quorum;
mod receipt;
mod refusal;
mod release;
mod selector;
mod status;
mod table;
mod terms;
mod text;
mod time;
mod toml_text;
mod traffic;
mod verdict;
mod weight;

pub use assignment::*;
pub use bundle::*;
pub use digest::*;
pub use event::*;
pub use evidence::*;
pub use id::*;
pub use instance::*;
pub use lifecycle::*;
pub use membership::*;
pub use order::*;
pub use plan::*;
pub use quorum::*;
pub use receipt::*;
pub use refusal::*;
pub use release::*;
pub use selector::*;
pub use status::*;
pub use table::*;
pub use terms::*;
pub use text::ParseError;
pub use time::*;
pub use toml_text::*;
pub use traffic::*;
pub use verdict::*;
pub use weight::*;
