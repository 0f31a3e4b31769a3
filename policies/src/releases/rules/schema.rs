//! JSON Schemas, compiled from the bundle's files and from nowhere else.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, mpsc},
};

use jsonschema::{Retrieve, Uri, ValidationError, Validator};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use super::{
    Violation, ViolationCode, Violations,
    declaration::FileRule,
    document::{Document, Source},
    tree::Compact,
};
use crate::releases::{BundlePath, FileEntry};

/// The address of the bundle's top folder. If it were `/`, a `..` that leaves the bundle would be
/// dropped silently instead of being refused.
const ROOT: &str = "file:///bundle/";
/// The longest chain of schema files that refer to each other.
const MAX_DEPTH: usize = 32;

#[derive(Default)]
pub struct Schemas<'a> {
    compiled: BTreeMap<BundlePath, Validator<Compact>>,
    loaded: BTreeMap<&'a BundlePath, (&'a FileEntry, Arc<Value>)>,
}

impl<'a> Schemas<'a> {
    pub fn compile(rules: &[FileRule], source: &mut Source<'a>, found: &mut Violations) -> Self {
        let mut schemas = Self::default();
        let paths: BTreeSet<_> = rules.iter().flat_map(|rule| &rule.schema).collect();
        for path in paths {
            match schemas.build(path, source) {
                Ok(validator) => drop(schemas.compiled.insert(path.clone(), validator)),
                Err(violation) => found.add(violation),
            }
        }
        schemas
    }

    /// Every file that a schema was read from.
    pub fn files(&self) -> BTreeMap<&'a BundlePath, &'a FileEntry> {
        let loaded = self.loaded.iter();
        loaded.map(|(path, (file, _))| (*path, *file)).collect()
    }

    /// Reports where `document` breaks `schema`. A schema that did not compile was reported earlier.
    pub fn validate(&self, schema: &BundlePath, document: &Document, found: &mut Violations) {
        let (validator, root) = (self.compiled.get(schema).into_iter(), document.tree.root());
        let failing = validator.filter(|validator| !validator.is_valid(root));
        for error in failing.flat_map(|validator| validator.iter_errors(root)) {
            let message = match **error.instance() {
                Value::Array(_) => error.masked_with("the list").to_string(),
                Value::Object(_) => error.masked_with("the map").to_string(),
                _ => error.to_string(),
            };
            let (record, field) = split_record(place_of(&error));
            let violation = Violation::new(ViolationCode::SchemaMismatch, document.file, message);
            found.add(violation.at(document.locate(record), field));
        }
    }

    /// The library wants a retriever that owns its files. So each round compiles with the files
    /// read so far, and notes those that it lacked for the next.
    fn build(
        &mut self,
        path: &BundlePath,
        source: &mut Source<'a>,
    ) -> Result<Validator<Compact>, Violation> {
        let refuse = |why: String| Violation::new(ViolationCode::BadSchema, path, why);
        let root = self.load(path.as_str(), source)?;
        let parts = path.as_str().split('/');
        let parts: Vec<_> = parts
            .map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC).to_string())
            .collect();
        let mut files = BTreeMap::new();
        for _ in 0..MAX_DEPTH {
            let (lacking, lacked) = mpsc::channel();
            let retriever = InBundle {
                own_folder: own_folder(&root, path),
                files: files.clone(),
                lacking,
            };
            let built = jsonschema::options_for::<Compact>()
                .with_base_uri(format!("{ROOT}{}", parts.join("/")))
                .with_retriever(retriever)
                .should_validate_formats(true)
                .build(&root);
            let known = files.len();
            for path in lacked.try_iter() {
                let schema = self.load(&path, source)?;
                files.insert(path, schema);
            }
            if files.len() == known {
                return built.map_err(|error| {
                    refuse(format!("it is not a usable schema: {error}")).at("", place_of(&error))
                });
            }
        }
        Err(refuse(format!(
            "its `$ref`s chain through more than {MAX_DEPTH} files"
        )))
    }

    fn load(&mut self, path: &str, source: &mut Source<'a>) -> Result<Arc<Value>, Violation> {
        let absent = || {
            Violation::new(
                ViolationCode::MissingFile,
                path,
                "this schema is not in the bundle",
            )
        };
        let file = source.listing.get(path).ok_or_else(absent)?;
        if let Some((_, schema)) = self.loaded.get(&file.path) {
            return Ok(schema.clone());
        }
        let Ok([document]) = <[_; 1]>::try_from(source.documents(file, None)?) else {
            let message = "a schema is one document";
            return Err(Violation::new(ViolationCode::BadSchema, path, message));
        };
        let schema = Arc::new(document.tree.root().to_json());
        self.loaded.insert(&file.path, (file, schema.clone()));
        Ok(schema)
    }
}

fn place_of<'a>(error: &'a ValidationError) -> &'a str {
    error.instance_path().as_str().trim_start_matches('/')
}

/// Splits `items/3/price` after its first list index, into record and field.
fn split_record(place: &str) -> (&str, &str) {
    let mut end = 0;
    for step in place.split('/') {
        end += step.len();
        if step.parse::<usize>().is_ok() {
            return (&place[..end], place.get(end + 1..).unwrap_or_default());
        }
        end += 1;
    }
    ("", place)
}

/// A schema with an `$id` refers to its neighbours under that address. This returns the address's
/// folder, and the folder in the bundle that it stands for.
fn own_folder(schema: &Value, path: &BundlePath) -> Option<(String, String)> {
    let folder = |text: &str| text[..text.rfind('/').map_or(0, |at| at + 1)].to_owned();
    let id = schema
        .get("$id")?
        .as_str()
        .filter(|id| id.contains("://"))?;
    Some((folder(id), folder(path.as_str())))
}

struct InBundle {
    own_folder: Option<(String, String)>,
    files: BTreeMap<String, Arc<Value>>,
    lacking: mpsc::Sender<String>,
}

impl Retrieve for InBundle {
    fn retrieve(
        &self,
        uri: &Uri<String>,
    ) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let uri = percent_decode_str(uri.as_str()).decode_utf8()?;
        let neighbour = || {
            let (address, folder) = self.own_folder.as_ref()?;
            Some(format!("{folder}{}", uri.strip_prefix(address)?))
        };
        let path = uri.strip_prefix(ROOT).map(str::to_owned).or_else(neighbour);
        let path = path.ok_or("a `$ref` may only name a file of the bundle")?;
        if let Some(schema) = self.files.get(&path) {
            return Ok(Value::clone(schema));
        }
        self.lacking.send(path)?;
        // A schema that accepts anything lets this round go on and find the other files that it lacks.
        Ok(Value::Bool(true))
    }
}
