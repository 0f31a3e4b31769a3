//! One generation of the application, and what every mode does with it: run commands for it, wait
//! for its health, and keep it in service.

use std::{
    ffi::{OsStr, OsString},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwapOption;
use axum::http::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use quorate_policies::values::Address;
use quorate_router::relay::{ClientTls, Edit, Upstream, probe};
use quorate_sdk::{Bundle, Fault, Stage, Tenure, internals::blocking};
use tokio::{
    process::Command,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    AppSettings, folder::Folder, library, process_group::ProcessGroup, workers::WorkerMonitor,
};

pub const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const FIRST_POLL: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_millis(250);

/// One generation of the application. The gate gets this from the snapshot that a request is pinned
/// to.
pub struct App {
    pub settings: Arc<AppSettings>,
    pub folder: Folder,
    /// The variables that the bundle's env file sets.
    pub variables: Vec<(String, String)>,
    /// The headers, besides `X-Real-IP`, from which its config reads the client's address.
    pub address_headers: Vec<HeaderName>,
    /// Warnings for `quorate status`, about parts of the config that mean something else behind the
    /// gate.
    pub warnings: Vec<String>,
    /// Where its requests go. This is set only while the generation is in service.
    pub target: ArcSwapOption<Target>,

    /// In library mode, the name by which the library knows this generation.
    pub snapshot_id: Option<HeaderValue>,
    tls: ClientTls,
}

/// Where the gate sends a generation's requests. A generation gets a new target each time that it
/// enters service, so that no pooled connection is reused after a switch.
pub struct Target {
    pub upstream: Arc<Upstream>,
    /// Cancelling this closes the requests that are still open.
    pub cut: CancellationToken,
}

/// Removes a generation's target and closes its connections, even if the generation leaves service
/// through an error or a cancellation.
struct ClearTargetOnDrop<'a>(&'a App);

impl Drop for ClearTargetOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(target) = self.0.target.swap(None) {
            target.cut.cancel();
            target.upstream.close_pooled();
        }
    }
}

impl AppSettings {
    /// Prepares a command that inherits none of the agent's secrets.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        for name in &self.hidden_variables {
            command.env_remove(name);
        }
        command
    }

    pub(crate) fn identity_variables(&self) -> impl Iterator<Item = (String, OsString)> {
        let identity = self.identity.iter();
        identity.map(|(name, value)| (name.clone(), value.into()))
    }
}

impl App {
    pub async fn open(bundle: &Bundle, settings: &Arc<AppSettings>) -> Result<Self, Fault> {
        Ok(Self {
            settings: settings.clone(),
            folder: Folder::open(bundle, settings.access).await?,
            variables: Vec::new(),
            address_headers: Vec::new(),
            warnings: Vec::new(),
            target: ArcSwapOption::empty(),

            snapshot_id: None,
            tls: ClientTls::default(),
        })
    }

    /// Runs the `--validate` command on this generation's folder, and then checks that the command
    /// has changed no file.
    pub async fn validate(&self) -> Result<(), Fault> {
        if let Some(command) = &self.settings.validate {
            self.shell(Stage::Validate, "validate", command).await?;
        }
        self.folder.check().await
    }

