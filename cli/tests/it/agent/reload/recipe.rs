//! Runs the recipes of `docs/reload-recipes.md` as written, with temporary folders and free ports.

use std::{
    fs,
    net::SocketAddr,
    path::Path,
    process::Command,
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use quorate_bench::{
    Fleet, Load, LoadSettings, MANUAL_PLAN, PATIENCE, Process, Reply, eventually, free_address, get,
};
use tempfile::TempDir;

use crate::{
    QUORATE,
    agent::open_folder,
    proxy::raw::{Link, Origin},
};

const PAGE: &str = include_str!("../../../../../docs/reload-recipes.md");
/// How long a switch may keep new requests waiting, whatever else is open.
pub const LONGEST_GAP: Duration = Duration::from_secs(3);

/// The service that the recipes proxy to. It holds `/api/slow` before the response's header, and
/// `/api/download` in the middle of the body, until the test lets them go.
pub struct Backend {
    pub origin: Origin,
    released: Arc<(Mutex<bool>, Condvar)>,
}

impl Backend {
    pub fn start() -> Self {
        let released = Arc::new((Mutex::new(false), Condvar::new()));
        let shared = released.clone();
        let hold = move || {
            let guard = shared.0.lock().unwrap();
            drop(
                shared
                    .1
                    .wait_timeout_while(guard, PATIENCE, |is_released| !*is_released),
            );
        };
        let origin = Origin::start(move |request, link| {
            let _ = link.body(request);
            if request.subject() == "/api/download" {
                link.begin(request, "200 OK", "Content-Length: 10\r\n");
                link.send("first");
                hold();
                link.send("-last");
                return;
            }
            if request.subject() == "/api/slow" {
                hold();
            }
            link.answer(request, "200 OK", "", "backend");
        });
        Self { origin, released }
    }

    pub fn release(&self) {
        *self.released.0.lock().unwrap() = true;
        self.released.1.notify_all();
    }
}

/// Starts a download through `address`, and reads the part that the backend does not hold back.
pub fn begin_download(address: SocketAddr) -> Link {
    let mut link = Link::connect(address);
    link.send("GET /api/download HTTP/1.1\r\nHost: shop\r\n\r\n");
    assert_eq!(link.head().unwrap().subject(), "200");
    assert_eq!(link.exactly(5).unwrap(), "first");
    link
}

/// One host that follows a recipe, with a registry and a router.
pub struct Recipe {
    /// The recipe's commands, of which the agent is the last.
    pub processes: Vec<Process>,
    pub fleet: Fleet,
    pub backend: Backend,
    pub gate: SocketAddr,
    pub upstream: SocketAddr,
    /// The bundle's paths and texts.
    files: Vec<(String, String)>,
    /// The command that started the agent.
    agent_script: String,
    pub root: TempDir,
}

impl Recipe {
    /// Follows the recipe under `heading`, and activates its bundle as generation 1.
    pub async fn follow(heading: &str) -> Self {
        Self::adapted(heading, &[], &[]).await
    }

    /// Like [`follow`](Self::follow), with `edits` to the recipe's text and flags for the router.
    pub async fn adapted(heading: &str, edits: &[(&str, &str)], router_flags: &[&str]) -> Self {
        let mut recipe = Self {
            processes: Vec::new(),
            fleet: Fleet::start(QUORATE, router_flags).await,
            backend: Backend::start(),
            gate: free_address(),
            upstream: free_address(),
            files: Vec::new(),
            agent_script: String::new(),
            root: open_folder(),
        };
        let mut sections = PAGE.split("\n## ");
        let section = sections.find(|text| text.starts_with(heading)).unwrap();
        let section = recipe.localise(&edited(section, edits));
        let parts: Vec<_> = section.split("```").collect();
        for pair in parts.as_chunks::<2>().0 {
            match pair[1].split_once('\n').unwrap() {
                ("sh", script) => recipe.run(script).await,
                (_, text) => recipe.add_file(pair[0].rsplit('`').nth(1).unwrap(), text),
            }
        }
        recipe.fleet.activate(&recipe.bundle(&[], &[])).await;
        recipe
    }

    fn localise(&self, text: &str) -> String {
        let root = self.root.path().display();
        let swaps = [
            ("agent edge", "agent checkout".to_owned()),
            ("10.0.0.7:7001", self.gate.to_string()),
            ("127.0.0.1:8000", self.upstream.to_string()),
            ("127.0.0.1:8001", free_address().to_string()),
            ("127.0.0.1:3000", self.backend.origin.address.to_string()),
            ("/var/lib/", format!("{root}/lib-")),
            ("/etc/", format!("{root}/etc-")),
            ("/run/", format!("{root}/run-")),
        ];
        let swap = |text: String, (from, to): &(&str, String)| text.replace(from, to);
        swaps.iter().fold(text.to_owned(), swap)
    }

    /// A file with an absolute path is on the host before the first release, as well as in it.
    fn add_file(&mut self, name: &str, text: &str) {
        let path = Path::new(name);
        let name = name.strip_prefix("edge/").unwrap_or_else(|| {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
            path.file_name().unwrap().to_str().unwrap()
        });
        self.files.push((name.to_owned(), text.to_owned()));
    }

    /// Starts the agent, or starts a daemon and waits until it is ready.
    async fn run(&mut self, script: &str) {
        let (mut shell, client) = (Command::new("sh"), self.fleet.cli.command(&[]));
        let variables = client.get_envs();
        shell.envs(variables.filter_map(|(name, value)| Some((name, value?))));
        let agent = script.strip_prefix("quorate");
        let line = agent.map_or(script.to_owned(), |rest| format!("exec '{QUORATE}'{rest}"));
        shell.args(["-c", &line]);
        self.processes.push(Process::spawn("recipe", shell));
        if agent.is_none() {
            self.processes[0].says("Server is ready").await;
        } else {
            self.agent_script = script.to_owned();
        }
    }

    /// Follows the recipe on a second host too, and returns the address of that host's gate.
    pub async fn add_host(&mut self) -> SocketAddr {
        let gate = free_address();
        let edits = [
            (&*self.gate.to_string(), &*gate.to_string()),
            (&self.upstream.to_string(), &free_address().to_string()),
            ("lib-edge", "lib-second"),
            ("--listen", "--name second --listen"),
        ];
        self.run(&edited(&self.agent_script, &edits)).await;
        self.fleet.acknowledged(1, 2).await;
        gate
    }

    /// Writes the recipe's bundle with `edits` to its text and `more` files, and returns its path.
    pub fn bundle(&self, edits: &[(&str, &str)], more: &[(&str, &str)]) -> String {
        let texts: Vec<_> = self
            .files
            .iter()
            .map(|(_, text)| edited(text, edits))
            .collect();
        let files = self.files.iter().zip(&texts);
        let files = files.map(|((name, _), text)| (name.as_str(), text.as_str()));
        let files: Vec<_> = files.chain(more.iter().copied()).collect();
        self.fleet.bundle(&files)
    }

    pub fn router(&self) -> SocketAddr {
        self.fleet.serve.listen
    }

    pub async fn get(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        get(self.router(), path, headers).await
    }

    /// Waits until `quorate status` prints `text`, and returns all that it printed.
    pub async fn status_says(&self, text: &str) -> String {
        eventually(text, async || {
            let status = self.fleet.cli.ok(&["status", "checkout"]).await;
            if status.contains(text) {
                Ok(status)
            } else {
                Err(status)
            }
        })
        .await
    }

    /// Rolls the `green` variant out and back while clients ask for `path`, and returns the answers.
    async fn roll_out_and_back(&self, path: &str) -> Vec<(reqwest::Method, Reply)> {
        let settings = LoadSettings {
            path: path.to_owned(),
            ..LoadSettings::default()
        };
        let (fleet, load) = (&self.fleet, Load::with(&[self.router()], settings));
        load.served_by(1, 5).await;
        let green = self.bundle(&[("blue", "green")], &[]);
        fleet.publish(&green, MANUAL_PLAN).await;
        load.served_by(2, 10).await;
        fleet.order("advance").await;
        fleet.active(2).await;
        fleet.order("rollback").await;
        load.served_by(1, 10).await;
        let exchanges = load.stop().await;
        let waits = exchanges.iter().map(|one| one.ended - one.sent);
        let longest = waits.max().unwrap();
        println!("the slowest answer took {longest:?}");
        assert!(longest < LONGEST_GAP, "a request waited {longest:?}");
        exchanges
            .into_iter()
            .map(|one| (one.method, one.reply.unwrap()))
            .collect()
    }
}

impl Drop for Recipe {
    /// The daemons outlive their agent by design. Each has this host's folder in its command line.
    fn drop(&mut self) {
        self.processes.clear();
        self.backend.release();
        let root = self.root.path().to_str().unwrap();
        for entry in fs::read_dir("/proc").unwrap().flatten() {
            let line = fs::read_to_string(entry.path().join("cmdline"));
            if line.is_ok_and(|line| line.contains(root)) {
                end(entry.file_name().to_str().unwrap());
            }
        }
    }
}

pub fn end(pid: &str) {
    let _ = Command::new("sh").args(["-c", "kill \"$0\"", pid]).status();
}

fn edited(text: &str, edits: &[(&str, &str)]) -> String {
    let edit = |text: String, (from, to): &(&str, &str)| text.replace(from, to);
    edits.iter().fold(text.to_owned(), edit)
}

fn variant(reply: &Reply) -> &'static str {
    ["blue", "green"][reply.generation().unwrap() as usize - 1]
}

