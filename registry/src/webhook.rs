//! Posts each decision to the operator's webhook, in order.

use std::time::Duration;

use quorate_api::{Backoff, http_client, https_proxy};
use quorate_policies::protocol::Event;
use serde::Serialize;
use tokio::sync::mpsc;
use url::Url;

/// Events wait here while the receiver is slow; further ones are dropped.
pub const QUEUE: usize = 1024;
const ATTEMPTS: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize)]
struct Notice<'a> {
    /// Chat tools' incoming webhooks show this field.
    text: String,
    #[serde(flatten)]
    event: &'a Event,
}

fn client_for(url: &Url) -> Result<reqwest::Client, String> {
    let mut builder = http_client().timeout(TIMEOUT);
    if let Some(proxy) = https_proxy(url)? {
        builder = builder.proxy(proxy);
    }
    builder.build().map_err(|error| error.to_string())
}

/// Posts the events in `queue`. Each is tried ten times before the next one gets its turn.
pub async fn deliver(url: Url, mut queue: mpsc::Receiver<Event>) {
    let client = match client_for(&url) {
        Ok(client) => client,
        Err(error) => return tracing::error!("the webhook has no HTTP client: {error}"),
    };
    while let Some(event) = queue.recv().await {
        // Only quorate's own words go into `text`, where a user's could be read as markup.
        let state = event
            .state
            .map_or(String::new(), |state| format!(", rollout {state}"));
        let generation = event.generation.map_or(String::new(), |generation| {
            format!(" generation {generation}")
        });
        // An endpoint's name has no backtick, so it cannot leave the code span.
        let findings = event.findings.iter().filter(|one| one.endpoint.is_some());
        let findings: String = findings.map(|one| format!("\n`{one}`")).collect();
        let notice = Notice {
            text: format!(
                "{}{generation}: {}{state}{findings}",
                event.config, event.kind
            ),
            event: &event,
        };
        let mut backoff = Backoff::default();
        for attempt in 1..=ATTEMPTS {
            let sent = client.post(url.clone()).json(&notice).send().await;
            match sent.and_then(reqwest::Response::error_for_status) {
                Ok(_) => break,
                // The message leaves the URL out, because a chat tool's webhook URL is a secret.
                Err(error) if attempt == ATTEMPTS => {
                    tracing::warn!(
                        "the webhook missed event {} of {}: {}",
                        event.number,
                        event.config,
                        error.without_url()
                    );
                }
                Err(_) => backoff.wait().await,
            }
        }
    }
}
