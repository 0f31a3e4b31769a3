//! Checks a bundle against its own rules file. The CLI, the registry and each instance run this.

mod declaration;
mod document;
mod graph;
mod pointer;
mod records;
mod schema;
#[cfg(test)]
mod tests;
mod toml_pieces;
mod tree;
mod violation;
mod yaml;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
};

pub use violation::{Violation, ViolationCode, Violations};

use self::{
    declaration::{FileRule, Files, Rules},
    document::Source,
    records::Records,
    schema::Schemas,
};
use crate::releases::{BundlePath, FileEntry, Listing, Schema, Terms, Validator};

/// The file at the top of a bundle that holds its rules. Without it, no file's content is checked.
pub const RULES_FILE: &str = "quorate.toml";
const MAX_RULES_BYTES: u64 = 1 << 20;
/// Each release stores its dependencies, and one rule with a glob can declare thousands of them.
const MAX_DEPENDENCIES: usize = 100_000;

/// Returns what the bundle's rules ask of instances, or everything that breaks them. It calls `read`
/// only for the rules file, schemas and ruled files, and holds one ruled file at a time.
///
/// Nothing here bounds time or memory. Programs call it through `quorate_rule_check`, which does.
pub fn check(
    listing: &Listing,
    mut read: impl FnMut(&FileEntry) -> io::Result<Vec<u8>>,
) -> Result<Terms, Violations> {
    let mut source = Source {
        listing,
        read: &mut read,
    };
    let Some((rules_file, rules)) = read_rules(&mut source)? else {
        return Ok(Terms::default());
    };
    let mut found = Violations::default();
    let schemas = Schemas::compile(&rules.file, &mut source, &mut found);
    let patterns = rules.file.iter().map(|rule| (&rule.path, rule.optional));
    let by_file = select(patterns, listing, &mut found);
    let patterns = rules.records.values().map(|set| (&set.files, set.optional));
    let by_set = select(patterns, listing, &mut found);
    let mut records = Records::new(&rules.records);
    let mut dependencies = Dependencies::default();
    for ((file, file_rules), sets) in listing.files().iter().zip(by_file).zip(by_set) {
        let file_rules: Vec<_> = file_rules.iter().map(|&rule| &rules.file[rule]).collect();
        dependencies.add(&file.path, &file_rules, listing, &mut found)?;
        let format = file_rules.iter().find_map(|rule| rule.format);
        if sets.is_empty() && file_rules.iter().all(|rule| !rule.reads_content()) {
            continue;
        }
        let documents = match source.documents(file, format) {
            Ok(documents) => documents,
            Err(violation) => {
                found.add(violation);
                sets.iter().for_each(|&set| records.mark_incomplete(set));
                continue;
            }
        };
        for document in &documents {
            for schema in file_rules.iter().filter_map(|rule| rule.schema.as_ref()) {
                schemas.validate(schema, document, &mut found);
            }
            for &set in &sets {
                records.collect(set, document, &mut found);
            }
        }
    }
    records.resolve(&mut found);
    found.into_result()?;
    Ok(terms(
        rules,
        rules_file,
        schemas.files(),
        dependencies.needs,
    ))
}

/// Finds the rules file in any letter case, so that a misspelt one is refused and not ignored.
pub fn file_in(listing: &Listing) -> Option<&FileEntry> {
    let mut files = listing.files().iter();
    let misspelt = || files.find(|file| file.path.as_str().eq_ignore_ascii_case(RULES_FILE));
    listing.get(RULES_FILE).or_else(misspelt)
}

fn read_rules<'a>(source: &mut Source<'a>) -> Result<Option<(&'a FileEntry, Rules)>, Violations> {
    let Some(file) = file_in(source.listing) else {
        return Ok(None);
    };
    let refuse = |message: String| Violation::new(ViolationCode::BadRules, &file.path, message);
    if file.path.as_str() != RULES_FILE {
        return Err(refuse(format!("rename it to {RULES_FILE}, in lower case")).into());
    }
    if file.length > MAX_RULES_BYTES {
        return Err(refuse("it is larger than the limit of 1 MiB".to_owned()).into());
    }
    let bytes = source.bytes(file)?;
    if bytes.trim_ascii().is_empty() {
        // An empty file is more likely a failed write than a wish to check nothing.
        return Err(refuse("it is empty: write its rules, or remove it".to_owned()).into());
    }
    let rules: Rules =
        crate::values::from_toml(&bytes).map_err(|error| refuse(error.to_string()))?;
    let mut found = Violations::default();
    rules.faults().for_each(|fault| found.add(refuse(fault)));
    found.into_result().map(|()| Some((file, rules)))
}

/// For each file, the indices of the patterns that match it. A pattern that matches nothing is a
/// typo or a lost file unless it is optional.
fn select<'a>(
    patterns: impl Iterator<Item = (&'a Files, bool)>,
    listing: &Listing,
    found: &mut Violations,
) -> Vec<Vec<usize>> {
    let mut matches = vec![Vec::new(); listing.files().len()];
    for (index, (pattern, optional)) in patterns.enumerate() {
        let mut satisfied = optional;
        for (file, matches) in listing.files().iter().zip(&mut matches) {
            if pattern.matches(&file.path) {
                matches.push(index);
                satisfied = true;
            }
        }
        if !satisfied {
            let message = "no file matches: add one, or set `optional = true` on its rule";
            found.add(Violation::new(
                ViolationCode::MissingFile,
                &pattern.0,
                message,
            ));
        }
    }
    matches
}

#[derive(Default)]
struct Dependencies {
    needs: BTreeMap<BundlePath, Vec<BundlePath>>,
    count: usize,
}

impl Dependencies {
    fn add(
        &mut self,
        file: &BundlePath,
        rules: &[&FileRule],
        listing: &Listing,
        found: &mut Violations,
    ) -> Result<(), Violation> {
        let needs: BTreeSet<_> = rules.iter().flat_map(|rule| &rule.needs).collect();
        self.count += needs.len();
        if self.count > MAX_DEPENDENCIES {
            let message = "it declares more than the limit of 100,000 dependencies";
            return Err(Violation::new(ViolationCode::BadRules, RULES_FILE, message));
        }
        for absent in needs.iter().filter(|n| listing.get(n.as_str()).is_none()) {
            let message = format!("it needs {absent}, which is not in the bundle");
            found.add(Violation::new(ViolationCode::MissingFile, file, message));
        }
        if !needs.is_empty() {
            self.needs
                .insert(file.clone(), needs.into_iter().cloned().collect());
        }
        Ok(())
    }
}

fn terms<'a>(
    rules: Rules,
    rules_file: &'a FileEntry,
    mut files: BTreeMap<&'a BundlePath, &'a FileEntry>,
    dependencies: BTreeMap<BundlePath, Vec<BundlePath>>,
) -> Terms {
    let schema = rules.schema_version.map(|version| Schema {
        version,
        digest: super::bundle::digest_of(files.values().copied()),
    });
    files.insert(&rules_file.path, rules_file);
    let mut validator = Validator {
        digest: super::bundle::digest_of(files.into_values()),
        ..Validator::none()
    };
    if let Some(own) = rules.validator.clone() {
        (validator.name, validator.version) = (own.name, own.version);
    }
    let secrets = rules.secrets.into_iter();
    Terms {
        validator,
        application_validator: rules.validator,
        schema,
        min_program_version: rules.min_program_version,
        dependencies,
        secrets: secrets.map(|(name, secret)| (name, secret.0)).collect(),
    }
}
