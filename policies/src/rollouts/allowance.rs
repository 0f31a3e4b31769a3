//! A change that a release makes on purpose, as in `--may-change 'GET /legacy/**=404'`.

use std::{fmt, str::FromStr};

use crate::{
    protocol::{Ending, EndpointName, Reply},
    values::{ParseError, text::as_text},
};

const LONGEST: usize = 1024;

/// Allows one outcome on the paths that match a pattern.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Allowance {
    method: Option<String>,
    /// `*`, `{name}` and `:name` match one segment, `**` any number, and a `*` within a segment any text.
    pattern: String,
    outcome: Allowed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Allowed {
    Status(u16),
    /// The connection closes without an answer.
    Drop,
    /// A success has an empty body, or another media type.
    Content,
    /// The program replaces its workers while it runs.
    WorkerExit,
}

impl Allowance {
    /// The narrowest allowance for `outcome` on all of an endpoint.
    pub fn of(endpoint: &EndpointName, outcome: Allowed) -> Self {
        let (method, shape) = endpoint.method_and_shape();
        Self {
            method: Some(method.to_owned()).filter(|method| EndpointName::names_method(method)),
            pattern: shape.replace("{id}", "*"),
            outcome,
        }
    }

    pub fn everywhere(outcome: Allowed) -> Self {
        Self {
            method: None,
            pattern: "/**".to_owned(),
            outcome,
        }
    }

    /// Marks in `reply` what `allowances` allow for this request.
    pub fn apply(allowances: &[Self], method: &str, path: &str, reply: &mut Reply) {
        for allowance in allowances {
            let is_ending = match allowance.outcome {
                Allowed::Status(status) => reply.ending == Ending::Status(status),
                Allowed::Drop => reply.ending == Ending::Dropped,
                Allowed::Content | Allowed::WorkerExit => false,
            };
            let is_content = allowance.outcome == Allowed::Content;
            let is_relevant = (is_ending || is_content) && allowance.is_for(method);
            if is_relevant && matches(&allowance.pattern, path) {
                reply.intended |= is_ending;
                reply.body = reply.body.filter(|_| !is_content);
            }
        }
    }

    /// Whether it allows the change that `cause` describes, on all of that endpoint or on a part.
    pub fn covers(&self, cause: &Self) -> bool {
        let method = cause.method.as_deref().unwrap_or_default();
        self.outcome == cause.outcome
            && self.is_for(method)
            && (matches(&self.pattern, &cause.pattern) || matches(&cause.pattern, &self.pattern))
    }

    /// Whether it allows nothing that `limit` does not.
    pub(super) fn is_within(&self, limit: &Self) -> bool {
        // Read as a path, `**` would pass for the single segment that a `*` stands for.
        let is_inside = match limit.pattern.strip_suffix("/**") {
            _ if !self.pattern.contains("**") => matches(&limit.pattern, &self.pattern),
            Some(folder) => self.pattern.starts_with(&format!("{folder}/")),
            None => self.pattern == limit.pattern,
        };
        let method = self.method.as_deref().unwrap_or_default();
        self.outcome == limit.outcome && limit.is_for(method) && is_inside
    }

    fn is_for(&self, method: &str) -> bool {
        let own = self.method.as_deref();
        own.is_none_or(|own| own == method || (own, method) == ("GET", "HEAD"))
    }
}

fn matches(pattern: &str, path: &str) -> bool {
    let [pattern, path] = [pattern, path].map(|text| {
        let segments = text.split('/').filter(|segment| !segment.is_empty());
        segments.collect::<Vec<_>>()
    });
    let is_segment = |pattern: &&str, segment: &&str| {
        pattern.starts_with('{') && pattern.ends_with('}')
            || pattern.starts_with(':')
            || wildcard(pattern.as_bytes(), segment.as_bytes(), &b'*', u8::eq)
    };
    wildcard(&pattern, &path, &"**", is_segment)
}

