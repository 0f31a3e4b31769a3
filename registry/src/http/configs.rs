//! Shows configs, and takes orders about them.

use axum::Json;
use quorate_api::Problem;
use quorate_policies::{
    protocol::{Done, InstanceView, Order, Status},
    values::ConfigName,
};

use super::extract::{Answer, Body, Caller, Path, Term};
use crate::leader::Leader;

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
