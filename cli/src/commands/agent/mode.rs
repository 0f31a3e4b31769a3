//! Chooses between exec and reload mode, and refuses options that belong to the other.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use quorate_agent::{ExecSettings, Mode, Proof, ReloadSettings};
use quorate_policies::values::Span;
use url::Url;

use super::options::Options;

/// An old generation's requests keep nothing waiting after a graceful reload, so they get long.
const STREAM_TIMEOUT: Duration = Duration::from_secs(600);

impl Options {
    pub(super) fn mode(&self) -> Result<Mode> {
        let reloads = self.reload.is_some() || self.nginx.is_some();
        match self.command.split_first() {
            Some((program, arguments)) => {
                let has_proof = self.proof_url.is_some()
                    || self.proof_command.is_some()
                    || self.proof_by_exit_code;
                let has_place =
                    self.current.is_some() || self.upstream.is_some() || self.nginx_proof.is_some();
                ensure!(
                    !(reloads || has_proof || has_place || self.graceful_reload.is_some()),
                    "a command after `--` means exec mode: drop it, or drop the options of reload mode"
                );
                self.exec_settings(program, arguments).map(Mode::Exec)
            }
            None if reloads => self.reload_settings().map(Mode::Reload),
            None => bail!(
                "there is no application: give its command after `--`, or pass --reload or --nginx"
            ),
        }
    }

    fn exec_settings(&self, program: &str, arguments: &[String]) -> Result<ExecSettings> {
        which::which(program)
            .with_context(|| format!("cannot run {program:?}: check its name and PATH"))?;
        ensure!(
            !self.keep_predecessor || self.predecessor_idle.is_none(),
            "--keep-predecessor never stops the predecessor: drop it, or drop --predecessor-idle"
        );
        ensure!(
            self.env_file.is_some() || self.allow_env.is_empty(),
            "--allow-env needs --env-file"
        );
        Ok(ExecSettings {
            program: program.into(),
            arguments: arguments.iter().map(Into::into).collect(),
            env_file: self.env_file.clone(),
            allowed_variables: self.allow_env.clone(),
            allow_public_port: self.allow_public_port,
            predecessor_idle: self
                .predecessor_idle
                .unwrap_or(Span::from_secs(60))
                .duration(),
        })
    }

    fn reload_settings(&self) -> Result<ReloadSettings> {
        ensure!(
            !(self.keep_predecessor || self.allow_public_port)
                && self.predecessor_idle.is_none()
                && self.allow_env.is_empty(),
            "--keep-predecessor, --predecessor-idle, --allow-env and --allow-public-port belong to \
             exec mode: drop them"
        );
        ensure!(
            self.env_file.is_none() && self.max_generations.is_none_or(|most| most.get() == 1),
            "--env-file and --max-generations belong to exec mode: drop them"
        );
        ensure!(
            self.upstream.is_some() || (self.listen.is_none() && self.health.is_none()),
            "pass --upstream with the address that the application listens on"
        );
        Ok(ReloadSettings {
            current: self
                .current
                .clone()
                .unwrap_or(self.data_dir()?.join("current")),
            upstream: self.upstream.clone(),
            command: self.reload.clone(),
            proof: self.proof()?,
            graceful: self.graceful_reload,
            stream_timeout: self
                .drain_timeout
                .map_or(STREAM_TIMEOUT, |span| span.duration()),
        })
    }

    fn proof(&self) -> Result<Proof> {
        ensure!(
            self.nginx.is_some() || self.nginx_proof.is_none(),
            "--nginx-proof needs --nginx"
        );
        let (url, command) = (&self.proof_url, &self.proof_command);
        match (&self.nginx, url, command, self.proof_by_exit_code) {
            (Some(nginx), None, None, false) => self.proof_by_nginx(nginx),
            (None, Some(url), None, false) => {
                let is_http = |url: &Url| ["http", "https"].contains(&url.scheme());
                let proof = url.parse().ok().filter(is_http).map(Proof::Url);
                proof.context("write --proof-url like http://127.0.0.1:8000/digest")
            }
            (None, None, Some(command), false) => Ok(Proof::Command(command.clone())),
            (None, None, None, true) => Ok(Proof::ExitCode),
            _ => bail!(
                "reload mode needs exactly one proof of what the application runs: --proof-url, \
                 --proof-command, --nginx or --proof-by-exit-code"
            ),
        }
    }

    fn proof_by_nginx(&self, command: &str) -> Result<Proof> {
        let port = self.upstream.as_ref().map(|upstream| upstream.port);
        let beside_upstream = port.map(|port| ([127, 0, 0, 2], port).into());
        let listen = self.nginx_proof.or(beside_upstream);
        Ok(Proof::Nginx {
            command: command.to_owned(),
            listen: listen.context("--nginx needs --upstream or --nginx-proof")?,
        })
    }
}
