//! The nginx preset, which validates, starts, reloads and proves nginx.
//!
//! A reload's exit code proves nothing, and neither does one good answer, because old workers go on
//! accepting for a while beside the new ones. So a generation is proved when a generated server
//! shows its digest and every worker from before the reload has stopped accepting.

mod behind_gate;
mod syntax;

use std::{fs, net::SocketAddr};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use quorate_policies::values::{Address, Digest};
use quorate_sdk::{
    Fault, Stage,
    internals::{EXTRAS, blocking},
};

use self::behind_gate::Adaptation;
use super::{
    link::PROVED,
    proof::{Prover, unproved},
};
use crate::{app::App, processes};

/// The one file that a bundle's `nginx.conf` must include.
const INCLUDE: &str = "proof.conf";
const LISTEN: &str = "listen.conf";

#[derive(Clone, Copy)]
pub struct Nginx<'a> {
    /// The shell command that runs nginx.
    pub command: &'a str,
    /// Where the generated server listens.
    pub proof: SocketAddr,
    pub upstream: Option<&'a Address>,
    pub prover: &'a Prover,
}

impl Nginx<'_> {
    /// Writes the files that a candidate includes, and has nginx test the candidate.
    pub async fn prepare(self, app: &mut App, has_gate: bool) -> Result<(), Fault> {
        let generated =
            |app: &App| [INCLUDE, LISTEN].map(|name| fs::read(app.folder.extra(name)).ok());
        let before = generated(app);
        if let Some(upstream) = self.upstream {
            let access = app.settings.access;
            app.folder
                .write_extra(LISTEN, &listen(upstream), access, 0o777)?;
        }
        let gated = self.upstream.filter(|_| has_gate);
        let mut tested = self.write_and_test(app, gated, true).await;
        let lacks_realip = |fault: &Fault| {
            let message = fault.to_string();
            message.contains(r#"unknown directive "set_real_ip_from""#)
        };
        if tested.as_ref().is_err_and(lacks_realip) {
            tested = self.write_and_test(app, gated, false).await;
        }
        // A restarted agent may have other options, or be another version, than the one whose
        // files nginx has loaded. It must then reload nginx, although the digest is the same.
        if generated(app) != before {
            let _ = fs::remove_file(app.folder.extra(PROVED));
        }
        let adaptation = tested?;
        (app.address_headers, app.warnings) = (adaptation.address_headers, adaptation.warnings);
        Ok(())
    }

    /// Writes the generated include and runs `nginx -T`. `gated` is the address at which the gate
    /// reaches nginx, if there is a gate.
    async fn write_and_test(
        self,
        app: &App,
        gated: Option<&Address>,
        has_realip: bool,
    ) -> Result<Adaptation, Fault> {
        let (folder, include) = (app.folder.path.clone(), app.folder.extra(INCLUDE));
        let gated = gated.cloned();
        let adapt = move || match gated {
            Some(upstream) => {
                behind_gate::adapt(&syntax::read_http(&folder, &include), &upstream, has_realip)
            }
            None => Ok(Adaptation::default()),
        };
        let adaptation = blocking(Stage::Validate, adapt).await?;
        let (proof, digest) = (self.proof, app.folder.bundle.digest());
        let text = format!(
            "server {{ listen {proof}; access_log off; return 200 \"{digest} $pid\"; }}\n{}",
            adaptation.directives
        );
        app.folder
            .write_extra(INCLUDE, &text, app.settings.access, 0o777)?;

        // `-T` prints each file that nginx has read, so the digest shows if the include is there.
        let test = format!(
            "{} -q -T -c \"$QUORATE_CONFIG_DIR/nginx.conf\"",
            self.command
        );
        if app.shell(Stage::Validate, "validate", &test).await? {
            return Ok(adaptation);
        }
        let message = format!("add `include {EXTRAS}/{INCLUDE};` to the http block");
        Err(Fault::new(Stage::Validate, "proof_not_included", message).at("nginx.conf"))
    }

    /// Starts or reloads nginx once, and waits until only its new workers accept. `config` is the
    /// path of `nginx.conf` through the link, and `reload` is the operator's own command, if any.
    pub async fn reload(self, app: &App, config: &str, reload: Option<&str>) -> Result<(), Fault> {
        let master = app.wait_for(|| self.master()).await.map_err(unproved)?;
        // These are the workers of every nginx on the host, because the master of an nginx that is
        // being taken over is not known yet.
        let mut old = processes::all();
        old.retain(|process| is_accepting(process.pid));
        match (reload, master) {
            (Some(command), _) => drop(app.shell(Stage::Apply, "reload", command).await?),
            (None, Some(master)) => {
                kill(Pid::from_raw(master), Signal::SIGHUP).map_err(|error| {
                    let message = format!("cannot signal nginx: {error}");
                    Fault::new(Stage::Apply, "reload_failed", message)
                })?
            }
            (None, None) => {
                self.start_or_take_over(app, config, !old.is_empty())
                    .await?
            }
        }
        let has_switched = || async {
            let kept = "nginx kept its old config; its error log says why";
            let masters = [master, Some(self.master().await?.ok_or(kept)?)];
            let mut workers = old.iter().filter(|one| masters.contains(&Some(one.parent)));
            if workers.any(|worker| is_accepting(worker.pid)) {
                return Err(kept.to_owned());
            }
            self.prover.prove(app).await
        };
        app.wait_for(has_switched).await.map_err(unproved)
    }

    /// Starts nginx, or reloads one that was running before the agent came. `-s reload` signals
    /// whichever process the pid file names, so it is used only when an nginx runs on this host and
    /// something answers at the upstream address.
    async fn start_or_take_over(
        self,
        app: &App,
        config: &str,
        host_has_nginx: bool,
    ) -> Result<(), Fault> {
        let start = format!("{} -c '{}'", self.command, config.replace('\'', r"'\''"));
        match self.upstream {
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

    /// Returns the master of the nginx that has loaded the generated server, if one has. A worker
    /// without a master is told to finish its requests and stop.
    async fn master(self) -> Result<Option<i32>, String> {
        let Some((_, worker)) = ask(self.prover, self.proof).await? else {
            return Ok(None);
        };
        let parent = processes::find(worker).map(|worker| worker.parent);
        let parents_title = parent.map(processes::title).unwrap_or_default();
        if parents_title.starts_with("nginx: master") {
            return Ok(parent);
        }
        if parents_title.is_empty() || !processes::title(worker).starts_with("nginx: worker") {
            return Err(format!(
                "{} is not an nginx whose processes the agent can see",
                self.proof
            ));
        }
        // Nothing can reload a worker whose master was killed, and it keeps a new nginx off its ports.
        let _ = kill(Pid::from_raw(worker), Signal::SIGQUIT);
        Err(format!(
            "nginx's worker {worker} has lost its master: stop it"
        ))
    }
}

/// Asks the generated server for the loaded digest and the id of the worker that answered. Until
/// nginx has loaded that server, nothing answers, or a site that listens on every address does.
pub async fn ask(prover: &Prover, proof: SocketAddr) -> Result<Option<(Digest, i32)>, String> {
    let read = async || {
        let mut response = prover.get(&format!("http://{proof}/")).await?;
        let mut answer = Vec::new();
        while answer.len() < 1024
            && let Some(chunk) = response.chunk().await?
        {
            answer.extend(chunk);
        }
        reqwest::Result::Ok(String::from_utf8_lossy(&answer).into_owned())
    };
    match read().await {
        Ok(answer) => Ok(answer
            .split_once(' ')
            .and_then(|(digest, worker)| digest.parse().ok().zip(worker.parse().ok()))),
        Err(error) if error.is_status() || error.is_connect() && !error.is_timeout() => Ok(None),
        Err(error) => Err(super::proof::unanswered(&error)),
    }
}

/// Returns the `listen` directive for the address that the gate connects to.
fn listen(upstream: &Address) -> String {
    let bare = Address {
        tls: false,
        http2: false,
        ..upstream.clone()
    };
    let options = [(upstream.tls, " ssl"), (upstream.http2, " http2")]
        .map(|(is_on, word)| if is_on { word } else { "" });
    format!("listen {bare}{};\n", options.concat())
}

/// Says whether `pid` is an nginx process that may still accept connections. A worker changes its
/// title to "is shutting down" just before it closes its listening sockets, and accepts nothing in
/// between.
fn is_accepting(pid: i32) -> bool {
    let title = processes::title(pid);
    title.starts_with("nginx: ")
        && !title.contains("is shutting down")
        && !title.starts_with("nginx: cache")
}
