//! `quorate publish`: checks a folder, uploads what the registry lacks, and starts a rollout.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use quorate_api::Client;
use quorate_policies::{
    protocol::RolloutStatus,
    releases::{FileEntry, PublishOutcome, Published, SigningKey, StagePreview},
    rollouts::Allowance,
    values::{ConfigName, Digest, Generation, OperationId, Span},
};
use serde::Serialize;

use crate::{
    exit::Exit,
    folder::Folder,
    follow::follow,
    globals::{Globals, new_operation},
    terminal::{self, safe},
    transfer, user_file, view,
};

/// Publishes a folder as a config's next generation and starts its rollout
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate publish checkout ./config --dry-run
  quorate publish checkout ./config --wait -m \"Raise the timeout\" --build-id \"$GIT_SHA\"
  quorate publish checkout ./config --plan plan.toml --requires pricing=12
  quorate publish checkout ./config --urgent --reason \"Turn payments off\"

With --wait, the exit codes are those of `quorate wait`.")]
pub struct Publish {
    /// The config, such as checkout
    config: ConfigName,
    /// The folder that holds the bundle
    folder: PathBuf,
    /// Rolls out by this plan instead of the config's default
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    /// Follows the rollout, and exits 0 only once it is complete on every live router
    #[arg(long)]
    wait: bool,
    /// Stops waiting after this long; the rollout goes on
    #[arg(long, value_name = "DURATION", requires = "wait")]
    timeout: Option<Span>,
    /// Says what would happen, and uploads and changes nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Refuses unless this generation is active; 0 expects none
    #[arg(long, value_name = "GENERATION")]
    expect_active: Option<Generation>,
    /// Ends a running rollout to make way for this one
    #[arg(long)]
    supersede: bool,
    /// For emergencies: displaces any rollout and takes all traffic at once; needs --reason
    #[arg(long)]
    urgent: bool,
    /// Says what changed and why
    #[arg(long, short, visible_alias = "reason")]
    message: Option<String>,
    /// Names the build that made the bundle, such as a commit
    #[arg(long, value_name = "ID")]
    build_id: Option<String>,
    /// Signs the release with this Ed25519 private key in PEM
    #[arg(long, value_name = "FILE", env = "QUORATE_SIGN_KEY")]
    sign_key: Option<PathBuf>,
    /// Waits for another config to have this generation or a later one active
    #[arg(long, value_name = "CONFIG=GENERATION", value_parser = requirement, value_delimiter = ',')]
    requires: Vec<(ConfigName, Generation)>,
    /// Lets this release serve requests that require these older generations
    #[arg(long, value_name = "GENERATION", value_delimiter = ',')]
    stands_in_for: Vec<Generation>,
    /// Allows a changed answer: a status, `drop` or `content`, as in 'GET /legacy/**=404'
    #[arg(long, value_name = "[METHOD ]PATH=OUTCOME")]
    may_change: Vec<Allowance>,
    /// Accepts a folder without files
    #[arg(long)]
    allow_empty: bool,
    /// Accepts content that was at fault in an earlier rollout
    #[arg(long)]
    allow_revoked: bool,
    /// Makes a repeat of this command return the first answer
    #[arg(long, value_name = "ID")]
    #[arg(default_value_t = new_operation(), hide_default_value = true)]
    operation: OperationId,
}

fn requirement(text: &str) -> Result<(ConfigName, Generation)> {
    let (config, generation) = text.split_once('=').context("write it like pricing=12")?;
    let config = config.trim_end_matches('>').trim();
    Ok((config.parse()?, generation.trim().parse()?))
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    published: Published,
    dry_run: bool,
    /// How many files were uploaded or, in a dry run, would be.
    uploaded_files: usize,
    uploaded_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    rollout: Option<RolloutStatus>,
}

impl Publish {
    pub fn run(self, globals: &Globals) -> Result<Exit> {
        let folder = Folder::read(&self.folder)?;
        self.refuse_credentials(&folder, globals)?;
        let request = self.request(&folder)?;
        folder.check()??;
        globals.with_client(async |client| {
            let mut report = self.send(globals, &client, &folder, &request).await?;
            if !globals.json {
                terminal::print(self.text(&report, &folder).trim_end())?;
            }
            let mut exit = Exit::Success;
            if self.wait {
                let generation = report.published.generation;
                let followed = follow(&client, &self.config, generation, self.timeout).await?;
                if !globals.json {
                    terminal::print(followed.text(&self.config))?;
                }
                (exit, report.rollout) = (followed.exit, followed.rollout);
            }
            if globals.json {
                terminal::print(serde_json::to_string_pretty(&report)?)?;
            }
            Ok(exit)
        })
    }

