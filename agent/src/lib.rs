//! Makes an unmodified program a quorate instance.
//!
//! The SDK's update machine decides which generations to load, start and stop. The agent carries
//! that out for another program, in one of two modes: exec mode (`exec`) runs a process for each
//! generation, and reload mode (`reload`) switches one running application in place. In both,
//! requests reach the application through the gate (`gate`), a proxy that acts as its fence.

mod admin;
mod app;
mod client_address;
mod exec;
mod folder;
mod gate;
mod output;
mod process_group;
mod processes;
mod reload;
mod run;
mod settings;
mod workers;

pub use client_address::TrustedRouters;
pub use exec::supervise_if_asked;
pub use run::{Error, run};
pub use settings::{Access, AppSettings, ExecSettings, Mode, Proof, ReloadSettings, Settings};
