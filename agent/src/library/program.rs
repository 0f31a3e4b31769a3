//! Keeps the program running through all of its generations, and notices its exits.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use quorate_sdk::{Exit, Fault, Stage};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    Library,
    holdings::{Holdings, Mishap},
};
use crate::{
    Program,
    exec::process_tree::{ProcessTree, not_started},
    workers::WorkerMonitor,
};

/// Gives the update machine time to withdraw the generation that an exit was blamed on.
const RESTART_PAUSE: Duration = Duration::from_millis(100);

/// Runs the program whenever there is a generation for it, until `stop`.
pub async fn supervise(library: Library, socket: PathBuf, stop: CancellationToken) {
    let Program::Started {
        program, arguments, ..
    } = &library.settings.program
    else {
        stop.run_until_cancelled(watch_sidecar(&library.holdings))
            .await;
        return;
    };
    let mut wanted = library.holdings.wanted.subscribe();
    loop {
        let has_work = async { drop(wanted.wait_for(|all| !all.snapshots.is_empty()).await) };
        if stop.run_until_cancelled(has_work).await.is_none() {
            return;
        }
        let fault = match start(&library, program, arguments, &socket) {
            Ok(tree) => watch(&library, tree, &stop).await,
            Err(error) => Some(not_started(program, error)),
        };
        let Some(fault) = fault else { return };
        library.holdings.blame(Mishap::Failed(fault));
        sleep(RESTART_PAUSE).await;
    }
}

/// Follows one run of the program. Returns why it ended, unless that was for `stop`.
async fn watch(
    library: &Library,
    mut tree: ProcessTree,
    stop: &CancellationToken,
) -> Option<Fault> {
    let (holdings, supervisor) = (&library.holdings, tree.supervisor());
    let connections = holdings.connections.load(Relaxed);
    let ended = tokio::select! {
        ended = tree.end() => ended,
        never = watch_workers(library, supervisor) => never,
        () = stop.cancelled() => {
            tree.stop(library.app.command_timeout).await;
            return None;
        }
    };
    Some(match ended {
        Err(not_started) => not_started,
        // No generation is the cause, so this does not count as an exit of one.
        Ok(ended) if holdings.connections.load(Relaxed) == connections => {
            let ended = format!("before it opened a config, {ended}");
            Fault::new(
                Stage::Apply,
                "no_library",
                tree.kill_and_explain(&ended).await,
            )
        }
        Ok(ended) => {
            let cause = tree.cause_of_exit(&ended);
            let with_stderr = tree.kill_and_explain(&ended).await;
            holdings.blame(Mishap::Exited(Exit::Crash, cause));
            Fault::new(Stage::Health, "app_exited", with_stderr)
        }
    })
}

fn start(
    library: &Library,
    program: &OsString,
    arguments: &[OsString],
    socket: &Path,
) -> std::io::Result<ProcessTree> {
    let port = library.port.address().port.to_string();
    let mut variables: Vec<_> = library.app.identity_variables().collect();
    variables.push(("PORT".to_owned(), port.into()));
    variables.push(("QUORATE_SOCKET".to_owned(), socket.into()));

    let holdings = library.holdings.clone();
    let redact = move |text: &str| holdings.redact(text);
    let command = |path: &str| library.app.command(path);
    ProcessTree::start(command, program, arguments, &variables, redact)
}

async fn watch_workers<Never>(library: &Library, supervisor: Option<i32>) -> Never {
    let address = library.address.as_ref();
    // The monitor takes the processes that start with it for workers, so it waits for the first.
    let mut processes = library.holdings.processes.subscribe();
    drop(processes.wait_for(|all| !all.is_empty()).await);
    let workers = Arc::new(Mutex::new(WorkerMonitor::new(supervisor, address)));
    loop {
        let workers = workers.clone();
        let exits = tokio::task::spawn_blocking(move || workers.lock().collect_exits()).await;
        for (exit, cause) in exits.into_iter().flatten() {
            library.holdings.blame(Mishap::Exited(exit, cause));
        }
        sleep(library.app.health_interval).await;
    }
}

/// A sidecar may be unable to see the program's processes, so it goes by their connections. It
/// cannot tell a crash from a restart on purpose.
async fn watch_sidecar(holdings: &Holdings) {
    let mut processes = holdings.processes.subscribe();
    loop {
        drop(processes.wait_for(|all| !all.is_empty()).await);
        drop(processes.wait_for(|all| all.is_empty()).await);
        let cause = "the application's last process has ended".to_owned();
        holdings.blame(Mishap::Exited(Exit::Unexplained, cause));
    }
}