    /// Prepares a command that runs with this generation's environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let bundle = &self.folder.bundle;
        let mut command = self.settings.command(program);
        command.envs(self.variables.iter().cloned());
        for (name, value) in bundle.secrets().iter() {
            command.env(
                format!("QUORATE_SECRET_{}", name.to_uppercase().replace('-', "_")),
                value,
            );
        }
        command.envs(self.own_variables());
        command
    }

    /// The variables that name this generation and this instance. None of them holds a secret.
    pub fn own_variables(&self) -> Vec<(String, OsString)> {
        let bundle = &self.folder.bundle;
        let generation = [
            ("QUORATE_CONFIG_DIR", self.folder.path.clone().into()),
            ("QUORATE_GENERATION", bundle.generation().to_string().into()),
            ("QUORATE_DIGEST", bundle.digest().to_string().into()),
        ];
        let generation = generation.map(|(name, value)| (name.to_owned(), value));
        let identity = self.settings.identity_variables();
        generation.into_iter().chain(identity).collect()
    }

    /// Runs `script` to its end, and says whether it printed the bundle's digest. `name` goes into
    /// the failure's code and message.
    pub async fn shell(&self, stage: Stage, name: &str, script: &str) -> Result<bool, Fault> {
        let (bundle, limit) = (&self.folder.bundle, self.settings.command_timeout);
        let failed = format!("{name}_failed");
        let mut command = self.command("/bin/sh");
        command.args(["-c", script]).stdout(Stdio::piped());
        let mut process = ProcessGroup::spawn(&mut command, bundle.secrets())
            .map_err(|error| Fault::of(stage, &failed, &error))?;
        let (code, what_happened) =
            match timeout(limit, process.wait_and_search(&bundle.digest().hex())).await {
                Ok(Ok((status, printed))) if status.success() => {
                    process.release().await;
                    return Ok(printed);
                }
                Ok(Ok((status, _))) => (failed, format!("ended with {status}")),
                Ok(Err(error)) => (failed, format!("was lost: {error}")),
                Err(_) => (
                    format!("{name}_timeout"),
                    format!("was killed after {limit:?}"),
                ),
            };
        Err(Fault::new(
            stage,
            &code,
            process
                .kill_and_explain(&format!("the {name} command {what_happened}"))
                .await,
        ))
    }

    /// Repeats `check` until it passes, or returns its last complaint after the start timeout.
    pub async fn wait_for<T, F>(&self, check: impl Fn() -> F) -> Result<T, String>
    where
        F: Future<Output = Result<T, String>>,
    {
        let limit = self.settings.start_timeout;
        let (deadline, mut pause) = (Instant::now() + limit, FIRST_POLL);
        loop {
            match check().await {
                Ok(found) => return Ok(found),
                Err(why) if Instant::now() >= deadline => {
                    return Err(format!("{why}, after {limit:?}"));
                }
                Err(_) => sleep(pause).await,
            }
            pause = LONGEST_POLL.min(pause.mul_f32(1.25));
        }
    }

    pub async fn wait_until_healthy(&self, address: Option<&Address>) -> Result<(), Fault> {
        self.wait_for(|| self.probe(address))
            .await
            .map_err(never_healthy)
    }

    /// Checks the application's health once. One that has no address always passes.
    pub async fn probe(&self, address: Option<&Address>) -> Result<(), String> {
        let Some(address) = address else {
            return Ok(());
        };
        let path = self.settings.health_path.as_deref();
        let stamp = [Edit::set(library::SNAPSHOT, self.snapshot_id.as_ref())];
        let outcome = match timeout(PROBE_TIMEOUT, probe(address, &self.tls, path, &stamp)).await {
            Ok(Ok(Some(status))) if !(200..400).contains(&status.as_u16()) => {
                format!("got {status}")
            }
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => format!("failed: {error}"),
            Err(_) => "timed out".to_owned(),
        };
        Err(format!(
            "the probe of {address}{} {outcome}",
            path.unwrap_or_default()
        ))
    }

    /// Lets the gate send requests to the generation, and checks it at each health interval until
    /// it is withdrawn and its requests have ended. `watch` is the mode's own check, and its
    /// argument says whether the files were edited. `Err` from it takes the generation out of
    /// service, while `Ok(Err)` only marks it as unhealthy.
    pub async fn serve<F>(
        &self,
        tenure: &Tenure,
        address: Option<&Address>,
        workers: WorkerMonitor,
        watch: impl Fn(bool) -> F,
    ) -> Result<(), Fault>
    where
        F: Future<Output = Result<Result<(), String>, Fault>>,
    {
        let target = |address: &Address| Target {
            upstream: Upstream::new(address.clone()),
            cut: CancellationToken::new(),
        };
        self.target.store(address.map(target).map(Arc::new));
        let _clear_target = ClearTargetOnDrop(self);
        tenure.ready();
        let workers = Arc::new(Mutex::new(workers));
        let watch = async {
            report_exits(&workers, tenure).await?;
            // An edit stays reported after it is undone, because the application may have read the
            // edited file.
            let mut unedited = Ok(());
            loop {
                sleep(self.settings.health_interval).await;
                if unedited.is_ok() {
                    let edited = |fault| {
                        format!("edited on the host: {fault}; restart the agent to restore it")
                    };
                    unedited = self.folder.check().await.map_err(edited);
                }
                let checked = watch(unedited.is_err()).await;
                // Exits are counted before a failed check returns, since one may be its cause.
                report_exits(&workers, tenure).await?;
                let checked = checked?;
                tenure.health(unedited.clone().and(checked).and(self.probe(address).await));
            }
        };
        tokio::select! {
            failed = watch => failed,
            () = tenure.ended() => Ok(()),
        }
    }
}

pub fn never_healthy(why: String) -> Fault {
    Fault::new(Stage::Health, "never_healthy", why)
}

async fn report_exits(workers: &Arc<Mutex<WorkerMonitor>>, tenure: &Tenure) -> Result<(), Fault> {
    let workers = workers.clone();
    for (exit, cause) in blocking(Stage::Health, move || Ok(workers.lock().collect_exits())).await?
    {
        tenure.exited(exit, &cause);
    }
    Ok(())
}
