//! `quorate token`: who may call the API.

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use quorate_api::{AddressPattern, Credential, Grant, ProfileLimits, Token, TokenRole, new_secret};
use quorate_policies::values::{ConfigName, InstanceName, Role, TokenName, Zone};
use quorate_registry::access::{ADMIN_FILE, set_admin, write_admin_secret};
use serde_json::json;

use crate::{globals::Globals, store::StoreFlags, terminal, view};

/// Creates, lists and revokes tokens
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate token create ci --role publisher --config checkout
  quorate token create web-1 --role instance --config checkout --identity web-1 --zone a
  quorate token create web --role instance --spiffe-id 'spiffe://example.org/web/*'
  quorate token revoke ci")]
pub struct Tokens {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Creates a token and prints its secret, which is stored nowhere
    Create(Create),
    /// Lists the tokens
    List,
    /// Revokes a token, and ends its calls that are under way
    Revoke { name: TokenName },
    /// Replaces a lost admin token, given access to the store, and prints the new one
    Recover(StoreFlags),
}

#[derive(clap::Args)]
struct Create {
    /// What the audit log calls its holder
    name: TokenName,
    /// What it may do
    #[arg(long, value_parser = roles())]
    role: TokenRole,
    /// Limits it to this config; may be repeated [default: every config]
    #[arg(long = "config", value_name = "CONFIG", value_delimiter = ',')]
    configs: Vec<ConfigName>,
    /// Binds it to the instance or router of this name
    #[arg(long, value_name = "NAME")]
    identity: Option<InstanceName>,
    /// Takes a client certificate with this id in place of a secret; a last part * is the identity
    #[arg(long, value_name = "ID")]
    spiffe_id: Option<String>,
    /// A zone that the instance may report; may be repeated [default, if bound: its first]
    #[arg(long = "zone", value_name = "ZONE", value_delimiter = ',')]
    zones: Vec<Zone>,
    /// A role that the instance may report; may be repeated [default, if bound: its first]
    #[arg(long = "instance-role", value_name = "ROLE", value_delimiter = ',')]
    instance_roles: Vec<Role>,
    /// The greatest weight that the instance may report [default, if bound: 1]
    #[arg(long, value_name = "WEIGHT")]
    max_weight: Option<u32>,
    /// A host, host:port or network that the instance's address must be in; may be repeated
    #[arg(long = "address", value_name = "ADDRESS", value_delimiter = ',')]
    addresses: Vec<AddressPattern>,
}

fn roles() -> impl TypedValueParser<Value = TokenRole> {
    let names = [
        "admin",
        "publisher",
        "controller",
        "instance",
        "router",
        "reader",
    ];
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.into()))
}

impl Tokens {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let json = globals.json;
        match self.action {
            Action::Create(create) => create.run(globals),
            Action::List => {
                let tokens = globals.ask(async |client| client.tokens().await)?;
                terminal::show(json, &tokens, |tokens| list(tokens))
            }
            Action::Revoke { name } => {
                globals.ask(async |client| client.revoke_token(&name).await)?;
                terminal::show(json, &json!({ "revoked": name }), |_| {
                    format!("revoked {name}")
                })
            }
            Action::Recover(store) => recover(&store, json),
        }
    }
}

impl Create {
    fn run(self, globals: &Globals) -> Result<()> {
        let (credential, secret) = match self.spiffe_id {
            Some(id) => (Credential::Spiffe(id), None),
            None => {
                let secret = new_secret();
                (Credential::of(&secret), Some(secret))
            }
        };
        let grant = Grant {
            credential,
            role: self.role,
            configs: self.configs.into_iter().collect(),
            identity: self.identity,
            limits: ProfileLimits {
                zones: self.zones.into_iter().collect(),
                roles: self.instance_roles.into_iter().collect(),
                max_weight: self.max_weight,
                addresses: self.addresses,
            },
        };
        let mut token =
            json!(globals.ask(async |client| client.create_token(&self.name, &grant).await)?);
        token["secret"] = json!(secret);
        terminal::show(globals.json, &token, |_| {
            secret.unwrap_or_else(|| format!("created {}", self.name))
        })
    }
}

fn list(tokens: &[Token]) -> String {
    let row = |token: &Token| {
        let grant = &token.grant;
        let configs: Vec<_> = grant.configs.iter().map(ConfigName::as_str).collect();
        [
            token.name.to_string(),
            grant.role.to_string(),
            if configs.is_empty() {
                "all".to_owned()
            } else {
                configs.join(",")
            },
            view::or_dash(grant.identity.as_ref()),
            view::or_dash(Some(&grant.limits).filter(|limits| !limits.is_empty())),
            match &grant.credential {
                Credential::Secret(_) => "secret".to_owned(),
                Credential::Spiffe(id) => terminal::safe(id),
            },
            format!("{} by {}", token.created_at, token.created_by),
        ]
    };
    view::table(
        [
            "NAME", "ROLE", "CONFIGS", "IDENTITY", "LIMITS", "PROOF", "CREATED",
        ],
        tokens.iter().map(row),
    )
}

#[tokio::main(flavor = "current_thread")]
async fn recover(flags: &StoreFlags, json: bool) -> Result<()> {
    let (store, secret) = (flags.open_existing().await?, new_secret());
    set_admin(&*store, &secret).await?;
    terminal::show(json, &json!({ "secret": secret }), |_| secret.clone())?;
    if let Some(folder) = &flags.data_dir {
        write_admin_secret(&folder.join(ADMIN_FILE), &secret)?;
    }
    Ok(())
}
