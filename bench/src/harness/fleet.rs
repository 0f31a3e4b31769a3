//! One `quorate serve` and what joins it: routers, agents, bundles and plans.

use std::{
    fs,
    net::SocketAddr,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Cli, ExecutionJournal, Node, Process, SdkApp, app, free_address, python};

/// The config that a fleet routes and rolls out.
pub const CONFIG: &str = "checkout";

/// Promotes on quorum alone, as fast as evidence comes.
pub const QUICK_PLAN: &str = r#"
guard = "0s"
stage = []
quorum = { health_window = "100ms" }
"#;

/// Stays at a 10% canary until `quorate advance`.
pub const MANUAL_PLAN: &str = r#"
guard = "0s"
stage = [{ weight = "10%", manual = true }]
quorum = { health_window = "100ms" }
budget = { min_requests = 0 }
"#;

/// One `quorate serve`, with a folder for bundles and plans. Each router, agent or application that
/// it starts belongs to the caller, and ends when it is dropped.
pub struct Fleet {
    pub serve: Node,
    /// A CLI with the admin token.
    pub cli: Cli,
    /// What the fleet's recording applications executed.
    pub journal: ExecutionJournal,
    folder: TempDir,
    names: AtomicU32,
}

pub struct Agent {
    pub process: Process,
    /// The address of the gate.
    pub listen: SocketAddr,
    pub data: PathBuf,
}

impl Fleet {
    /// Starts `quorate serve --route checkout <flags>`. With `--route` or `--settings` among the
    /// flags, they alone say what is routed.
    pub async fn start(binary: impl Into<PathBuf>, flags: &[&str]) -> Self {
        let cli = Cli::new(binary);
        let serve = Node::start(&cli, &routed("serve", flags)).await;
        let cli = cli.via(&serve.url()).with_token(&serve.admin_token());
        Self::around(serve, cli)
    }

    /// A fleet around a node that the caller started.
    pub fn around(serve: Node, cli: Cli) -> Self {
        let folder = TempDir::new().expect("a folder for the fleet");
        Self {
            serve,
            cli,
            journal: ExecutionJournal::new(folder.path().join("journal")),
            folder,
            names: AtomicU32::new(0),
        }
    }

    /// Starts `quorate router`, routed as [`start`](Self::start) says, and waits until it is ready.
    pub async fn router(&self, flags: &[&str]) -> Node {
        Node::start(&self.cli, &routed("router", flags)).await
    }

    /// Starts `quorate agent checkout --name … --zone … --listen … --data-dir … <rest>`.
    pub fn agent(&self, name: &str, zone: &str, rest: &[&str]) -> Agent {
        let (listen, data) = (free_address(), self.path(name));
        let mut command = self
            .cli
            .command(&["agent", CONFIG, "--name", name, "--zone", zone]);
        command.args(["--listen", &listen.to_string()]);
        command.arg("--data-dir").arg(&data).args(rest);
        Agent {
            process: Process::spawn(name, command),
            listen,
            data: data.into(),
        }
    }

    /// Starts the recording Python application under an agent in exec mode.
    pub fn python_agent(&self, name: &str, zone: &str, flags: &[&str]) -> Agent {
        let app = self.python_app(name);
        self.agent(
            name,
            zone,
            &[flags, &app.each_ref().map(String::as_str)].concat(),
        )
    }

    /// The end of an agent's command line that runs the recording Python application.
    pub fn python_app(&self, name: &str) -> [String; 6] {
        let script = self.file("app.py", app::PYTHON_SOURCE);
        ["--", &python(), "-S", &script, name, self.journal.path()].map(str::to_owned)
    }

    /// Starts the recording application on the SDK.
    pub fn sdk_app(&self, name: &str, zone: &str) -> SdkApp {
        SdkApp::start(&self.cli, name, zone, &self.journal)
    }

    /// A new path in the fleet's folder that ends in `name`. Nothing is there yet.
    pub fn path(&self, name: &str) -> String {
        let number = self.names.fetch_add(1, Ordering::Relaxed);
        format!("{}/{number}-{name}", self.folder.path().display())
    }

    /// Writes a new file, such as a plan or settings, and returns its path.
    pub fn file(&self, name: &str, text: &str) -> String {
        let path = self.path(name);
        fs::write(&path, text).expect("the file is written");
        path
    }

