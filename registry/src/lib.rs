//! The stores, the HTTP API and the promoter of quorate.

pub mod access;
mod archive;
pub mod backup;
mod enclosures;
pub mod files;
mod gates;
pub mod http;
mod leader;
mod metrics;
pub mod node;
mod patch;
mod settings;
pub mod store;
pub mod term;
mod webhook;

pub use patch::patch;
pub use settings::Settings;
