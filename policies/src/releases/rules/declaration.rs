//! The rules file, as its authors write it.

use std::collections::BTreeMap;

use glob::{MatchOptions, Pattern, PatternError};
use serde::Deserialize;

use super::{document::Format, pointer::Pointer};
use crate::releases::{AppValidator, BundlePath, SecretRef, SecretSource};

/// Each rule is matched against every path in the bundle, so their number is bounded.
const MAX_RULES: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub schema_version: Option<u64>,
    pub min_program_version: Option<semver::Version>,
    pub validator: Option<AppValidator>,
    pub file: Vec<FileRule>,
    pub records: BTreeMap<String, RecordSet>,
    pub secrets: BTreeMap<String, Secret>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FileRule {
    pub path: Files,
    #[serde(default)]
    pub optional: bool,
    /// How to parse the file, whatever its extension says.
    pub format: Option<Format>,
    pub schema: Option<BundlePath>,
    #[serde(default)]
    pub needs: Vec<BundlePath>,
}

impl FileRule {
    pub fn reads_content(&self) -> bool {
        self.schema.is_some() || self.format.is_some()
    }
}

/// Records of one kind, like the rows of a table, in one file or across several.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordSet {
    pub files: Files,
    #[serde(default)]
    pub optional: bool,
    #[serde(default = "Pointer::each")]
    pub at: Pointer,
    /// The field that identifies a record. Without it, a record goes by its name in its map or its
    /// index in its list, or by its file if `at` does not end in `*`.
    pub key: Option<Pointer>,
    #[serde(default)]
    pub unique: Vec<Fields>,
    /// For each field, the set whose keys it names.
    #[serde(default)]
    pub references: BTreeMap<Pointer, String>,
    #[serde(default)]
    pub acyclic: Vec<Fields>,
}

/// One field, or several that count together.
#[derive(Deserialize)]
#[serde(untagged, expecting = "write a field, or a list of fields")]
pub enum Fields {
    One(Pointer),
    Many(Vec<Pointer>),
}

impl Fields {
    pub fn all(&self) -> &[Pointer] {
        match self {
            Self::One(field) => std::slice::from_ref(field),
            Self::Many(fields) => fields,
        }
    }
}

/// A path or a glob, in which only `**` crosses folders.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub struct Files(pub Pattern);

impl TryFrom<String> for Files {
    type Error = PatternError;

    fn try_from(text: String) -> Result<Self, PatternError> {
        Pattern::new(text.trim_start_matches("./")).map(Self)
    }
}

impl Files {
    pub fn matches(&self, path: &BundlePath) -> bool {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        self.0.matches_with(path.as_str(), options)
    }
}

#[derive(Deserialize)]
#[serde(try_from = "SecretKeys")]
pub struct Secret(pub SecretRef);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SecretKeys {
    file: Option<String>,
    env: Option<String>,
    version: String,
}

impl TryFrom<SecretKeys> for Secret {
    type Error = &'static str;

    fn try_from(keys: SecretKeys) -> Result<Self, &'static str> {
        let is_path = |path: &str| !path.is_empty() && path.split('/').all(|part| part != "..");
        let source = match (keys.file, keys.env) {
            (Some(path), None) if is_path(&path) => SecretSource::File(path),
            (Some(_), None) => return Err("`file` must be a path without '..'"),
            (None, Some(name)) if is_name(&name) => SecretSource::Env(name),
            (None, Some(_)) => return Err("`env` must be the name of a variable"),
            _ => return Err("give either `file` or `env`"),
        };
        let version = keys.version;
        Ok(Self(SecretRef { source, version }))
    }
}

/// Whether `text` is safe both as a file name and as the name of an environment variable.
fn is_name(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    (1..=128).contains(&text.len()) && text.bytes().all(allowed)
}

impl Rules {
    /// Lists the mistakes that parsing cannot find, such as a reference to a set that is not declared.
    pub fn faults(&self) -> impl Iterator<Item = String> {
        let secrets = self.secrets.keys().filter(|name| !is_name(name));
        let secrets = secrets.map(|name| {
            format!("key secrets.{name}: name it with up to 128 letters, digits, '_' or '-'")
        });
        let sets = self.records.iter().flat_map(|(name, set)| {
            let faults = set.faults(name, &self.records).into_iter();
            faults.map(move |fault| format!("key records.{name}.{fault}"))
        });
        let too_many = (self.file.len() + self.records.len() > MAX_RULES)
            .then(|| "it has more than the limit of 1,000 rules: join some with globs".to_owned());
        too_many.into_iter().chain(secrets).chain(sets)
    }
}

impl RecordSet {
    fn faults(&self, name: &str, sets: &BTreeMap<String, Self>) -> Vec<String> {
        let mut faults = Vec::new();
        if self.key.as_ref().is_some_and(|key| !key.is_one_required()) {
            faults.push("key: each record has exactly one, so leave out '*' and '?'".to_owned());
        }
        for target in self.references.values() {
            if !sets.contains_key(target) {
                faults.push(format!("references: there is no [records.{target}]"));
            }
        }
        for fields in self.unique.iter().map(Fields::all) {
            if fields.len() != 1 && (fields.is_empty() || fields.iter().any(Pointer::has_wildcard))
            {
                faults.push("unique: a combination takes plain fields, without '*'".to_owned());
            }
        }
        for field in self.acyclic.iter().flat_map(Fields::all) {
            let mut references = self.references.iter();
            if !references.any(|(other, target)| other.names_same(field) && target == name) {
                faults.push(format!(
                    "acyclic: list {field} in `references`, to {name:?}"
                ));
            }
        }
        faults
    }
}
