//! A parsed document in two flat buffers.
//!
//! A `serde_json::Value` takes up to 80 times the size of a file of small records, because each map
//! allocates room for eleven entries. Here each key and each value takes twelve bytes and its text.

mod builder;
mod validation;

use serde_json::{Number, Value};

pub use builder::{Builder, RepeatedKeys};
pub use validation::Compact;

#[derive(Default)]
pub struct Tree {
    /// The content of each list, and of each map as key and value in turn, sorted by key.
    slots: Vec<Slot>,
    text: String,
    root: Slot,
}

/// Numbers are kept as bytes, whose alignment lets a slot be smaller than sixteen bytes.
#[derive(Clone, Copy, Default)]
pub enum Slot {
    #[default]
    Null,
    Bool(bool),
    Unsigned([u8; 8]),
    Signed([u8; 8]),
    Float([u8; 8]),
    Text(Run),
    List(Run),
    Map(Run),
}

/// A part of one of the tree's buffers.
#[derive(Clone, Copy)]
pub struct Run {
    start: u32,
    end: u32,
}

/// A value in a tree.
#[derive(Clone, Copy)]
pub enum Node<'a> {
    Stored(&'a Tree, &'a Slot),
    /// A key, while a schema checks it as if it were a value.
    Name(&'a str),
}

/// What a node holds.
pub enum Content<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a str),
    List(List<'a>),
    Map(Map<'a>),
}

/// An iterator over the items of a list.
#[derive(Clone)]
pub struct List<'a>(&'a Tree, &'a [Slot]);

/// An iterator over the entries of a map, in the order of their keys.
#[derive(Clone)]
pub struct Map<'a>(&'a Tree, &'a [[Slot; 2]]);

impl Run {
    fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl Tree {
    /// The document that is only `null`.
    pub const NULL: &Self = &Self {
        slots: Vec::new(),
        text: String::new(),
        root: Slot::Null,
    };

    pub fn root(&self) -> Node<'_> {
        Node::Stored(self, &self.root)
    }

    /// The text of a key. Any other kind of slot has none.
    fn text_of(&self, key: Slot) -> &str {
        match key {
            Slot::Text(run) => &self.text[run.range()],
            _ => "",
        }
    }
}

impl<'a> Node<'a> {
    pub fn content(self) -> Content<'a> {
        let (tree, slot) = match self {
            Self::Stored(tree, slot) => (tree, *slot),
            Self::Name(name) => return Content::Text(name),
        };
        match slot {
            Slot::Null => Content::Null,
            Slot::Bool(truth) => Content::Bool(truth),
            Slot::Unsigned(bytes) => Content::Number(u64::from_ne_bytes(bytes).into()),
            Slot::Signed(bytes) => Content::Number(i64::from_ne_bytes(bytes).into()),
            Slot::Float(bytes) => {
                Number::from_f64(f64::from_ne_bytes(bytes)).map_or(Content::Null, Content::Number)
            }
            Slot::Text(_) => Content::Text(tree.text_of(slot)),
            Slot::List(run) => Content::List(List(tree, &tree.slots[run.range()])),
            Slot::Map(run) => Content::Map(Map(tree, tree.slots[run.range()].as_chunks().0)),
        }
    }

    pub fn is_null(self) -> bool {
        matches!(self, Self::Stored(_, Slot::Null))
    }

    /// The entry of a map with this name, or the item of a list with this index.
    pub fn child(self, name: &str) -> Option<Self> {
        match self.content() {
            Content::List(mut items) => items.nth(name.parse().ok()?),
            Content::Map(entries) => entries.value_of(name),
            _ => None,
        }
    }

    /// Copies the value and all that is in it.
    pub fn to_json(self) -> Value {
        match self.content() {
            Content::Null => Value::Null,
            Content::Bool(truth) => truth.into(),
            Content::Number(number) => number.into(),
            Content::Text(text) => text.into(),
            Content::List(items) => items.map(Self::to_json).collect(),
            Content::Map(entries) => entries.map(|(key, node)| (key, node.to_json())).collect(),
        }
    }
}

impl<'a> Map<'a> {
    fn value_of(&self, name: &str) -> Option<Node<'a>> {
        let Self(tree, entries) = *self;
        let found = entries.binary_search_by(|[key, _]| tree.text_of(*key).cmp(name));
        Some(Node::Stored(tree, &entries[found.ok()?][1]))
    }
}

impl<'a> Iterator for List<'a> {
    type Item = Node<'a>;

    fn next(&mut self) -> Option<Node<'a>> {
        Some(Node::Stored(self.0, self.1.split_off_first()?))
    }

    fn nth(&mut self, index: usize) -> Option<Node<'a>> {
        self.1 = self.1.get(index..).unwrap_or_default();
        self.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.1.len(), Some(self.1.len()))
    }
}

impl<'a> Iterator for Map<'a> {
    type Item = (&'a str, Node<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        let [key, value] = self.1.split_off_first()?;
        Some((self.0.text_of(*key), Node::Stored(self.0, value)))
    }
}
