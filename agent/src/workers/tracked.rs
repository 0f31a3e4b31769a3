//! One process of the application, followed through `/proc` until it ends.

use std::{
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    process::ExitStatus,
    time::Duration,
};

use nix::libc;
use procfs::process::{Process, Stat, StatFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub struct TrackedProcess {
    pub stat: Stat,
    /// Whether its exit is reported. Helpers and start scripts are tracked only to find their
    /// children.
    pub is_worker: bool,
    /// Whether it is a worker that runs its parent's program, and so is no master itself.
    pub is_forked_worker: bool,
    /// How old it was when it was last seen alive.
    pub age: Duration,
    /// Lets the agent read the exit status of a process that is not its child.
    pidfd: Option<OwnedFd>,
}

pub enum Liveness {
    Running,
    /// It has ended. The exit status is present if Linux tells it.
    Ended(Option<ExitStatus>),
}

pub fn stat(pid: i32) -> Option<Stat> {
    Process::new(pid).ok()?.stat().ok()
}

impl TrackedProcess {
    pub fn new(stat: Stat) -> Self {
        Self {
            stat,
            is_worker: false,
            is_forked_worker: false,
            age: Duration::ZERO,
            pidfd: None,
        }
    }

    pub fn make_worker(&mut self) {
        let pid = Pid::from_raw(self.stat.pid);
        self.pidfd = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
        self.is_worker = true;
        self.is_forked_worker = self.runs_parents_program();
    }

    /// Whether it runs the same program as its parent, as the workers of a master do.
    pub fn runs_parents_program(&self) -> bool {
        let program = |pid| Process::new(pid).ok()?.exe().ok();
        self.stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0
            || program(self.stat.pid).is_some_and(|own| Some(own) == program(self.stat.ppid))
    }

    /// Reads the process's state again. `uptime` is the time since the host booted.
    pub fn refresh(&mut self, uptime: Duration) -> Liveness {
        match stat(self.stat.pid).filter(|now| now.starttime == self.stat.starttime) {
            None => Liveness::Ended(self.pidfd.as_ref().and_then(exit_status)),
            // Linux shows status 0 to a reader who may not see a zombie's real status. So the agent
            // waits until the process is reaped, and then asks the pidfd.
            Some(zombie) if zombie.state == 'Z' => match zombie.exit_code {
                Some(status @ 1..) => Liveness::Ended(Some(ExitStatus::from_raw(status))),
                _ => Liveness::Running,
            },
            Some(now) => {
                let started =
                    Duration::from_millis(now.starttime * 1000 / procfs::ticks_per_second());
                self.age = uptime.saturating_sub(started);
                self.stat = now;
                Liveness::Running
            }
        }
    }
}

/// Reads the status of a process that its parent has reaped. Linux keeps it from version 6.15 on.
#[expect(unsafe_code, reason = "no safe wrapper reads PIDFD_INFO_EXIT")]
fn exit_status(pidfd: &OwnedFd) -> Option<ExitStatus> {
    let wanted = u64::from(libc::PIDFD_INFO_EXIT);
    // SAFETY: `pidfd_info` holds only integers, so zeroes are valid. The request's number includes
    // the structure's size, and the kernel writes no more than that.
    let (result, info) = unsafe {
        let mut info: libc::pidfd_info = std::mem::zeroed();
        info.mask = wanted;
        let result = libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info);
        (result, info)
    };
    (result == 0 && info.mask & wanted != 0).then(|| ExitStatus::from_raw(info.exit_code))
}
