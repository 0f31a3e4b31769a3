//! What stands between a rollout and its next step. The promoter takes that step when this list
//! is empty, so `status` can never disagree with it.

use super::{
    Config, Env,
    analysis::Doubt,
    rollout::{Phase, Rollout},
};
use crate::{Blocker, BlockerCode, Span};

pub(super) fn blocker(
    code: BlockerCode,
    message: impl Into<String>,
    remedy: Option<String>,
) -> Blocker {
    Blocker {
        code,
        message: message.into(),
        have: 0,
        need: 1,
        instances: Vec::new(),
        more: 0,
        remedy,
    }
}

impl Config {
    fn command(&self, verb: &str) -> Option<String> {
        Some(format!("quorate {verb} {}", self.name))
    }

    pub(super) fn blockers(&self, rollout: &Rollout, env: &Env) -> Vec<Blocker> {
        let frozen = self
            .ledger
            .frozen
            .iter()
            .map(|why| blocker(BlockerCode::Frozen, why, self.command("confirm")));
        let paused = rollout.pause.iter().map(|pause| {
            let code = if pause.after_breach {
                BlockerCode::Breached
            } else {
                BlockerCode::Paused
            };
            blocker(code, &pause.reason, self.command("resume"))
        });
        let mut blockers: Vec<_> = frozen.chain(paused).collect();
        match rollout.phase {
            Phase::Pending => {
                blockers.extend(self.lacks_instances(&rollout.plan).map(|(have, need)| {
                    let message = format!("{have} of the {need} instances needed have registered");
                    let remedy = Some(format!("quorate agent {} --help", self.name));
                    Blocker {
                        have,
                        need,
                        ..blocker(BlockerCode::TooFewInstances, message, remedy)
                    }
                }));
                blockers.extend(self.unmet_dependencies(rollout, env));
            }
            // The operator's word ends a manual stage; the pointer still waits for evidence.
            Phase::Stage { advanced: true, .. } if rollout.is_manual() => {}
            Phase::Stage { advanced, .. } => {
                let unready = self.unready(rollout, env);
                let is_ready = unready.is_empty();
                blockers.extend(unready);
                if rollout.is_manual() {
                    blockers.push(blocker(
                        BlockerCode::ManualStage,
                        "this stage is manual",
                        self.command("advance"),
                    ));
                } else if is_ready && !advanced {
                    blockers.extend(self.baking(rollout, env));
                }
            }
            Phase::Quorum => {
                let call = self.roll_call(rollout);
                blockers.extend(self.shortfalls(rollout, &call, true));
                if call.report.groups.is_empty() {
                    let message = "every member was retired";
                    blockers.push(blocker(
                        BlockerCode::TooFewInstances,
                        message,
                        self.command("abort"),
                    ));
                }
                blockers.extend(self.unmet_dependencies(rollout, env));
                let doubts = self
                    .doubts(rollout, env)
                    .into_iter()
                    .chain(self.sample_doubt(rollout));
                blockers.extend(doubts.map(|doubt| self.doubted(doubt)));
            }
            Phase::Guard { .. } => {
                blockers.extend(self.baking(rollout, env));
                if rollout.plan.guard > Span::ZERO {
                    blockers.extend(
                        self.doubts(rollout, env)
                            .into_iter()
                            .map(|doubt| self.doubted(doubt)),
                    );
                }
            }
        }
        blockers
    }

    /// What keeps a stage from baking or from ending, whatever the time.
    pub(super) fn unready(&self, rollout: &Rollout, env: &Env) -> Vec<Blocker> {
        let is_shadow = rollout.is_shadow();
        let mut blockers = self.shortfalls(rollout, &self.phase_call(rollout), !is_shadow);
        if !is_shadow {
            blockers.extend(
                self.doubts(rollout, env)
                    .into_iter()
                    .map(|doubt| self.doubted(doubt)),
            );
            if self.unconverted > 0 {
                let message = format!(
                    "{} in-place instances wait for their turn",
                    self.unconverted
                );
                blockers.push(blocker(BlockerCode::Converting, message, None));
            }
        }
        blockers
    }

    fn baking(&self, rollout: &Rollout, env: &Env) -> Option<Blocker> {
        let (what, whole, remedy) = match rollout.stage() {
            Some((_, stage)) => ("the stage bakes", stage.bake, self.command("advance")),
            None => ("budgets stay armed", rollout.plan.guard, None),
        };
        let left = rollout.remaining(env.now).unwrap_or(whole);
        let message = format!("{what} for another {}", left.whole_secs());
        (left > Span::ZERO).then(|| Blocker {
            have: (whole - left).duration().as_secs(),
            need: whole.whole_secs().duration().as_secs(),
            ..blocker(BlockerCode::Baking, message, remedy)
        })
    }

    fn unmet_dependencies(&self, rollout: &Rollout, env: &Env) -> Vec<Blocker> {
        let content = self.ledger.content(rollout.expected.generation);
        let mut blockers = Vec::new();
        for (config, need) in content.iter().flat_map(|content| &content.requires) {
            let have = env.pointers.get(config).copied().unwrap_or_default();
            if have < *need {
                let message = format!(
                    "it requires {config} at generation {need} or later, and {have} is active"
                );
                let remedy = Some(format!("quorate status {config}"));
                let unmet = blocker(BlockerCode::DependencyNotActive, message, remedy);
                blockers.push(Blocker {
                    have: have.get(),
                    need: need.get(),
                    ..unmet
                });
            }
        }
        blockers
    }

    fn doubted(
        &self,
        Doubt {
            code,
            message,
            have,
            need,
        }: Doubt,
    ) -> Blocker {
        let remedy = match code {
            BlockerCode::SampleTooSmall | BlockerCode::VerdictPending => {
                Some(format!("quorate waive {} --reason \"…\"", self.name))
            }
            _ => None,
        };
        Blocker {
            have,
            need,
            ..blocker(code, message, remedy)
        }
    }
}
