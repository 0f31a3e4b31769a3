//! Answers "where would this request go, and why?" and "what happened to that one?".

use std::sync::Arc;

use axum::{
    Json,
    extract::{Query, State, rejection::QueryRejection},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode, header};
use quorate_api::{Client, ClientError, ClientSettings, Code, Problem};
use quorate_policies::{
    Admission, Bucket, ConfigName, Demand, Digest, Generation, InstanceName, Requirement, Routing,
    Weight,
};
use serde::{Deserialize, Serialize};

use crate::{
    Core, Entry,
    proxy::{Route, Rules, no_route, refusal_for},
    table::{Target, View},
};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Question {
    /// Stands for the first route to it, when neither host nor path is given.
    pub config: Option<ConfigName>,
    pub host: Option<String>,
    pub path: Option<String>,
    pub key: Option<String>,
    pub require: Option<String>,
    pub trusted: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Explanation {
    pub route: String,
    pub config: ConfigName,
    pub bucket: Option<Bucket>,
    pub generation: Option<Generation>,
    pub digest: Option<Digest>,
    /// One of the `holders`: each request picks anew.
    pub instance: Option<InstanceName>,
    pub holders: usize,
    pub fallback: bool,
    /// The refusal that the request would get.
    pub code: Option<String>,
    pub reasons: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Lookup {
    id: String,
}

fn bad(error: impl ToString) -> Problem {
    Problem::new(Code::BadRequest, error.to_string())
}

struct Refused(Problem);

impl From<Problem> for Refused {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::BAD_GATEWAY);
        let kind = [(header::CONTENT_TYPE, "application/problem+json")];
        (status, kind, Json(self.0)).into_response()
    }
}

pub(crate) fn routes(core: Arc<Core>) -> axum::Router {
    axum::Router::new()
        .route("/v1/explain/route", get(explain))
        .route("/v1/explain/request", get(recall))
        .with_state(core)
}

/// The configs that the caller may read. The registry knows the tokens, so it is asked.
async fn readable(core: &Core, fields: &HeaderMap) -> Result<Vec<ConfigName>, Problem> {
    let given = fields
        .get(header::AUTHORIZATION)
        .and_then(|field| field.to_str().ok());
    // With no token the registry would judge the router's own certificate.
    let token = given
        .and_then(|given| given.strip_prefix("Bearer "))
        .map(str::trim);
    let token = token.filter(|token| !token.is_empty()).ok_or_else(|| {
        Problem::new(
            Code::Unauthenticated,
            "send a reader token as `Authorization: Bearer`",
        )
    })?;
    let mut settings: ClientSettings = core.registry.load().1.clone();
    token.clone_into(&mut settings.token);
    let configs = async { Client::new(settings)?.configs().await };
    configs.await.map_err(|error| match error {
        ClientError::Refused(problem) => problem,
        _ => Problem::new(
            Code::Unavailable,
            "the registry, which checks tokens, is unreachable",
        ),
    })
}

async fn recall(
    State(core): State<Arc<Core>>,
    fields: HeaderMap,
    lookup: Result<Query<Lookup>, QueryRejection>,
) -> Result<Json<Entry>, Refused> {
    let readable = readable(&core, &fields).await?;
    let record = core.proxy.journal.find(&lookup.map_err(bad)?.id);
    let record = record.filter(|one| one.config.as_ref().is_none_or(|own| readable.contains(own)));
    let detail = "this router remembers no such request: ask the others, or search the access log";
    let record = record.ok_or_else(|| Problem::new(Code::NotFound, detail))?;
    Ok(Json(record.entry()))
}

