//! What a running process has used, as the kernel counts it.

use std::{fs, time::Duration};

use nix::{time::clock_getcpuclockid, unistd::Pid};

use super::Process;

impl Process {
    /// User and system time of all its threads, without its children.
    pub fn cpu_time(&self) -> Duration {
        cpu_time(self.id())
    }

    pub fn cpu_time_with_workers(&self) -> Duration {
        self.with_workers().map(cpu_time).sum()
    }

    /// Its own id and those of its children that run the same program.
    pub fn with_workers(&self) -> impl Iterator<Item = u32> {
        let program = |pid: &u32| fs::read_link(format!("/proc/{pid}/exe")).ok();
        let children = self.proc(&format!("task/{}/children", self.id()));
        let children = children.split_whitespace().flat_map(str::parse);
        let mut pids: Vec<u32> = children.chain([self.id()]).collect();
        pids.retain(|pid| program(pid) == program(&self.id()));
        pids.into_iter()
    }

    /// The most memory that has been resident.
    pub fn peak_mib(&self) -> f64 {
        self.kib("VmHWM:") as f64 / 1024.0
    }

    /// The memory of its descendants other than quorate's own, with shared pages split among those
    /// that share them.
    pub fn application_mib(&self) -> f64 {
        let (mut parents, mut kib) = (vec![self.id().to_string()], 0.0);
        while let Some(pid) = parents.pop() {
            let read =
                |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
            for thread in fs::read_dir(format!("/proc/{pid}/task"))
                .into_iter()
                .flatten()
                .flatten()
            {
                let children = read(&format!("task/{}/children", thread.file_name().display()));
                parents.extend(children.split_whitespace().map(str::to_owned));
            }
            let memory = read("smaps_rollup");
            let size = memory
                .split_whitespace()
                .skip_while(|word| *word != "Pss:")
                .nth(1);
            let size = size.filter(|_| !read("comm").starts_with("quorate"));
            kib += size.map_or(0.0, |size| size.parse().expect("a size in KiB"));
        }
        kib / 1024.0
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

fn cpu_time(pid: u32) -> Duration {
    let clock = clock_getcpuclockid(Pid::from_raw(pid.cast_signed()));
    clock
        .and_then(|clock| clock.now())
        .expect("the process exists")
        .into()
}
