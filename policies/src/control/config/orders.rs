//! Carries out what operators and controllers ask of a config.

use super::{
    Answer, Author, Config,
    blame::Blame,
    ledger::Target,
    planning,
    rollout::{Phase, Rollout},
};
use crate::{
    control::env::Env,
    protocol::{
        Action, Actor, Blocker, BlockerCode, Done, EventKind, Order, Refusal, RolloutState,
    },
    rollouts::{Plan, Preview, Stage},
    values::{Digest, Generation, Span, Weight},
};

const LONGEST_PREVIEW: Span = Span::from_secs(7 * 86_400);

fn wrong_state<T>(message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::WrongState(message.into()))
}

impl Config {
    pub fn order(&mut self, order: &Order, actor: Actor, env: &Env) -> Result<Done, Refusal> {
        super::check_length(order.reason.as_deref())?;
        self.once(order.operation.as_ref(), order, |config| {
            config.check_expectations(order)?;
            config.check_permitted(&order.action, actor)?;
            let receipts = config.ledger.receipts;
            let author = Author {
                by: actor.name,
                reason: order.reason.as_deref(),
            };
            let message = config.carry_out(&order.action, actor, author, env)?;
            let receipt = (config.ledger.receipts > receipts).then_some(config.ledger.receipts);
            let mut warnings = config.slow_rollback_warnings(&order.action);
            if let Some(why) = &config.ledger.frozen {
                warnings.push(format!(
                    "{} was frozen ({why}); its fleet follows this store again",
                    config.name
                ));
                config.unfreeze(author, "unfroze the config to carry out the order", env);
            }
            config.step(env);
            Ok(Done {
                message,
                receipt,
                warnings,
            })
        })
    }

    /// Warns of the instances that do not roll back at once.
    fn slow_rollback_warnings(&self, action: &Action) -> Vec<String> {
        if !matches!(action, Action::Rollback { .. }) {
            return Vec::new();
        }
        let has_in_place = self.roster.in_place().any(|(_, one)| one.is_live());
        let in_place = has_in_place.then_some("in-place instances go back in batches");
        let stopped = (self.starts().pending > 0)
            .then_some("instances that had stopped the old generation start it again");
        let warning = |delay| {
            format!(
                "{delay}, and run the revoked generation until then: see `quorate instances {}`",
                self.name
            )
        };
        in_place.into_iter().chain(stopped).map(warning).collect()
    }

    fn check_expectations(&self, order: &Order) -> Result<(), Refusal> {
        // A freeze must never keep an operator from taking traffic off a bad generation.
        match order.action {
            Action::Confirm { .. } | Action::Rollback { .. } => {}
            Action::Abort if self.ledger.candidate().is_some() => {}
            _ => self.check_not_frozen()?,
        }
        let actual = self.ledger.candidate().or(self.ledger.active());
        super::check_generation(order.expect_generation, actual.unwrap_or_default())?;
        // A controller may repeat a weight call. The first call raised the revision, and that must
        // not make the second fail.
        let requested = self.ledger.candidacy().map(|rollout| rollout.requested());
        let is_repeat =
            matches!(order.action, Action::Weight { weight, .. } if Some(weight) == requested);
        let actual = self.ledger.revision;
        match order.expect_revision {
            Some(expected) if expected != actual && !is_repeat => {
                Err(Refusal::OtherRevision { expected, actual })
            }
            _ => Ok(()),
        }
    }

    /// Refuses an order that would push a rollout past a lock or the least plan.
    fn check_permitted(&self, action: &Action, actor: Actor) -> Result<(), Refusal> {
        let Some(rollout) = &self.ledger.rollout else {
            return Ok(());
        };
        let pushes_on = match action {
            Action::Weight { weight, .. } => *weight > rollout.requested(),
            action => *action == Action::Advance,
        };
        if pushes_on && self.holding_lock().is_some() {
            self.check_not_locked()?;
        }
        let is_below = |stage: &Stage| !stage.manual && rollout.requested() < stage.weight;
        match action {
            Action::Resume if rollout.stage().is_some_and(is_below) => {
                self.check_may_skip(actor, "resume a stage below its weight")
            }
            Action::Waive => self.check_may_skip(actor, "waive the verdict"),
            Action::Advance if rollout.stage().is_some() && !rollout.is_manual() => {
                self.check_may_skip(actor, "cut a bake short")
            }
            _ => Ok(()),
        }
    }

