//! Shows a fleet of any size without sending every report.

use axum::Json;
use quorate_api::{Code, Problem};
use quorate_policies::{
    protocol::{Census, InstanceView},
    values::{ConfigName, InstanceName},
};

use super::{
    authorize::Access,
    extract::{Answer, Path},
};
use crate::access::need;

/// Lists the names of the instances, grouped by zone and condition.
#[utoipa::path(get, path = "/v1/configs/{config}/census", responses((status = OK, body = Census)))]
pub async fn get_census(
    access: Access<need::Read>,
    Path(config): Path<ConfigName>,
) -> Answer<Census> {
    let census = access
        .leader
        .read(move |control, _| control.census(&config));
    Ok(Json(census.await?))
}

/// Shows one instance with its latest report.
#[utoipa::path(get, path = "/v1/configs/{config}/census/{instance}", responses((status = OK, body = InstanceView)))]
pub async fn get_instance(
    access: Access<need::Read>,
    Path((config, name)): Path<(ConfigName, InstanceName)>,
) -> Answer<InstanceView> {
    let detail = format!("{config} has no instance named {name}: see `quorate instances`");
    let view = (access.leader).read(move |control, now| control.instance(&config, &name, now));
    let view = view.await?.ok_or(Problem::new(Code::NotFound, detail))?;
    Ok(Json(view))
}
