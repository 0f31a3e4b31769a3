//! The recording application on the SDK, as a thread of a test or as a process of its own.

use std::{
    fs::File,
    io::Write,
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::Result;
use axum::{
    Extension, Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
    serve::ListenerExt,
};
use quorate_sdk::{Client, ClientSettings, Instance, Settings, Snapshot};
use serde::Deserialize;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::oneshot,
};

use super::{CONFIG, Cli, Execution, ExecutionJournal, free_address};

/// Run one instance of the recording application, until SIGTERM.
#[derive(Debug, Clone, clap::Args)]
pub struct App {
    name: String,
    zone: String,
    listen: SocketAddr,
    journal: PathBuf,
    data_dir: Option<PathBuf>,
}

/// An instance on a thread of its own. Dropping it is a crash.
pub struct SdkApp {
    pub listen: SocketAddr,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Deserialize)]
struct Config {
    marker: String,
    #[serde(default)]
    fail_every: u64,
    #[serde(default)]
    delay_ms: u64,
    #[serde(skip)]
    exchanges: AtomicU64,
}

impl SdkApp {
    pub fn start(cli: &Cli, name: &str, zone: &str, journal: &ExecutionJournal) -> Self {
        Self::with(cli, name, zone, journal, |_| {})
    }

    /// Starts the application after `adjust` has changed its settings, such as its role or labels.
    pub fn with(
        cli: &Cli,
        name: &str,
        zone: &str,
        journal: &ExecutionJournal,
        adjust: impl FnOnce(&mut Settings) + Send + 'static,
    ) -> Self {
        let app = App {
            name: name.to_owned(),
            zone: zone.to_owned(),
            listen: free_address(),
            journal: journal.path().into(),
            data_dir: None,
        };
        let registry = ClientSettings::new(&cli.url, &cli.token).expect("a registry URL");
        let (listen, (alive, dropped)) = (app.listen, oneshot::channel());
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build();
            runtime.expect("a runtime").block_on(async {
                tokio::select! {
                    Err(error) = app.serve(registry, adjust, std::future::pending()) => eprintln!("[{}] {error:#}", app.name),
                    _ = dropped => {}
                }
            });
        });
        Self {
            listen,
            running: Some((alive, thread)),
        }
    }
}

impl Drop for SdkApp {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.running.take() {
            drop(alive);
            // A panic there has been printed already.
            let _ = thread.join();
        }
    }
}

impl App {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let terminated = async move { terminate.recv().await.unwrap_or_default() };
        self.serve(ClientSettings::from_env()?, |_| {}, terminated)
            .await
    }

    async fn serve(
        &self,
        registry: ClientSettings,
        adjust: impl FnOnce(&mut Settings),
        leave: impl Future<Output = ()>,
    ) -> Result<()> {
        let listener = TcpListener::bind(self.listen)
            .await?
            .tap_io(|stream| drop(stream.set_nodelay(true)));
        let mut settings = Settings::new(CONFIG, &self.name)?;
        settings.profile.zone = self.zone.parse()?;
        settings.profile.address = Some(self.listen.to_string().parse()?);
        settings.data_dir.clone_from(&self.data_dir);
        adjust(&mut settings);
        let instance = Instance::<Config>::start(Client::new(registry)?, settings, |bundle| {
            Ok(bundle.json("app.json")?)
        })?;
        let recorder = (
            self.name.clone(),
            File::options().append(true).open(&self.journal)?,
        );
        let app = Router::new()
            .fallback(execute)
            .with_state(Arc::new(recorder));
        tokio::spawn(axum::serve(listener, app.layer(instance.fence())).into_future());
        tokio::select! {
            stopped = instance.stopped() => stopped?,
            () = leave => instance.leave().await,
        }
        Ok(())
    }
}

async fn execute(
    State(recorder): State<Arc<(String, File)>>,
    Extension(config): Extension<Snapshot<Config>>,
    headers: HeaderMap,
    _body: Bytes,
) -> (StatusCode, Vec<u8>) {
    let (name, journal) = &*recorder;
    let exchange = headers
        .get("x-exchange")
        .and_then(|value| value.to_str().ok()?.parse().ok());
    let execution = Execution {
        exchange: exchange.unwrap_or(0),
        instance: name.clone(),
        generation: config.generation().get(),
        marker: config.marker.clone(),
    };
    let mut line = serde_json::to_vec(&execution).expect("plain JSON");
    line.push(b'\n');
    if exchange.is_none() {
        return (StatusCode::OK, line);
    }
    (&*journal)
        .write_all(&line)
        .expect("the journal is written");
    if config.delay_ms > 0 {
        tokio::time::sleep(Duration::from_millis(config.delay_ms)).await;
    }
    let count = config.exchanges.fetch_add(1, Ordering::Relaxed) + 1;
    if count.is_multiple_of(config.fail_every) {
        return (StatusCode::INTERNAL_SERVER_ERROR, line);
    }
    (StatusCode::OK, line)
}
