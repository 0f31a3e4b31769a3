//! The stores, the HTTP API and the promoter of quorate.

pub mod backup;
pub mod files;
pub mod store;
