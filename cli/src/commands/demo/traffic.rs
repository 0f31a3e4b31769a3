//! The demo's users: steady requests through the router, counted from the responses.

use std::{collections::BTreeMap, fmt, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use console::{Term, style};
use quorate_api::headers;
use serde::Serialize;
use tokio::{sync::watch, task::JoinSet};

use super::shop::Page;
use crate::terminal::note;

const PAGES: [&str; 3] = ["/", "/cart", "/pay"];
const PAUSE: Duration = Duration::from_millis(4);
const FRAME: Duration = Duration::from_millis(100);
const FRAMES: u32 = 25;
const BAR_WIDTH: u64 = 30;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Counts {
    /// By generation.
    served: BTreeMap<u64, u64>,
    pub failed: u64,
    /// The body was made from another generation than the header names.
    pub mixed: u64,
}

impl Counts {
    fn served_by(&self, generation: u64) -> u64 {
        self.served.get(&generation).copied().unwrap_or_default()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (generation, count) in &self.served {
            writeln!(f, "{count:>7} served by generation {generation}")?;
        }
        writeln!(f, "{:>7} failed", self.failed)?;
        writeln!(
            f,
            "{:>7} mixed: made from another generation than their header names",
            self.mixed
        )
    }
}

pub struct Traffic {
    counts: watch::Receiver<Counts>,
    _users: JoinSet<()>,
}

impl Traffic {
    pub fn start(router: SocketAddr) -> Result<Self> {
        let client = quorate_api::http_client().tls_certs_only([]).build()?;
        let (sender, counts) = watch::channel(Counts::default());
        let mut users = JoinSet::new();
        users.spawn(async move {
            for user in 0..u64::MAX {
                let page = PAGES[user as usize % PAGES.len()];
                let request = client
                    .get(format!("http://{router}{page}"))
                    .header(headers::CANARY_KEY, user);
                let visit = visit(request).await;
                sender.send_modify(|counts| match visit {
                    Ok((header, body)) if header == body => {
                        *counts.served.entry(body).or_default() += 1
                    }
                    Ok(_) => counts.mixed += 1,
                    Err(_) => counts.failed += 1,
                });
                tokio::time::sleep(PAUSE).await;
            }
        });
        Ok(Self {
            counts,
            _users: users,
        })
    }

    /// Shows for a few seconds how requests split between the generations; live, on a terminal.
    pub async fn watch(&self, caption: &str) {
        let (start, screen) = (self.counts.borrow().clone(), Term::stderr());
        for frame in 1..=FRAMES {
            tokio::time::sleep(FRAME).await;
            if screen.is_term() && frame > 1 {
                // At worst the last frame stays.
                let _ = screen.clear_last_lines(1);
            }
            if screen.is_term() || frame == FRAMES {
                let line = format!("  {caption:<23}{}", split(&start, &self.counts.borrow()));
                let width = screen
                    .size_checked()
                    .map_or(usize::MAX, |(_, columns)| columns.into());
                note(console::truncate_str(&line, width, ""));
            }
        }
    }

    pub fn stop(self) -> Counts {
        self.counts.borrow().clone()
    }
}

/// The generation in the header, and the one in the body.
async fn visit(request: reqwest::RequestBuilder) -> Result<(u64, u64)> {
    let response = request.send().await?.error_for_status()?;
    let header = response
        .headers()
        .get(headers::GENERATION)
        .context("no generation")?;
    Ok((
        header.to_str()?.parse()?,
        response.json::<Page>().await?.generation,
    ))
}

fn split(start: &Counts, now: &Counts) -> String {
    let [old, new] =
        [1, 2].map(|generation| now.served_by(generation) - start.served_by(generation));
    let total = (old + new).max(1);
    let cells = (new * BAR_WIDTH + total / 2) / total;
    format!(
        "{}{} {:>3}% of {} on gen 2",
        style("█".repeat(cells as usize)).for_stderr().green(),
        style("░".repeat((BAR_WIDTH - cells) as usize))
            .for_stderr()
            .blue(),
        new * 100 / total,
        old + new,
    )
}
