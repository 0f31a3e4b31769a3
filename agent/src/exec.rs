//! Exec mode: one process of the application for each generation.

use std::{
    io,
    net::{Ipv4Addr, TcpListener, UdpSocket},
    sync::Arc,
};

use quorate_policies::values::Address;
use quorate_sdk::{Bundle, Fault, Host, Stage, Tenure};

use crate::{AppSettings, ExecSettings, app::App, env_file, process::Process};

pub struct Exec {
    pub app: Arc<AppSettings>,
    pub settings: ExecSettings,
    /// Whether the application is expected on `$PORT`.
    pub listens: bool,
}

impl Host for Exec {
    type Config = App;

    async fn load(&self, bundle: &Bundle) -> Result<App, Fault> {
        let mut app = App::open(bundle, &self.app).await?;
        if let Some(path) = &self.settings.env_file {
            app.variables = env_file::read(bundle, path.as_str())?;
        }
        app.validate().await?;
        Ok(app)
    }

    async fn run(&self, app: &App, tenure: &Tenure) -> Result<(), Fault> {
        app.folder.check().await?;
        let unstarted = |error: io::Error| {
            let message = format!("cannot start {}: {error}", self.settings.program.display());
            Fault::new(Stage::Apply, "start_failed", message).crash()
        };
        let (port, _claim) = claim_port().map_err(unstarted)?;
        let mut command = app.command(&self.settings.program);
        command
            .args(&self.settings.arguments)
            .env("PORT", port.to_string());
        let mut process =
            Process::spawn(&mut command, tenure.bundle().secrets()).map_err(unstarted)?;

        let address = Address {
            host: Ipv4Addr::LOCALHOST.to_string(),
            port,
            tls: false,
            http2: false,
        };
        let address = self.listens.then_some(&address);
        let served = tokio::select! {
            exit = process.child.wait() => {
                let exit = exit.map_or_else(|error| error.to_string(), |status| status.to_string());
                let message = process.kill_and_explain(&format!("the application ended with {exit}")).await;
                return Err(Fault::new(Stage::Apply, "app_exited", message).crash());
            }
            served = async {
                app.wait_for(|| app.probe(address)).await?;
                Ok::<_, String>(app.serve(tenure, address, |_| async { Ok(Ok(())) }).await)
            } => served,
        };
        match served {
            Ok(served) => {
                process.stop(self.app.command_timeout).await;
                served
            }
            Err(why) => Err(Fault::new(
                Stage::Health,
                "never_healthy",
                process.kill_and_explain(&why).await,
            )),
        }
    }
}

/// Finds a free TCP port. Holding the UDP port of that number keeps every agent on the host from
/// picking it again before the application binds it, which would send one's requests to the other.
fn claim_port() -> io::Result<(u16, UdpSocket)> {
    let claim = || {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        Ok((address.port(), UdpSocket::bind(address)?))
    };
    (0..16).fold(claim(), |claimed, _| {
        claimed.or_else(|_: io::Error| claim())
    })
}
