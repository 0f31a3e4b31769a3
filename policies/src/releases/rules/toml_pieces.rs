//! Reads a TOML file a piece at a time.
//!
//! The library holds every token of what it parses, and a kilobyte for each table: some 50 times the
//! size of the text. So it gets one section, or part of a long list, at a time, and this puts the pieces
//! together. It does that only where no two pieces define the same key. Any other file, and so each
//! faulty one, goes to the library as a whole.

use serde_json::Number;
use toml::{Table, Value};
use toml_parser::{Source, lexer::TokenKind};

use super::tree::{Builder, RepeatedKeys, Slot, Tree};
use crate::values::{TomlError, from_toml};

/// A section is cut at the first key after this many bytes, and a list at the first item.
const PIECE_BYTES: usize = 16 << 10;

pub fn document(text: &str) -> Result<Tree, TomlError> {
    in_pieces(text, PIECE_BYTES).map_or_else(|| whole(text), Ok)
}

fn whole(text: &str) -> Result<Tree, TomlError> {
    let mut builder = Builder::new(RepeatedKeys::Refuse);
    let root = add(&mut builder, from_toml(text.as_bytes())?, None);
    Ok(builder.finish(root))
}

fn in_pieces(text: &str, piece_bytes: usize) -> Option<Tree> {
    let mut reader = Reader {
        builder: Builder::new(RepeatedKeys::Refuse),
        slots: Vec::new(),
    };
    let mut sections = vec![Section::default()];
    // `header_keys` counts the keys in the header with which the piece begins, if it does.
    let (mut start, mut header_keys) = (0, 0);
    let (mut depth, mut is_new_line, mut is_in_header) = (0_usize, true, false);
    // Where the present line begins, and where each part of its list does.
    let (mut line, mut cuts) = (0, Vec::new());
    for token in Source::new(text).lex() {
        let (kind, at) = (token.kind(), token.span().start());
        if is_new_line && kind != TokenKind::Whitespace {
            is_in_header = kind == TokenKind::LeftSquareBracket;
            // The library would skip a byte order mark at the start of a piece.
            if text[at..].starts_with('\u{feff}') && at > 0 {
                return None;
            } else if is_in_header || at - start > piece_bytes {
                reader.read(&text[start..at], header_keys, None, &mut sections)?;
                (start, header_keys) = (at, usize::from(is_in_header));
            }
            (line, is_new_line) = (at, false);
        }
        match (kind, depth, &cuts[..]) {
            (TokenKind::LeftSquareBracket, 0, _) if !is_in_header => cuts = vec![at + 1],
            (TokenKind::Comma, 1, [.., cut]) if at - cut > piece_bytes => cuts.push(at + 1),
            (TokenKind::RightSquareBracket, 1, [_, _, ..]) => {
                cuts.push(at);
                reader.read(&text[start..line], header_keys, None, &mut sections)?;
                let list = reader.list(text, &cuts)?;
                let end = text[at..].find('\n').map_or(text.len(), |end| at + end + 1);
                let emptied = [&text[line..cuts[0]], &text[at..end]].concat();
                reader.read(&emptied, 0, Some(list), &mut sections)?;
                (start, header_keys) = (end, 0);
                cuts.clear();
            }
            (TokenKind::RightSquareBracket, 1, _) => cuts.clear(),
            _ => {}
        }
        match kind {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket => depth += 1,
            TokenKind::RightSquareBracket | TokenKind::RightCurlyBracket => {
                depth = depth.checked_sub(1)?
            }
            TokenKind::Dot if is_in_header => header_keys += 1,
            TokenKind::Newline => is_new_line = depth == 0,
            _ => {}
        }
    }
    reader.read(&text[start..], header_keys, None, &mut sections)?;
    let root = reader.table(&mut sections, 0)?;
    Some(reader.builder.finish(root))
}

/// A header and the keys below it. In [`Reader::slots`], the keys of its header lie from `start`
/// to `body`, and then each key and its value up to `end`.
#[derive(Clone, Copy, Default)]
struct Section {
    start: usize,
    body: usize,
    end: usize,
    /// Its header has double brackets.
    is_item: bool,
}

impl Section {
    fn depth(&self) -> usize {
        self.body - self.start
    }
}

struct Reader {
    builder: Builder,
    slots: Vec<Slot>,
}

impl Reader {
    /// Parses the items that lie between each two of `cuts`, and makes one list of them.
    fn list(&mut self, text: &str, cuts: &[usize]) -> Option<Slot> {
        let begun = self.builder.begin();
        for [from, to] in cuts.array_windows() {
            let mut part: Table = toml::from_str(&format!("x = [{}]", &text[*from..*to])).ok()?;
            let Value::Array(items) = part.remove("x")? else {
                return None;
            };
            for item in items {
                let item = add(&mut self.builder, item, None);
                self.builder.push(item);
            }
        }
        Some(self.builder.end_list(begun))
    }

    /// Parses a piece, which begins a section if it has a header and otherwise continues the last.
    /// A piece that comes with a `list` is one key, whose empty list stands for that.
    fn read(
        &mut self,
        piece: &str,
        header_keys: usize,
        list: Option<Slot>,
        sections: &mut Vec<Section>,
    ) -> Option<()> {
        let mut table: Table = toml::from_str(piece).ok()?;
        let (start, mut is_item) = (self.slots.len(), false);
        for _ in 0..header_keys {
            let (key, value) = table.into_iter().next()?;
            self.slots.push(self.builder.text(&key));
            is_item = value.is_array();
            let inner = match value {
                Value::Array(mut items) => items.pop()?,
                value => value,
            };
            let Value::Table(inner) = inner else {
                return None;
            };
            table = inner;
        }
        sections.extend((header_keys > 0).then_some(Section {
            start,
            body: self.slots.len(),
            end: 0,
            is_item,
        }));
        for (key, value) in table {
            let entry = [self.builder.text(&key), add(&mut self.builder, value, list)];
            self.slots.extend(entry);
        }
        sections.last_mut()?.end = self.slots.len();
        Some(())
    }

