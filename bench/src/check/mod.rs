//! Judges a run from the outside. It shares no code with the product: it reads JSON, and works
//! out digests, requirements and thresholds for itself.

mod receipts;
mod requests;
mod tally;

use std::collections::BTreeMap;

pub use receipts::{History, THRESHOLDS};
pub use requests::{Logged, Traffic};
use sha2::{Digest, Sha256};
pub use tally::{Count, Tally};

/// What the run itself published, by generation.
pub type Releases = BTreeMap<u64, Release>;

#[derive(Debug, Clone)]
pub struct Release {
    /// What an application that really reads this bundle answers with.
    pub marker: String,
    pub digest: String,
}

impl Release {
    pub fn of(marker: &str, files: &[(&str, &str)]) -> Self {
        let sha256 = |text: &str| hex::encode(Sha256::digest(text));
        let files: BTreeMap<_, _> = files.iter().copied().collect();
        let lines = files
            .iter()
            .map(|(path, text)| format!("{}  {path}\n", sha256(text)));
        Self {
            marker: marker.to_owned(),
            digest: format!("sha256:{}", sha256(&lines.collect::<String>())),
        }
    }
}

#[cfg(test)]
mod tests;
