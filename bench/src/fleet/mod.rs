//! Benchmarks of the control plane: a fleet's convergence against etcd's, and large inputs.

mod baseline;
mod bundles;
mod converge;
mod crowd;
mod growth;
mod large;
mod ruled;

pub use converge::Converge;
pub use large::Large;

use crate::{CONFIG, harness::median};
use quorate_policies::values::ConfigName;

fn config() -> ConfigName {
    CONFIG.parse().expect("a valid name")
}

/// Text that differs with `seed`, in lines of 64 bytes.
fn text(seed: usize, bytes: usize) -> Vec<u8> {
    let lines = (0..bytes.div_ceil(64)).map(|line| format!("{seed:031} {line:031}\n"));
    let mut text = lines.collect::<String>().into_bytes();
    text.truncate(bytes);
    text
}
