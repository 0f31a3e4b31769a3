//! `quorate agent`: turns flags and a settings file into a running agent.

mod mode;
mod options;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::{Group, User};
use quorate_agent::{Access, AppSettings, Mode, Settings, TrustedRouters};
use quorate_policies::{
    protocol::Profile,
    releases::{AppValidator, TrustedKey},
    values::{ConfigName, Span},
};
use quorate_router::relay::{KeyPair, ServerTls, ServerTlsSettings};
use quorate_sdk::{OnFailure, SecretPlaces};

use self::options::Options;
use crate::{globals::Globals, stop::StopSignals, user_file};

/// Makes an unmodified program an instance
///
/// With a command after `--` it runs one process for each generation, or with --library one for
/// all of them. With --reload or --nginx it
/// switches a running application in place.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate agent checkout --name web-1 --zone a --listen 127.0.0.1:7001 --data-dir web-1 -- python3 app.py
  quorate agent edge --listen 10.0.0.7:7001 --data-dir /var/lib/quorate --upstream 127.0.0.1:8000 --nginx")]
pub struct Agent {
    /// The config to follow
    config: ConfigName,
    /// A TOML file with any of these options, written like data_dir = "…"; flags override it
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

impl Agent {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let options = match &self.settings {
            Some(path) => self.options.over(Options::read(path)?)?,
            None => self.options,
        };
        let mode = options.mode()?;
        ensure!(
            options.listen.is_some() || options.advertise.is_none(),
            "--advertise needs --listen"
        );
        let instance = options.instance(&self.config)?;
        let settings = Settings {
            listen: options.listen,
            tls: options.tls()?,
            trusted_routers: options.trusted_routers()?,
            threads: options.threads.map_or(1, usize::from),
            admin: options.admin,
            app: options.app(&mode, &instance)?,
            instance,
            mode,
        };
        // The allocator has turned huge pages off, which the application would inherit.
        let _ = nix::sys::prctl::set_thp_disable(false);
        globals.with_direct_client(async |client| {
            let mut stop = StopSignals::catch()?;
            quorate_agent::run(client, settings, stop.next()).await?;
            Ok(())
        })
    }
}

impl Options {
    fn data_dir(&self) -> Result<PathBuf> {
        self.data_dir
            .clone()
            .context("pass --data-dir with a folder for this instance's files")
    }

    fn instance(&self, config: &ConfigName) -> Result<quorate_sdk::Settings> {
        let name = match &self.name {
            Some(name) => name.to_string(),
            None => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        };
        let defaults = quorate_sdk::Settings::new(config.as_str(), &name).context("pass --name")?;
        let validator = |text: &String| {
            let (name, version) = text
                .rsplit_once('@')
                .context("write --validator as NAME@VERSION")?;
            anyhow::Ok(AppValidator {
                name: name.to_owned(),
                version: version.to_owned(),
            })
        };
        let key = |path: &PathBuf| {
            TrustedKey::from_pem(&user_file::text(path)?)
                .with_context(|| path.display().to_string())
        };
        let drain = self.drain_timeout.map(Span::duration);
        Ok(quorate_sdk::Settings {
            profile: self.profile()?,
            data_dir: Some(self.data_dir()?),
            schema_versions: self.schema_version.clone(),
            validator: self.validator.as_ref().map(validator).transpose()?,
            trusted_keys: self.trusted_key.iter().map(key).collect::<Result<_>>()?,
            secrets: SecretPlaces {
                folders: self.secret_dir.clone(),
                variables: self.secret_env.clone(),
            },
            on_failure: match self.on_failure.as_deref() {
                None | Some("keep") => OnFailure::Keep,
                Some("unready") => OnFailure::Unready,
                Some("exit") => OnFailure::Exit,
                Some(other) => bail!("--on-failure takes keep, unready or exit, not {other:?}"),
            },
            drain_timeout: drain.unwrap_or(defaults.drain_timeout),
            switch_timeout: drain.unwrap_or(defaults.switch_timeout),
            ..defaults
        })
    }

    fn profile(&self) -> Result<Profile> {
        let label = |text: &String| match text.split_once('=') {
            Some((key @ ("zone" | "role"), _)) => bail!("{key} is not a label: pass --{key}"),
            Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
            _ => bail!("{text:?} is not a label: write it like ring=internal"),
        };
        // A worker runs one process at a time. No router chooses between its processes, so each of
        // them would take a share of the work.
        let processes = if self.listen.is_some() {
            Profile::default().max_generations
        } else {
            1
        };
        let max_generations = self.max_generations.map_or(processes, u8::from);
        Ok(Profile {
            address: self.advertise.clone(),
            zone: self.zone.clone().unwrap_or_default(),
            role: self.role.clone().unwrap_or_default(),
            weight: self.weight.map_or(1, u32::from),
            labels: self.label.iter().map(label).collect::<Result<_>>()?,
            program_version: self.program_version.clone(),
            program_artifact: self.program_artifact.clone(),
            max_generations,
            stops_predecessor: (self.library || !self.command.is_empty())
                && max_generations > 1
                && !self.keep_predecessor,
            ..Profile::default()
        })
    }

