//! Asks Prometheus the queries of running rollouts' gates.

use std::time::Duration;

use futures::{StreamExt, stream};
use quorate_api::http_client;
use quorate_policies::control::GateQuery;
use serde::Deserialize;
use url::Url;

use crate::{Settings, leader::Leader};

const EVERY: Duration = Duration::from_secs(2);
const TIMEOUT: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 8;
/// A gate needs one number, but a careless query can select every series that Prometheus has.
const LARGEST_ANSWER: usize = 1 << 20;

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

/// A sample as Prometheus sends it: a time, and a number as text.
type Sample = (f64, String);

pub async fn poll(prometheus: Url, settings: Settings, leader: Leader) {
    let client = match http_client().timeout(TIMEOUT).build() {
        Ok(client) => client,
        Err(error) => return tracing::error!("gates have no HTTP client: {error}"),
    };
    let url = format!("{}/api/v1/query", prometheus.as_str().trim_end_matches('/'));
    let read = async |query: GateQuery| {
        let answer = match settings.headers_for_prometheus() {
            Ok(headers) => ask(client.get(&url).headers(headers), &query.query).await,
            Err(error) => Err(error),
        };
        let noted = leader.decide(move |control, now| {
            control.read_gate(&query, answer, now);
            Ok(())
        });
        // If the leader cannot take the reading, the gate has no data, which safely holds the
        // rollout.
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

async fn ask(request: reqwest::RequestBuilder, query: &str) -> Result<f64, String> {
    let silent =
        |error: reqwest::Error| format!("Prometheus did not answer: {}", error.without_url());
    let sent = request.query(&[("query", query)]).send().await;
    let (mut response, mut body) = (sent.map_err(silent)?, Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(silent)? {
        body.extend_from_slice(&chunk);
        if body.len() > LARGEST_ANSWER {
            return Err("the query yields over 1 MiB instead of 1 series".to_owned());
        }
    }
    match serde_json::from_slice(&body) {
        Ok(Answer::Success { data }) => data.number(),
        Ok(Answer::Error { error }) => Err(error),
        Err(_) => Err(format!(
            "Prometheus answered {} without a number",
            response.status()
        )),
    }
}

impl Data {
    fn number(&self) -> Result<f64, String> {
        let (_, text) = match self {
            Self::Scalar(sample) => sample,
            Self::Vector(series) => match &series[..] {
                [only] => &only.value,
                all => {
                    return Err(format!(
                        "the query yields {} series instead of 1",
                        all.len()
                    ));
                }
            },
        };
        text.parse()
            .map_err(|_| format!("the query yields {text:?}"))
    }
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use futures::stream;

    #[tokio::test]
    async fn an_endless_answer_is_cut_off() {
        let piece = || Ok::<_, std::io::Error>(vec![b' '; 64 << 10]);
        let endless = async move || Body::from_stream(stream::repeat_with(piece));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(endless)).into_future());

        let client = quorate_api::http_client().timeout(super::TIMEOUT);
        let error = super::ask(client.build().unwrap().get(url), "up").await;
        assert!(error.unwrap_err().contains("over 1 MiB"));
    }
}
