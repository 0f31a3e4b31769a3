//! Unique keys, and references between records. Only keys and references are kept, so that a
//! file can be dropped as soon as it is read.

use std::collections::{BTreeMap, HashMap, hash_map::Entry};

use smol_str::{SmolStr, ToSmolStr};

use super::{
    Violation, ViolationCode, Violations,
    declaration::RecordSet,
    document::Document,
    graph,
    pointer::Pointer,
    tree::{Content, Node},
};
use crate::releases::BundlePath;

pub struct Records<'a> {
    sets: Vec<Set<'a>>,
}

struct Set<'a> {
    name: &'a str,
    rule: &'a RecordSet,
    records: Vec<Record<'a>>,
    /// The index in `records` of the first record with each key. The maps in `unique` do the same.
    keys: HashMap<SmolStr, usize>,
    unique: Vec<HashMap<Box<[SmolStr]>, usize>>,
    references: Vec<Reference<'a>>,
    /// One of its files could not be read, so a key that is absent here may well be in there.
    incomplete: bool,
}

struct Record<'a> {
    file: &'a BundlePath,
    place: SmolStr,
    key: Option<SmolStr>,
}

struct Reference<'a> {
    record: usize,
    field: &'a Pointer,
    place: SmolStr,
    target: SmolStr,
}

impl Record<'_> {
    fn name(&self) -> &str {
        self.key.as_ref().unwrap_or(&self.place)
    }

    fn violation(&self, code: ViolationCode, field: &str, message: &str) -> Violation {
        Violation::new(code, self.file, message).at(self.name(), field)
    }

    /// Each place that `field` leads to in `value`, with its content as text.
    fn values(
        &self,
        field: &Pointer,
        value: Node,
        found: &mut Violations,
    ) -> Vec<(SmolStr, SmolStr)> {
        let mut values = Vec::new();
        field.visit(value, &mut |place, value| match as_key(value) {
            Ok(text) => values.push((place.into(), text)),
            Err(why) => found.add(self.violation(ViolationCode::BadField, place, why)),
        });
        values
    }

    fn repeats(&self, first: &Self, field: &str, values: &[SmolStr]) -> Violation {
        let values: Vec<_> = values.iter().map(|value| format!("{value:?}")).collect();
        let place = if first.place.is_empty() {
            "the top"
        } else {
            &first.place
        };
        let message = format!(
            "{} is already used in {}, at {place}",
            values.join(" with "),
            first.file
        );
        self.violation(ViolationCode::DuplicateKey, field, &message)
    }
}

/// Keys compare as text, because a map's are always text and a reference to one may be a number.
fn as_key(value: Option<Node>) -> Result<SmolStr, &'static str> {
    match value.ok_or("it is missing")?.content() {
        Content::Text(text) => Ok(text.into()),
        Content::Number(number) => Ok(match number.as_f64().filter(|_| number.is_f64()) {
            Some(fraction) => fraction.to_smolstr(),
            None => number.to_smolstr(),
        }),
        Content::Bool(truth) => Ok(truth.to_smolstr()),
        _ => Err("it is a list or map, not one value: to take each entry, add /* in the rule"),
    }
}

impl<'a> Records<'a> {
    pub fn new(rules: &'a BTreeMap<String, RecordSet>) -> Self {
        let set = |(name, rule): (&'a String, &'a RecordSet)| Set {
            name,
            rule,
            records: Vec::new(),
            keys: HashMap::new(),
            unique: vec![HashMap::new(); rule.unique.len()],
            references: Vec::new(),
            incomplete: false,
        };
        Self {
            sets: rules.iter().map(set).collect(),
        }
    }

    pub fn mark_incomplete(&mut self, set: usize) {
        self.sets[set].incomplete = true;
    }

    pub fn collect(&mut self, set: usize, document: &Document<'a>, found: &mut Violations) {
        let set = &mut self.sets[set];
        set.rule
            .at
            .visit(document.tree.root(), &mut |place, value| match value {
                Some(value) => set.add(document, place, value, found),
                None => {
                    set.incomplete = true;
                    let message = format!("[records.{}] finds no record here", set.name);
                    let violation = Violation::new(ViolationCode::BadField, document.file, message);
                    found.add(violation.at(document.locate(""), place));
                }
            });
    }

