//! Reads JSON, YAML and TOML files into one data model.

use std::{fmt, io};

use serde::{Deserialize, de::DeserializeSeed};

use super::{
    Violation, ViolationCode, toml_pieces,
    tree::{Builder, RepeatedKeys, Tree},
    yaml,
};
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
    fn parse(self, bytes: &[u8]) -> Result<Vec<Option<Tree>>, Box<dyn std::error::Error>> {
        let text = str::from_utf8(bytes).map_err(|_| TomlError::NotUtf8)?;
        let text = text.trim_start_matches('\u{feff}');
        Ok(match self {
            Self::Json => vec![Some(json(text)?)],
            Self::Yaml => yaml::documents(text)?,
            Self::Toml => vec![Some(toml_pieces::document(text)?)],
        })
    }
}

/// The content of a file, or one of the several documents in a YAML file.
pub struct Document<'a> {
    pub file: &'a BundlePath,
    /// Its place in a file that has several documents, counted from 1.
    pub number: Option<usize>,
    pub tree: Tree,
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
            values.push((Tree::default(), 1));
        }
        let several = values.len() > 1;
        let document = |(tree, number)| Document {
            file: &file.path,
            number: several.then_some(number),
            tree,
        };
        Ok(values.into_iter().map(document).collect())
    }
}

fn json(text: &str) -> serde_json::Result<Tree> {
    let mut builder = Builder::new(RepeatedKeys::Refuse);
    let mut reader = serde_json::Deserializer::from_str(text);
    let root = builder.deserialize(&mut reader)?;
    reader.end().map(|()| builder.finish(root))
}
