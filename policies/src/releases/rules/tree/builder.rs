//! Builds a [`Tree`] from any serde format, as that reads its file.

use std::{
    collections::HashSet,
    fmt,
    hash::{BuildHasher, RandomState},
};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor},
};
use serde_json::Number;

use super::{Run, Slot, Tree};

/// Up to this many keys, comparing a new one with each of the others is quicker than hashing it.
const FEW_KEYS: usize = 16;

/// What to do when a map repeats a key.
#[derive(Clone, Copy, PartialEq)]
pub enum RepeatedKeys {
    /// Parsers disagree on which of the two wins, so the rules might check one value and the
    /// application use the other.
    Refuse,
    /// For a parser that refuses repeats itself. To YAML, `1` and `"1"` are different keys.
    KeepLast,
}

pub struct Builder {
    tree: Tree,
    /// The content of the lists and maps that are still being read, outermost first.
    open: Vec<Slot>,
    repeated_keys: RepeatedKeys,
}

impl Builder {
    pub fn new(repeated_keys: RepeatedKeys) -> Self {
        Self {
            tree: Tree::default(),
            open: Vec::new(),
            repeated_keys,
        }
    }

    pub fn finish(self, root: Slot) -> Tree {
        Tree { root, ..self.tree }
    }

    pub fn text(&mut self, text: &str) -> Slot {
        let start = self.tree.text.len();
        self.tree.text.push_str(text);
        Slot::Text(run(start, self.tree.text.len()))
    }

    pub fn text_of(&self, key: Slot) -> &str {
        self.tree.text_of(key)
    }

    /// Begins a list or a map. Give the result to [`Self::end_list`] or [`Self::end_map`].
    pub fn begin(&self) -> usize {
        self.open.len()
    }

    /// Adds an item to the innermost list, or a key or its value to the innermost map.
    pub fn push(&mut self, slot: Slot) {
        self.open.push(slot);
    }

    pub fn end_list(&mut self, begun: usize) -> Slot {
        let start = self.tree.slots.len();
        self.tree.slots.extend(self.open.drain(begun..));
        Slot::List(run(start, self.tree.slots.len()))
    }

    /// Returns the map, and whether it had a key more than once. The last value of each key stays.
    pub fn end_map(&mut self, begun: usize) -> (Slot, bool) {
        let (Tree { slots, text, .. }, read) = (&mut self.tree, &mut self.open[begun..]);
        let name = |[key, _]: &[Slot; 2]| match key {
            Slot::Text(run) => &text[run.range()],
            _ => "",
        };
        let (start, entries) = (slots.len(), read.as_chunks_mut().0);
        entries.sort_by_key(name);
        slots.reserve(2 * entries.len());
        for repeats in entries.chunk_by(|one, other| name(one) == name(other)) {
            slots.extend(repeats[repeats.len() - 1]);
        }
        let had_repeats = slots.len() - start < read.len();
        self.open.truncate(begun);
        (Slot::Map(run(start, slots.len())), had_repeats)
    }

    /// Whether the innermost map has `key` already. `hashes` holds those of a large map's keys.
    fn has_key(&self, begun: usize, key: Slot, hashes: &mut HashSet<u64, RandomState>) -> bool {
        let (name, earlier) = (self.text_of(key), self.open[begun..].iter().step_by(2));
        let mut earlier = earlier.map(|key| self.text_of(*key));
        if earlier.len() >= FEW_KEYS {
            let hasher = hashes.hasher().clone();
            if hashes.is_empty() {
                hashes.extend(earlier.clone().map(|name| hasher.hash_one(name)));
            }
            if hashes.insert(hasher.hash_one(name)) {
                return false;
            }
        }
        earlier.any(|other| other == name)
    }
}

/// A file has at most 64 MiB, and what YAML's aliases may expand to is limited too.
fn run(start: usize, end: usize) -> Run {
    let offset = |at| u32::try_from(at).expect("a document of under 4 GiB");
    Run {
        start: offset(start),
        end: offset(end),
    }
}

impl From<Number> for Slot {
    fn from(number: Number) -> Self {
        match (number.as_u64(), number.as_i64(), number.as_f64()) {
            (Some(whole), ..) => Self::Unsigned(whole.to_ne_bytes()),
            (_, Some(whole), _) => Self::Signed(whole.to_ne_bytes()),
            (.., float) => float.map_or(Self::Null, |float| Self::Float(float.to_ne_bytes())),
        }
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder {
    type Value = Slot;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Slot, D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// Reads a key. Asking for text makes YAML hand over `1` or `true` as they are written.
struct Key<'a>(&'a mut Builder);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = Slot;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Slot, D::Error> {
        deserializer.deserialize_str(self.0)
    }
}

macro_rules! visit_numbers {
    ($($method:ident($type:ty)),+) => {$(
        fn $method<E: Error>(self, number: $type) -> Result<Slot, E> {
            Number::deserialize(number.into_deserializer()).map(Slot::from)
        }
    )+};
}

impl<'de> Visitor<'de> for &mut Builder {
    type Value = Slot;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a JSON value")
    }

    visit_numbers! { visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128), visit_f64(f64) }

    fn visit_unit<E>(self) -> Result<Slot, E> {
        Ok(Slot::Null)
    }

    fn visit_none<E>(self) -> Result<Slot, E> {
        Ok(Slot::Null)
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Slot, E> {
        Ok(Slot::Bool(truth))
    }

    fn visit_str<E>(self, text: &str) -> Result<Slot, E> {
        Ok(self.text(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Slot, A::Error> {
        let begun = self.begin();
        while let Some(item) = items.next_element_seed(&mut *self)? {
            self.push(item);
        }
        Ok(self.end_list(begun))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Slot, A::Error> {
        let (begun, mut hashes) = (self.begin(), HashSet::new());
        while let Some(key) = entries.next_key_seed(Key(self))? {
            if self.repeated_keys == RepeatedKeys::Refuse && self.has_key(begun, key, &mut hashes) {
                let key = self.text_of(key);
                return Err(A::Error::custom(format!("duplicate key {key:?}")));
            }
            let value = entries.next_value_seed(&mut *self)?;
            self.open.extend([key, value]);
        }
        Ok(self.end_map(begun).0)
    }
}
