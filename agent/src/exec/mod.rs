//! Exec mode: one process of the application for each generation.

mod arguments;
mod current_file;
mod env_file;
mod loader_variables;
pub mod port;
pub mod process_tree;
mod supervisor;

use std::{io, sync::Arc};

use quorate_policies::values::Address;
use quorate_sdk::{Bundle, Exit, Fault, Host, Stage, Tenure};

pub use self::{current_file::CurrentFile, supervisor::supervise_if_asked};
use self::{
    port::Port,
    process_tree::{ProcessTree, not_started},
};
use crate::{
    AppSettings, ExecSettings,
    app::{App, never_healthy},
    workers::WorkerMonitor,
};

/// Starts, watches and stops the application's processes, as the update machine directs.
pub struct Exec {
    pub app: Arc<AppSettings>,
    pub settings: ExecSettings,
    /// Whether the application is expected to listen on `$PORT`.
    pub listens: bool,
    /// Whether the application's port must be out of other hosts' reach.
    pub is_private: bool,
    pub current: CurrentFile,
}

impl Host for Exec {
    type Config = App;

    async fn load(&self, bundle: &Bundle) -> Result<App, Fault> {
        let mut app = App::open(bundle, &self.app).await?;
        if let Some(path) = &self.settings.env_file {
            app.variables =
                env_file::read(bundle, path.as_str(), &self.settings.allowed_variables)?;
        }
        app.validate().await?;
        Ok(app)
    }

    async fn run(&self, app: &App, tenure: &Tenure) -> Result<(), Fault> {
        app.folder.check().await?;
        let not_started = |error| not_started(&self.settings.program, error);
        let port = Port::claim().map_err(not_started)?;
        let address = self.listens.then(|| port.address());
        let mut tree = self.start(app, &port).map_err(not_started)?;
        let workers = WorkerMonitor::new(tree.supervisor(), address.as_ref());

        let healthy = tokio::select! {
            ended = tree.end() => return crashed(tree, &ended?, Stage::Apply, tenure).await,
            healthy = app.wait_for(|| app.probe(address.as_ref())) => healthy,
        };
        if let Err(why) = healthy {
            return Err(never_healthy(tree.kill_and_explain(&why).await));
        }

        let served = tokio::select! {
            ended = tree.end() => return crashed(tree, &ended?, Stage::Health, tenure).await,
            served = self.serve(app, tenure, address.as_ref(), workers) => served,
        };
        tree.stop(self.app.command_timeout).await;
        served
    }
}

impl Exec {
    fn start(&self, app: &App, port: &Port) -> io::Result<ProcessTree> {
        let (program, arguments) = (&self.settings.program, &self.settings.arguments);
        let current = self.current.path(app.folder.bundle.generation());
        let mut variables = app.own_variables();
        variables.push(("PORT".to_owned(), port.address().port.to_string().into()));
        variables.push(("QUORATE_CURRENT_FILE".to_owned(), current.into()));

        let secrets = app.folder.bundle.secrets().clone();
        let redact = move |text: &str| secrets.redact(text);
        let command = |path: &str| app.command(path);
        ProcessTree::start(command, program, arguments, &variables, redact)
    }

    /// Keeps a healthy generation in service, and tells the update machine whether it is idle, so
    /// that a predecessor can be stopped.
    async fn serve(
        &self,
        app: &App,
        tenure: &Tenure,
        address: Option<&Address>,
        workers: WorkerMonitor,
    ) -> Result<(), Fault> {
        if let Some(address) = address.filter(|_| self.is_private) {
            port::check_private(address.port).await?;
        }
        let watch = |_| async {
            tenure.check_idle(self.settings.predecessor_idle);
            Ok(Ok(()))
        };
        app.serve(tenure, address, workers, watch).await
    }
}

/// Counts the application's exit, kills what it left behind, and fails with its last words.
async fn crashed(tree: ProcessTree, ended: &str, at: Stage, tenure: &Tenure) -> Result<(), Fault> {
    tenure.exited(Exit::Crash, &tree.cause_of_exit(ended));
    Err(Fault::new(at, "app_exited", tree.kill_and_explain(ended).await).crash())
}
