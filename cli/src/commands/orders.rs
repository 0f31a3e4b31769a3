//! The commands that give a config one order and print the answer, such as abort, rollback and lock.

use anyhow::{Context, Result, ensure};
use quorate_policies::{
    protocol::{Action, Done, Order, Retiree},
    values::{
        ConfigName, Generation, InstanceName, OperationId, Revision, Role, Span, Timestamp, Zone,
    },
};

use crate::{
    exit::Exit,
    follow::starts,
    globals::{Globals, new_operation},
    terminal::{self, safe},
};

/// What every order says besides its action.
#[derive(clap::Args)]
pub struct OrderFlags {
    /// The config, such as checkout
    pub config: ConfigName,
    /// Why, for the audit log
    #[arg(long)]
    pub reason: Option<String>,
    /// Refuses unless this generation is rolling out or, without a rollout, active
    #[arg(long, value_name = "GENERATION")]
    pub expect_generation: Option<Generation>,
    /// Refuses if anything was decided since `quorate status` showed this revision
    #[arg(long, value_name = "REVISION")]
    pub expect_revision: Option<Revision>,
    /// Makes a repeat of this command return the first answer
    #[arg(long, value_name = "ID")]
    #[arg(default_value_t = new_operation(), hide_default_value = true)]
    pub operation: OperationId,
}

impl OrderFlags {
    pub fn send(self, action: Action, globals: &Globals) -> Result<Done> {
        let order = Order {
            action,
            operation: Some(self.operation.clone()),
            reason: self.reason,
            expect_revision: self.expect_revision,
            expect_generation: self.expect_generation,
        };
        globals.with_client(async |client| {
            let give = async || client.order(&self.config, order.clone()).await;
            globals.mutate(&self.operation, give).await
        })
    }

    pub fn give(self, action: Action, globals: &Globals) -> Result<()> {
        let done = self.send(action, globals)?;
        terminal::show(globals.json, &done, |done| {
            let mut text = safe(&done.message);
            text.extend(done.receipt.map(|number| format!(" (receipt {number})")));
            for warning in &done.warnings {
                text += &format!("\nwarning: {}", safe(warning));
            }
            text
        })
    }
}

/// Declares a command that is named after its action, and whose flags are the action's fields.
macro_rules! order {
    ($(#[$help:meta])* $name:ident, $examples:literal $(, $(#[$flag:meta])* $field:ident)?) => {
        $(#[$help])*
        #[derive(clap::Args)]
        #[command(after_help = concat!("Examples:\n  ", $examples))]
        pub struct $name {
            #[command(flatten)]
            flags: OrderFlags,
            $(
                $(#[$flag])*
                #[arg(long, value_name = "GENERATION")]
                $field: Option<Generation>,
            )?
        }

        impl $name {
            pub fn run(self, globals: &Globals) -> Result<()> {
                self.flags.give(Action::$name $({ $field: self.$field })?, globals)
            }
        }
    };
}

order! {
    /// Ends a manual stage, or the bake of an automatic one
    Advance, "quorate advance checkout --reason \"dashboards look fine\""
}
order! {
    /// Holds a rollout where it is, and stops its deadline
    Pause, "quorate pause checkout --reason \"incident elsewhere\""
}
order! {
    /// Lets a paused rollout go on
    Resume, "quorate resume checkout --reason \"incident closed\""
}
order! {
    /// Ends a rollout and revokes its candidate
    Abort, "quorate abort checkout --reason \"wrong prices\""
}
order! {
    /// Lets the pointer move without the minimum sample; nothing waives quorum
    Waive, "quorate waive checkout --reason \"no traffic at night\""
}

/// Points back at the previous generation and revokes the active one
///
/// If instances have stopped that generation, it waits until they have started it again.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate rollback checkout --reason \"errors in payments\"
  quorate rollback checkout --to 82

Exit codes:
  0  rolled back    3  an instance cannot start the generation    7  timed out")]
pub struct Rollback {
    #[command(flatten)]
    flags: OrderFlags,
    /// Goes back to this generation; a second rollback in a row needs it
    #[arg(long, value_name = "GENERATION")]
    to: Option<Generation>,
    /// Stops waiting for instances after this long; the rollback goes on
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Span,
}

impl Rollback {
    pub fn run(self, globals: &Globals) -> Result<Exit> {
        let config = self.flags.config.clone();
        self.flags.give(Action::Rollback { to: self.to }, globals)?;
        let wait = async |client| starts::wait(&client, &config, self.timeout).await;
        globals.with_client(wait)
    }
}

order! {
    /// Unfreezes a config after a restore, by confirming its pointer
    Confirm, "quorate confirm checkout --reason \"restored after disk failure\"\n  quorate confirm checkout --to 83",
    /// Points at this generation instead
    to
}

/// Stops counting an instance, a zone or a role toward quorum
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate retire checkout web-4 --reason \"host is gone\"
  quorate retire checkout --zone eu-west-1c --reason \"zone closed\"")]
#[command(group = clap::ArgGroup::new("retiree").args(["instance", "zone", "role"]))]
pub struct Retire {
    #[command(flatten)]
    flags: OrderFlags,
    /// The instance to retire
    instance: Option<InstanceName>,
    /// Retires this zone with all its members
    #[arg(long)]
    zone: Option<Zone>,
    /// Retires this role with all its members
    #[arg(long)]
    role: Option<Role>,
}

impl Retire {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let retiree = (self.instance.map(Retiree::Instance))
            .or(self.zone.map(Retiree::Zone))
            .or(self.role.map(Retiree::Role))
            .context("name an instance, or pass --zone or --role")?;
        self.flags.give(Action::Retire(retiree), globals)
    }
}

/// Refuses publishes and holds the rollout for a while, as in a change freeze
///
/// Aborts, rollbacks and permitted urgent publishes still work.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate lock checkout --until 48h --reason \"Black Friday\"
  quorate lock checkout --until '2027-01-04 08:00' --reason \"holidays\"")]
pub struct Lock {
    #[command(flatten)]
    flags: OrderFlags,
    /// When the lock ends: a duration from now, or a time, in UTC unless it has an offset
    #[arg(long, visible_alias = "for", value_name = "TIME", value_parser = crate::moment::future)]
    until: Timestamp,
}

impl Lock {
    pub fn run(self, globals: &Globals) -> Result<()> {
        self.flags.give(Action::Lock { until: self.until }, globals)
    }
}

order! {
    /// Ends a lock early
    Unlock, "quorate unlock checkout --reason \"sale is over\""
}

/// Removes a config that has no live instance, with its files; its history stays
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate delete chekout --reason \"typo\" --yes")]
pub struct Delete {
    #[command(flatten)]
    flags: OrderFlags,
    /// Confirms it, since nothing brings the files back
    #[arg(long)]
    yes: bool,
}

impl Delete {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let config = &self.flags.config;
        ensure!(
            self.yes,
            "this removes {config} and all its files for good: pass --yes"
        );
        self.flags.give(Action::Delete, globals)
    }
}
