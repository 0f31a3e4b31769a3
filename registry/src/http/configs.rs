//! Shows configs, and takes orders about them.

use std::time::Duration;

use axum::Json;
use quorate_api::{Problem, SetWeight, WeightSet};
use quorate_policies::{Action, ConfigName, Done, InstanceView, Order, Refusal, Status};
use tokio::time::Instant;

use super::extract::{Answer, Body, Caller, Path, Term};
use crate::leader::Leader;

/// How long a weight call waits for the routers before it answers `applied: false`.
const ROUTER_PATIENCE: Duration = Duration::from_secs(2);
const ROUTER_POLL: Duration = Duration::from_millis(10);

/// Lists the configs in the token's scope.
#[utoipa::path(get, path = "/v1/configs", responses((status = OK, body = Vec<ConfigName>)))]
pub async fn list_configs(term: Term, caller: Caller) -> Answer<Vec<ConfigName>> {
    Ok(Json(
        term.leader
            .read(move |control, _| {
                Ok(control
                    .configs()
                    .filter(|config| caller.sees(config.as_str()))
                    .cloned()
                    .collect())
            })
            .await?,
    ))
}

/// Shows the pointer, the rollout and what blocks it.
#[utoipa::path(get, path = "/v1/configs/{config}", responses((status = OK, body = Status)))]
pub async fn get_status(term: Term, Path(config): Path<ConfigName>) -> Answer<Status> {
    Ok(Json(status(&term.leader, &config).await?))
}

pub async fn status(leader: &Leader, config: &ConfigName) -> Result<Status, Problem> {
    let config = config.clone();
    leader
        .read(move |control, now| control.status(&config, now))
        .await
}

/// Lists the instances with their latest reports.
#[utoipa::path(get, path = "/v1/configs/{config}/instances", responses((status = OK, body = Vec<InstanceView>)))]
pub async fn list_instances(
    term: Term,
    Path(config): Path<ConfigName>,
) -> Answer<Vec<InstanceView>> {
    Ok(Json(
        term.leader
            .read(move |control, now| control.instances(&config, now))
            .await?,
    ))
}

/// Advances, pauses, resumes, aborts, rolls back, waives, retires, confirms or sets the default plan.
#[utoipa::path(post, path = "/v1/configs/{config}/orders", request_body = Order, responses((status = OK, body = Done)))]
pub async fn give_order(
    term: Term,
    caller: Caller,
    Path(config): Path<ConfigName>,
    Body(given): Body<Order>,
) -> Answer<Done> {
    Ok(Json(order(&term.leader, &config, given, &caller).await?))
}

pub async fn order(
    leader: &Leader,
    config: &ConfigName,
    order: Order,
    caller: &Caller,
) -> Result<Done, Problem> {
    caller.check_order(&order.action)?;
    let (config, by) = (config.clone(), caller.name.clone());
    leader
        .decide(move |control, now| control.order(&config, &order, &by, now))
        .await
}

/// Sets the candidate's requested weight, and waits briefly for the routers to apply it.
#[utoipa::path(put, path = "/v1/configs/{config}/weight", request_body = SetWeight, responses((status = OK, body = WeightSet)))]
pub async fn put_weight(
    term: Term,
    caller: Caller,
    Path(config): Path<ConfigName>,
    Body(call): Body<SetWeight>,
) -> Answer<WeightSet> {
    Ok(Json(
        set_weight(&term.leader, &config, call, &caller).await?,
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
