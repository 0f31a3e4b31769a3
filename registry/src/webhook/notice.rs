//! Puts an event into the words that a chat tool shows.

use quorate_policies::protocol::{Event, EventKind, RolloutState};
use serde::Serialize;

const LONGEST_QUOTE: usize = 600;

/// What an event means to a person.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Topic {
    Started,
    NeedsYou,
    Stuck,
    Failed,
    Done,
    /// An admin changed what may be done with the config.
    Changed,
}

#[derive(Serialize)]
pub struct Notice {
    /// Chat tools' incoming webhooks show this field.
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<Topic>,
    #[serde(flatten)]
    pub event: Event,
}

impl Notice {
    pub fn for_stream(event: &Event) -> Self {
        let mut text = event.config.to_string();
        text.extend(event.generation.map(|one| format!(" generation {one}")));
        text += &format!(": {}", event.kind);
        text.extend(event.state.map(|state| format!(", rollout {state}")));
        Self::new(event, None, text)
    }

    /// Ends `text` with the event's reason.
    fn new(event: &Event, topic: Option<Topic>, mut text: String) -> Self {
        if let Some(reason) = &event.reason {
            text += &format!(": {}", quote(reason));
        }
        let event = event.clone();
        Self { text, topic, event }
    }

    /// There is none for the steps of a healthy rollout.
    pub fn for_people(event: &Event) -> Option<Self> {
        use EventKind::*;
        use RolloutState::{Aborted, Complete, Superseded};
        use Topic::{Changed, Done, Failed, NeedsYou, Started};
        let (config, by, message) = (&event.config, &event.by, &event.message);
        let (generation, quoted) = (event.generation.unwrap_or_default(), quote(message));
        let release = format!("{config} generation {generation}");
        let (topic, text) = match (event.kind, event.state) {
            (Published, _) if event.urgent => (
                Started,
                format!("URGENT: {release} is going to all traffic at once; {by} {quoted}"),
            ),
            (Published, _) => (Started, format!("{release} has started, published by {by}")),
            (Waiting, _) => (NeedsYou, format!("{release} needs you: {quoted}")),
            (Paused, _) => (
                NeedsYou,
                format!("{release} needs you, since {by} paused it"),
            ),
            (Frozen, _) => (NeedsYou, format!("{config} needs you: {quoted}")),
            (Stuck, _) => (Topic::Stuck, format!("{release} is stuck: {quoted}")),
            (Ended, Some(Complete)) => (Done, format!("{release} is done")),
            (Ended, Some(RolloutState::Failed)) => (Failed, format!("{release} failed")),
            (Ended, Some(Aborted)) => (Failed, format!("{release} was aborted by {by}")),
            (Ended, Some(Superseded)) => (Failed, format!("{release} was stopped by {by}")),
            (RolledBack, _) => (Failed, format!("{config}: {by} {message}")),
            (Locked | Unlocked | Deleted, _) => (Changed, format!("{by} {message}")),
            (PolicySet, _) => (Changed, format!("{by} changed the policy of {config}")),
            _ => return None,
        };
        Some(Self::new(event, Some(topic), text))
    }
}

/// Puts text from a user or an instance into a code span that it cannot leave. Slack reads angle
/// brackets as links and mentions even there.
fn quote(text: &str) -> String {
    let tame = |c: char| match c {
        '`' => '\'',
        '<' => '‹',
        '>' => '›',
        c if c.is_control() => ' ',
        c => c,
    };
    let start = String::from_iter(text.chars().take(LONGEST_QUOTE).map(tame));
    let is_cut = text.chars().nth(LONGEST_QUOTE).is_some();
    format!("`{start}{}`", if is_cut { "…" } else { "" })
}