    /// Writes a new folder of `(path, text)` files and returns its path.
    pub fn bundle(&self, files: &[(&str, &str)]) -> String {
        let root = self.path("bundle");
        fs::create_dir(&root).expect("the folder is made");
        for (name, text) in files {
            let path = PathBuf::from(&root).join(name);
            fs::create_dir_all(path.parent().expect("a parent")).expect("the folder is made");
            fs::write(path, text).expect("the file is written");
        }
        root
    }

    /// A bundle for the recording applications, which answer with `marker`.
    pub fn app_bundle(&self, marker: &str) -> String {
        self.bundle(&[("app.json", &json!({ "marker": marker }).to_string())])
    }

    /// Publishes a folder under a plan, given as text, and returns its generation.
    pub async fn publish(&self, bundle: &str, plan: &str) -> u64 {
        self.publish_with(bundle, plan, &[]).await
    }

    /// Like [`publish`](Self::publish), with further flags.
    pub async fn publish_with(&self, bundle: &str, plan: &str, flags: &[&str]) -> u64 {
        let plan = self.file("plan.toml", plan);
        let args = [&["publish", CONFIG, bundle, "--plan", &plan], flags].concat();
        let published = self.cli.json(&args).await;
        published["generation"].as_u64().expect("a generation")
    }

    /// Publishes under [`QUICK_PLAN`] and waits until every router follows the new pointer.
    pub async fn activate(&self, bundle: &str) -> u64 {
        let generation = self.publish(bundle, QUICK_PLAN).await;
        self.active(generation).await;
        generation
    }

    /// Runs `quorate <verb> checkout --reason …`, which must succeed.
    pub async fn order(&self, verb: &str) {
        self.cli.ok(&[verb, CONFIG, "--reason", "scripted"]).await;
    }

    /// What `quorate status checkout --json` would print.
    pub async fn status(&self) -> Value {
        self.status_when("a status", |_| true).await
    }

    pub async fn status_when(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let path = format!("/v1/configs/{CONFIG}");
        self.cli.read_when(&path, what, condition).await
    }

    /// Waits until the pointer names `generation` and every live router knows.
    pub async fn active(&self, generation: u64) -> Value {
        self.status_when(&format!("generation {generation} to be active"), |status| {
            status["active"]["generation"] == generation && status["routers_applied"] == true
        })
        .await
    }

    /// Waits until the rollout is in `state`, such as `CANARY`.
    pub async fn rollout_is(&self, state: &str) -> Value {
        self.status_when(state, |status| status["rollout"]["state"] == state)
            .await
    }

    /// Waits until `condition` holds of the rows of `quorate instances checkout --json`.
    pub async fn instances_when(&self, what: &str, condition: impl Fn(&[Value]) -> bool) -> Value {
        let path = format!("/v1/configs/{CONFIG}/instances");
        let holds = |rows: &Value| rows.as_array().is_some_and(|rows| condition(rows));
        self.cli.read_when(&path, what, holds).await
    }

    /// Waits until exactly `count` instances are live.
    pub async fn registered(&self, count: usize) {
        self.instances_when(&format!("{count} live instances"), |rows| {
            rows.iter().filter(|row| row["live"] == true).count() == count
        })
        .await;
    }

    /// Waits until `count` live instances or more have acknowledged `generation`.
    pub async fn acknowledged(&self, generation: u64, count: usize) {
        let acked = |row: &&Value| {
            let mut held = row["status"]["generations"]
                .as_array()
                .into_iter()
                .flatten();
            row["live"] == true
                && held.any(|held| {
                    held["generation"] == generation && held["state"] == "HEALTHY_ACKED"
                })
        };
        let what = format!("{count} ACKs of generation {generation}");
        self.instances_when(&what, |rows| rows.iter().filter(acked).count() >= count)
            .await;
    }
}

fn routed<'a>(command: &'a str, flags: &[&'a str]) -> Vec<&'a str> {
    let stated = flags.contains(&"--route") || flags.contains(&"--settings");
    let route: &[&str] = if stated { &[] } else { &["--route", CONFIG] };
    [&[command], route, flags].concat()
}