    /// Checks references and graphs, once every key is known.
    pub fn resolve(&self, found: &mut Violations) {
        let by_name: HashMap<_, _> = self.sets.iter().map(|set| (set.name, set)).collect();
        for set in &self.sets {
            for reference in &set.references {
                let to = by_name[set.rule.references[reference.field].as_str()];
                if let Some(message) = to.lacks(&reference.target) {
                    let code = ViolationCode::DanglingReference;
                    found.add(set.records[reference.record].violation(
                        code,
                        &reference.place,
                        &message,
                    ));
                }
            }
            for fields in &set.rule.acyclic {
                set.find_cycles(fields.all(), found);
            }
        }
    }
}

impl<'a> Set<'a> {
    fn add(&mut self, document: &Document<'a>, place: &str, value: Node, found: &mut Violations) {
        let index = self.records.len();
        let mut record = Record {
            file: document.file,
            place: document.locate(place).into(),
            key: None,
        };
        let (key, is_unique) = match (
            &self.rule.key,
            self.rule.at.entry(document.tree.root(), place),
        ) {
            (Some(field), _) => (record.values(field, value, found).pop(), true),
            // The lists of several files all count from 0.
            (None, Some(entry)) => (Some((SmolStr::default(), entry.name.into())), entry.in_map),
            (None, None) => (
                Some((SmolStr::default(), document.file.to_smolstr())),
                false,
            ),
        };
        if let Some((field, key)) = key {
            record.key = Some(key.clone());
            let first = *self.keys.entry(key.clone()).or_insert(index);
            if is_unique && first != index {
                found.add(record.repeats(&self.records[first], &field, &[key]));
            }
        }
        for field in self.rule.references.keys() {
            let values = record.values(field, value, found).into_iter();
            self.references
                .extend(values.map(|(place, target)| Reference {
                    record: index,
                    field,
                    place,
                    target,
                }));
        }
        self.records.push(record);
        self.check_unique(index, value, found);
    }

    /// Returns a message if no record has `key`, unless a failure that is already listed explains that.
    fn lacks(&self, key: &str) -> Option<String> {
        let keyless = self.keys.is_empty() && !self.records.is_empty();
        if self.incomplete || keyless || self.keys.contains_key(key) {
            return None;
        }
        let what = match self.rule.key {
            Some(_) => "a key of",
            None => "the name, index or file of a record in",
        };
        Some(format!(
            "{key:?} is not {what} {} ({})",
            self.name, self.rule.files.0
        ))
    }

    fn check_unique(&mut self, index: usize, value: Node, found: &mut Violations) {
        let record = &self.records[index];
        for (fields, seen) in self.rule.unique.iter().zip(&mut self.unique) {
            let fields = fields.all();
            let values = fields
                .iter()
                .flat_map(|field| record.values(field, value, found));
            let (places, values): (Vec<_>, Vec<_>) = values.unzip();
            // One field may yield many values. A combination yields one, unless a part is absent.
            let size = fields.len();
            for (places, values) in places.chunks_exact(size).zip(values.chunks_exact(size)) {
                match seen.entry(values.into()) {
                    Entry::Vacant(free) => drop(free.insert(index)),
                    Entry::Occupied(taken) => {
                        let first = &self.records[*taken.get()];
                        found.add(record.repeats(first, &places.join(" with "), values));
                    }
                }
            }
        }
    }

    fn find_cycles(&self, fields: &[Pointer], found: &mut Violations) {
        let mut edges = vec![Vec::new(); self.records.len()];
        for reference in &self.references {
            if fields.iter().any(|field| field.names_same(reference.field)) {
                let edge = self.keys.get(&reference.target).map(|to| (*to, reference));
                edges[reference.record].extend(edge);
            }
        }
        graph::cycles(&edges, |cycle, closing| {
            let name = |&record: &usize| self.records[record].name();
            let mut names: Vec<_> = cycle.iter().take(8).map(name).collect();
            names.extend((cycle.len() > names.len()).then_some("…"));
            let message = format!(
                "it closes a cycle: {} → {}",
                names.join(" → "),
                closing.target
            );
            let record = &self.records[closing.record];
            found.add(record.violation(ViolationCode::Cycle, &closing.place, &message));
        });
    }
}
