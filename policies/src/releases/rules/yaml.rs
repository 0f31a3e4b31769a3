//! Reads a YAML file as JSON values, and says what to write instead where JSON has no equal.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, de::DeserializeSeed};
use serde_saphyr::{
    Error, MessageFormatter, UserMessageFormatter,
    granit_parser::{Event, Parser},
};

use super::tree::{Builder, RepeatedKeys, Tree};

struct Document(Tree);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut builder = Builder::new(RepeatedKeys::KeepLast);
        let root = builder.deserialize(deserializer)?;
        Ok(Self(builder.finish(root)))
    }
}

/// The file's documents in order. `None` stands for one in which nothing is written, such as the
/// one after a closing `---`. A document that says `null` is a value like any other.
pub fn documents(text: &str) -> Result<Vec<Option<Tree>>, String> {
    // What aliases may expand to grows with the file, and never faster.
    let most = text.len() * 4 + 1_000_000;
    let options = serde_saphyr::options! {
        // In YAML 1.2, `no` is a string. It is also Norway's country code.
        strict_booleans: true,
        skip_null_documents: false,
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: most },
        budget: serde_saphyr::budget! {
            max_events: most,
            max_nodes: most,
            max_aliases: most,
            max_anchors: most,
            max_merge_keys: most,
            max_documents: most,
            enforce_alias_anchor_ratio: false,
        },
    };
    let values: Vec<Document> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| error.original_error().render_with_formatter(&Advice))?;
    let mut blanks = match values.iter().any(|value| value.0.root().is_null()) {
        true => blanks_in(text).into_iter(),
        false => Default::default(),
    };
    let unless_blank = |Document(tree)| (blanks.next() != Some(true)).then_some(tree);
    Ok(values.into_iter().map(unless_blank).collect())
}

/// For each document of a valid file, whether nothing is written in it.
fn blanks_in(text: &str) -> Vec<bool> {
    let (mut blanks, mut is_at_root) = (Vec::new(), false);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        match event {
            Event::DocumentStart { .. } => is_at_root = true,
            Event::Scalar { .. } | Event::SequenceStart { .. } | Event::MappingStart { .. }
                if is_at_root =>
            {
                blanks.push(matches!(event, Event::Scalar { .. }) && span.is_empty());
                is_at_root = false;
            }
            _ => {}
        }
    }
    blanks
}

/// Replaces the library's messages that speak of its own options and types. It adds the place.
struct Advice;

impl MessageFormatter for Advice {
    fn format_message<'a>(&self, error: &'a Error) -> Cow<'a, str> {
        match error {
            Error::NonFiniteFloat { value, .. } => format!(
                "write a finite number, or put text in quotes: YAML reads `{value}` as infinity or \
                 not-a-number, which rules cannot check"
            )
            .into(),
            Error::NullIntoString { .. } => {
                "write a key, or put it in quotes: YAML reads `null`, `~` or nothing as a null key"
                    .into()
            }
            Error::Unexpected {
                expected: "string scalar",
                ..
            } => "put the key in quotes, or a value that begins with `{{`: YAML reads a list or \
                  map as a key"
                .into(),
            Error::TaggedScalarCannotDeserializeIntoString { .. } => {
                "remove the tag: a key must be text, and this one is tagged as something else".into()
            }
            Error::BinaryNotUtf8 { .. } => {
                "remove the !!binary tag to check the base64 as text: rules cannot check the raw bytes"
                    .into()
            }
            Error::UnknownAnchor { .. } => {
                "define the `&anchor` first, or put text that begins with `*` in quotes: YAML finds \
                 no anchor for the alias"
                    .into()
            }
            Error::AliasReplayLimitExceeded { .. } | Error::Budget { .. } => {
                "use fewer aliases or less nesting: the file expands beyond the limit".into()
            }
            _ => UserMessageFormatter.format_message(error),
        }
    }
}
