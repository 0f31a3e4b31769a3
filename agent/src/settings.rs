//! What the agent's operator decides. Commands come from here, and never from a release.

use std::{ffi::OsString, net::SocketAddr, path::PathBuf, time::Duration};

use quorate_policies::{releases::BundlePath, values::Address};
use quorate_router::relay::ServerTls;

pub struct Settings {
    /// Needs a data folder. Without an address, it gets that of `listen`.
    pub instance: quorate_sdk::Settings,
    /// The gate's address. A worker has none.
    pub listen: Option<SocketAddr>,
    pub tls: Option<ServerTls>,
    pub threads: usize,
    /// Serves `/healthz` and `/readyz`.
    pub admin: Option<SocketAddr>,
    pub app: AppSettings,
    pub mode: Mode,
}

/// What both modes share. Commands are run by `sh -c`.
#[derive(Debug, Clone)]
pub struct AppSettings {
    pub validate: Option<String>,
    /// Without one, an application is healthy while it accepts connections.
    pub health_path: Option<String>,
    pub health_interval: Duration,
    /// For each command, and for an application's exit after SIGTERM.
    pub command_timeout: Duration,
    /// For a generation to be proved and healthy.
    pub start_timeout: Duration,
    pub access: Access,
    /// Variables of the agent's environment that no child inherits.
    pub hidden_variables: Vec<String>,
}

/// Who may read a generation's files.
#[derive(Debug, Clone, Copy)]
pub struct Access {
    pub user: Option<u32>,
    pub group: Option<u32>,
    pub file_mode: u32,
}

pub enum Mode {
    Exec(ExecSettings),
    Reload(ReloadSettings),
}

pub struct ExecSettings {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// A file of the bundle that becomes the application's environment.
    pub env_file: Option<BundlePath>,
}

pub struct ReloadSettings {
    /// The link through which the application reads its files.
    pub current: PathBuf,
    /// Where the application listens.
    pub upstream: Option<Address>,
    /// Only nginx can do without.
    pub command: Option<String>,
    pub proof: Proof,
}

/// How the running application shows which bundle it has loaded.
pub enum Proof {
    /// The operator trusts the reload command.
    ExitCode,
    /// The answer to a GET contains the digest.
    Url(reqwest::Url),
    /// The command's output contains the digest.
    Command(String),
    /// `command` runs nginx, and a generated server on `listen` answers with the digest.
    Nginx { command: String, listen: SocketAddr },
}