async fn explain(
    State(core): State<Arc<Core>>,
    fields: HeaderMap,
    question: Result<Query<Question>, QueryRejection>,
) -> Result<Json<Explanation>, Refused> {
    let readable = readable(&core, &fields).await?;
    let Query(question) = question.map_err(bad)?;
    let rules = core.proxy.rules.load();
    let route = find_route(&rules, &question);
    let route = route.ok_or_else(|| Problem::new(Code::NotFound, no_route().detail))?;
    let config = &route.lane.config.name;
    if !readable.contains(config) {
        let detail = "that route's config is not published yet, or is outside the token's scope";
        return Err(Problem::new(Code::NotFound, detail).into());
    }
    let requirement = question
        .require
        .map(|list| Requirement::for_config(&list, config));
    let demand = Demand {
        config,
        key: question.key.as_deref().unwrap_or_default().as_bytes(),
        requirement: requirement.transpose().map_err(bad)?.flatten(),
        trusted: question.trusted,
        fallback: route.settings.fallback,
        attempted: None,
    };
    Ok(Json(explanation(route, &route.lane.view.load(), &demand)))
}

fn find_route<'r>(rules: &'r Rules, question: &Question) -> Option<&'r Route> {
    let wanted = |route: &&Route| {
        question
            .config
            .as_ref()
            .is_none_or(|config| *config == route.lane.config.name)
    };
    if question.host.is_none() && question.path.is_none() {
        return rules
            .routes
            .all()
            .filter(wanted)
            .min_by_key(|route| route.settings.place());
    }
    let host = question.host.as_deref().unwrap_or("").as_bytes();
    rules
        .routes
        .find(host, question.path.as_deref().unwrap_or("/"))
        .filter(wanted)
}

fn explanation(route: &Route, view: &View, demand: &Demand) -> Explanation {
    let mut reasons = situation(view, demand);
    let chosen = view.choose(demand, false, |_, _| true);
    let refusal = chosen
        .as_ref()
        .err()
        .map(|denial| refusal_for(*denial, &view.routing));
    reasons.extend(refusal.as_ref().map(|refusal| refusal.detail.to_string()));
    let chosen = chosen.ok();
    reasons.extend(
        chosen
            .as_ref()
            .map(|chosen| verdict(chosen, &view.routing, demand)),
    );
    let target = chosen.as_ref().map(|chosen| &chosen.holder);
    let holders = target.and_then(|target| view.holders.get(&target.served.generation));
    Explanation {
        route: route.settings.to_string(),
        config: demand.config.clone(),
        bucket: chosen.as_ref().and_then(|chosen| chosen.bucket),
        generation: target.map(|target| target.served.generation),
        digest: target.map(|target| target.served.digest),
        instance: target.map(|target| target.holder.instance.name.clone()),
        holders: holders.map_or(0, |holders| holders.count()),
        fallback: chosen.as_ref().is_some_and(|chosen| chosen.fallback),
        code: refusal.map(|refusal| refusal.code.to_owned()),
        reasons,
    }
}

/// How the table splits traffic, and where the key falls.
fn situation(view: &View, demand: &Demand) -> Vec<String> {
    let share = |role, generation, weight: Weight| {
        let bucket = Bucket::of(demand.config, generation, demand.key);
        let place = if bucket.is_within(weight) {
            "inside"
        } else {
            "outside"
        };
        let key = match (weight, demand.key) {
            (Weight::ZERO, _) => String::new(),
            (_, []) => "; no key was given, so an empty one stands in".to_owned(),
            _ => format!("; the key's bucket {bucket} is {place} 0..{}", weight.ppm()),
        };
        format!("{role} {generation} takes {weight}{key}")
    };
    let Routing {
        active,
        candidate,
        outgoing,
        ..
    } = &*view.routing;
    let cut_off = view
        .candidate()
        .filter(|candidate| candidate.breaker.is_open());
    [
        active.map(|active| format!("generation {active} is active")),
        candidate.map(|own| share("candidate", own.generation, own.weight)),
        outgoing.map(|own| share("outgoing generation", own.generation, own.spill)),
        cut_off.map(|_| "this router's breaker has cut the candidate off".to_owned()),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn verdict(chosen: &Admission<Target>, routing: &Routing, demand: &Demand) -> String {
    let generation = chosen.generation;
    match demand.requirement {
        Some(requirement) => {
            format!("generation {generation} satisfies {requirement} and has a holder")
        }
        None if chosen.fallback => format!("generation {generation} serves as a fallback"),
        None if routing.active == Some(generation) => "the active generation serves".to_owned(),
        None => "the candidate serves".to_owned(),
    }
}
