//! Reload mode: one running application reads its files through a link, and is switched in place.

mod acceptors;
mod link;
mod nginx;
mod old_streams;
mod proof;
mod strays;

use std::{
    future::pending,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use quorate_policies::values::{Address, Digest};
use quorate_sdk::{Bundle, Fault, Host, Stage, Tenure, internals::blocking};

use self::{
    acceptors::Acceptors,
    link::Link,
    nginx::Nginx,
    old_streams::OldStreams,
    proof::{Prover, unproved},
    strays::StrayCheck,
};
use crate::{AppSettings, Error, Proof, ReloadSettings, app::App, workers::WorkerMonitor};

/// Switches the application between generations, as the update machine directs.
pub struct Reload {
    app: Arc<AppSettings>,
    link: Link,
    upstream: Option<Address>,
    has_gate: bool,
    command: Option<String>,
    graceful: Option<bool>,
    prover: Prover,
    strays: StrayCheck,
    old_streams: OldStreams,
    /// Whether this boot has begun a switch. A first switch that fails removes the link again, so a
    /// missing link does not show that the application was never reloaded.
    has_switched: AtomicBool,
}

impl Host for Reload {
    type Config = App;

    async fn load(&self, bundle: &Bundle) -> Result<App, Fault> {
        let mut app = App::open(bundle, &self.app).await?;
        let write = |name: &str, text: &str, mask| {
            app.folder.write_extra(name, text, self.app.access, mask)
        };
        write("digest", &format!("{}\n", bundle.digest()), 0o777)?;
        write("digest.rules.yml", &prometheus_rule(bundle.digest()), 0o777)?;
        app.folder.write_secrets(self.app.access)?;
        if let Some(nginx) = self.nginx() {
            nginx.prepare(&mut app, self.has_gate).await?;
        }
        app.validate().await?;
        Ok(app)
    }

    async fn run(&self, app: &App, tenure: &Tenure) -> Result<(), Fault> {
        app.folder.check().await?;
        let before = self.link.target();
        self.switch(app).await.inspect_err(|_| {
            // The old files go back at once, so that the application can restart from them. The
            // update machine then applies the old generation again, which reloads and proves it.
            if let Err(error) = self.link.restore(before.as_deref()) {
                tracing::error!(%error, "cannot restore the previous files");
            }
        })?;
        self.warn(app, tenure);
        let workers = WorkerMonitor::new(None, self.upstream.as_ref());
        let serving = app.serve(tenure, self.upstream.as_ref(), workers, |is_edited| {
            self.watch(app, tenure, is_edited)
        });
        // With a graceful reload, the next generation need not wait for this one's open requests.
        let graceful_handover = async {
            tenure.displaced().await;
            if !self.is_graceful() {
                pending::<()>().await;
            }
            self.old_streams.take_over(app, tenure).await;
        };
        let serving = async {
            tokio::select! {
                served = serving => served,
                () = graceful_handover => Ok(()),
            }
        };
        // An agent that is shutting down also waits for the requests of earlier generations.
        let old_streams = async {
            tenure.before_leaving(self.old_streams.ended()).await;
            Ok(())
        };
        tokio::try_join!(serving, old_streams).map(drop)
    }

    fn needs(&self, folder: &Path) -> bool {
        self.link.target().as_deref() == Some(folder)
    }
}

impl Reload {
    pub fn new(
        app: Arc<AppSettings>,
        settings: ReloadSettings,
        data_dir: &Path,
        has_gate: bool,
    ) -> Result<Self, Error> {
        Ok(Self {
            app,
            link: Link::new(&settings.current, data_dir)?,
            strays: StrayCheck::new(settings.upstream.as_ref(), &settings.proof),
            upstream: settings.upstream,
            has_gate,
            command: settings.command,
            graceful: settings.graceful,
            prover: Prover::new(settings.proof)?,
            old_streams: OldStreams::new(settings.stream_timeout),
            has_switched: AtomicBool::new(false),
        })
    }

    fn nginx(&self) -> Option<Nginx<'_>> {
        let Proof::Nginx { command, listen } = &self.prover.proof else {
            return None;
        };
        Some(Nginx {
            command,
            proof: *listen,
            upstream: self.upstream.as_ref(),
            prover: &self.prover,
        })
    }

    /// Says whether a request that is open during a reload finishes on the old config.
    fn is_graceful(&self) -> bool {
        let is_known = || self.nginx().is_some() || self.strays.runs_known_proxy();
        self.graceful.unwrap_or_else(is_known)
    }

    /// Makes the application run `app`'s generation and nothing else, without a reload if it
    /// already does.
    async fn switch(&self, app: &App) -> Result<(), Fault> {
        let disk = |error| Fault::disk(Stage::Apply, &error);
        let (was_proved, is_first) = (self.link.is_proved(), self.link.target().is_none());
        if self.link.is_folder() {
            self.check_adoption(app).await?;
        }
        // The reload is skipped if the application already runs these files. Before the first
        // switch, only a proof by URL or by command can show that.
        let may_be_running = if is_first {
            matches!(self.prover.proof, Proof::Url(_) | Proof::Command(_))
        } else {
            was_proved && self.needs(&app.folder.path)
        };
        let before = self.strays.find_acceptors().await;
        let confirm = || self.strays.confirm(app, &self.prover, &before);
        let is_running =
            may_be_running && self.prover.shows(app).await == Ok(true) && confirm().await.is_ok();
        if is_first || !is_running {
            self.link.point(&app.folder.path).map_err(disk)?;
        }
        if !is_running {
            let is_first_reload = !self.has_switched.swap(true, Relaxed) && is_first;
            self.reload(app, was_proved || is_first_reload, &before)
                .await?;
            // With an exit code as the only proof, the new process may not be listening yet.
            app.wait_until_healthy(self.upstream.as_ref()).await?;
            app.wait_for(confirm).await.map_err(stray_fault)?;
        }
        self.link.mark_proved(true).map_err(disk)?;
        app.wait_until_healthy(self.upstream.as_ref()).await
    }

    /// Sends the generation's warnings to `quorate status`.
    fn warn(&self, app: &App, tenure: &Tenure) {
        // The warning about a weak proof is only for a proof by URL or by command. The nginx preset
        // works without seeing sockets, and `quorate status` counts proofs by exit code separately.
        let is_asked = matches!(self.prover.proof, Proof::Url(_) | Proof::Command(_));
        let weakness = self.strays.weakness().filter(|_| is_asked);
        tenure.warn(
            weakness
                .into_iter()
                .chain(app.warnings.iter().map(String::as_str)),
        );
    }

    /// Checks that the plain folder at `--current` holds exactly this bundle. The link replaces it
    /// only then, so that a mistaken `--current` destroys nothing.
    async fn check_adoption(&self, app: &App) -> Result<(), Fault> {
        let (bundle, folder) = (app.folder.bundle.clone(), self.link.path().to_owned());
        let verify = move || {
            bundle.verify(&folder).map_err(|difference| {
                let remedy = "publish it as it is, or move it away";
                let folder = folder.display();
                let message =
                    format!("{folder} is a folder with other files: {remedy} ({difference})");
                Fault::new(Stage::Apply, "current_differs", message)
            })
        };
        blocking(Stage::Apply, verify).await
    }

    /// Reloads the application and waits until it shows the digest. `no_reload_pending` says that
    /// no earlier, failed switch may still take effect. `before` lists the processes that listened
    /// before this reload.
    async fn reload(
        &self,
        app: &App,
        no_reload_pending: bool,
        before: &Acceptors,
    ) -> Result<(), Fault> {
        let command = self.command.as_deref();
        if let Some(nginx) = self.nginx() {
            let config = self.link.path().join("nginx.conf");
            let config = config.to_string_lossy();
            // After a failed switch nginx may yet load the abandoned files, and start workers that
            // the first reload knows nothing of. A second reload retires those too.
            if !no_reload_pending {
                nginx.reload(app, &config, command).await?;
            }
            return nginx.reload(app, &config, command).await;
        }
        if let Some(command) = command {
            app.shell(Stage::Apply, "reload", command).await?;
        }
        let proved = app.wait_for(|| self.prover.prove(app)).await;
        if proved.is_err() {
            // The cause may be an old process that answers the proof in the new one's place.
            let (digest, now) = (
                app.folder.bundle.digest(),
                self.strays.find_acceptors().await,
            );
            self.strays
                .find_left_over(digest, before, &now)
                .map_err(stray_fault)?;
        }
        proved.map_err(unproved)
    }

    /// Checks that the application still runs this generation and nothing else. The outer error
    /// takes the generation out of service; the inner one means that the proof got no answer.
    async fn watch(
        &self,
        app: &App,
        tenure: &Tenure,
        is_edited: bool,
    ) -> Result<Result<(), String>, Fault> {
        if is_edited {
            let _ = self.link.mark_proved(false);
        }
        let lost = |why: &str| Fault::new(Stage::Health, "proof_lost", why).crash();
        let weakness = self.strays.weakness();
        self.strays.watch().await.map_err(|why| lost(&why))?;
        if self.strays.weakness() != weakness {
            self.warn(app, tenure);
        }
        let shown = self.prover.shows(app).await;
        if shown == Ok(false) || !self.needs(&app.folder.path) {
            return Err(lost(
                "the application has stopped, or was given other files behind the agent's back",
            ));
        }
        Ok(shown.map(drop))
    }
}

fn stray_fault(why: String) -> Fault {
    Fault::new(Stage::Apply, "stray_process", why)
}

/// Writes a recording rule that carries the digest. Prometheus cannot show a file's content, but it
/// does list the rules that it has loaded.
fn prometheus_rule(digest: Digest) -> String {
    format!(
        "groups:
  - name: quorate
    rules:
      - record: quorate_bundle_info
        expr: vector(1)
        labels: {{ digest: \"{digest}\" }}
"
    )
}
