//! Checks a bundle's rules in a child process, under limits on memory and time.
//!
//! A schema of a few kilobytes can take exponential time and memory, and a Rust process cannot
//! survive a failed allocation. So the program starts itself again for each check. If that child
//! reaches a limit, the bundle is refused and nothing else is harmed.

mod allowance;
mod child;
mod free_memory;
mod messages;
mod parent;

use std::{
    io,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use parking_lot::Mutex;
use quorate_policies::releases::{
    FileEntry, Listing, Terms,
    rules::{self, Violations},
};

/// The child is started under this name, which is how it knows its job.
const CHILD_NAME: &str = "quorate-rule-check";
/// Deeply nested schemas need more than the 2 MiB of an ordinary thread.
const STACK_BYTES: usize = 16 << 20;

static CAN_BE_CHILD: AtomicBool = AtomicBool::new(false);

/// What a bundle's rules ask of instances, or all that is wrong with the bundle.
pub type Checked = Result<Terms, Violations>;

/// Makes this program check the rules of each bundle in a child process, so that a bundle which
/// needs too much memory or time is rejected and the program lives on.
///
/// Call it first in `main`. The child is this same program, started again. In the child, the call
/// runs the check and exits, so nothing after it runs there.
pub fn isolate_rule_checks() {
    let name = std::env::args_os().next();
    if name.is_some_and(|name| name == CHILD_NAME) {
        let served = on_large_stack(child::serve);
        std::process::exit(i32::from(!matches!(served, Ok(Ok(())))));
    }
    CAN_BE_CHILD.store(true, Ordering::Relaxed);
}

/// Checks a bundle whose files `read` returns, and blocks until that is done. In a program that has
/// not called [`isolate_rule_checks`], the check runs in this process, without limits.
///
/// The outer error means that the check could not run, which says nothing about the bundle.
pub fn check(
    listing: &Listing,
    read: impl FnMut(&FileEntry) -> io::Result<Vec<u8>> + Send,
) -> io::Result<Checked> {
    /// Each child may take most of the free memory, so only one runs at a time.
    static TURN: Mutex<()> = Mutex::new(());

    let Some(rules_file) = rules::file_in(listing) else {
        return Ok(Ok(Terms::default()));
    };
    let checked = if CAN_BE_CHILD.load(Ordering::Relaxed) {
        let _turn = TURN.lock();
        parent::check(listing, rules_file, read)
    } else {
        on_large_stack(|| rules::check(listing, read))
    };
    checked.map_err(|error| io::Error::other(format!("cannot check the bundle's rules: {error}")))
}

fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        let outcome = builder.spawn_scoped(scope, work)?.join();
        outcome.map_err(|_| io::Error::other("the check panicked"))
    })
}
