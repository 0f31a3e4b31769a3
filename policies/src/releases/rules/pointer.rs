//! Paths into a document: JSON Pointers in which `*` takes every entry of a list or map.

use std::fmt;

use serde::Deserialize;

use super::tree::{Content, Node, Tree};

/// A path such as `items/*/product`. With `?` at the end, the field may be absent.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "String")]
pub struct Pointer {
    steps: Vec<String>,
    optional: bool,
}

impl From<String> for Pointer {
    fn from(text: String) -> Self {
        let path = text.strip_suffix('?').unwrap_or(&text);
        let steps = path.split('/').filter(|step| !step.is_empty());
        Self {
            steps: steps.map(unescape).collect(),
            optional: path.len() < text.len(),
        }
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.steps.join("/"))
    }
}

fn unescape(step: &str) -> String {
    step.replace("~1", "/").replace("~0", "~")
}

/// A name in a map, or an index in a list.
pub struct Entry {
    pub name: String,
    pub in_map: bool,
}

/// Receives each place that a pointer leads to, and the value there unless it is missing or null.
type Visit<'a> = dyn FnMut(&str, Option<Node>) + 'a;

impl Pointer {
    /// Every entry at the top of a document.
    pub fn each() -> Self {
        "*".to_owned().into()
    }

    pub fn has_wildcard(&self) -> bool {
        self.steps.iter().any(|step| step == "*")
    }

    pub fn is_one_required(&self) -> bool {
        !self.optional && !self.has_wildcard()
    }

    pub fn names_same(&self, other: &Self) -> bool {
        self.steps == other.steps
    }

    /// For a pointer that ends in `*`, returns the entry that this `*` took to reach `place` in `root`.
    pub fn entry(&self, root: Node, place: &str) -> Option<Entry> {
        self.steps.last().filter(|step| *step == "*")?;
        let mut steps = place.split('/').map(unescape);
        let name = steps.next_back()?;
        let parent = steps.try_fold(root, |node, step| node.child(&step))?;
        let in_map = matches!(parent.content(), Content::Map(_));
        Some(Entry { name, in_map })
    }

    pub fn visit(&self, root: Node, visit: &mut Visit) {
        self.descend(&self.steps, root, &mut String::new(), visit);
    }

    /// Recurses no deeper than the document, whose parser bounds its depth.
    fn descend(&self, steps: &[String], value: Node, place: &mut String, visit: &mut Visit) {
        let Some((step, rest)) = steps.split_first().filter(|_| !value.is_null()) else {
            if !value.is_null() || !self.optional {
                visit(place, Some(value).filter(|value| !value.is_null()));
            }
            return;
        };
        let mut enter = |name: &str, child: Option<Node>| {
            let length = place.len();
            place.push_str(if length == 0 { "" } else { "/" });
            place.push_str(&name.replace('~', "~0").replace('/', "~1"));
            match child {
                Some(child) => self.descend(rest, child, place, visit),
                // Even an optional field is not absent when something else stands in its way.
                None => visit(place, None),
            }
            place.truncate(length);
        };
        let or_null = |name| value.child(name).unwrap_or(Tree::NULL.root());
        match (step.as_str(), value.content()) {
            ("*", Content::List(items)) => {
                for (index, item) in items.enumerate() {
                    enter(&index.to_string(), Some(item));
                }
            }
            ("*", Content::Map(entries)) => {
                for (name, entry) in entries {
                    enter(name, Some(entry));
                }
            }
            (name, Content::Map(_)) => enter(name, Some(or_null(name))),
            (name, Content::List(_)) if name.parse::<usize>().is_ok() => {
                enter(name, Some(or_null(name)))
            }
            (name, _) => enter(name, None),
        }
    }
}
