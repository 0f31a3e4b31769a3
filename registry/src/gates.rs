//! Asks Prometheus the queries of running rollouts' gates.

use std::time::Duration;

use futures::{StreamExt, stream};
use quorate_api::http_client;
use quorate_policies::GateQuery;
use serde::Deserialize;
use url::Url;

use crate::leader::Leader;

const EVERY: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 8;

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Answer {
    Success { data: Data },
    Error { error: String },
}

#[derive(Deserialize)]
#[serde(tag = "resultType", content = "result", rename_all = "lowercase")]
enum Data {
    Scalar(Sample),
    Vector(Vec<Series>),
}

#[derive(Deserialize)]
struct Series {
    value: Sample,
}

/// A time, and a number as text.
type Sample = (f64, String);

pub async fn poll(prometheus: Url, leader: Leader) {
    let client = match http_client().timeout(TIMEOUT).build() {
        Ok(client) => client,
        Err(error) => return tracing::error!("gates have no HTTP client: {error}"),
    };
    let url = format!("{}/api/v1/query", prometheus.as_str().trim_end_matches('/'));
    let read = async |query: GateQuery| {
        let answer = ask(&client, &url, &query.query).await;
        let noted = leader.decide(move |control, now| {
            control.read_gate(&query, answer, now);
            Ok(())
        });
        // A reading that the leader could not take is no data, which holds the rollout.
        drop(noted.await);
    };
    loop {
        let queries = leader
            .read(|control, _| Ok(control.gate_queries()))
            .await
            .unwrap_or_default();
        stream::iter(queries)
            .for_each_concurrent(AT_ONCE, &read)
            .await;
        tokio::time::sleep(EVERY).await;
    }
}

async fn ask(client: &reqwest::Client, url: &str, query: &str) -> Result<f64, String> {
    let sent = client.get(url).query(&[("query", query)]).send().await;
    let response =
        sent.map_err(|error| format!("Prometheus did not answer: {}", error.without_url()))?;
    let status = response.status();
    let answer = response
        .json()
        .await
        .map_err(|_| format!("Prometheus answered {status} without a number"))?;
    let (_, number) = match answer {
        Answer::Error { error } => return Err(error),
        Answer::Success {
            data: Data::Scalar(sample),
        } => sample,
        Answer::Success {
            data: Data::Vector(series),
        } => match <[Series; 1]>::try_from(series) {
            Ok([only]) => only.value,
            Err(series) => {
                return Err(format!(
                    "the query yields {} series instead of 1",
                    series.len()
                ));
            }
        },
    };
    number
        .parse()
        .map_err(|_| format!("the query yields {number:?}"))
}
