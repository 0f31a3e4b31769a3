//! The domain types of quorate and every decision about them, as pure functions.
//!
//! Time comes in as an argument, and `clippy.toml` keeps clocks, threads and IO out.

// Some of what routers share with the promoter is read only by the promoter.
#![cfg_attr(not(feature = "promoter"), allow(dead_code))]

#[cfg(feature = "promoter")]
pub mod control;
pub mod protocol;
pub mod releases;
pub mod requests;
pub mod rollouts;
pub mod values;