/// Matches `items` against `pattern`, in which `any` stands for any run of items. It goes back only
/// to the latest `any`, so no path can make it slow.
fn wildcard<T: PartialEq>(
    pattern: &[T],
    items: &[T],
    any: &T,
    is_match: impl Fn(&T, &T) -> bool,
) -> bool {
    let (mut at, mut item, mut latest_any) = (0, 0, None);
    while item < items.len() {
        match (pattern.get(at), latest_any) {
            (Some(part), _) if part == any => {
                at += 1;
                latest_any = Some((at, item));
            }
            (Some(part), _) if is_match(part, &items[item]) => (at, item) = (at + 1, item + 1),
            (_, Some((after, taken))) => {
                (at, item) = (after, taken + 1);
                latest_any = Some((at, item));
            }
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(|part| part == any)
}

impl FromStr for Allowance {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |remedy: &str| ParseError::new(text, "an intended change", remedy);
        let form = "write [METHOD ]/path=outcome, as in '/legacy/**=404'";
        if text.len() > LONGEST {
            return Err(refuse("keep it within 1,024 bytes"));
        }
        let (place, outcome) = text.rsplit_once('=').ok_or_else(|| refuse(form))?;
        let (method, pattern) = match place.split_whitespace().collect::<Vec<_>>()[..] {
            [pattern] => (None, pattern),
            [method, pattern] if method.bytes().all(|byte| byte.is_ascii_alphabetic()) => {
                (Some(method.to_ascii_uppercase()), pattern)
            }
            _ => return Err(refuse(form)),
        };
        if !method.as_deref().is_none_or(EndpointName::names_method) {
            return Err(refuse(
                "name one of GET, HEAD, POST, PUT, PATCH, DELETE and OPTIONS, or no method",
            ));
        }
        if !pattern.starts_with('/') {
            return Err(refuse(form));
        }
        if pattern.contains(['?', '#']) || !pattern.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(refuse(
                "write the path as clients send it: percent-encoded, and without a query",
            ));
        }
        let outcome = match outcome.trim().to_ascii_lowercase().as_str() {
            "drop" | "444" => Allowed::Drop,
            "content" => Allowed::Content,
            "worker_exit" if (&method, pattern) == (&None, "/**") => Allowed::WorkerExit,
            "worker_exit" => return Err(refuse("write '/**=worker_exit': an exit has no path")),
            status => match status.parse() {
                Ok(status @ 200..600) => Allowed::Status(status),
                _ => {
                    let remedy = "end it in one status such as 404, or in drop or content";
                    return Err(refuse(remedy));
                }
            },
        };
        Ok(Self {
            method,
            pattern: pattern.to_owned(),
            outcome,
        })
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(method) = &self.method {
            write!(f, "{method} ")?;
        }
        write!(f, "{}=", self.pattern)?;
        match self.outcome {
            Allowed::Status(status) => status.fmt(f),
            Allowed::Drop => f.write_str("drop"),
            Allowed::Content => f.write_str("content"),
            Allowed::WorkerExit => f.write_str("worker_exit"),
        }
    }
}

as_text!(Allowance, "GET /legacy/**=404");

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn allows(allowance: &str, request: &str, status: u16) -> bool {
        let (method, path) = request.split_once(' ').unwrap();
        let mut reply = Reply::new(Ending::Status(status), None, Duration::ZERO);
        Allowance::apply(&[allowance.parse().unwrap()], method, path, &mut reply);
        reply.intended
    }

    #[test]
    fn it_allows_one_outcome_on_the_paths_that_match() {
        for (allowance, request, status, expected) in [
            ("/legacy/**=404", "GET /legacy", 404, true),
            ("/legacy/**=404", "POST /legacy/a/b/", 404, true),
            ("/legacy/**=404", "GET /legacy/a", 500, false),
            ("/legacy/**=404", "GET /legacy2", 404, false),
            (" get  /a/{id}/b = 410", "HEAD /a/17/b", 410, true),
            ("/a/:id=410", "GET /a/17", 410, true),
            ("GET /a/*/b=410", "POST /a/17/b", 410, false),
            ("/a/*=410", "GET /a/17/b", 410, false),
            ("/**/*.php=403", "GET /x/y/z.php", 403, true),
            ("/**/*.php=403", "GET /x/y.php/z", 403, false),
            ("/=301", "GET /", 301, true),
            ("/=301", "GET /a", 301, false),
        ] {
            let allowed = allows(allowance, request, status);
            assert_eq!(allowed, expected, "{allowance} {request}");
        }
    }

    #[test]
    fn what_cannot_match_is_refused() {
        for text in [
            "/a",
            "a=404",
            "/a=4xx",
            "/a=99",
            "/a?b=404",
            "/é=404",
            "G T /a=404",
            "GTE /a=404",
        ] {
            assert!(text.parse::<Allowance>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_cause_is_covered_by_its_own_flag_and_by_wider_ones() {
        let endpoint = "GET /legacy/{id}".parse().unwrap();
        let cause = Allowance::of(&endpoint, Allowed::Status(404));
        let covers = |text: &str| text.parse::<Allowance>().unwrap().covers(&cause);
        assert!(covers(&cause.to_string()) && covers("/legacy/**=404") && covers("/**=404"));
        assert!(!covers("/legacy/**=410") && !covers("/new/**=404") && !covers("PUT /**=404"));
    }
}
