//! Follows a rollback until the instances that had stopped the old generation run it again.

use anyhow::Result;
use quorate_api::Client;
use quorate_policies::{
    protocol::{Starts, Status},
    values::{ConfigName, Span},
};

use super::{FIRST_PAUSE, LONGEST_PAUSE};
use crate::{
    exit::Exit,
    terminal,
    view::{Errors, count, or_dash},
};

/// Returns at once if no instance has anything to start. All that it prints goes to stderr.
pub async fn wait(client: &Client, config: &ConfigName, limit: Span) -> Result<Exit> {
    let Ok(status) = tokio::time::timeout(limit.duration(), settled(client, config)).await else {
        terminal::note(format!(
            "error: not every instance was seen to start the generation within {limit}; the \
             rollback goes on: see `quorate status {config}`"
        ));
        return Ok(Exit::TimedOut);
    };
    let status = status?;
    if status.silent > 0 {
        terminal::note(format!(
            "warning: the rollback has not reached {}, where the revoked generation may still run: \
             see `quorate instances {config}`",
            count(status.silent, "silent instance"),
        ));
    }
    let Starts {
        failed, failures, ..
    } = &status.starts;
    if *failed == 0 {
        return Ok(Exit::Success);
    }
    terminal::note(format!(
        "error: generation {} cannot start on {}, where the revoked generation still runs; the \
         agent keeps trying{}",
        active(&status),
        count(*failed, "instance"),
        Errors::of(&[], failures).whole(config),
    ));
    Ok(Exit::Failed)
}

/// Returns the status once each instance has started the active generation or has given up.
async fn settled(client: &Client, config: &ConfigName) -> Result<Status> {
    let (mut pause, mut has_waited) = (FIRST_PAUSE, false);
    loop {
        match client.status(config).await {
            Ok(status) if status.starts.pending == 0 => {
                // Until routers have heard of the starts, the revoked generation gets requests.
                if !has_waited || status.starts.is_weighed && status.routers_applied {
                    return Ok(status);
                }
            }
            Ok(status) if !has_waited => {
                has_waited = true;
                let (instances, active) =
                    (count(status.starts.pending, "instance"), active(&status));
                terminal::note(format!(
                    "waiting for {instances} to start generation {active}"
                ));
            }
            Err(error) if !error.is_transient() => return Err(error.into()),
            _ => {}
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 5 / 4);
    }
}

fn active(status: &Status) -> String {
    or_dash(status.active.as_ref().map(|active| active.generation))
}