/// A download stays open through both switches, and must neither hold them up nor be cut.
async fn a_proxy_rolls_out_and_back(heading: &str) {
    let recipe = Recipe::follow(heading).await;
    let mut download = begin_download(recipe.router());
    for (_, reply) in recipe.roll_out_and_back("/api/").await {
        assert_eq!(reply.status, 200, "{reply:?}");
        assert_eq!(reply.header("x-variant"), Some(variant(&reply)));
    }
    recipe.backend.release();
    assert_eq!(download.exactly(5).unwrap(), "-last");
    assert_eq!(
        recipe.fleet.status().await["warnings"],
        serde_json::json!([])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_nginx_recipe_rolls_out_and_back_with_no_failed_or_mixed_request() {
    a_proxy_rolls_out_and_back("nginx").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_haproxy_recipe_rolls_out_and_back_with_no_failed_or_mixed_request() {
    a_proxy_rolls_out_and_back("HAProxy").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_prometheus_recipe_rolls_out_and_back_with_no_failed_or_mixed_request() {
    let recipe = Recipe::follow("Prometheus").await;
    for (method, reply) in recipe.roll_out_and_back("/api/v1/status/config").await {
        if method == reqwest::Method::GET {
            assert_eq!(reply.status, 200, "{reply:?}");
            assert!(reply.body.contains(variant(&reply)), "{reply:?}");
        } else {
            // Prometheus itself refuses a POST to this path.
            assert!(
                reply.status == 405 && reply.generation().is_some(),
                "{reply:?}"
            );
        }
    }
    assert_eq!(
        recipe.fleet.status().await["warnings"],
        serde_json::json!([])
    );
}