    /// Carries out one action, and returns a sentence that says what happened.
    fn carry_out(&mut self, action: &Action, actor: Actor, author: Author, env: &Env) -> Answer {
        let running = self.ledger.rollout_mut().ok_or(Refusal::NoRollout);
        match action {
            Action::Weight {
                weight,
                expires_after,
            } => self.set_weight(*weight, *expires_after, author, env),
            Action::Advance => self.advance(author, env),
            Action::Pause => {
                if running?.paused().is_none() {
                    self.pause(author, BlockerCode::Paused, env);
                }
                Ok("the rollout is paused".to_owned())
            }
            Action::Resume => {
                if running?.paused().is_some() {
                    self.resume(author, env);
                }
                Ok("the rollout is running".to_owned())
            }
            Action::Abort => {
                let has_breached = self.has_breached(env.now);
                let rollout = self.unpromoted("abort")?;
                let generation = rollout.generation();
                let blame = match rollout.is_late(env.now) && !has_breached {
                    true => Blame::Circumstances,
                    false => Blame::for_withdrawing(rollout.is_urgent()),
                };
                self.end(RolloutState::Aborted, blame, author, env);
                Ok(match blame {
                    Blame::Content => format!("aborted and revoked generation {generation}"),
                    Blame::Circumstances => format!(
                        "aborted generation {generation}; its content may be published again"
                    ),
                })
            }
            Action::Rollback { to } => {
                let to = self.rollback_target(*to)?;
                self.roll_back(to, author, env);
                Ok(format!("generation {} is active again", to.generation))
            }
            Action::Waive => {
                running?.waive();
                let message = "waived the minimum sample";
                Ok(self.ledger.log(EventKind::Waived, author, message, env))
            }
            Action::Retire(retiree) => self.retire(retiree, author, env),
            Action::DefaultPlan(plan) => self.set_default_plan(plan.as_deref(), author, env),
            Action::Confirm { to } => self.confirm(*to, author, env),
            Action::Policy(policy) => self.set_policy(policy.as_deref(), author, env),
            Action::Approve { generation } => self.approve(*generation, actor, author, env),
            Action::Lock { until } => self.lock(*until, author, env),
            Action::Unlock => Ok(self.unlock(author, env)),
            Action::Preview {
                hash,
                expires_after,
            } => self.add_preview(*hash, *expires_after, author, env),
            Action::Delete => self.delete(author, env),
        }
    }

    fn add_preview(&mut self, hash: Digest, lasts: Span, author: Author, env: &Env) -> Answer {
        if lasts == Span::ZERO || lasts > LONGEST_PREVIEW {
            let fault = "a preview must last from 1ms to 7days";
            return Err(Refusal::Invalid(fault.to_owned()));
        }
        let rollout = self.unpromoted("preview it")?;
        let (generation, until) = (rollout.generation(), env.now + lasts);
        if rollout.is_shadow() {
            return wrong_state(format!(
                "no instance runs generation {generation} yet: see `quorate status`"
            ));
        }
        rollout.add_preview(Preview { hash, until }, env.now)?;
        let message =
            format!("created a preview of generation {generation} that lasts until {until}");
        Ok(self
            .ledger
            .log(EventKind::PreviewCreated, author, &message, env))
    }

    fn set_default_plan(&mut self, plan: Option<&Plan>, author: Author, env: &Env) -> Answer {
        plan.map_or(Ok(()), |plan| planning::check(plan, env))?;
        self.ledger.set_default_plan(plan.cloned());
        let message = match plan {
            Some(_) => "set the default plan",
            None => "cleared the default plan",
        };
        Ok(self
            .ledger
            .log(EventKind::DefaultPlanSet, author, message, env))
    }