    fn app(&self, mode: &Mode, instance: &quorate_sdk::Settings) -> Result<AppSettings> {
        let time = |flag: &str, span: Option<Span>, default_secs| {
            ensure!(span != Some(Span::ZERO), "{flag} must be longer than 0");
            Ok(span.map_or(Duration::from_secs(default_secs), Span::duration))
        };
        let is_path = |path: &str| path.starts_with('/') && path.parse::<axum::http::Uri>().is_ok();
        ensure!(
            self.health.as_deref().is_none_or(is_path),
            "write --health as a path, such as /healthz"
        );
        // Reload mode gives up sooner, because its application serves nothing during a switch.
        let start_secs = if matches!(mode, Mode::Reload(_)) {
            10
        } else {
            60
        };
        Ok(AppSettings {
            validate: self.validate.clone(),
            health_path: self.health.clone(),
            health_interval: time("--health-interval", self.health_interval, 1)?,
            command_timeout: time("--command-timeout", self.command_timeout, 30)?,
            start_timeout: time("--start-timeout", self.start_timeout, start_secs)?,
            access: self.access()?,
            hidden_variables: [&self.secret_env[..], &["QUORATE_TOKEN".to_owned()]].concat(),
            identity: identity(instance),
        })
    }

    fn access(&self) -> Result<Access> {
        let owner = self.owner.as_deref().unwrap_or_default();
        let (user, group) = owner.split_once(':').unwrap_or((owner, ""));
        let id = |name: &str, find: fn(&str) -> Option<u32>| {
            let unknown = || format!("--owner: this host has no user or group {name:?}");
            let id = (!name.is_empty()).then(|| {
                name.parse()
                    .ok()
                    .or_else(|| find(name))
                    .with_context(unknown)
            });
            id.transpose()
        };
        let mode = u32::from_str_radix(self.file_mode.as_deref().unwrap_or("644"), 8).ok();
        Ok(Access {
            user: id(user, |name| Some(User::from_name(name).ok()??.uid.as_raw()))?,
            group: id(group, |name| {
                Some(Group::from_name(name).ok()??.gid.as_raw())
            })?,
            file_mode: mode
                .filter(|mode| (0o400..=0o777).contains(mode))
                .context("write --file-mode like 644 or 640")?,
        })
    }

    fn trusted_routers(&self) -> Result<TrustedRouters> {
        let listed = self.trusted_router.iter().map(|network| network.parse());
        let listed: Vec<_> = listed
            .collect::<Result<_, _>>()
            .context("--trusted-router")?;
        Ok(match (listed.is_empty(), &self.tls_client_ca) {
            (false, _) => TrustedRouters::Listed(listed),
            (true, Some(_)) => TrustedRouters::Authenticated,
            (true, None) => TrustedRouters::Private,
        })
    }

    fn tls(&self) -> Result<Option<ServerTls>> {
        if self.tls_cert.is_none() && self.tls_key.is_none() && self.tls_client_ca.is_none() {
            return Ok(None);
        }
        let pair = KeyPair::of(&self.tls_cert, &self.tls_key);
        Ok(Some(ServerTls::load(ServerTlsSettings {
            anonymous_clients: false,
            certificates: vec![pair.context("TLS needs both --tls-cert and --tls-key")?],
            client_ca: self.tls_client_ca.clone(),
        })?))
    }
}

/// The variables that tell the application which instance it is.
fn identity(instance: &quorate_sdk::Settings) -> Vec<(String, String)> {
    let profile = &instance.profile;
    let fixed = [
        ("CONFIG".to_owned(), instance.config.to_string()),
        ("INSTANCE".to_owned(), instance.name.to_string()),
        ("ZONE".to_owned(), profile.zone.to_string()),
        ("ROLE".to_owned(), profile.role.to_string()),
    ];
    let labels = profile.labels.iter().map(|(key, value)| {
        let key = key.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        (format!("LABEL_{}", key.to_uppercase()), value.to_string())
    });
    let all = fixed.into_iter().chain(labels);
    all.map(|(name, value)| (format!("QUORATE_{name}"), value))
        .collect()
}
