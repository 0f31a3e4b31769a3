//! The parent's side: starts the child, hands it files, and explains how it ended.

use std::{
    env,
    io::{self, BufReader, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use nix::sys::signal::Signal;
use quorate_policies::releases::{
    BundlePath, FileEntry, Listing,
    rules::{Violation, ViolationCode},
};

use crate::{
    CHILD_NAME, Checked,
    allowance::Allowance,
    messages::{FromChild, FromParent, receive, send},
};

/// How far a check has come, for the message if the child dies.
struct Progress {
    last_file: BundlePath,
    bytes_read: u64,
    of_host: Allowance,
}

pub fn check(
    listing: &Listing,
    rules_file: &FileEntry,
    read: impl FnMut(&FileEntry) -> io::Result<Vec<u8>>,
) -> io::Result<Checked> {
    let mut progress = Progress {
        last_file: rules_file.path.clone(),
        bytes_read: 0,
        of_host: Allowance::of_host()?,
    };
    let mut child = start()?;
    // The pipes are closed when this returns, which ends a child that is still waiting on them.
    let answer = progress.answer(&mut child, listing, read);
    let ending = child.wait();
    answer.or_else(|_| {
        let ending = ending?;
        let signal = ending.signal().and_then(|number| number.try_into().ok());
        match signal.and_then(|signal| progress.limit_behind(signal)) {
            Some(violation) => Ok(Err(violation.into())),
            None => Err(io::Error::other(format!("its process ended with {ending}"))),
        }
    })
}

fn start() -> io::Result<Child> {
    // This link leads to the running program even after its file was replaced for an upgrade.
    let running = Some(PathBuf::from("/proc/self/exe")).filter(|link| link.exists());
    Command::new(running.map_or_else(env::current_exe, Ok)?)
        .arg0(CHILD_NAME)
        // Otherwise mimalloc maps a writable gigabyte at start, which no later limit would cover.
        .env("MIMALLOC_ARENA_EAGER_COMMIT", "0")
        .env("MIMALLOC_ARENA_RESERVE", "32MiB")
        // A buffer that has been outgrown goes back to the kernel at once.
        .env("MIMALLOC_PURGE_DELAY", "0")
        .env_remove("RUST_BACKTRACE")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
}

impl Progress {
    fn allowance(&self) -> Allowance {
        self.of_host.after_reading(self.bytes_read)
    }

    /// Answers the child's requests for files until it sends its result.
    fn answer(
        &mut self,
        child: &mut Child,
        listing: &Listing,
        mut read: impl FnMut(&FileEntry) -> io::Result<Vec<u8>>,
    ) -> io::Result<Checked> {
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (mut to_child, from_child) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let mut from_child = BufReader::new(from_child);
        send(&mut to_child, listing)?;
        loop {
            let file = match receive(&mut from_child)? {
                FromChild::Read(file) => file,
                FromChild::Done(checked) => return Ok(*checked),
            };
            match read(&file) {
                Ok(content) => {
                    self.last_file = file.path;
                    self.bytes_read += content.len() as u64;
                    let (length, allowance) = (content.len(), self.allowance());
                    send(&mut to_child, &FromParent::Content { length, allowance })?;
                    to_child.write_all(&content)?;
                }
                Err(error) => send(&mut to_child, &FromParent::Unreadable(error.to_string()))?,
            }
        }
    }

    /// The refusal, if `signal` is one by which the kernel or the allocator enforces a limit.
    fn limit_behind(&self, signal: Signal) -> Option<Violation> {
        let Allowance { bytes, seconds } = self.allowance();
        let limit = match signal {
            Signal::SIGXCPU => format!("{seconds} s of processor time"),
            Signal::SIGABRT | Signal::SIGKILL | Signal::SIGSEGV => {
                let scarce = (bytes == self.of_host.bytes).then_some(" that this host can spare");
                format!("{} MiB of memory{}", bytes >> 20, scarce.unwrap_or(""))
            }
            _ => return None,
        };
        let message = format!(
            "checking it takes more than the {limit}: split the file, or simplify its schema"
        );
        let code = ViolationCode::TooCostly;
        Some(Violation::new(code, &self.last_file, message))
    }
}
