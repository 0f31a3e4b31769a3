//! Turns a publish into a release and its rollout, or into "no change".

use super::{Author, Config, ledger::Content, members, planning};
use crate::{
    control::env::Env,
    protocol::{Refusal, RolloutState},
    releases::{Publish, PublishOutcome, Published, Release, ReleaseFormat, Terms},
    rollouts::{Membership, Plan},
};

/// What a publish would do.
struct Proposal {
    answer: Published,
    content: Content,
    /// The plan and the membership of the rollout that it starts, if it starts one.
    start: Option<(Plan, Membership)>,
    supersedes: bool,
}

impl Config {
    pub fn dry_run(&self, publish: &Publish, env: &Env) -> Result<Published, Refusal> {
        self.propose(publish, env).map(|proposal| proposal.answer)
    }

    pub fn publish(
        &mut self,
        publish: &Publish,
        terms: Terms,
        by: &str,
        env: &Env,
    ) -> Result<Published, Refusal> {
        self.once(publish.operation.as_ref(), publish, |config| {
            let Proposal {
                answer,
                content,
                start,
                supersedes,
            } = config.propose(publish, env)?;
            if supersedes {
                let reason = format!(
                    "superseded by a publish of generation {}",
                    answer.generation
                );
                let author = Author {
                    by,
                    reason: Some(&reason),
                };
                config.cut_short(RolloutState::Superseded, author, env);
            }
            if let Some((plan, membership)) = start {
                let release = Release {
                    format: ReleaseFormat::V1,
                    config: config.name.clone(),
                    generation: answer.generation,
                    digest: answer.digest,
                    files: publish.files.clone(),
                    terms,
                    signature: content.signature.clone(),
                    requires: content.requires.clone(),
                    stands_in_for: content.stands_in_for.clone(),
                    predecessor: config.ledger.active(),
                    membership_epoch: config.ledger.membership_epoch.next(),
                    plan,
                    build_id: publish.build_id.clone(),
                    message: publish.message.clone(),
                    published_by: by.to_owned(),
                    published_at: env.now,
                };
                config
                    .membership
                    .start(membership, release, content, &mut config.ledger, env);
                let stated = publish
                    .plan
                    .as_ref()
                    .or(config.ledger.default_plan.as_ref());
                if stated.is_none_or(|plan| plan.stage.is_none())
                    && let Some(rollout) = config.ledger.rollout_mut()
                {
                    rollout.mark_stages_as_default();
                }
            }
            config.step(env);
            Ok(answer)
        })
    }

    fn propose(&self, publish: &Publish, env: &Env) -> Result<Proposal, Refusal> {
        self.check_not_frozen()?;
        self.check_publish(publish, env)?;
        let ledger = &self.ledger;
        let mut plan = publish
            .plan
            .as_ref()
            .or(ledger.default_plan.as_ref())
            .cloned()
            .unwrap_or_default();
        plan.may_change.extend(publish.may_change.iter().cloned());
        planning::check(&plan, env)?;
        let content = Content {
            digest: publish.files.digest(),
            signature: publish.signature.clone(),
            requires: publish.requires.clone(),
            stands_in_for: publish.stands_in_for.clone(),
        };
        let equal =
            |generation: Option<_>| generation.filter(|one| ledger.content(*one) == Some(&content));
        let (outcome, generation, obstacle) =
            match (equal(ledger.candidate()), equal(ledger.active())) {
                (Some(candidate), _) => (PublishOutcome::Attached, candidate, None),
                // "No change" would mislead while another candidate is on its way to replace it.
                (None, Some(active)) => (PublishOutcome::NoChange, active, ledger.candidacy()),
                (None, None) => (
                    PublishOutcome::Started,
                    ledger.latest.next(),
                    ledger.rollout.as_ref(),
                ),
            };
        if let Some(running) = obstacle.filter(|_| !publish.supersede) {
            return Err(Refusal::RolloutRunning(running.generation()));
        }
        let is_stated = |one| self.routing.may_change.contains(one);
        if outcome == PublishOutcome::Attached && !publish.may_change.iter().all(is_stated) {
            return Err(Refusal::Invalid(format!(
                "generation {generation} is rolling out this content without that --may-change: run `quorate abort {}` first",
                self.name
            )));
        }
        let mut answer = Published {
            outcome,
            generation,
            digest: content.digest,
            stages: Vec::new(),
            notes: Vec::new(),
        };
        let mut start = None;
        if outcome == PublishOutcome::Started {
            self.check_unrevoked(publish, &plan, &content)?;
            let membership = members::gather(&plan, &self.roster, ledger);
            let plan = self.fit(plan, &membership)?;
            answer.stages = self.preview(&plan, &membership);
            answer.notes = self.notes(&membership, &answer.stages, env);
            start = Some((plan, membership));
        }
        Ok(Proposal {
            answer,
            content,
            start,
            supersedes: obstacle.is_some(),
        })
    }

    fn check_publish(&self, publish: &Publish, env: &Env) -> Result<(), Refusal> {
        let actual = self.ledger.active().unwrap_or_default();
        if let Some(expected) = publish.expect_active.filter(|expected| *expected != actual) {
            return Err(Refusal::OtherGeneration { expected, actual });
        }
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
        match publish
            .requires
            .keys()
            .find(|config| **config == self.name || !env.pointers.contains_key(*config))
        {
            Some(config) if *config == self.name => {
                Err(Refusal::Invalid(format!("{config} cannot require itself")))
            }
            Some(config) => Err(Refusal::UnknownConfig(config.clone())),
            None => Ok(()),
        }
    }

    fn check_unrevoked(
        &self,
        publish: &Publish,
        plan: &Plan,
        content: &Content,
    ) -> Result<(), Refusal> {
        let is_intended = |generation| {
            let cause = self.ledger.revoked_for.get(generation);
            cause.is_some_and(|cause| plan.may_change.iter().any(|one| one.covers(cause)))
        };
        let is_active = self
            .ledger
            .active
            .as_ref()
            .is_some_and(|active| active.digest == content.digest);
        match self
            .ledger
            .revoked
            .iter()
            .rfind(|(_, digest)| **digest == Some(content.digest))
        {
            Some((generation, _))
                if !publish.allow_revoked && !is_active && !is_intended(generation) =>
            {
                Err(Refusal::RevokedContent(*generation))
            }
            _ => Ok(()),
        }
    }
}
