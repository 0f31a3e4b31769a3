//! Reads JSON, YAML and TOML files into one data model.

use std::{fmt, io};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

use super::{Violation, ViolationCode};
use crate::{
    releases::{BundlePath, FileEntry, Listing},
    values::TomlError,
};

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Yaml,
    Toml,
}

impl Format {
    fn of(path: &BundlePath) -> Option<Self> {
        let (_, extension) = path.as_str().rsplit_once('.')?;
        match extension.to_ascii_lowercase().as_str() {
            "json" => Some(Self::Json),
            "yaml" | "yml" => Some(Self::Yaml),
            "toml" => Some(Self::Toml),
            _ => None,
        }
    }

    fn parse(self, bytes: &[u8]) -> Result<Vec<Value>, Box<dyn std::error::Error>> {
        let text = str::from_utf8(bytes).map_err(|_| TomlError::NotUtf8)?;
        let text = text.trim_start_matches('\u{feff}');
        Ok(match self {
            Self::Json => vec![serde_json::from_str::<Unambiguous>(text)?.0],
            Self::Yaml => yaml(text)?,
            Self::Toml => vec![from_toml(crate::values::from_toml(bytes)?)],
        })
    }
}

/// The content of a file, or one of the several documents in a YAML file.
pub struct Document<'a> {
    pub file: &'a BundlePath,
    /// Counts from 1 in a file that has several.
    pub number: Option<usize>,
    pub value: Value,
}

impl Document<'_> {
    /// Names a place in this document so that it can be found in the file.
    pub fn locate(&self, place: &str) -> String {
        match self.number {
            Some(number) if place.is_empty() => format!("document {number}"),
            Some(number) => format!("{place} of document {number}"),
            None => place.to_owned(),
        }
    }
}

/// A bundle's listing with the means to read its files.
pub struct Source<'a> {
    pub listing: &'a Listing,
    pub read: &'a mut dyn FnMut(&FileEntry) -> io::Result<Vec<u8>>,
}

impl Source<'_> {
    pub fn bytes(&mut self, file: &FileEntry) -> Result<Vec<u8>, Violation> {
        (self.read)(file)
            .map_err(|error| Violation::new(ViolationCode::Unreadable, &file.path, error))
    }

    /// Never empty: a file without a document reads as null, so that its rules still apply.
    pub fn documents<'f>(
        &mut self,
        file: &'f FileEntry,
        format: Option<Format>,
    ) -> Result<Vec<Document<'f>>, Violation> {
        let refuse =
            |why: &dyn fmt::Display| Violation::new(ViolationCode::Syntax, &file.path, why);
        let format = format.or_else(|| Format::of(&file.path)).ok_or_else(|| {
            refuse(&"it is not named .json, .yaml or .toml: set `format` in a [[file]] rule")
        })?;
        let mut values = format.parse(&self.bytes(file)?).map_err(|e| refuse(&e))?;
        if values.is_empty() {
            values.push(Value::Null);
        }
        let several = values.len() > 1;
        let document = |(value, number)| Document {
            file: &file.path,
            number: several.then_some(number),
            value,
        };
        Ok(values.into_iter().zip(1..).map(document).collect())
    }
}

fn yaml(text: &str) -> Result<Vec<Value>, Box<dyn std::error::Error>> {
    // What aliases may expand to grows with the file, and never faster.
    let most = text.len() * 4 + 1_000_000;
    let options = serde_saphyr::options! {
        // YAML 1.2: `no` is a string, and Norway's code.
        strict_booleans: true,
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
    Ok(serde_saphyr::from_str_multiple_with_options::<Value, _>(
        text, options,
    )?)
}

/// JSON has no dates, so a schema sees one as its RFC 3339 text.
fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(truth) => truth.into(),
        toml::Value::Datetime(moment) => moment.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(from_toml).collect(),
        toml::Value::Table(table) => table.into_iter().map(|(k, v)| (k, from_toml(v))).collect(),
    }
}

/// JSON in which no object repeats a key. Parsers disagree on which of the two wins, so the rules
/// might check one value and the application use the other.
struct Unambiguous(Value);

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UnambiguousVisitor).map(Self)
    }
}

struct UnambiguousVisitor;

macro_rules! visit_scalars {
    ($($method:ident($type:ty)),+) => {$(
        fn $method<E>(self, scalar: $type) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )+};
}

impl<'de> Visitor<'de> for UnambiguousVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    visit_scalars! { visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str) }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let items = std::iter::from_fn(|| items.next_element::<Unambiguous>().transpose());
        items.map(|item| Ok(item?.0)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if object.contains_key(&key) {
                return Err(A::Error::custom(format!("duplicate key {key:?}")));
            }
            object.insert(key, entries.next_value::<Unambiguous>()?.0);
        }
        Ok(object.into())
    }
}