    /// Refuses a folder that holds the signing key, a token or a client key, because every instance
    /// and every reader could fetch them from the release.
    fn refuse_credentials(&self, folder: &Folder, globals: &Globals) -> Result<()> {
        let mut files = self.sign_key.iter().chain(globals.credentials());
        if let Some(file) = files.find(|path| folder.holds(path)) {
            bail!(
                "{} would be published with the bundle: move it out",
                file.display()
            );
        }
        // QUORATE_TOKEN does not say which file it came from, so look for its content.
        let token = globals.client_settings()?.token;
        let saved = ["", "\n", "\r\n"].map(|end| Digest::of(format!("{token}{end}").as_bytes()));
        let is_token = |file: &&FileEntry| !token.is_empty() && saved.contains(&file.hash);
        if let Some(file) = folder.listing.files().iter().find(is_token) {
            bail!(
                "{} holds your token and would be published with the bundle: move it out",
                file.path
            );
        }
        Ok(())
    }

    fn request(&self, folder: &Folder) -> Result<quorate_policies::releases::Publish> {
        let sign = |path: &PathBuf| {
            let key = SigningKey::from_pem(&user_file::text(path)?);
            let key = key.with_context(|| path.display().to_string())?;
            anyhow::Ok(key.sign(&self.config, folder.listing.digest()))
        };
        // Of two requirements on one config, the later generation satisfies both.
        let mut requires = self.requires.clone();
        requires.sort();
        Ok(quorate_policies::releases::Publish {
            files: folder.listing.clone(),
            operation: Some(self.operation.clone()),
            plan: self.plan.as_deref().map(user_file::toml).transpose()?,
            signature: self.sign_key.as_ref().map(sign).transpose()?,
            requires: requires.into_iter().collect(),
            stands_in_for: self.stands_in_for.iter().copied().collect(),
            may_change: self.may_change.clone(),
            build_id: self.build_id.clone(),
            message: self.message.clone(),
            expect_active: self.expect_active,
            supersede: self.supersede,
            urgent: self.urgent,
            allow_empty: self.allow_empty,
            allow_revoked: self.allow_revoked,
        })
    }

    async fn send(
        &self,
        globals: &Globals,
        client: &Client,
        folder: &Folder,
        request: &quorate_policies::releases::Publish,
    ) -> Result<Report> {
        let config = &self.config;
        let missing = transfer::missing(globals, client, config, folder).await?;
        let dry_run = globals.persist(async || client.dry_run(config, request).await);
        let published = if self.dry_run {
            dry_run.await?
        } else {
            if !missing.is_empty() {
                // The dry run comes first, so that a publish which will be refused uploads nothing.
                dry_run.await?;
                transfer::upload(globals, client, config, folder, &missing).await?;
            }
            let publish = async || client.publish(config, request.clone()).await;
            globals.mutate(&self.operation, publish).await?
        };
        Ok(Report {
            published,
            dry_run: self.dry_run,
            uploaded_files: missing.len(),
            uploaded_bytes: missing.iter().map(|file| file.length).sum(),
            rollout: None,
        })
    }

    fn text(&self, report: &Report, folder: &Folder) -> String {
        let Published {
            outcome,
            generation,
            digest,
            stages,
            estimate,
            notes,
        } = &report.published;
        let config = &self.config;
        let (publish, upload) = match self.dry_run {
            true => ("dry run: would publish", "would upload"),
            false => ("published", "uploaded"),
        };
        let mut text = match outcome {
            PublishOutcome::NoChange => format!(
                "no change: generation {generation} of {config} has this content and is active\n"
            ),
            PublishOutcome::Attached => {
                format!("generation {generation} of {config} has this content and is rolling out\n")
            }
            PublishOutcome::Started => format!(
                "{publish} generation {generation} of {config}, {digest}\n{}; {upload} {}\n",
                view::size(folder.listing.files().len(), folder.listing.bytes()),
                view::size(report.uploaded_files, report.uploaded_bytes),
            ),
        };
        if !stages.is_empty() {
            let header = ["STAGE", "SELECTS", "APPLIED ON", "TRAFFIC", "LASTS"];
            text += &view::table(header, stages.iter().zip(1..).map(stage_row));
        }
        text.extend(estimate.map(|wait| format!("It should be active in about {wait}.\n")));
        text.extend(notes.iter().map(|note| safe(note) + "\n"));
        if !self.wait && !self.dry_run && *outcome != PublishOutcome::NoChange {
            text += &format!("follow it with `quorate wait {config}`");
        }
        text
    }
}

fn stage_row((stage, number): (&StagePreview, u32)) -> [String; 5] {
    let StagePreview {
        requested,
        effective,
        ..
    } = stage;
    let mut traffic = if stage.shadow {
        "none (shadow)".to_owned()
    } else if effective.max(requested).ppm() == 0 {
        "none".to_owned()
    } else if effective == requested {
        effective.to_string()
    } else {
        format!("{effective} ({requested} requested)")
    };
    if let Some(audience) = &stage.audience {
        traffic = match effective.ppm() {
            0 => safe(audience),
            _ => format!("{} and {traffic}", safe(audience)),
        };
    }
    let lasts = match stage.manual {
        true => "until `quorate advance`".to_owned(),
        false => stage.bake.to_string(),
    };
    let instances = view::count(stage.instances, "instance");
    [
        number.to_string(),
        safe(&stage.select),
        instances,
        traffic,
        lasts,
    ]
}
