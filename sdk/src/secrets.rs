//! Resolves a bundle's secret references, from the places that the instance allows.

use std::{
    collections::BTreeMap,
    fmt, fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use quorate_policies::releases::{SecretRef, SecretSource};

use crate::{Fault, Stage};

const LARGEST_SECRET: u64 = 1 << 20;

/// The places from which a bundle's rules may have the instance read secrets. By default there are
/// none.
#[derive(Debug, Clone, Default)]
pub struct SecretPlaces {
    /// The folders whose files may be read. A file must still lie under one once links are
    /// followed.
    pub folders: Vec<PathBuf>,
    /// The names of the environment variables that may be read.
    pub variables: Vec<String>,
}

impl SecretPlaces {
    pub(crate) fn resolve(
        &self,
        references: &BTreeMap<String, SecretRef>,
    ) -> Result<Secrets, Fault> {
        let resolve = |(name, reference): (&String, &SecretRef)| {
            let (place, value) = match &reference.source {
                SecretSource::File(path) => (path, self.read_file(Path::new(path))),
                SecretSource::Env(variable) => (variable, self.read_variable(variable)),
            };
            let (code, why) = match value {
                Ok(Some(value)) => return Ok((name.clone(), value)),
                Ok(None) => (
                    "secret_not_allowed",
                    "this instance's settings do not allow it".to_owned(),
                ),
                Err(error) => ("secret_unreadable", error.to_string()),
            };
            Err(Fault::new(
                Stage::Validate,
                code,
                format!("cannot read the secret {name} from {place}: {why}"),
            ))
        };
        references
            .iter()
            .map(resolve)
            .collect::<Result<_, _>>()
            .map(Secrets)
    }

    fn read_file(&self, path: &Path) -> io::Result<Option<String>> {
        // This is checked before the disk is touched, so that a release cannot learn whether other
        // files exist.
        let as_written = |folder: &PathBuf| {
            std::path::absolute(folder).is_ok_and(|folder| path.starts_with(folder))
        };
        if !self.folders.iter().any(as_written) || path.iter().any(|part| part == "..") {
            return Ok(None);
        }
        let real = fs::canonicalize(path)?;
        if !self
            .folders
            .iter()
            .flat_map(fs::canonicalize)
            .any(|folder| real.starts_with(folder))
        {
            return Ok(None);
        }
        let mut value = String::new();
        if fs::File::open(real)?
            .take(LARGEST_SECRET + 1)
            .read_to_string(&mut value)? as u64
            > LARGEST_SECRET
        {
            return Err(io::Error::other("it is larger than the limit of 1 MiB"));
        }
        Ok(Some(value.trim_end_matches(['\r', '\n']).to_owned()))
    }

    fn read_variable(&self, name: &str) -> io::Result<Option<String>> {
        let read = || std::env::var(name).map_err(|_| io::Error::other("it is not set to text"));
        self.variables
            .iter()
            .any(|allowed| allowed == name)
            .then(read)
            .transpose()
    }
}

/// The secrets that a generation's rules name, with their values. `Debug` shows only the names.
#[derive(Clone, Default)]
pub struct Secrets(BTreeMap<String, String>);

impl Secrets {
    /// Returns the value of the secret that the rules call `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Lists each secret's name and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Returns `text` with the secrets blanked out. Each line of a secret is matched alone, since
    /// output is often cut into lines.
    pub fn redact(&self, text: &str) -> String {
        let lines = self
            .0
            .values()
            .flat_map(|value| value.lines())
            .map(str::trim);
        let mut lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
        // The longest go first, because one secret may be part of another.
        lines.sort_by_key(|line| std::cmp::Reverse(line.len()));
        lines.iter().fold(text.to_owned(), |text, line| {
            text.replace(line, "[redacted]")
        })
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
