//! `quorate explain`: asks a router where a request would go, or where one went.

use anyhow::Result;
use quorate_policies::values::ConfigName;
use quorate_router::{Entry, Explanation, Question};

use crate::{
    globals::Globals,
    terminal::{self, row},
    view::{columns, count, or_dash},
};

/// Says where a request would go and why, or what happened to a recent one
///
/// It asks the router whose admin address is --url.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate explain checkout --key user-1
  quorate explain --host shop.example.com --path /cart --require '>=84'
  quorate explain --request 5f0c8e1d9a7b4c3e8d2f1a6b0c9d8e7f --url http://127.0.0.1:9081")]
pub struct Explain {
    /// Stands for its first route, unless --host or --path is given
    #[arg(required_unless_present_any = ["host", "path", "request"])]
    config: Option<ConfigName>,
    /// The request's host
    #[arg(long)]
    host: Option<String>,
    /// The request's path
    #[arg(long)]
    path: Option<String>,
    /// The bucket key, such as the value of X-Canary-Key
    #[arg(long)]
    key: Option<String>,
    /// The value of X-Config-Require
    #[arg(long, value_name = "REQUIREMENT")]
    require: Option<String>,
    /// Asks as a trusted client
    #[arg(long)]
    trusted: bool,
    /// The X-Request-Id of a recent request
    #[arg(long, value_name = "ID", conflicts_with_all = ["host", "path", "key", "require", "trusted"])]
    request: Option<String>,
}

impl Explain {
    pub fn run(self, globals: &Globals) -> Result<()> {
        if let Some(id) = &self.request {
            let entry =
                globals.ask(async |client| client.explain("request", &[("id", id)]).await)?;
            return terminal::show(globals.json, &entry, history);
        }
        let question = Question {
            config: self.config,
            host: self.host,
            path: self.path,
            key: self.key,
            require: self.require,
            trusted: self.trusted,
        };
        let answer = globals.ask(async |client| client.explain("route", &question).await)?;
        terminal::show(globals.json, &answer, forecast)
    }
}

fn forecast(answer: &Explanation) -> String {
    let mut rows = vec![row(
        "route",
        format_args!("{} to {}", answer.route, answer.config),
    )];
    rows.extend(answer.code.iter().map(|code| row("refused", code)));
    rows.extend(
        answer
            .generation
            .map(|generation| row("generation", generation)),
    );
    rows.extend(answer.digest.map(|digest| row("digest", digest)));
    rows.extend(answer.instance.iter().map(|instance| {
        let holders = count(answer.holders as u64, "holder");
        row("instance", format_args!("{instance}, of {holders}"))
    }));
    rows.extend(answer.reasons.iter().map(|reason| row("because", reason)));
    columns(&rows)
}

fn history(entry: &Entry) -> String {
    let (method, status) = (or_dash(entry.method.as_ref()), or_dash(entry.status));
    let mut rows = vec![
        row(
            "request",
            format_args!(
                "{method} {}{} from {}",
                entry.host, entry.path, entry.client
            ),
        ),
        row("time", entry.time),
        row(
            "answer",
            format_args!("{status} after {} ms", entry.duration_ms),
        ),
    ];
    rows.extend(entry.code.iter().map(|code| row("code", code)));
    rows.extend(entry.config.iter().map(|config| row("config", config)));
    rows.extend(entry.digest.map(|digest| row("digest", digest)));
    rows.extend(entry.bucket.map(|bucket| row("bucket", bucket)));
    rows.extend(entry.fallback.then(|| {
        row(
            "fallback",
            "the generation for its bucket had no holder, or failed it",
        )
    }));
    rows.extend(entry.attempts.iter().map(|attempt| {
        let (generation, instance, boot) = (attempt.generation, &attempt.instance, &attempt.boot);
        let place = format!("generation {generation} on {instance}, boot {boot}");
        let status = attempt.status.map(|status| format!(" ({status})"));
        row(
            "attempt",
            format_args!("{place}: {}{}", attempt.outcome, status.unwrap_or_default()),
        )
    }));
    columns(&rows)
}
