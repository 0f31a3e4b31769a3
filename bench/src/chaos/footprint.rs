//! Whether memory and file descriptors stay flat over a long run.

use std::{collections::BTreeMap, fmt, fs};

use serde::Serialize;

use crate::Process;

/// A process may grow by a quarter and then by this much, since allocators and connection pools
/// vary about that much.
const SLACK: Usage = Usage {
    resident_kib: 8 << 10,
    descriptors: 32,
};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Usage {
    pub resident_kib: u64,
    pub descriptors: u64,
}

/// Samples by process name, taken while no process restarts.
#[derive(Default)]
pub struct Samples(BTreeMap<String, Vec<Usage>>);

/// Medians of the first and the last third of one process's samples.
#[derive(Debug, Serialize)]
pub struct Footprint {
    process: String,
    early: Usage,
    late: Usage,
}

impl Samples {
    pub fn take(&mut self, process: &Process) {
        let folder = format!("/proc/{}", process.id());
        self.0
            .entry(process.name().to_owned())
            .or_default()
            .push(Usage {
                resident_kib: process.resident_kib(),
                descriptors: fs::read_dir(format!("{folder}/fd")).expect("/proc").count() as u64,
            });
    }

    pub fn footprints(self) -> Vec<Footprint> {
        let footprint = |(process, samples): (String, Vec<Usage>)| {
            let third = samples.len().div_ceil(3);
            Footprint {
                process,
                early: median(&samples[..third]),
                late: median(&samples[samples.len() - third..]),
            }
        };
        self.0.into_iter().map(footprint).collect()
    }
}

impl Footprint {
    pub fn is_flat(&self) -> bool {
        let within = |of: fn(&Usage) -> u64| of(&self.late) <= of(&self.early) * 5 / 4 + of(&SLACK);
        within(|usage| usage.resident_kib) && within(|usage| usage.descriptors)
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            process,
            early,
            late,
        } = self;
        let [from, to] = [early, late].map(|usage| usage.resident_kib as f64 / 1024.0);
        let verdict = if self.is_flat() { "flat" } else { "GROWING" };
        write!(
            f,
            "{process:<14}{from:>6.1} → {to:>5.1} MiB {:>5} → {:>3} descriptors  {verdict}",
            early.descriptors, late.descriptors
        )
    }
}

fn median(samples: &[Usage]) -> Usage {
    let middle = |of: fn(&Usage) -> u64| {
        let mut values: Vec<_> = samples.iter().map(of).collect();
        values.sort_unstable();
        values[values.len() / 2]
    };
    Usage {
        resident_kib: middle(|usage| usage.resident_kib),
        descriptors: middle(|usage| usage.descriptors),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_flat(usage: impl Fn(u64) -> (u64, u64)) -> bool {
        let samples = (0..30).map(usage).map(|(resident_kib, descriptors)| Usage {
            resident_kib,
            descriptors,
        });
        Samples([("router".into(), samples.collect())].into()).footprints()[0].is_flat()
    }

    #[test]
    fn a_steady_leak_shows_and_a_single_spike_does_not() {
        assert!(is_flat(|round| (
            if round == 29 { 900_000 } else { 30_000 },
            40
        )));
        assert!(!is_flat(|round| (30_000 + round * 2000, 40)));
        assert!(!is_flat(|round| (30_000, 40 + round * 3)));
    }
}
