//! The demo's processes, each this same binary, and the folder that they work in.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use quorate_api::{Client, ClientSettings};
use quorate_policies::{protocol::Status, values::ConfigName};
use tempfile::TempDir;

pub const CONFIG: &str = "checkout";
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Fleet {
    pub router: SocketAddr,
    url: String,
    token: String,
    /// For the dashboard's link, which ends up in a browser's history.
    reader_token: String,
    children: Vec<(String, Child)>,
    /// Leads the children's process group, and kills it when its stdin closes. So they end with
    /// the demo even if that is killed.
    warden: Child,
    folder: TempDir,
}

impl Fleet {
    /// Starts `quorate serve`, with no instance yet.
    pub async fn start() -> Result<Self> {
        let [router, admin] = free_addresses().context("cannot listen on loopback")?;
        let mut fleet = Self {
            router,
            url: format!("http://{admin}"),
            token: String::new(),
            reader_token: String::new(),
            children: Vec::new(),
            folder: TempDir::with_prefix("quorate-demo-")
                .context("cannot make a folder: check TMPDIR")?,
            warden: Command::new("sh")
                .args(["-c", "trap '' HUP; read -r _; kill -9 0"])
                .stdin(Stdio::piped())
                .process_group(0)
                .spawn()?,
        };
        let serve = format!(
            "serve --data-dir . --listen {router} --admin {admin} --route {CONFIG} --lease 2s"
        );
        fleet.spawn("serve", &serve)?;
        let token_file = fleet.path("admin.token");
        let token = async || {
            fs::read_to_string(&token_file)
                .ok()
                .filter(|token| !token.is_empty() && TcpStream::connect(admin).is_ok())
        };
        fleet.token = fleet.wait(token).await?.trim().to_owned();
        fleet.reader_token = fleet.operate("token create viewer --role reader").await?;
        Ok(fleet)
    }

    pub fn start_zone(&mut self, zone: &str) -> Result<()> {
        (1..=2).try_for_each(|number| {
            let name = format!("{zone}-{number}");
            self.spawn(&name, &format!("demo-shop {name} {zone}"))
        })
    }

    pub fn kill_zone(&mut self, zone: &str) {
        let prefix = format!("{zone}-");
        let in_zone = |(name, _): &mut (String, Child)| name.starts_with(&prefix);
        for (_, mut child) in self.children.extract_if(.., in_zone) {
            // An error means that it has ended already.
            let _ = (child.kill(), child.wait());
        }
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(fs::write(path, text)?)
    }

    /// Runs a command as an operator would, and returns what it prints. No word of `line` may hold
    /// a space.
    pub async fn operate(&self, line: &str) -> Result<String> {
        let output = tokio::process::Command::from(self.command(line)?)
            .output()
            .await?;
        if !output.status.success() {
            bail!(
                "`quorate {line}` failed: {}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }

    /// Waits until `find` finds something in the config's status.
    pub async fn status_with<T>(&mut self, find: impl Fn(Status) -> Option<T>) -> Result<T> {
        let client = Client::new(ClientSettings::new(&self.url, &self.token)?)?;
        let config: ConfigName = CONFIG.parse()?;
        self.wait(async || client.status(&config).await.ok().and_then(&find))
            .await
    }

    /// Opens the dashboard, signed in as a reader. A browser sends no fragment to any server.
    pub fn dashboard(&self) -> String {
        format!("{}/#token={}", self.url, self.reader_token)
    }

    pub fn invitation(&self) -> String {
        let (url, router, folder) = (&self.url, self.router, self.folder.path().display());
        let dashboard = self.dashboard();
        format!(
            "
The fleet runs until Ctrl-C. Its logs and bundles are in {folder}. Open the dashboard:

  {dashboard}

That link can only view. To give orders, sign out and paste the token in admin.token.
Or, in another terminal:

  export QUORATE_URL={url} QUORATE_TOKEN=$(cat '{folder}/admin.token')
  quorate status {CONFIG}
  quorate history {CONFIG}
  curl -i http://{router}/
  curl -i http://{router}/ -H 'X-Config-Require: 2'"
        )
    }

    async fn wait<T>(&mut self, find: impl AsyncFn() -> Option<T>) -> Result<T> {
        let searching = async {
            loop {
                if let Some(found) = find().await {
                    return Ok(found);
                }
                for (name, child) in &mut self.children {
                    if child.try_wait()?.is_some() {
                        let log = self.folder.path().join(format!("{name}.log"));
                        bail!("{name} exited:\n{}", fs::read_to_string(log)?);
                    }
                }
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        };
        let found = tokio::time::timeout(PATIENCE, searching).await;
        found.context("the demo's fleet made no progress for a minute")?
    }

    fn spawn(&mut self, name: &str, line: &str) -> Result<()> {
        let log = File::create(self.path(&format!("{name}.log")))?;
        let child = self
            .command(line)?
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        self.children.push((name.to_owned(), child));
        Ok(())
    }

    fn command(&self, line: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        // The user's own settings may name a real registry.
        let is_ours = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"QUORATE_");
        command
            .args(line.split(' '))
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| !is_ours(name)))
            .envs([("QUORATE_URL", &self.url), ("QUORATE_TOKEN", &self.token)])
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .process_group(self.warden.id().cast_signed());
        Ok(command)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for Fleet {
    /// Waits for each process, so that none writes to the folder while it is removed.
    fn drop(&mut self) {
        // Waiting closes the warden's stdin.
        let _ = self.warden.wait();
        for (_, child) in &mut self.children {
            let _ = child.wait();
        }
    }
}

fn free_addresses() -> std::io::Result<[SocketAddr; 2]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (first, second) = (bind()?, bind()?);
    Ok([first.local_addr()?, second.local_addr()?])
}
