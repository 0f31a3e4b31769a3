//! Reads an nginx config into a tree of directives, with its includes in place.
//!
//! nginx itself judges whether a config is valid, so this reader makes what it can of any text.

use std::{
    fs,
    iter::Peekable,
    path::{Path, PathBuf},
    str::Chars,
};

/// Bounds on a config that includes itself or nests without end. Real ones stay far below both.
const DEEPEST: usize = 64;
const MOST_FILES: usize = 100_000;

#[derive(Debug, Default)]
pub struct Directive {
    pub name: String,
    pub arguments: Vec<String>,
    /// The file and line, such as `locations/shop.conf:12`.
    pub place: String,
    pub block: Vec<Directive>,
}

impl Directive {
    /// The directives called `name` that stand directly in this one's block.
    pub fn children<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.block.iter().filter(move |child| child.name == name)
    }

    /// This directive and all that stand in its block, at any depth.
    pub fn tree(&self) -> Vec<&Self> {
        let below = self.block.iter().flat_map(Self::tree);
        [self].into_iter().chain(below).collect()
    }

    pub fn first_argument(&self) -> &str {
        self.arguments.first().map_or("", String::as_str)
    }
}

/// Reads the `http` block of the `nginx.conf` in `folder`, leaving out the file `skipped`.
pub fn read_http(folder: &Path, skipped: &Path) -> Directive {
    let mut reader = Reader {
        folder,
        open_files: vec![skipped.to_owned()],
        files_read: 0,
    };
    let mut top = reader.include("nginx.conf", 0).into_iter();
    top.find(|one| one.name == "http").unwrap_or_default()
}

struct Reader<'a> {
    folder: &'a Path,
    open_files: Vec<PathBuf>,
    files_read: usize,
}

impl Reader<'_> {
    fn include(&mut self, pattern: &str, depth: usize) -> Vec<Directive> {
        let folder = glob::Pattern::escape(&self.folder.to_string_lossy());
        let pattern = Path::new(&folder).join(pattern);
        let options = glob::MatchOptions {
            require_literal_leading_dot: pattern.to_string_lossy().contains('*'),
            ..glob::MatchOptions::new()
        };
        let paths = glob::glob_with(&pattern.to_string_lossy(), options);
        let mut directives = Vec::new();
        for path in paths.into_iter().flatten().flatten() {
            self.files_read += 1;
            if self.files_read > MOST_FILES || !path.is_file() || self.open_files.contains(&path) {
                continue;
            }
            let bytes = fs::read(&path).unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            let mut tokens = Tokens {
                text: text.chars().peekable(),
                line: 1,
            };
            let name = path.strip_prefix(self.folder).unwrap_or(&path);
            let name = name.display().to_string();
            self.open_files.push(path);
            directives.extend(self.block(&mut tokens, &name, depth + 1));
            self.open_files.pop();
        }
        directives
    }

    /// Reads directives up to the brace that closes the block, or to the end of the file.
    fn block(&mut self, tokens: &mut Tokens, file: &str, depth: usize) -> Vec<Directive> {
        let (mut directives, mut next) = (Vec::new(), Directive::default());
        while let Some(token) = tokens.next() {
            match token {
                _ if depth > DEEPEST => {}
                Token::Word(word) if next.place.is_empty() => {
                    (next.name, next.place) = (word, format!("{file}:{}", tokens.line));
                }
                Token::Word(word) => next.arguments.push(word),
                Token::End if next.name == "include" => {
                    let include = std::mem::take(&mut next);
                    directives.extend(self.include(include.first_argument(), depth));
                }
                Token::End => directives.push(std::mem::take(&mut next)),
                Token::Open => {
                    if next.name.ends_with("_by_lua_block") {
                        tokens.skip_block();
                    } else {
                        next.block = self.block(tokens, file, depth + 1);
                    }
                    directives.push(std::mem::take(&mut next));
                }
                Token::Close => break,
            }
        }
        directives
    }
}

enum Token {
    Word(String),
    End,
    Open,
    Close,
}

struct Tokens<'a> {
    text: Peekable<Chars<'a>>,
    line: usize,
}

impl Tokens<'_> {
    fn next(&mut self) -> Option<Token> {
        loop {
            match self.take()? {
                ';' => return Some(Token::End),
                '{' => return Some(Token::Open),
                '}' => return Some(Token::Close),
                '#' => while self.take()? != '\n' {},
                quote @ ('"' | '\'') => return self.quoted(quote).map(Token::Word),
                space if space.is_ascii_whitespace() => {}
                first => return Some(Token::Word(self.bare(first))),
            }
        }
    }

    fn take(&mut self) -> Option<char> {
        let taken = self.text.next()?;
        self.line += usize::from(taken == '\n');
        Some(taken)
    }

    fn quoted(&mut self, quote: char) -> Option<String> {
        let mut word = String::new();
        loop {
            match self.take()? {
                '\\' => word.push(self.take()?),
                end if end == quote => return Some(word),
                other => word.push(other),
            }
        }
    }

    /// The brace in `${name}` and any character after a backslash belong to the word.
    fn bare(&mut self, first: char) -> String {
        let mut word = String::from(first);
        while let Some(&next) = self.text.peek() {
            let ends = next.is_ascii_whitespace() || next == ';' || next == '{';
            if ends && !word.ends_with('\\') && !(next == '{' && word.ends_with('$')) {
                break;
            }
            word.extend(self.take());
        }
        word
    }

    /// Passes over code in another language, whose braces are taken to be balanced.
    fn skip_block(&mut self) {
        let mut open = 1;
        while open > 0
            && let Some(next) = self.take()
        {
            open += i32::from(next == '{') - i32::from(next == '}');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(&str, &str)]) -> Vec<String> {
        let folder = tempfile::Builder::new().prefix("a[1]").tempdir().unwrap();
        for (name, text) in files {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let http = read_http(folder.path(), &folder.path().join("skipped.inc"));
        let show = |one: &&Directive| format!("{} {} {:?}", one.place, one.name, one.arguments);
        http.tree().iter().skip(1).map(show).collect()
    }

    #[test]
    fn includes_quotes_comments_and_foreign_code_are_read_as_nginx_reads_them() {
        let main = "http {\r\n# a {\r\ninclude *.inc; x_by_lua_block { #t }\nb ${c}#d ';\\'';}";
        let included = "server{ listen 80; include a.inc; }";
        assert_eq!(
            read(&[
                ("nginx.conf", main),
                ("a.inc", included),
                ("skipped.inc", "no;")
            ]),
            [
                "a.inc:1 server []",
                r#"a.inc:1 listen ["80"]"#,
                "nginx.conf:3 x_by_lua_block []",
                r#"nginx.conf:4 b ["${c}#d", ";'"]"#,
            ]
        );
    }

    #[test]
    fn text_that_never_closes_is_read_within_bounds() {
        assert!(read(&[("nginx.conf", "http { a 'open")]).is_empty());
        let nested = format!("http {}", "{".repeat(1_000_000));
        assert!(read(&[("nginx.conf", &nested)]).len() <= DEEPEST);
    }
}
