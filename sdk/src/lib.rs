//! Makes a Rust service a quorate instance: verified snapshots and the fence.
