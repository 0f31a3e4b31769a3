//! `quorate instances`: what each instance holds, and its last error.

use anyhow::{Context, Result};
use quorate_policies::{
    protocol::{GenerationStatus, InstanceView, Lifecycle, Presence},
    values::{ConfigName, InstanceName, Selector},
};

use crate::{
    globals::Globals,
    terminal::{self, row, safe},
    view::{self, or_dash},
};

/// Lists a config's instances with what they hold, or shows one in full
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate instances checkout
  quorate instances checkout web-4")]
pub struct Instances {
    /// The config, such as checkout
    config: ConfigName,
    /// Shows this instance, with its errors in full
    name: Option<InstanceName>,
}

impl Instances {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let config = &self.config;
        let instances = globals.ask(async |client| client.instances(config).await)?;
        let Some(name) = &self.name else {
            return terminal::show(globals.json, &instances, |all| table(all));
        };
        let instance = instances.iter().find(|instance| instance.name == *name);
        let instance = instance.with_context(|| {
            format!("{config} has no instance {name}: see `quorate instances {config}`")
        })?;
        terminal::show(globals.json, instance, details)
    }
}

fn table(instances: &[InstanceView]) -> String {
    let row = |instance: &InstanceView| {
        [
            instance.name.to_string(),
            instance.profile.zone.to_string(),
            instance.profile.role.to_string(),
            or_dash(instance.profile.address.as_ref()),
            presence(instance).to_owned(),
            generations(instance),
            or_dash(errors(instance).next().map(view::gist)),
        ]
    };
    let header = [
        "NAME",
        "ZONE",
        "ROLE",
        "ADDRESS",
        "PRESENCE",
        "GENERATIONS",
        "LAST ERROR",
    ];
    view::table(header, instances.iter().map(row))
}

fn details(instance: &InstanceView) -> String {
    let profile = &instance.profile;
    let labels = Some(Selector(profile.labels.clone())).filter(|labels| !labels.is_empty());
    let mut text = view::columns(&[
        row("name", &instance.name),
        row("boot", &instance.boot),
        row("presence", presence(instance)),
        row("last heard", or_dash(instance.last_heard.map(view::ago_by))),
        row("in quorum count", instance.member),
        row("zone", &profile.zone),
        row("role", &profile.role),
        row("weight", profile.weight),
        row("labels", or_dash(labels)),
        row("address", or_dash(profile.address.as_ref())),
        row("program", or_dash(profile.program_version.as_ref())),
        row("artifact", or_dash(profile.program_artifact.as_ref())),
        row("max generations", profile.max_generations),
        row("generations", generations(instance)),
    ]);
    for warning in &instance.status.warnings {
        text += &format!("warning:\n  {}\n", safe(warning));
    }
    for error in errors(instance) {
        text += "error:\n";
        text.extend(error.lines().map(|line| format!("  {}\n", safe(line))));
    }
    text
}

fn presence(instance: &InstanceView) -> &'static str {
    match instance.status.presence {
        Presence::Leaving => "leaving",
        _ if !instance.live => "silent",
        Presence::Draining => "draining",
        Presence::Serving => "serving",
    }
}

fn generations(instance: &InstanceView) -> String {
    let mut held: Vec<_> = instance.status.generations.iter().collect();
    held.sort_by_key(|held| held.generation);
    let held = held.iter().map(|held| {
        let unhealthy = held.state.is_applied() && !held.state.is_healthy();
        let mut text = format!("{} {}", held.generation, held.state.name());
        text.extend(unhealthy.then_some(" (unhealthy)"));
        text.extend((!held.ends.is_empty()).then(|| format!(" ({})", view::exits(&held.ends))));
        text
    });
    or_dash(Some(held.collect::<Vec<_>>().join(", ")).filter(|held| !held.is_empty()))
}

/// Lists rejections first, then the latest other trouble, then the cause of each last exit.
fn errors(instance: &InstanceView) -> impl Iterator<Item = String> {
    let rejection = |held: &GenerationStatus| match &held.state {
        Lifecycle::Rejected { failure } => {
            Some(format!("generation {}: {failure}", held.generation))
        }
        _ => None,
    };
    let rejections = instance.status.generations.iter().filter_map(rejection);
    let last_exits = instance.status.generations.iter().filter_map(|held| {
        let cause = held.ends.last_exit.as_ref()?;
        Some(format!("generation {}: {cause}", held.generation))
    });
    rejections
        .chain(instance.status.last_error.clone())
        .chain(last_exits)
}
