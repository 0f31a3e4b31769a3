//! Shows configs, and takes orders about them.

use axum::Json;
use quorate_api::{Code, Problem};
use quorate_policies::{
    protocol::{Action, Done, InstanceView, Order, Status},
    rollouts::Policy,
    values::ConfigName,
};

use super::{
    authorize::Access,
    extract::{Answer, Body, Path},
};
use crate::{
    access::{Caller, Tokens, need},
    leader::Leader,
};

/// Lists the configs in the token's scope.
#[utoipa::path(get, path = "/v1/configs", responses((status = OK, body = Vec<ConfigName>)))]
pub async fn list_configs(access: Access<need::List>) -> Answer<Vec<ConfigName>> {
    Ok(Json(visible(&access).await?))
}

async fn visible<N>(access: &Access<N>) -> Result<Vec<ConfigName>, Problem> {
    let caller = access.caller.clone();
    let seen = access.leader.read(move |control, _| {
        let seen = control.configs().filter(|one| caller.sees(one.as_str()));
        Ok(seen.cloned().collect())
    });
    seen.await
}

/// Shows the pointer, the rollout and what blocks it.
#[utoipa::path(get, path = "/v1/configs/{config}", responses((status = OK, body = Status)))]
pub async fn get_status(
    access: Access<need::Read>,
    Path(config): Path<ConfigName>,
) -> Answer<Status> {
    match status(&access.leader, &config).await {
        Err(mut problem) if problem.code == Code::NotFound => {
            let near = near_name(&access, &config).await?;
            problem
                .detail
                .extend(near.map(|near| format!(". Did you mean {near}?")));
            Err(problem.into())
        }
        found => Ok(Json(found?)),
    }
}

/// Warns a caller who is about to create a config whose name is close to another's.
pub async fn typo_note<N>(
    access: &Access<N>,
    config: &ConfigName,
) -> Result<Option<String>, Problem> {
    let near = near_name(access, config).await?;
    Ok(near.map(|near| format!("{config} is a new config. Did you mean {near}? An admin removes a mistake with `quorate delete {config}`.")))
}

/// If there is no such config, finds one in the caller's scope that `name` may be a typo of.
async fn near_name<N>(
    access: &Access<N>,
    name: &ConfigName,
) -> Result<Option<ConfigName>, Problem> {
    let distance = |other: &ConfigName| strsim::osa_distance(name.as_str(), other.as_str());
    let nearest = visible(access).await?.into_iter().min_by_key(distance);
    let typos = 1..=(name.as_str().len() / 3).min(2);
    Ok(nearest.filter(|other| typos.contains(&distance(other))))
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
    let instances = access
        .leader
        .read(move |control, now| control.instances(&config, now));
    Ok(Json(instances.await?))
}

/// Carries out one order, such as an abort, an approval, a lock or a delete.
#[utoipa::path(post, path = "/v1/configs/{config}/orders", request_body = Order, responses((status = OK, body = Done)))]
pub async fn give_order(
    access: Access<need::Steer>,
    Path(config): Path<ConfigName>,
    Body(given): Body<Order>,
) -> Answer<Done> {
    let is_delete = given.action == Action::Delete;
    let mut warnings = Vec::new();
    if let Action::DefaultPlan(Some(_)) | Action::Policy(Some(_)) = given.action {
        warnings.extend(typo_note(&access, &config).await?);
    }
    if let Action::Policy(Some(policy)) = &given.action {
        warnings.extend(unknown_tokens(&access.tokens, &config, policy).await);
    }
    let mut done = order(&access.leader, &config, given, &access.caller).await?;
    done.warnings.extend(warnings);
    if is_delete {
        access.free_files_of_deleted(&config).await?;
    }
    Ok(Json(done))
}

/// Warns of names in a policy that nobody can act under, which would otherwise show only in an
/// emergency. They are not refused, since the tokens may be created later.
async fn unknown_tokens(tokens: &Tokens, config: &ConfigName, policy: &Policy) -> Vec<String> {
    let mut warnings = Vec::new();
    for name in policy.approvers.union(&policy.urgent) {
        if !tokens.has_for(name, config).await {
            warnings.push(format!(
                "the policy names {name}, but {config} has no such token: see `quorate token list`"
            ));
        }
    }
    warnings
}

/// Checks that the caller may give this particular order, and has the leader carry it out.
pub async fn order(
    leader: &Leader,
    config: &ConfigName,
    order: Order,
    caller: &Caller,
) -> Result<Done, Problem> {
    caller.check_order(&order.action)?;
    let (config, by) = (config.clone(), caller.clone());
    leader
        .decide(move |control, now| control.order(&config, &order, by.actor(), now))
        .await
}
