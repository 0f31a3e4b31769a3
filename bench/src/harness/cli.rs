//! The `quorate` binary, pointed at a registry with a token.

use std::{path::PathBuf, process::Command};

use reqwest::{Method, RequestBuilder};
use serde_json::Value;

use super::{Process, client, eventually, fetch};

#[derive(Debug, Clone)]
pub struct Cli {
    pub binary: PathBuf,
    /// `QUORATE_URL`, unless empty.
    pub url: String,
    /// `QUORATE_TOKEN`, unless empty.
    pub token: String,
    /// `QUORATE_REGISTRY_CA`, unless empty.
    pub authority: String,
}

/// The exit code and the output of a finished command.
#[derive(Debug)]
pub struct Output {
    /// None if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Cli {
    /// Makes a CLI that has no URL and no token yet.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            url: String::new(),
            token: String::new(),
            authority: String::new(),
        }
    }

    /// Returns a copy that reaches the registry at `url`, which may be another node or a fault
    /// proxy.
    pub fn via(&self, url: &str) -> Self {
        Self {
            url: url.to_owned(),
            ..self.clone()
        }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self {
            token: token.to_owned(),
            ..self.clone()
        }
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args);
        for (name, value) in [
            ("QUORATE_URL", &self.url),
            ("QUORATE_TOKEN", &self.token),
            ("QUORATE_REGISTRY_CA", &self.authority),
        ] {
            command.env_remove(name);
            command.envs((!value.is_empty()).then_some((name, value)));
        }
        command
    }

    /// Starts a command and leaves it running.
    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(args.first().unwrap_or(&"quorate"), self.command(args))
    }

    /// Runs a command to its end, whatever the outcome.
    pub async fn run(&self, args: &[&str]) -> Output {
        let mut process = self.spawn(args);
        Output {
            code: process.exit().await.code(),
            stdout: process.stdout(),
            stderr: process.stderr(),
        }
    }

    /// Runs a command that must succeed, and returns its stdout.
    pub async fn ok(&self, args: &[&str]) -> String {
        let output = self.run(args).await;
        assert_eq!(output.code, Some(0), "quorate {args:?}: {output:#?}");
        output.stdout
    }

    /// Runs a command that must fail without a crash, and returns its stderr.
    pub async fn fails(&self, args: &[&str]) -> String {
        let output = self.run(args).await;
        let refused = !matches!(output.code, None | Some(0 | 101));
        assert!(refused, "quorate {args:?} should fail: {output:#?}");
        output.stderr
    }

    /// Runs a command with `--json`.
    pub async fn json(&self, args: &[&str]) -> Value {
        let stdout = self.ok(&[args, &["--json"]].concat()).await;
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("{error} in {stdout}"))
    }

    /// Begins a call to the API of the first URL, with the token.
    pub fn api(&self, method: Method, path: &str) -> RequestBuilder {
        let url = self.url.split(',').next().unwrap_or_default();
        let request = client().request(method, format!("{url}{path}"));
        request.bearer_auth(&self.token)
    }

    /// Reads `path` from the API, on any node, until `condition` holds of the answer.
    pub async fn read_when(
        &self,
        path: &str,
        what: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Value {
        let mut nodes = self.url.split(',').cycle();
        eventually(what, async || {
            let node = self.via(nodes.next().unwrap_or_default());
            let request = node.api(Method::GET, path).timeout(NODE_TIMEOUT);
            let reply = fetch(request).await.map_err(|error| error.to_string())?;
            let answer = reply.json();
            (reply.status == 200 && condition(&answer))
                .then_some(answer)
                .ok_or(reply.body)
        })
        .await
    }
}

/// How long one node gets to answer, so that a paused one does not use up the whole wait.
const NODE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(3);
