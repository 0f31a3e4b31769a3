//! Lets the JSON Schema library read a [`Tree`](super::Tree) where it lies.

use std::{
    borrow::Cow,
    hash::{BuildHasher, Hash, Hasher, RandomState},
};

use jsonschema_value::{self as json, LazyInstance, NodeIdentity, cmp, types::JsonType};
use serde_json::{Number, Value};

use super::{Content, List, Map, Node};

/// Names this way of holding a document, for the library's generic types.
pub struct Compact;

impl json::Json for Compact {
    type Node<'a> = Node<'a>;
    type PreparedKey = String;
    type StringBuffer = ();

    const SORTED_MEMBERS: bool = true;
    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.to_owned()
    }

    fn with_string_node<T>((): &mut (), name: &str, check: impl FnOnce(Node<'_>) -> T) -> T {
        check(Node::Name(name))
    }
}

/// Defines methods that return a node's content if it is of one kind.
macro_rules! views {
    ($($method:ident: $kind:ident -> $type:ty),+) => {$(
        fn $method(&self) -> Option<$type> {
            match self.content() {
                Content::$kind(content) => Some(content.into()),
                _ => None,
            }
        }
    )+};
}

impl<'a> json::Node<'a, Compact> for Node<'a> {
    type Object = Map<'a>;
    type Array = List<'a>;
    type Number = Number;

    views! {
        as_object: Map -> Map<'a>,
        as_array: List -> List<'a>,
        as_string: Text -> Cow<'a, str>,
        as_number: Number -> Number,
        as_boolean: Bool -> bool
    }

    fn is_null(&self) -> bool {
        Node::is_null(*self)
    }

    fn json_type(&self) -> JsonType {
        match self.content() {
            Content::Null => JsonType::Null,
            Content::Bool(_) => JsonType::Boolean,
            Content::Number(_) => JsonType::Number,
            Content::Text(_) => JsonType::String,
            Content::List(_) => JsonType::Array,
            Content::Map(_) => JsonType::Object,
        }
    }

    fn equals_value(&self, expected: &Value) -> bool {
        match (self.content(), expected) {
            (Content::Text(text), _) => expected == text,
            (Content::List(items), Value::Array(expected)) => {
                let mut pairs = items.clone().zip(expected);
                items.1.len() == expected.len() && pairs.all(|(node, it)| node.equals_value(it))
            }
            (Content::Map(mut entries), Value::Object(expected)) => {
                let is_expected = |(key, node): (&str, Node)| {
                    expected.get(key).is_some_and(|it| node.equals_value(it))
                };
                entries.1.len() == expected.len() && entries.all(is_expected)
            }
            (Content::List(_) | Content::Map(_), _) => false,
            _ => cmp::equal(&self.to_json(), expected),
        }
    }

    fn to_value(&self) -> Cow<'a, Value> {
        Cow::Owned(self.to_json())
    }

    /// A violation says only "the list" or "the map", and at most counts a list's items. So an error
    /// needs no copy of what is in one.
    fn lazy_value(&self) -> LazyInstance<'a> {
        LazyInstance::Ready(Cow::Owned(match self.content() {
            Content::List(items) => items.map(|_| Value::Null).collect(),
            Content::Map(_) => Value::Object(Default::default()),
            _ => self.to_json(),
        }))
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Some(match *self {
            Self::Stored(_, slot) => NodeIdentity::new(std::ptr::from_ref(slot).addr()),
            Self::Name(name) => NodeIdentity::tagged(name.as_ptr().addr(), 1),
        })
    }
}

impl<'a> json::Object<'a, Compact> for Map<'a> {
    type Node = Node<'a>;
    type MemberName = &'a str;
    type MembersIter = Self;

    fn len(&self) -> usize {
        self.1.len()
    }

    fn get(&self, key: &String) -> Option<Node<'a>> {
        self.value_of(key)
    }

    fn members(&self) -> Self {
        self.clone()
    }
}

impl<'a> json::Array<'a, Compact> for List<'a> {
    type Node = Node<'a>;
    type ElementsIter = Self;

    fn len(&self) -> usize {
        self.1.len()
    }

    fn elements(&self) -> Self {
        self.clone()
    }

    /// The library's own way would copy the whole list. This compares only items of equal hash.
    fn is_unique(&self) -> bool {
        let (Self(tree, items), hasher) = (self.clone(), RandomState::new());
        let hashed = |item| (hasher.hash_one(Node::Stored(tree, item)), item);
        let mut hashed: Vec<_> = items.iter().map(hashed).collect();
        hashed.sort_unstable_by_key(|(hash, _)| *hash);
        hashed.chunk_by(|a, b| a.0 == b.0).all(|alike| {
            (1..alike.len()).all(|index| {
                let value = Node::Stored(tree, alike[index].1).to_json();
                let mut earlier = alike[..index].iter().map(|it| Node::Stored(tree, it.1));
                !earlier.any(|node| json::Node::equals_value(&node, &value))
            })
        })
    }
}

/// Values that a schema takes for equal, such as `1` and `1.0`, have the same hash.
impl Hash for Node<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let content = self.content();
        std::mem::discriminant(&content).hash(hasher);
        match content {
            Content::Null => {}
            Content::Bool(truth) => truth.hash(hasher),
            // Adding zero turns -0 into 0.
            Content::Number(number) => number.as_f64().map(|it| (it + 0.0).to_bits()).hash(hasher),
            Content::Text(text) => text.hash(hasher),
            Content::List(items) => items.for_each(|item| item.hash(hasher)),
            Content::Map(entries) => entries.for_each(|entry| entry.hash(hasher)),
        }
        hasher.write_u8(u8::MAX);
    }
}
