//! `quorate validate`: checks a folder as a publish would, without a registry.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use quorate_policies::{releases::rules::RULES_FILE, rollouts::Plan};
use serde_json::json;

use crate::{
    failure,
    folder::Folder,
    globals::Globals,
    terminal::{self, safe},
    user_file, view,
};

/// Checks a folder against the limits and its own rules, without a registry
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate validate ./config
  quorate validate ./config --plan plan.toml --json")]
pub struct Validate {
    /// The folder that holds the bundle
    folder: PathBuf,
    /// Checks this plan too, as far as it does not depend on the fleet
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
}

impl Validate {
    pub fn run(self, globals: &Globals) -> Result<ExitCode> {
        let plan: Option<Plan> = self.plan.as_deref().map(user_file::toml).transpose()?;
        plan.as_ref().map(Plan::check).transpose()?;
        let folder = Folder::read(&self.folder)?;
        let (listing, checked) = (&folder.listing, folder.check()?);
        let mut report = json!({
            "valid": checked.is_ok(),
            "digest": listing.digest(),
            "files": listing.files().len(),
            "bytes": listing.bytes(),
            "skipped": folder.skipped,
            "terms": checked.as_ref().ok(),
            "violations": checked.as_ref().err(),
            "plan": plan,
        });
        let terms = match checked.map_err(anyhow::Error::from) {
            Ok(terms) => terms,
            // The error joins the report, so that stdout stays one JSON document.
            Err(error) if globals.json => {
                failure::report(&error);
                report["error"] = failure::to_json(&error);
                terminal::print(format_args!("{report:#}"))?;
                return Ok(ExitCode::FAILURE);
            }
            Err(error) => return Err(error),
        };
        terminal::show(globals.json, &report, |_| {
            let rules = match listing.get(RULES_FILE) {
                Some(_) => format!("passes its rules, validator {}", safe(terms.validator)),
                None => format!("no {RULES_FILE}, so their content was not checked"),
            };
            let size = view::size(listing.files().len(), listing.bytes());
            format!("valid: {}\n{size}; {rules}", listing.digest())
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
