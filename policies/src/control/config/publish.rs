//! Turns a publish into a release and its rollout, or into "no change".

use super::{
    Author, Config,
    blame::Blame,
    ledger::Content,
    members, planning, require_reason,
    rollout::{Rollout, Start},
    urgency,
};
use crate::{
    control::env::Env,
    protocol::{Actor, Refusal, RolloutState},
    releases::{Publish, PublishOutcome, Published, Release, ReleaseFormat, Terms},
    rollouts::Plan,
    values::{Digest, Generation},
};

/// What a publish would do.
pub(crate) struct Proposal {
    pub answer: Published,
    /// The plan of the rollout that it starts, if it starts one.
    start: Option<(Plan, Start)>,
    supersedes: bool,
}

impl Config {
    pub fn publish(
        &mut self,
        publish: &Publish,
        terms: Terms,
        actor: Actor,
        env: &Env,
    ) -> Result<Published, Refusal> {
        self.once(publish.operation.as_ref(), publish, |config| {
            let proposal = config.propose(publish, actor, env)?;
            let generation = proposal.answer.generation;
            if proposal.supersedes {
                let (blame, aside) = match config.has_breached(env.now) {
                    true => (Blame::Content, " after a breach"),
                    false => (Blame::Circumstances, ""),
                };
                let reason = format!("superseded{aside} by a publish of generation {generation}");
                let author = Author {
                    by: actor.name,
                    reason: Some(&reason),
                };
                config.cut_short(RolloutState::Superseded, blame, author, env);
            }
            if let Some((plan, start)) = proposal.start {
                let release = Release {
                    format: ReleaseFormat::V1,
                    config: config.name.clone(),
                    generation,
                    digest: start.content.digest,
                    files: publish.files.clone(),
                    terms,
                    signature: publish.signature.clone(),
                    requires: publish.requires.clone(),
                    stands_in_for: publish.stands_in_for.clone(),
                    predecessor: config.ledger.active(),
                    membership_epoch: config.ledger.membership_epoch.next(),
                    plan,
                    build_id: publish.build_id.clone(),
                    message: publish.message.clone(),
                    urgent: publish.urgent,
                    published_by: actor.name.to_owned(),
                    published_at: env.now,
                };
                config
                    .membership
                    .start(release, start, &mut config.ledger, env);
            }
            config.step(env);
            Ok(proposal.answer)
        })
    }

    /// Works out what a publish would do, and changes nothing.
    pub fn propose(&self, publish: &Publish, actor: Actor, env: &Env) -> Result<Proposal, Refusal> {
        self.check_not_frozen()?;
        self.check_publish(publish, env)?;
        if publish.urgent {
            require_reason(publish.message.as_deref(), "an urgent publish")?;
            self.check_may_be_urgent(actor)?;
        }
        let (ledger, plan) = (&self.ledger, self.plan_for(publish));
        planning::check(&plan, env)?;
        let content = Content {
            digest: publish.files.digest(),
            signature: publish.signature.clone(),
            requires: publish.requires.clone(),
            stands_in_for: publish.stands_in_for.clone(),
        };
        let has_content = |generation| ledger.content(generation) == Some(&content);
        let may_supersede = publish.supersede || publish.urgent;
        let twin = ledger
            .candidacy()
            .filter(|one| has_content(one.generation()));
        let unchanged = ledger.active().filter(|one| has_content(*one));
        let running = ledger.rollout.as_ref();
        let (outcome, generation, obstacle) = match (twin, unchanged) {
            (Some(twin), _) if self.runs_as_asked(twin, publish, &plan) => {
                (PublishOutcome::Attached, twin.generation(), None)
            }
            (Some(twin), _) if !may_supersede => {
                return Err(Refusal::WrongState(format!(
                    "generation {} is rolling out this content under another plan or --may-change: pass --supersede to start again under yours",
                    twin.generation()
                )));
            }
            // A guard that is still running could roll the emergency back.
            (None, Some(active)) if publish.urgent => (PublishOutcome::NoChange, active, running),
            // "No change" would mislead while another candidate is on its way to replace it.
            (None, Some(active)) => (PublishOutcome::NoChange, active, ledger.candidacy()),
            _ => (PublishOutcome::Started, ledger.latest.next(), running),
        };
        match obstacle {
            Some(_) if publish.urgent => {}
            Some(running) if !may_supersede => {
                return Err(Refusal::RolloutRunning(running.generation()));
            }
            Some(running) if running.is_promoted() => {
                self.check_may_skip(actor, "cut a guard short")?
            }
            _ => {}
        }
        let mut answer = Published {
            outcome,
            generation,
            digest: content.digest,
            stages: Vec::new(),
            estimate: None,
            notes: Vec::new(),
        };
        let mut start = None;
        if outcome == PublishOutcome::Started {
            if !publish.allow_revoked
                && let Some(revoked) = self.revoked_as(content.digest, &plan)
            {
                return Err(Refusal::RevokedContent(revoked));
            }
            start = Some(self.prepare(publish, plan, content, &mut answer, env)?);
        }
        if let Some(running) = obstacle.map(Rollout::generation) {
            let note = format!("This ends the rollout of generation {running}.");
            answer.notes.push(note);
        }
        Ok(Proposal {
            answer,
            start,
            supersedes: obstacle.is_some(),
        })
    }

