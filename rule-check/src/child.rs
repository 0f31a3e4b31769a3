//! The child's side: runs one check under its limits, with files that it asks the parent for.

use std::io::{self, Read};

use nix::sys::resource::{Resource, setrlimit};
use quorate_policies::releases::{FileEntry, Listing, rules};

use crate::messages::{FromChild, FromParent, receive, send};

pub fn serve() -> io::Result<()> {
    prepare_to_be_killed()?;
    let (mut input, mut output) = (io::stdin().lock(), io::stdout().lock());
    let listing: Listing = receive(&mut input)?;
    // The rules file is read first, so limits apply before any rule does.
    let read = |file: &FileEntry| {
        send(&mut output, &FromChild::Read(file.clone()))?;
        match receive(&mut input)? {
            FromParent::Unreadable(why) => Err(io::Error::other(why)),
            FromParent::Content { length, allowance } => {
                let imposed = allowance.impose();
                let mut content = vec![0; length];
                input.read_exact(&mut content)?;
                imposed.map(|()| content)
            }
        }
    };
    let checked = rules::check(&listing, read);
    send(&mut output, &FromChild::Done(Box::new(checked)))
}

/// Reaching a limit ends this process by a signal. That is expected, so it leaves no core dump.
fn prepare_to_be_killed() -> io::Result<()> {
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    #[cfg(target_os = "linux")]
    {
        use nix::sys::{prctl, signal::Signal};
        // If the host runs out of memory all the same, the kernel should pick this process.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        prctl::set_dumpable(false)?;
        prctl::set_pdeathsig(Signal::SIGKILL)?;
    }
    Ok(())
}
