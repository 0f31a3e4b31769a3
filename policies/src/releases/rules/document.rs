//! Reads JSON, YAML and TOML files into one data model.

use std::{fmt, io};

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};

use super::{Violation, ViolationCode, yaml};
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

    /// Returns each document of the file, with `None` for a YAML document that is left blank.
    fn parse(self, bytes: &[u8]) -> Result<Vec<Option<Value>>, Box<dyn std::error::Error>> {
        let text = str::from_utf8(bytes).map_err(|_| TomlError::NotUtf8)?;
        let text = text.trim_start_matches('\u{feff}');
        Ok(match self {
            Self::Json => vec![Some(serde_json::from_str::<Unambiguous>(text)?.0)],
            Self::Yaml => yaml::documents(text)?,
            Self::Toml => vec![Some(from_toml(crate::values::from_toml(bytes)?))],
        })
    }
}

/// The content of a file, or one of the several documents in a YAML file.
pub struct Document<'a> {
    pub file: &'a BundlePath,
    /// Its place in a file that has several documents, counted from 1.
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

    /// Reads and parses a file. One without any document reads as null, so that its rules still apply.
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
        let parsed = format.parse(&self.bytes(file)?).map_err(|e| refuse(&e))?;
        let numbered = parsed.into_iter().zip(1..);
        let mut values: Vec<_> = numbered
            .filter_map(|(value, number)| Some((value?, number)))
            .collect();
        if values.is_empty() {
            values.push((Value::Null, 1));
        }
        let several = values.len() > 1;
        let document = |(value, number)| Document {
            file: &file.path,
            number: several.then_some(number),
            value,
        };
        Ok(values.into_iter().map(document).collect())
    }
}

/// JSON has no dates, `inf` or `nan`, so a schema sees each of those as its text.
fn from_toml(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) if number.is_finite() => number.into(),
        toml::Value::Float(number) => number.to_string().to_lowercase().into(),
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
