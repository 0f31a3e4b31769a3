//! `quorate weight`: sets the candidate's share of traffic in a manual stage.

use anyhow::Result;
use quorate_api::{SetWeight, WeightSet};
use quorate_policies::values::Span;

use super::orders::OrderFlags;
use crate::{
    globals::Globals,
    terminal::{self, safe},
};

/// Sets the candidate's share of traffic in a manual stage
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate weight checkout 12.5%
  quorate weight checkout 50% --expires-after 10m")]
pub struct Weight {
    #[command(flatten)]
    flags: OrderFlags,
    /// From 0% to 100%
    #[arg(allow_negative_numbers = true)]
    weight: quorate_policies::values::Weight,
    /// Returns the weight to 0 unless it is set again within this time
    #[arg(long, value_name = "DURATION")]
    expires_after: Option<Span>,
}

impl Weight {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let Self {
            flags,
            weight,
            expires_after,
        } = self;
        let request = SetWeight {
            weight,
            expires_after,
            expect_revision: flags.expect_revision,
            expect_generation: flags.expect_generation,
            operation: Some(flags.operation.clone()),
            reason: flags.reason,
        };
        let set = globals.with_client(async |client| {
            let set = async || client.set_weight(&flags.config, request.clone()).await;
            globals.mutate(&flags.operation, set).await
        })?;
        terminal::show(globals.json, &set, text)
    }
}

fn text(set: &WeightSet) -> String {
    let WeightSet {
        generation,
        requested,
        effective,
        ..
    } = set;
    let mut text = format!("generation {generation}: {effective} effective, {requested} requested");
    text.extend(set.reason.iter().map(|why| format!("\n{}", safe(why))));
    if !set.applied {
        text += "\nnot every live router has applied it yet";
    }
    text
}
