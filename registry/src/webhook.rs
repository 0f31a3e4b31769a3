//! Posts each decision to the operator's webhook, in order.

use std::time::Duration;

use quorate_api::{Backoff, http_client};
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

pub async fn deliver(url: Url, mut queue: mpsc::Receiver<Event>) {
    let client = match http_client().timeout(TIMEOUT).build() {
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
        let notice = Notice {
            text: format!("{}{generation}: {}{state}", event.config, event.kind),
            event: &event,
        };
        let mut backoff = Backoff::default();
        for attempt in 1..=ATTEMPTS {
            let sent = client.post(url.clone()).json(&notice).send().await;
            match sent.and_then(reqwest::Response::error_for_status) {
                Ok(_) => break,
                // The URL often is the secret.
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