    fn unpromoted(&mut self, verb: &str) -> Result<&mut Rollout, Refusal> {
        match self.ledger.rollout_mut() {
            None => Err(Refusal::NoRollout),
            Some(rollout) if rollout.is_promoted() => wrong_state(format!(
                "it is too late to {verb}: generation {} is active; `quorate rollback {}` takes it back",
                rollout.generation(),
                self.name
            )),
            Some(rollout) => Ok(rollout),
        }
    }

    fn set_weight(
        &mut self,
        weight: Weight,
        expires_after: Option<Span>,
        author: Author,
        env: &Env,
    ) -> Answer {
        if weight == Weight::ZERO && self.ledger.candidacy().is_none() {
            // Canary controllers set the weight to 0 at the end of every run, also after a
            // promotion.
            return Ok("there is no candidate, so it has no weight".to_owned());
        }
        let is_first = self.ledger.active.is_none();
        let rollout = self.unpromoted("set a weight")?;
        let is_paused = rollout.paused().is_some();
        if rollout.is_urgent() {
            return wrong_state("an urgent release takes all traffic: abort it to take that back");
        } else if is_first || rollout.is_shadow() {
            return wrong_state("the candidate cannot take traffic yet: see `quorate status`");
        } else if is_paused && weight > rollout.requested() {
            return wrong_state("the rollout is paused: resume it before you raise its weight");
        } else if !is_paused && !rollout.is_manual() && *rollout.phase() != Phase::Quorum {
            return wrong_state(
                "this stage sets its own weight: pause to lower it, or publish with a manual stage",
            );
        }
        let is_repeat = rollout.requested() == weight;
        rollout.request(weight, expires_after, env.now);
        let message = format!("requested a weight of {weight}");
        if !is_repeat {
            self.ledger.log(EventKind::WeightSet, author, &message, env);
        }
        Ok(message)
    }

    fn advance(&mut self, author: Author, env: &Env) -> Answer {
        let rollout = self.unpromoted("advance")?;
        if rollout.paused().is_some() {
            return wrong_state("the rollout is paused: resume it first");
        } else if rollout.awaits_approval() {
            return wrong_state("the rollout awaits approval: see `quorate approve`");
        }
        let Some(index) = rollout.advance() else {
            let fault = "the rollout waits for evidence and not in a stage: see `quorate status`";
            return wrong_state(fault);
        };
        let (number, rollout) = (index + 1, self.ledger.rollout.as_ref());
        let blockers = rollout.map_or_default(|one| self.phase_blockers(one, env));
        let message = match blockers.first() {
            Some(Blocker { message, .. }) => {
                format!("stage {number} will skip its bake, but has not ended: {message}")
            }
            None => format!("advanced past stage {number}"),
        };
        Ok(self.ledger.log(EventKind::Advanced, author, &message, env))
    }

    pub(super) fn rollback_target(&self, to: Option<Generation>) -> Result<Target, Refusal> {
        let (ledger, name) = (&self.ledger, &self.name);
        if let Some(candidate) = ledger.candidate() {
            return wrong_state(format!(
                "generation {candidate} is still rolling out: use `quorate abort {name}`"
            ));
        }
        match (to, ledger.predecessor()) {
            (Some(to), _) if Some(to) == ledger.active() => {
                wrong_state(format!("generation {to} is already active"))
            }
            (Some(to), _) => self.way_back_to(to),
            (None, None) => {
                wrong_state("no earlier generation is retained: publish the content that you want")
            }
            (None, Some(further)) if ledger.rolled_back => wrong_state(format!(
                "{name} was already rolled back: to go further, run `quorate rollback {name} --to {}`",
                further.generation
            )),
            (None, Some(predecessor)) => Ok(predecessor),
        }
    }

    pub(super) fn way_back_to(&self, to: Generation) -> Result<Target, Refusal> {
        self.ledger.way_back_to(to).ok_or_else(|| Refusal::WrongState(format!(
            "generation {to} was never active, is revoked or is no longer retained: publish its content anew"
        )))
    }
}
