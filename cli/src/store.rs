//! The flags that say where a registry's store is.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, bail, ensure};
use quorate_api::tls::{ClientTls, ClientTlsSettings, KeyPair};
use quorate_registry::store::{Compaction, Embedded, Etcd, EtcdSettings, EtcdUrl, Store};

use crate::user_file;

#[derive(clap::Args)]
#[command(next_help_heading = "Several nodes")]
pub struct EtcdFlags {
    /// Keeps the state in etcd: etcd://HOST:PORT,HOST:PORT[/NAME]
    #[arg(long, value_name = "URL")]
    store: Option<EtcdUrl>,
    /// Connects to etcd over TLS, trusting these authorities in PEM
    #[arg(long, value_name = "FILE", requires = "store")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd_ca", "etcd_key"])]
    etcd_cert: Option<PathBuf>,
    /// The private key for --etcd-cert
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// A user of etcd
    #[arg(long, value_name = "NAME", requires_all = ["store", "etcd_password_file"])]
    etcd_user: Option<String>,
    /// Holds the password of --etcd-user
    #[arg(long, value_name = "FILE", requires = "etcd_user")]
    etcd_password_file: Option<PathBuf>,
    /// Compacts etcd's history even if others use that etcd too
    #[arg(long, requires = "store", conflicts_with = "etcd_no_compaction")]
    etcd_compaction: bool,
    /// Leaves the compaction of etcd's history to its operator, even if nobody else uses that etcd
    #[arg(long, requires = "store")]
    etcd_no_compaction: bool,
}

impl EtcdFlags {
    /// Returns the settings for etcd, or `None` if the store is the embedded one.
    pub fn settings(&self) -> Result<Option<EtcdSettings>> {
        let Some(url) = self.store.clone() else {
            return Ok(None);
        };
        let read = |path: &Option<PathBuf>| path.as_deref().map(user_file::text).transpose();
        // The client would find a bad file only when it connects, and then blame etcd.
        ClientTls::load(ClientTlsSettings {
            ca: self.etcd_ca.clone(),
            identity: KeyPair::of(&self.etcd_cert, &self.etcd_key),
            server_name: None,
        })?;
        let password = read(&self.etcd_password_file)?;
        let password = password.map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
        Ok(Some(EtcdSettings {
            url,
            ca: read(&self.etcd_ca)?,
            identity: read(&self.etcd_cert)?.zip(read(&self.etcd_key)?),
            user: self.etcd_user.clone().zip(password),
            compaction: match (self.etcd_compaction, self.etcd_no_compaction) {
                (true, _) => Compaction::Always,
                (_, true) => Compaction::Never,
                _ => Compaction::WhenAlone,
            },
        }))
    }
}

/// The flags of commands that open a store themselves, without a registry.
#[derive(clap::Args)]
pub struct StoreFlags {
    /// The data folder of a `quorate serve` that is not running
    #[arg(
        long,
        value_name = "DIR",
        conflicts_with = "store",
        required_unless_present = "store"
    )]
    pub data_dir: Option<PathBuf>,
    #[command(flatten)]
    etcd: EtcdFlags,
}

impl StoreFlags {
    /// Opens the store, which a registry must have used before.
    pub async fn open_existing(&self) -> Result<Arc<dyn Store>> {
        let used = match (self.etcd.settings()?, &self.data_dir) {
            (Some(settings), _) => Etcd::exists(settings).await?,
            (None, folder) => folder.as_deref().is_some_and(Embedded::exists),
        };
        ensure!(
            used,
            "there is no registry's store there: check --data-dir or --store"
        );
        self.open(false, false).await
    }

    /// Opens the store, or creates it, and fails if a node is using it. With `replace`, a store
    /// that is too damaged to read is discarded.
    pub async fn open_idle(&self, replace: bool) -> Result<Arc<dyn Store>> {
        self.open(true, replace).await
    }

    async fn open(&self, alone: bool, replace: bool) -> Result<Arc<dyn Store>> {
        match (self.etcd.settings()?, &self.data_dir) {
            (Some(settings), _) => {
                let etcd = Etcd::open(settings).await?;
                ensure!(
                    !alone || !etcd.has_nodes().await?,
                    "nodes are running on this store: stop them all, and allow 4 seconds for any that was killed"
                );
                if replace {
                    etcd.clear_if_damaged().await?;
                }
                Ok(Arc::new(etcd))
            }
            (None, Some(folder)) if replace => Ok(Arc::new(Embedded::open_to_replace(folder)?)),
            (None, Some(folder)) => Ok(Arc::new(Embedded::open(folder)?)),
            (None, None) => bail!("pass --data-dir or --store"),
        }
    }
}
