//! The data plane of quorate: routes each request to an instance that holds its generation.

pub mod relay;
