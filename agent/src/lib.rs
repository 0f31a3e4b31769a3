//! Makes an unmodified program a quorate instance.
//!
//! The SDK's update machine does the deciding. The agent adds a gate, which is the fence in front
//! of the application, and two hosts: exec mode runs a process for each generation, and reload
//! mode switches one running application in place.

mod admin;
mod app;
mod client_address;
mod exec;
mod folder;
mod gate;
mod output;
mod process;
mod processes;
mod reload;
mod run;
mod settings;
mod workers;

pub use client_address::TrustedRouters;
pub use exec::supervise_if_asked;
pub use run::{Error, run};
pub use settings::{Access, AppSettings, ExecSettings, Mode, Proof, ReloadSettings, Settings};