    /// Makes the value that `sections` describe. They are in the file's order, and their headers
    /// agree in the first `depth` keys.
    fn value(&mut self, sections: &mut [Section], depth: usize) -> Option<Slot> {
        let is_own = |section: &Section| section.depth() == depth;
        let is_list = is_own(&sections[0]) && sections[0].is_item;
        if sections
            .iter()
            .any(|it| is_own(it) && it.is_item != is_list)
        {
            return None;
        } else if !is_list {
            return self.table(sections, depth);
        }
        let begun = self.builder.begin();
        for item in sections.chunk_by_mut(|_, next| !is_own(next)) {
            let item = self.table(item, depth)?;
            self.builder.push(item);
        }
        Some(self.builder.end_list(begun))
    }

    fn table(&mut self, sections: &mut [Section], depth: usize) -> Option<Slot> {
        sections.sort_by_key(|section| self.next_key(section, depth));
        let begun = self.builder.begin();
        let mut rest = sections;
        while let Some(&first) = rest.first() {
            let key = self.next_key(&first, depth);
            let count = rest.iter().position(|it| self.next_key(it, depth) != key);
            let alike = rest.split_off_mut(..count.unwrap_or(rest.len()))?;
            if key.is_some() {
                let value = self.value(alike, depth + 1)?;
                self.builder.push(self.slots[first.start + depth]);
                self.builder.push(value);
            } else if let [own] = alike {
                let body = self.slots[own.body..own.end].iter();
                body.for_each(|slot| self.builder.push(*slot));
            } else {
                return None;
            }
        }
        let (table, had_repeats) = self.builder.end_map(begun);
        (!had_repeats).then_some(table)
    }

    /// The key that follows the first `depth` in the section's header.
    fn next_key(&self, section: &Section, depth: usize) -> Option<&str> {
        let key = self.slots[section.start..section.body].get(depth)?;
        Some(self.builder.text_of(*key))
    }
}

/// JSON has no dates, `inf` or `nan`, so a schema sees each of those as its text.
fn add(builder: &mut Builder, value: Value, list: Option<Slot>) -> Slot {
    let begun = builder.begin();
    match value {
        Value::String(text) => builder.text(&text),
        Value::Integer(number) => Number::from(number).into(),
        Value::Float(number) => match Number::from_f64(number) {
            Some(finite) => finite.into(),
            None => builder.text(&number.to_string().to_lowercase()),
        },
        Value::Boolean(truth) => Slot::Bool(truth),
        Value::Datetime(moment) => builder.text(&moment.to_string()),
        Value::Array(_) if let Some(list) = list => list,
        Value::Array(items) => {
            for item in items {
                let item = add(builder, item, None);
                builder.push(item);
            }
            builder.end_list(begun)
        }
        Value::Table(table) => {
            for (key, value) in table {
                let entry = [builder.text(&key), add(builder, value, list)];
                entry.into_iter().for_each(|slot| builder.push(slot));
            }
            builder.end_map(begun).0
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    #[rustfmt::skip]
    const LINES: &[&str] = &[
        "[a]", "[b]", "[a.b]", "[a.b.a]", " [ 'a' . \"b.a\" ] # [x.y]", "[[a]]", "[[a.b]]", "[[b]]",
        "a = 1", "b = 1.5", "c = 2027-01-02", "d = nan", "a.b = 1", "a.c = 1", "b.a.a = 'x'",
        "a = {}", "b = { a = 1,\n b = 2 }", "a = [{}]", "e = [\n[1],\n[2]]", "f = '''\n[a]\n'''",
        "", "# [a]", "\u{feff}g = 1", "[a] c = 1", "[a", "]", "h =",
        "i = [1, [2, 3], { a = [4, 5], b = 6 }, 'x,]'] # ]", "a.j = [\r\n1, # ,\n2,\n]\r", "i = [1,, 2]",
        "k = [1, 2] 3", "k = [1, 2][3, 4]", "k = [1, 2}", "k = { a = [1, 2], b = 3 }", "k = [1, 2] '''", "b = [1,", "= [1, 2]",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(84), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn pieces_read_as_the_whole_does(lines in vec(select(LINES), 0..7), bytes in 0..30_usize) {
            let text = lines.join("\n");
            if let Some(tree) = in_pieces(&text, bytes) {
                let expected = whole(&text).map(|tree| tree.root().to_json());
                prop_assert_eq!(Ok(tree.root().to_json()), expected);
            }
        }
    }

    #[test]
    fn the_usual_layouts_need_no_reading_as_a_whole() {
        let text = "x = 1\ny = 2\n[[a]]\nx = 1\n[b.c]\n[a.b]\n[[a]]\n[[a.b]]\nx.y = 1\n[b]\nx.y = [1, [2, 3],\n4,] # z\nz = 1";
        let expected = serde_json::json!({
            "x": 1, "y": 2,
            "a": [{"x": 1, "b": {}}, {"b": [{"x": {"y": 1}}]}],
            "b": {"c": {}, "x": {"y": [1, [2, 3], 4]}, "z": 1},
        });
        assert_eq!(in_pieces(text, 0).unwrap().root().to_json(), expected);
    }
}
