//! The commands, a file for each.

mod agent;
mod completions;
mod demo;
mod plan;

use std::process::ExitCode;

use anyhow::Result;

use crate::globals::Globals;

/// Declares the commands in the order that `--help` lists them. Each is a `clap::Args` whose doc
/// comment is its help, with `fn run(self, &Globals) -> Result<ExitCode>`.
macro_rules! commands {
    ($($name:ident($args:ty),)+) => {
        #[derive(clap::Subcommand)]
        pub enum Command {
            $($name(Box<$args>),)+
        }

        impl Command {
            pub fn run(self, globals: &Globals) -> Result<ExitCode> {
                match self {
                    $(Self::$name(args) => args.run(globals),)+
                }
            }
        }
    };
}

commands! {
    // Running the parts.
    Demo(demo::Demo),
    DemoShop(demo::Shop),
    Agent(agent::Agent),

    // Releasing.
    Plan(plan::DefaultPlan),

    // Administering.
    Completions(completions::Completions),
}
