//! The nginx preset.
//!
//! A reload's exit code proves nothing, and neither does a good answer: old workers go on
//! accepting for a while beside the new ones. So the proof is a dedicated server that shows the
//! digest, together with the end of accepting by every worker from before the reload.

use std::{fs, net::SocketAddr};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use quorate_policies::values::{Address, Digest};
use quorate_sdk::{EXTRAS, Fault, Stage};

use super::{Reload, silent, unproved};
use crate::app::App;

/// The files that the bundle's `nginx.conf` includes, by name.
pub fn includes(
    digest: Digest,
    proof: SocketAddr,
    upstream: Option<&Address>,
) -> Vec<(&'static str, String)> {
    let server =
        format!("server {{ listen {proof}; access_log off; return 200 \"{digest} $pid\"; }}\n");
    let listen = upstream.map(|upstream| {
        let bare = Address {
            tls: false,
            http2: false,
            ..upstream.clone()
        };
        let options = [(upstream.tls, " ssl"), (upstream.http2, " http2")]
            .map(|(is_on, word)| if is_on { word } else { "" });
        (
            "listen.conf",
            format!("listen {bare}{};\n", options.concat()),
        )
    });
    [("proof.conf", server)].into_iter().chain(listen).collect()
}

/// `-T` prints each file that nginx read, so the digest is in it if the proof is included.
pub async fn validate(app: &App, nginx: &str) -> Result<(), Fault> {
    let test = format!("{nginx} -q -T -c \"$QUORATE_CONFIG_DIR/nginx.conf\"");
    if app.shell(Stage::Validate, "validate", &test).await? {
        return Ok(());
    }
    let message = format!("add `include {EXTRAS}/proof.conf;` to the http block");
    Err(Fault::new(Stage::Validate, "proof_not_included", message).at("nginx.conf"))
}

impl Reload {
    /// Starts or reloads nginx once, and waits until only its new workers accept.
    pub(super) async fn reload_nginx(
        &self,
        app: &App,
        nginx: &str,
        proof: SocketAddr,
    ) -> Result<(), Fault> {
        let master = app
            .wait_for(|| self.master(proof))
            .await
            .map_err(unproved)?;
        // The workers of every nginx on the host: the master of one being taken over is not known yet.
        let old = accepting_workers();
        match (&self.command, master) {
            (Some(command), _) => drop(app.shell(Stage::Apply, "reload", command).await?),
            (None, Some(master)) => {
                kill(Pid::from_raw(master), Signal::SIGHUP).map_err(|error| {
                    Fault::new(
                        Stage::Apply,
                        "reload_failed",
                        format!("cannot signal nginx: {error}"),
                    )
                })?
            }
            (None, None) => self.start_or_take_over(app, nginx, !old.is_empty()).await?,
        }
        let has_switched = || async {
            let kept = "nginx kept its old config; its error log says why";
            let masters = [master, Some(self.master(proof).await?.ok_or(kept)?)];
            if old
                .iter()
                .any(|&pid| masters.contains(&parent(pid)) && is_accepting(pid))
            {
                return Err(kept.to_owned());
            }
            self.prove(app).await
        };
        app.wait_for(has_switched).await.map_err(unproved)
    }

    /// `-s reload` signals whatever the pid file names, so it is only for an nginx that plainly runs.
    async fn start_or_take_over(
        &self,
        app: &App,
        nginx: &str,
        host_has_nginx: bool,
    ) -> Result<(), Fault> {
        let file = self.link.path().join("nginx.conf");
        let file = file.to_string_lossy().replace('\'', r"'\''");
        let start = format!("{nginx} -c '{file}'");
        match &self.upstream {
            Some(upstream) if host_has_nginx && app.probe(Some(upstream)).await.is_ok() => {
                let reload = format!("{start} -s reload");
                let reloaded = app.shell(Stage::Apply, "reload", &reload).await;
                reloaded.map(drop).map_err(|fault| {
                    let message = format!(
                        "{upstream} is in use, and not by an nginx that the agent can reload: \
                         stop what listens there, or change --upstream ({fault})"
                    );
                    Fault::new(Stage::Apply, "reload_failed", message)
                })
            }
            _ => app.shell(Stage::Apply, "start", &start).await.map(drop),
        }
    }

    /// The digest and a worker's process id, unless no nginx has loaded the proof's server. Until
    /// one has, a site that listens on every address answers in its place.
    pub(super) async fn ask_nginx(
        &self,
        proof: SocketAddr,
    ) -> reqwest::Result<Option<(Digest, i32)>> {
        match self.ask(&format!("http://{proof}/")).await {
            Err(error) if error.is_status() || error.is_connect() && !error.is_timeout() => {
                Ok(None)
            }
            answer => Ok(answer?
                .split_once(' ')
                .and_then(|(digest, worker)| digest.parse().ok().zip(worker.parse().ok()))),
        }
    }

    async fn master(&self, proof: SocketAddr) -> Result<Option<i32>, String> {
        let Some((_, worker)) = self.ask_nginx(proof).await.map_err(silent)? else {
            return Ok(None);
        };
        let master = parent(worker).filter(|master| title(*master).starts_with("nginx: master"));
        let hidden = || format!("{proof} is not an nginx whose processes the agent can see");
        master.map(Some).ok_or_else(hidden)
    }
}

fn accepting_workers() -> Vec<i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    processes.filter(|&pid| is_accepting(pid)).collect()
}

/// A worker changes its title to "is shutting down" just before it closes its listeners, and
/// accepts nothing in between.
fn is_accepting(pid: i32) -> bool {
    let title = title(pid);
    title.starts_with("nginx: ")
        && !title.contains("is shutting down")
        && !title.starts_with("nginx: cache")
}

fn title(pid: i32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default()
}

fn parent(pid: i32) -> Option<i32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status
        .lines()
        .find_map(|line| line.strip_prefix("PPid:"))?
        .trim()
        .parse()
        .ok()
}
