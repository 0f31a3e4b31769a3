//! What any canary controller needs: a weight to set and a verdict to read.

use std::time::Duration;

use axum::Json;
use quorate_api::{Problem, SetWeight, WeightSet};
use quorate_policies::{
    protocol::{Action, Order, Refusal, RolloutState, RolloutStatus},
    rollouts::{Outcome, Verdict},
    values::{ConfigName, Generation},
};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use super::{
    authorize::Access,
    configs::{order, status},
    extract::{Answer, Body, Path, Query},
    history::rollout,
};
use crate::{
    access::{Caller, need},
    leader::Leader,
};

/// How long a weight call waits for the routers before it answers `applied: false`.
const ROUTER_PATIENCE: Duration = Duration::from_secs(2);
const ROUTER_POLL: Duration = Duration::from_millis(10);

/// Sets the candidate's requested weight, and waits briefly for the routers to apply it.
#[utoipa::path(put, path = "/v1/configs/{config}/weight", request_body = SetWeight, responses((status = OK, body = WeightSet)))]
pub async fn put_weight(
    access: Access<need::Steer>,
    Path(config): Path<ConfigName>,
    Body(call): Body<SetWeight>,
) -> Answer<WeightSet> {
    Ok(Json(
        set_weight(&access.leader, &config, call, &access.caller).await?,
    ))
}

pub async fn set_weight(
    leader: &Leader,
    config: &ConfigName,
    call: SetWeight,
    caller: &Caller,
) -> Result<WeightSet, Problem> {
    let SetWeight {
        weight,
        expires_after,
        expect_revision,
        expect_generation,
        operation,
        reason,
    } = call;
    let action = Action::Weight {
        weight,
        expires_after,
    };
    order(
        leader,
        config,
        Order {
            action,
            operation,
            reason,
            expect_revision,
            expect_generation,
        },
        caller,
    )
    .await?;
    let deadline = Instant::now() + ROUTER_PATIENCE;
    let status = loop {
        let status = status(leader, config).await?;
        if status.routers_applied || Instant::now() >= deadline {
            break status;
        }
        tokio::time::sleep(ROUTER_POLL).await;
    };
    let rollout = status.rollout.ok_or(Refusal::NoRollout)?;
    Ok(WeightSet {
        generation: rollout.generation,
        revision: status.revision,
        requested: rollout.requested_weight,
        effective: rollout.effective_weight,
        reason: rollout.weight_reason,
        applied: status.routers_applied,
    })
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Subject {
    /// The generation to judge. Without it, the latest rollout is judged.
    generation: Option<Generation>,
}

#[derive(Serialize, ToSchema)]
pub struct Judgement {
    generation: Generation,
    state: RolloutState,
    #[serde(flatten)]
    verdict: Verdict,
}

/// Answers 200 whatever the verdict, since Argo Rollouts takes any other status for an error.
#[utoipa::path(get, path = "/v1/configs/{config}/verdict", params(Subject), responses((status = OK, body = Judgement)))]
pub async fn get_verdict(
    access: Access<need::Read>,
    Path(config): Path<ConfigName>,
    Query(subject): Query<Subject>,
) -> Answer<Judgement> {
    let RolloutStatus {
        generation,
        state,
        reason,
        urgent,
        mut verdict,
        ..
    } = rollout(&access, &config, subject.generation).await?;
    if state == RolloutState::Complete {
        // Nothing has judged an urgent release, so its end is no pass.
        if !urgent {
            (verdict.outcome, verdict.reason) = (Outcome::Pass, None);
        }
    } else if state.has_ended() {
        (verdict.outcome, verdict.reason) = (Outcome::Fail, reason);
    }
    Ok(Json(Judgement {
        generation,
        state,
        verdict,
    }))
}
