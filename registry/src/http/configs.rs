//! Shows configs, and takes orders about them.

use axum::Json;
use quorate_api::Problem;
use quorate_policies::{
    protocol::{Done, InstanceView, Order, Status},
    values::ConfigName,
};

use super::{
    authorize::Access,
    extract::{Answer, Body, Path},
};
use crate::{
    access::{Caller, need},
    leader::Leader,
};

/// Lists the configs in the token's scope.
#[utoipa::path(get, path = "/v1/configs", responses((status = OK, body = Vec<ConfigName>)))]
pub async fn list_configs(access: Access<need::List>) -> Answer<Vec<ConfigName>> {
    let caller = access.caller.clone();
    Ok(Json(
        access
            .leader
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
pub async fn get_status(
    access: Access<need::Read>,
    Path(config): Path<ConfigName>,
) -> Answer<Status> {
    Ok(Json(status(&access.leader, &config).await?))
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
    access: Access<need::Read>,
    Path(config): Path<ConfigName>,
) -> Answer<Vec<InstanceView>> {
    Ok(Json(
        access
            .leader
            .read(move |control, now| control.instances(&config, now))
            .await?,
    ))
}

/// Advances, pauses, resumes, aborts, rolls back, waives, retires, confirms or sets the default plan.
#[utoipa::path(post, path = "/v1/configs/{config}/orders", request_body = Order, responses((status = OK, body = Done)))]
pub async fn give_order(
    access: Access<need::Steer>,
    Path(config): Path<ConfigName>,
    Body(given): Body<Order>,
) -> Answer<Done> {
    Ok(Json(
        order(&access.leader, &config, given, &access.caller).await?,
    ))
}

/// Checks that the caller may give this particular order, and has the leader carry it out.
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
