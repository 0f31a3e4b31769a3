//! One large bundle on its way: validated, published, loaded by instances, edited and compared.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use quorate_sdk::{Instance, Settings};

use super::{
    crowd::{PLAN, connect},
    large::{Figures, command, time},
    text,
};
use crate::{CONFIG, Fleet, PATIENCE};

const FILES_PER_FOLDER: usize = 100;

pub async fn measure(
    quorate: &Path,
    flags: &[&str],
    files: usize,
    bytes: usize,
) -> Result<Figures> {
    let fleet = Fleet::start(quorate, flags).await;
    let (cli, folder, plan) = (&fleet.cli, fleet.bundle(&[]), fleet.file("plan.toml", PLAN));
    let write = |number: usize, seed| {
        let parent = format!("{folder}/{}", number / FILES_PER_FOLDER);
        fs::create_dir_all(&parent)?;
        fs::write(format!("{parent}/{number}.txt"), text(seed, bytes))
    };
    (0..files).try_for_each(|number| write(number, number))?;
    let publish = ["publish", CONFIG, &folder, "--plan", &plan, "--supersede"];

    let mut figures = vec![
        ("validate, ms", command(cli, &["validate", &folder]).await?),
        ("publish, ms", command(cli, &publish).await?),
        (
            "an instance loads it into memory, ms",
            time(load(&fleet, None)).await?,
        ),
    ];
    let data = fleet.path("data");
    let to_disk = time(load(&fleet, Some(&data))).await?;
    figures.push(("an instance loads it to disk, ms", to_disk));
    fleet.active(1).await;
    write(0, files)?;
    figures.extend([
        (
            "diff with one file changed, ms",
            command(cli, &["diff", CONFIG, &folder]).await?,
        ),
        (
            "publish with one file changed, ms",
            command(cli, &publish).await?,
        ),
        ("the registry's peak, MiB", fleet.serve.process.peak_mib()),
    ]);
    Ok(figures)
}

/// Starts a new instance, and waits until it runs on the bundle.
async fn load(fleet: &Fleet, data: Option<&str>) -> Result<()> {
    let mut settings = Settings::new(CONFIG, data.map_or("in-memory", |_| "on-disk"))?;
    settings.data_dir = data.map(Into::into);
    let instance = Instance::start(connect(&fleet.cli)?, settings, |_| Ok(()))?;
    let ready = tokio::time::timeout(PATIENCE, instance.ready()).await?;
    ready.map(drop).context("the instance stopped")
}
