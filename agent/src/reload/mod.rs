//! Reload mode: one running application, switched in place through a stable link.

mod link;
mod nginx;

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use quorate_policies::values::Address;
use quorate_sdk::{Bundle, Fault, Host, Stage, Tenure, blocking};

use self::link::Link;
use crate::{
    AppSettings, Error, Proof, ReloadSettings,
    app::{App, PROBE_TIMEOUT},
};

/// The most of a proof's answer that is searched.
const LONGEST_ANSWER: usize = 1 << 20;

pub struct Reload {
    app: Arc<AppSettings>,
    link: Link,
    upstream: Option<Address>,
    command: Option<String>,
    proof: Proof,
    http: reqwest::Client,
    /// Whether this boot has begun a switch, which may have failed and left no link behind.
    has_switched: AtomicBool,
}

impl Host for Reload {
    type Config = App;

    async fn load(&self, bundle: &Bundle) -> Result<App, Fault> {
        let app = App::open(bundle, &self.app).await?;
        let write = |name: &str, text: &str, mask| {
            app.folder.write_extra(name, text, self.app.access, mask)
        };
        write("digest", &format!("{}\n", bundle.digest()), 0o777)?;
        for (name, value) in bundle.secrets().iter() {
            write(&format!("{name}.secret"), value, 0o600)?;
        }
        if let Proof::Nginx { command, listen } = &self.proof {
            for (name, text) in nginx::includes(bundle.digest(), *listen, self.upstream.as_ref()) {
                write(name, &text, 0o777)?;
            }
            nginx::validate(&app, command).await?;
        }
        app.validate().await?;
        Ok(app)
    }

    async fn run(&self, app: &App, tenure: &Tenure) -> Result<(), Fault> {
        app.folder.check().await?;
        let before = self.link.target();
        if let Err(fault) = self.switch(app).await {
            // At once, so that the application can restart. The machine then applies the old
            // generation again, which reloads and proves it.
            if let Err(error) = self.link.restore(before.as_deref()) {
                tracing::error!(%error, "cannot restore the previous files");
            }
            return Err(fault);
        }
        app.serve(tenure, self.upstream.as_ref(), |is_edited| {
            self.watch(app, is_edited)
        })
        .await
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
    ) -> Result<Self, Error> {
        // A connection that is kept could go on reaching an old worker.
        let mut http = quorate_api::http_client()
            .pool_max_idle_per_host(0)
            .timeout(PROBE_TIMEOUT);
        if !matches!(&settings.proof, Proof::Url(url) if url.scheme() == "https") {
            http = http.tls_certs_only([]);
        }
        Ok(Self {
            app,
            link: Link::new(&settings.current, data_dir)?,
            upstream: settings.upstream,
            command: settings.command,
            proof: settings.proof,
            has_switched: AtomicBool::new(false),
            http: http
                .build()
                .map_err(|error| Error::Settings(error.to_string()))?,
        })
    }

    async fn switch(&self, app: &App) -> Result<(), Fault> {
        let disk = |error| Fault::disk(Stage::Apply, &error);
        let (was_proved, is_first) = (self.link.is_proved(), self.link.target().is_none());
        if self.link.is_folder() {
            self.check_adoption(app).await?;
        }
        // Only a proof that asks the application can vouch for what it loaded before the agent came.
        let may_be_running = if is_first {
            matches!(self.proof, Proof::Url(_) | Proof::Command(_))
        } else {
            was_proved && self.needs(&app.folder.path)
        };
        let is_running = may_be_running && self.shows(app).await == Ok(true);
        if is_first || !is_running {
            self.link.point(&app.folder.path).map_err(disk)?;
        }
        if !is_running {
            let is_untouched = !self.has_switched.swap(true, Relaxed) && is_first;
            self.reload(app, was_proved || is_untouched).await?;
        }
        self.link.mark_proved(true).map_err(disk)?;
        let healthy = app.wait_for(|| app.probe(self.upstream.as_ref())).await;
        healthy.map_err(|why| Fault::new(Stage::Health, "never_healthy", why))
    }

    /// A plain folder is replaced only by an identical bundle, so that a mistaken `--current`
    /// destroys nothing.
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

    /// `is_settled` means that no earlier switch may still be taking effect.
    async fn reload(&self, app: &App, is_settled: bool) -> Result<(), Fault> {
        if let Proof::Nginx { command, listen } = &self.proof {
            // After a failed switch nginx may yet load the abandoned files, and start workers that
            // one reload knows nothing of. A second reload retires those too.
            if !is_settled {
                self.reload_nginx(app, command, *listen).await?;
            }
            return self.reload_nginx(app, command, *listen).await;
        }
        if let Some(command) = &self.command {
            app.shell(Stage::Apply, "reload", command).await?;
        }
        app.wait_for(|| self.prove(app)).await.map_err(unproved)
    }

    async fn prove(&self, app: &App) -> Result<(), String> {
        let other = || {
            format!(
                "the application does not show the digest {}",
                app.folder.bundle.digest()
            )
        };
        self.shows(app).await?.then_some(()).ok_or_else(other)
    }

    /// An application that stops showing the digest is no longer on this generation.
    async fn watch(&self, app: &App, is_edited: bool) -> Result<Result<(), String>, Fault> {
        if is_edited {
            let _ = self.link.mark_proved(false);
        }
        let shown = self.shows(app).await;
        if shown == Ok(false) || !self.needs(&app.folder.path) {
            let message =
                "the application has stopped, or was given other files behind the agent's back";
            return Err(Fault::new(Stage::Health, "proof_lost", message).crash());
        }
        Ok(shown.map(drop))
    }

    /// Whether the running application has this generation's bundle; an error if it does not say.
    async fn shows(&self, app: &App) -> Result<bool, String> {
        let digest = app.folder.bundle.digest().hex();
        match &self.proof {
            Proof::ExitCode => Ok(true),
            Proof::Command(command) => app
                .shell(Stage::Health, "proof", command)
                .await
                .map_err(|fault| fault.to_string()),
            Proof::Url(url) => Ok(self
                .ask(url.as_str())
                .await
                .map_err(silent)?
                .contains(&digest)),
            Proof::Nginx { listen, .. } => Ok(self
                .ask_nginx(*listen)
                .await
                .map_err(silent)?
                .is_some_and(|(shown, _)| shown == app.folder.bundle.digest())),
        }
    }

    async fn ask(&self, url: &str) -> reqwest::Result<String> {
        let mut response = self.http.get(url).send().await?.error_for_status()?;
        let mut answer = Vec::new();
        while answer.len() < LONGEST_ANSWER
            && let Some(chunk) = response.chunk().await?
        {
            answer.extend(chunk);
        }
        Ok(String::from_utf8_lossy(&answer).into_owned())
    }
}

fn unproved(why: String) -> Fault {
    Fault::new(Stage::Apply, "not_proved", why)
}

fn silent(error: reqwest::Error) -> String {
    Fault::of(Stage::Health, "proof_failed", &error).to_string()
}
