//! The commands, a file for each.

mod agent;
mod approve;
mod backup;
mod check;
mod completions;
mod demo;
mod diff;
mod explain;
mod fetch;
mod history;
mod instances;
mod kubernetes;
mod orders;
mod plan;
mod policy;
mod preview;
mod publish;
mod receipt;
mod router;
mod serve;
mod status;
mod token;
mod validate;
mod wait;
mod weight;

use std::process::{ExitCode, Termination};

use anyhow::{Context, Result};
use quorate_policies::{protocol::ActiveStatus, values::ConfigName};

use crate::globals::Globals;

/// Declares the commands in the order that `--help` lists them. Each is a `clap::Args` whose doc
/// comment is its help, with `fn run(self, &Globals)`. That returns a `Result` of `()`, or of an
/// `Exit` if the command has codes of its own.
macro_rules! commands {
    ($($name:ident($args:ty),)+) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($name(Box<$args>),)+
        }

        impl Command {
            pub fn run(self, globals: &Globals) -> Result<ExitCode> {
                match self {
                    $(Self::$name(args) => args.run(globals).map(Termination::report),)+
                }
            }
        }
    };
}

commands! {
    // Running the parts.
    Demo(demo::Demo),
    DemoShop(demo::Shop),
    Serve(serve::Serve),
    Router(router::Router),
    Agent(agent::Agent),
    Kubernetes(kubernetes::Kubernetes),
    Check(check::Check),

    // Releasing.
    Validate(validate::Validate),
    Diff(diff::Diff),
    Publish(publish::Publish),
    Wait(wait::Wait),
    Approve(approve::Approve),
Preview(preview::Preview),
Plan(plan::DefaultPlan),

    // Looking.
    Status(status::Status),
    Explain(explain::Explain),
    Instances(instances::Instances),
    History(history::History),
    Receipt(receipt::Receipt),
    Fetch(fetch::Fetch),

    // Steering.
    Weight(weight::Weight),
    Advance(orders::Advance),
    Pause(orders::Pause),
    Resume(orders::Resume),
    Abort(orders::Abort),
    Rollback(orders::Rollback),
    Waive(orders::Waive),
    Retire(orders::Retire),
    Confirm(orders::Confirm),

    // Administering.
    Policy(policy::ConfigPolicy),
Lock(orders::Lock),
Unlock(orders::Unlock),
Delete(orders::Delete),
Token(token::Tokens),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Completions(completions::Completions),
}

impl Command {
    /// Says whether the command is a service: it runs until it is told to stop, and others depend
    /// on it.
    pub fn is_service(&self) -> bool {
        matches!(self, Self::Serve(_) | Self::Router(_) | Self::Agent(_))
            || matches!(self, Self::Kubernetes(part) if part.is_service())
    }
}

/// Asks for the active generation, for commands that use it when no other is named.
fn active(globals: &Globals, config: &ConfigName) -> Result<ActiveStatus> {
    globals.status(config)?.active.with_context(|| {
        format!("{config} has no active generation: see `quorate status {config}`")
    })
}
