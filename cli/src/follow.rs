//! Follows a rollout to its outcome, through any outage of the registry.

pub mod starts;

use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use quorate_api::{Client, ClientError};
use quorate_policies::{
    protocol::{Blocker, BlockerCode, RolloutState, RolloutStatus},
    values::{ConfigName, Generation, Span},
};

use crate::{
    exit::Exit,
    progress, terminal,
    view::{self, gist},
};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// How the wait ended, and the rollout as it was last seen.
pub struct Followed {
    pub exit: Exit,
    pub rollout: Option<RolloutStatus>,
    generation: Generation,
}

impl Followed {
    pub fn text(&self, config: &ConfigName) -> String {
        let mut blockers = self.rollout.iter().flat_map(|one| &one.blockers);
        let lacks_traffic = blockers.any(|one| one.code == BlockerCode::TooLittleTraffic);
        let outcome = match self.exit {
            Exit::Success => "is active on every live router",
            Exit::Aborted => "was aborted",
            Exit::Superseded => "was superseded",
            Exit::RolledBack => "was rolled back",
            Exit::TimedOut => "has not finished in time; its rollout goes on",
            Exit::PausedOnBreach if lacks_traffic => "is paused for lack of traffic",
            Exit::PausedOnBreach => "is paused after a breach",
            Exit::Failed | Exit::Differs => "failed",
        };
        let mut text = format!("generation {} {outcome}", self.generation);
        if let Some(rollout) = self.rollout.as_ref().filter(|_| self.exit != Exit::Success) {
            let verdict = &rollout.verdict;
            let reasons = rollout.reason.as_deref().zip(verdict.reason.as_deref());
            let is_cause = reasons.is_some_and(|(own, verdicts)| own.contains(verdicts));
            if is_cause && !verdict.findings.is_empty() {
                let lines = verdict.findings.iter().flat_map(view::finding_lines);
                text += ":";
                text.extend(lines.map(|line| format!("\n  {line}")));
            } else {
                text.extend(rollout.reason.iter().map(|why| format!(": {}", gist(why))));
            }
            let blockers = view::telling_blockers(rollout);
            text += &view::blockers(blockers);
            text += &view::Errors::of(blockers, &[]).whole(config);
        }
        text
    }
}

pub async fn follow(
    client: &Client,
    config: &ConfigName,
    generation: Generation,
    timeout: Option<Span>,
) -> Result<Followed> {
    let mut rollout = None;
    let mut ticker = Ticker {
        spinner: progress::spinner("waiting"),
        step: String::new(),
    };
    let watch = async {
        let mut pause = FIRST_PAUSE;
        loop {
            match look(client, config, generation).await {
                Ok((seen, Some(exit))) => {
                    rollout = Some(seen);
                    return Ok(exit);
                }
                Ok((seen, None)) => ticker.show_rollout(rollout.insert(seen)),
                Err(error) if error.is_transient() => {
                    ticker.show(
                        "the registry does not answer; still waiting".to_owned(),
                        gist(error),
                    );
                }
                Err(error) => return Err(error),
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 5 / 4);
        }
    };
    let limit = timeout.map_or(Duration::MAX, Span::duration);
    let watched = tokio::time::timeout(limit, watch).await;
    Ok(Followed {
        exit: watched.unwrap_or(Ok(Exit::TimedOut))?,
        rollout,
        generation,
    })
}

/// Fetches the rollout, and works out the exit code if it has ended.
async fn look(
    client: &Client,
    config: &ConfigName,
    generation: Generation,
) -> Result<(RolloutStatus, Option<Exit>), ClientError> {
    let status = client.status(config).await?;
    let rollout = match status.rollout.filter(|last| last.generation == generation) {
        Some(rollout) => rollout,
        None => client.rollout(config, generation).await?,
    };
    let active = status.active.map(|active| active.generation);
    let breached = |blocker: &Blocker| {
        matches!(
            blocker.code,
            BlockerCode::Breached | BlockerCode::TooLittleTraffic
        )
    };
    let exit = match rollout.state {
        state if state.has_ended() && active == Some(generation) => {
            status.routers_applied.then_some(Exit::Success)
        }
        // It completed, but the pointer has moved on since.
        RolloutState::Complete if active > Some(generation) => Some(Exit::Superseded),
        RolloutState::Complete | RolloutState::RolledBack => Some(Exit::RolledBack),
        RolloutState::Failed => Some(Exit::Failed),
        RolloutState::Aborted => Some(Exit::Aborted),
        RolloutState::Superseded => Some(Exit::Superseded),
        RolloutState::Paused if rollout.blockers.iter().any(breached) => Some(Exit::PausedOnBreach),
        _ => None,
    };
    Ok((rollout, exit))
}

/// Prints a line for each step of the rollout, which suits a CI log. On a terminal it also shows
/// live figures below them.
struct Ticker {
    spinner: ProgressBar,
    step: String,
}

impl Ticker {
    fn show_rollout(&mut self, rollout: &RolloutStatus) {
        let (mut step, blocker) = (view::phase(rollout), view::chief_blocker(rollout));
        if rollout.state.has_ended() {
            step += ", waiting for the routers";
        } else if view::has_weights(rollout) {
            step += &format!(", {} of traffic", rollout.effective_weight);
        }
        step.extend(blocker.map(|blocker| format!(", {}", view::label(blocker))));
        self.show(
            step,
            blocker
                .map(|blocker| gist(&blocker.message))
                .unwrap_or_default(),
        );
    }

    fn show(&mut self, step: String, detail: String) {
        if step != self.step {
            let aside = if detail.is_empty() {
                String::new()
            } else {
                format!(" ({detail})")
            };
            let line = format!("{:>4}s  {step}{aside}", self.spinner.elapsed().as_secs());
            self.spinner.suspend(|| terminal::note(line));
            self.step = step;
        }
        self.spinner.set_message(detail);
    }
}
