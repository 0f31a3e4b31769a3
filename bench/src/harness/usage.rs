//! What a running process has used, as the kernel counts it.

use std::{fs, time::Duration};

use super::Process;

/// The unit of CPU time in `/proc`.
const TICK: Duration = Duration::from_millis(10);

impl Process {
    /// User and system time of all its threads, without its children.
    pub fn cpu_time(&self) -> Duration {
        let stat = self.proc("stat");
        let (_, fields) = stat.rsplit_once(") ").expect("a name in brackets");
        let ticks = fields.split(' ').skip(11).take(2);
        ticks
            .map(|ticks| TICK * ticks.parse().expect("a number"))
            .sum()
    }

    /// The most memory that has been resident.
    pub fn peak_mib(&self) -> f64 {
        self.kib("VmHWM:") as f64 / 1024.0
    }

    pub fn resident_kib(&self) -> u64 {
        self.kib("VmRSS:")
    }

    fn kib(&self, label: &str) -> u64 {
        let status = self.proc("status");
        let line = status.lines().find_map(|line| line.strip_prefix(label));
        let size = line.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
        size.expect("a size in KiB")
    }

    fn proc(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.id())).expect("/proc")
    }
}