    /// The publish's own plan, or else the default one, the least one or the built-in one.
    fn plan_for(&self, publish: &Publish) -> Plan {
        let stated = publish.plan.as_ref().or(self.ledger.default_plan.as_ref());
        // The least plan's changes are a limit, and not something that every release declares.
        let least = || {
            Some(Plan {
                may_change: Vec::new(),
                ..self.least_plan()?.clone()
            })
        };
        let mut plan = stated.cloned().or_else(least).unwrap_or_default();
        plan.may_change.extend(publish.may_change.iter().cloned());
        if publish.urgent {
            urgency::plan_from(plan)
        } else {
            plan
        }
    }

    /// Whether `rollout` already does all that `publish` asks for, whose plan is `plan`.
    fn runs_as_asked(&self, rollout: &Rollout, publish: &Publish, plan: &Plan) -> bool {
        let running = rollout.plan();
        if publish.urgent {
            return rollout.is_urgent();
        } else if publish.plan.is_none() {
            let mut declared = publish.may_change.iter();
            return declared.all(|one| running.may_change.contains(one));
        }
        let mut plan = plan.clone();
        if rollout.has_default_stages() {
            // The fleet may have changed since the default stages were written out for it.
            plan.stage.get_or_insert_with(|| running.stages().to_vec());
        }
        self.write_out(plan, &self.membership) == *running
    }

    /// Works out the rollout that `publish` starts, and tells of it in `answer`.
    fn prepare(
        &self,
        publish: &Publish,
        plan: Plan,
        content: Content,
        answer: &mut Published,
        env: &Env,
    ) -> Result<(Plan, Start), Refusal> {
        let has_default_stages = plan.stage.is_none();
        let membership = members::gather(&plan, &self.roster, &self.ledger);
        let plan = self.fit(plan, &membership)?;
        if !publish.urgent {
            self.check_not_locked()?;
            self.check_least_plan(&plan, &membership)?;
        }
        let policy = self.ledger.policy.as_ref();
        let needs_approval = policy.is_some_and(|policy| policy.approval) && !publish.urgent;
        answer.stages = self.preview(&plan, &membership);
        answer.notes = self.notes(&membership, &answer.stages, env);
        let (estimate, note) = self.forecast(&plan, &membership, &answer.stages, env);
        answer.estimate = estimate;
        answer.notes.extend(note);
        if publish.urgent {
            answer.notes.push("It is urgent: all traffic goes to it as instances load it, and only the pointer waits for quorum.".to_owned());
        } else if needs_approval {
            answer.notes.push(format!(
                "It starts once another token has approved it: see `quorate approve {}`.",
                self.name
            ));
        }
        let start = Start {
            content,
            membership,
            has_default_stages,
            needs_approval,
            remarks: self.remarks(publish, &plan),
        };
        Ok((plan, start))
    }

    /// Says for the audit log where a publish departs from the config's usual way.
    fn remarks(&self, publish: &Publish, plan: &Plan) -> String {
        let (ledger, mut text) = (&self.ledger, String::new());
        if publish.urgent {
            text += " urgently";
            text.extend(ledger.policy.is_some().then_some(", past the policy"));
        }
        text.extend(ledger.lock.is_some().then_some(", past the lock"));
        if !publish.urgent && publish.plan.is_some() && publish.plan != ledger.default_plan {
            let (stages, guard) = (plan.stages().len(), plan.guard);
            text += &format!(" under its own plan (stages: {stages}, guard: {guard})");
        }
        if publish.allow_revoked {
            text += ", allowing revoked content";
        }
        for change in &plan.may_change {
            text += &format!(", declaring '{change}'");
        }
        text
    }

    fn check_publish(&self, publish: &Publish, env: &Env) -> Result<(), Refusal> {
        let actual = self.ledger.active().unwrap_or_default();
        super::check_generation(publish.expect_active, actual)?;
        if publish.files.files().is_empty() && !publish.allow_empty {
            return Err(Refusal::EmptyBundle);
        }
        for text in [&publish.build_id, &publish.message, &publish.signature] {
            super::check_length(text.as_deref())?;
        }
        let published = 1..=self.ledger.latest.get();
        let mut elders = publish.stands_in_for.iter();
        if let Some(generation) = elders.find(|elder| !published.contains(&elder.get())) {
            return Err(Refusal::Invalid(format!(
                "it cannot stand in for generation {generation}, which was never published"
            )));
        }
        for config in publish.requires.keys() {
            if *config == self.name {
                return Err(Refusal::Invalid(format!("{config} cannot require itself")));
            } else if !env.pointers.contains_key(config) {
                return Err(Refusal::UnknownConfig(config.clone()));
            }
        }
        Ok(())
    }

    /// The generation as which this content was revoked, unless the content is active all the same
    /// or `plan` declares the change that it failed for.
    fn revoked_as(&self, digest: Digest, plan: &Plan) -> Option<Generation> {
        let ledger = &self.ledger;
        let mut revoked = ledger.revoked.iter();
        let (generation, _) = revoked.rfind(|(_, content)| **content == Some(digest))?;
        let is_declared = |cause| plan.may_change.iter().any(|one| one.covers(cause));
        let is_intended = ledger.revoked_for.get(generation).is_some_and(is_declared);
        let is_active = ledger.active.iter().any(|active| active.digest == digest);
        (!is_active && !is_intended).then_some(*generation)
    }
}
