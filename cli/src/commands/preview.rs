//! `quorate preview`: makes a secret that gets its bearer the candidate.

use anyhow::Result;
use quorate_api::headers::{PREVIEW, PREVIEW_PARAMETER};
use quorate_policies::{
    protocol::Action,
    values::{Digest, Span},
};
use serde_json::json;
use url::Url;

use super::orders::OrderFlags;
use crate::{globals::Globals, terminal, view::columns};

/// Prints a header and a link that get the candidate, from any address and at any weight
#[derive(clap::Args)]
#[command(after_help = "Examples:
  quorate preview checkout --link https://shop.example.com/cart
  curl -H \"$(quorate preview checkout --json | jq -r .header)\" https://shop.example.com/cart")]
pub struct Preview {
    #[command(flatten)]
    flags: OrderFlags,
    /// Makes the link from this page of your site
    #[arg(long, value_name = "URL")]
    link: Option<Url>,
    /// How long it works, up to 7 days; it also ends with the candidate's promotion or abort
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    expires_after: Span,
}

impl Preview {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let secret = format!("{:032x}", rand::random::<u128>());
        let (hash, expires_after) = (Digest::of(secret.as_bytes()), self.expires_after);
        let done = self.flags.send(
            Action::Preview {
                hash,
                expires_after,
            },
            globals,
        )?;
        let header = format!("{PREVIEW}: {secret}");
        let link = match self.link {
            Some(mut url) => url
                .query_pairs_mut()
                .append_pair(PREVIEW_PARAMETER, &secret)
                .finish()
                .to_string(),
            None => format!("/?{PREVIEW_PARAMETER}={secret}"),
        };
        let answer =
            json!({ "message": done.message, "secret": secret, "header": header, "link": link });
        let rows = [["header".to_owned(), header], ["link".to_owned(), link]];
        terminal::show(globals.json, &answer, |_| {
            format!("{}\n{}", terminal::safe(&done.message), columns(&rows))
        })
    }
}
