//! What the checker counts, and which counts fail a run.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

const EXAMPLES_KEPT: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Count {
    Requests,
    Served,
    Refused,
    Interrupted,
    PointerMoves,
    WrongDigest,
    DeadBoot,
    DuplicateIdentity,
    BelowThreshold,
    Rewritten,
    Mixed,
    ExecutedTwice,
    WronglyRepeated,
    Failed,
    Untraced,
    DigestHidden,
}

impl Count {
    const LABELS: [(Self, &str); 16] = [
        (Self::Requests, "requests"),
        (Self::Served, "  served"),
        (
            Self::Refused,
            "  refused by name, for a requirement that could not be met",
        ),
        (
            Self::Interrupted,
            "  lost to a process that the run killed, or to its bad release",
        ),
        (Self::PointerMoves, "pointer moves"),
        (
            Self::WrongDigest,
            "promotions on a wrong digest, validator or epoch",
        ),
        (Self::DeadBoot, "promotions on a dead boot"),
        (Self::DuplicateIdentity, "duplicate identities in a quorum"),
        (Self::BelowThreshold, "switches below a threshold"),
        (Self::Rewritten, "receipts changed, missing or out of line"),
        (Self::Mixed, "mixed requests"),
        (Self::ExecutedTwice, "POSTs executed twice"),
        (
            Self::WronglyRepeated,
            "second opinions on a POST or a pinned request",
        ),
        (Self::Failed, "failed requests"),
        (Self::Untraced, "answers not traced"),
        (Self::DigestHidden, "instance digests not visible"),
    ];

    fn is_violation(self) -> bool {
        self > Self::PointerMoves
    }
}

#[derive(Debug, Serialize)]
pub struct Tally {
    counts: BTreeMap<Count, u64>,
    /// The first few violations of each kind.
    pub examples: Vec<String>,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            counts: Count::LABELS.iter().map(|&(count, _)| (count, 0)).collect(),
            examples: Vec::new(),
        }
    }
}

impl Tally {
    pub fn get(&self, count: Count) -> u64 {
        self.counts[&count]
    }

    pub fn add(&mut self, count: Count) {
        *self.counts.entry(count).or_default() += 1;
    }

    pub fn violation(&mut self, count: Count, evidence: impl fmt::Debug) {
        self.add(count);
        if self.get(count) <= EXAMPLES_KEPT {
            self.examples.push(format!("{count:?}: {evidence:?}"));
        }
    }

    /// The kinds of violation that were seen.
    pub fn violations(&self) -> Vec<Count> {
        let counts = self.counts.keys().copied();
        counts
            .filter(|&count| count.is_violation() && self.get(count) > 0)
            .collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (count, label) in Count::LABELS {
            writeln!(f, "{:>10}  {label}", self.get(count))?;
        }
        self.examples
            .iter()
            .try_for_each(|example| writeln!(f, "\n{example}"))
    }
}
