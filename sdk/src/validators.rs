//! Keeps a cache validator from one generation from matching a response of another.
//!
//! The same URL can have other content under another generation while its `ETag` and
//! `Last-Modified` stay the same, or go back in time. So the fence marks each `ETag` with the
//! generation, and lets the application see only the validators that this generation gave out.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, StatusCode,
    header::{
        CACHE_CONTROL, ETAG, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE,
        IF_UNMODIFIED_SINCE, LAST_MODIFIED, RANGE,
    },
};
use quorate_policies::values::Generation;

use crate::HeaderChange;

/// Translates cache validators between clients and one generation of an application.
#[derive(Debug)]
pub(crate) struct CacheValidators {
    generation: u64,
    file_time: SystemTime,
}

/// An entity tag that a client has sent.
enum Tag {
    /// `"g84:abc"` stands for the application's `"abc"`.
    Marked(u64, Vec<u8>),
    /// `W/"g84@1700000000"` stands for a `Last-Modified` that came without an `ETag`.
    Dated(u64, SystemTime),
    Unmarked,
}

impl CacheValidators {
    /// `file_time` is the modification time that only this generation's files have.
    pub fn new(generation: Generation, file_time: SystemTime) -> Self {
        Self {
            generation: generation.get(),
            file_time,
        }
    }

    /// Returns the changes to make to a request before the application sees it. For a request
    /// without validators there are none, and nothing is allocated.
    pub fn request_changes(&self, method: &Method, request: &HeaderMap) -> Vec<HeaderChange> {
        let mut changes = Vec::new();
        if matches!(*method, Method::GET | Method::HEAD) {
            self.limit_revalidation(request, &mut changes);
            self.limit_range(request, &mut changes);
            unmark(request, IF_MATCH, Some(self.generation), &mut changes);
        } else {
            // The precondition of a write is about stored data, which outlasts a rollout.
            unmark(request, IF_MATCH, None, &mut changes);
            unmark(request, IF_NONE_MATCH, None, &mut changes);
        }
        changes
    }

    /// Returns the `ETag` to send in place of the application's, if the response needs one.
    pub fn response_tag(&self, status: StatusCode, response: &HeaderMap) -> Option<HeaderValue> {
        let generation = self.generation;
        let marked = match response.get(ETAG) {
            Some(tag) => {
                let (opening, rest) = split_opening(tag.as_bytes());
                [opening, format!("g{generation}:").as_bytes(), rest].concat()
            }
            None if matches!(status, StatusCode::OK | StatusCode::PARTIAL_CONTENT) => {
                let modified = date(response.get(LAST_MODIFIED)?)?;
                let seconds = modified.duration_since(UNIX_EPOCH).ok()?.as_secs();
                format!("W/\"g{generation}@{seconds}\"").into_bytes()
            }
            None => return None,
        };
        // No cache keeps such a response, so its `ETag` may stay a checksum that clients compare.
        let is_uncached =
            items(response, &CACHE_CONTROL).any(|item| item.eq_ignore_ascii_case(b"no-store"));
        HeaderValue::from_bytes(&marked)
            .ok()
            .filter(|_| !is_uncached)
    }

    /// Leaves in `If-None-Match` and `If-Modified-Since` only what this generation gave out.
    fn limit_revalidation(&self, request: &HeaderMap, changes: &mut Vec<HeaderChange>) {
        let since = request.get(IF_MODIFIED_SINCE);
        if !request.contains_key(IF_NONE_MATCH) {
            if since.is_some_and(|since| !self.is_file_time(since)) {
                changes.push((IF_MODIFIED_SINCE, None));
            }
            return;
        }
        let (mut own_tags, mut own_date, mut has_foreign) = (Vec::new(), None, false);
        for item in items(request, &IF_NONE_MATCH) {
            match Tag::parse(item) {
                Tag::Marked(generation, tag) if generation == self.generation => own_tags.push(tag),
                Tag::Dated(generation, time) if generation == self.generation => {
                    own_date = HeaderValue::try_from(httpdate::fmt_http_date(time)).ok();
                }
                _ if item == b"*" => own_tags.push(item.to_vec()),
                _ => has_foreign = true,
            }
        }
        // The client's own date may belong to any of the responses whose tags it lists.
        let since = own_date.or(since.filter(|_| !has_foreign).cloned());
        changes.extend([(IF_NONE_MATCH, list(&own_tags)), (IF_MODIFIED_SINCE, since)]);
    }

    /// Asks for the whole response when the part that the client has may be another generation's.
    fn limit_range(&self, request: &HeaderMap, changes: &mut Vec<HeaderChange>) {
        if !request.contains_key(RANGE) {
            return;
        }
        let is_safe = match request.get(IF_RANGE) {
            Some(validator) => match Tag::parse(validator.as_bytes()) {
                Tag::Marked(generation, tag) if generation == self.generation => {
                    changes.push((IF_RANGE, list(&[tag])));
                    true
                }
                _ => self.is_file_time(validator),
            },
            None => {
                let since = request.get(IF_UNMODIFIED_SINCE);
                request.contains_key(IF_MATCH) || since.is_none_or(|since| self.is_file_time(since))
            }
        };
        if !is_safe {
            changes.extend([(RANGE, None), (IF_RANGE, None)]);
        }
    }

    /// A date has no room for a mark, so only the date of the generation's own files is known.
    fn is_file_time(&self, value: &HeaderValue) -> bool {
        date(value) == Some(self.file_time)
    }
}

impl Tag {
    fn parse(item: &[u8]) -> Self {
        /// The last second of the year 9999, which is the latest date that HTTP can write.
        const LATEST: u64 = 253_402_300_799;
        let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse::<u64>().ok();
        let parse = || {
            let (opening, rest) = split_opening(item);
            let rest = rest.strip_prefix(b"g")?;
            let (digits, rest) = rest.split_at(rest.iter().position(|b| !b.is_ascii_digit())?);
            match rest.split_first()? {
                (b':', rest) => Some(Self::Marked(number(digits)?, [opening, rest].concat())),
                (b'@', rest) => {
                    let seconds = number(rest.strip_suffix(b"\"")?).filter(|s| *s <= LATEST)?;
                    let time = UNIX_EPOCH + Duration::from_secs(seconds);
                    Some(Self::Dated(number(digits)?, time))
                }
                _ => None,
            }
        };
        parse().unwrap_or(Self::Unmarked)
    }
}

/// Takes the marks of the generation `only`, or of every generation, off the tags in a header.
fn unmark(request: &HeaderMap, name: HeaderName, only: Option<u64>, out: &mut Vec<HeaderChange>) {
    let original = |item: &[u8]| match Tag::parse(item) {
        Tag::Marked(generation, tag) if only.is_none_or(|only| only == generation) => tag,
        _ => item.to_vec(),
    };
    let tags: Vec<_> = items(request, &name).map(original).collect();
    if !tags.is_empty() {
        out.push((name, list(&tags)));
    }
}

/// Splits a tag after its `W/"` or `"`. Some applications write neither.
fn split_opening(tag: &[u8]) -> (&[u8], &[u8]) {
    let weakness = if tag.starts_with(b"W/") { 2 } else { 0 };
    tag.split_at(weakness + usize::from(tag.get(weakness) == Some(&b'"')))
}

/// The items of a comma-separated header. A comma between quotes belongs to its item.
fn items<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let items = headers.get_all(name).into_iter().flat_map(|value| {
        let mut is_quoted = false;
        value.as_bytes().split(move |byte| {
            is_quoted ^= *byte == b'"';
            *byte == b',' && !is_quoted
        })
    });
    items.map(<[u8]>::trim_ascii)
}

fn list(tags: &[Vec<u8>]) -> Option<HeaderValue> {
    let joined = HeaderValue::from_bytes(&tags.join(&b", "[..]));
    joined.ok().filter(|_| !tags.is_empty())
}

fn date(value: &HeaderValue) -> Option<SystemTime> {
    httpdate::parse_http_date(value.to_str().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: &str = "Tue, 14 Nov 2023 22:13:20 GMT";
    const LATER: &str = "Wed, 15 Nov 2023 00:00:00 GMT";

    fn generation_7() -> CacheValidators {
        let file_time = UNIX_EPOCH + Duration::from_secs(1_700_000_000);
        CacheValidators::new(Generation::new(7), file_time)
    }

    /// Reads headers that are written as `name: value|name: value`.
    fn headers(text: &str) -> HeaderMap {
        let text = text.replace("FILES", FILES).replace("LATER", LATER);
        let fields = text.split('|').filter_map(|line| line.split_once(": "));
        fields
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect()
    }

    fn assert_becomes(method: &Method, sent: &str, seen: &str) {
        let mut request = headers(sent);
        for (name, value) in generation_7().request_changes(method, &request) {
            request.remove(&name);
            request.extend(value.map(|value| (name, value)));
        }
        assert_eq!(request, headers(seen), "{sent}");
    }

    #[test]
    fn a_read_keeps_only_the_validators_of_its_own_generation() {
        for (sent, seen) in [
            (r#"if-none-match: W/"g7:a,b""#, r#"if-none-match: W/"a,b""#),
            ("if-none-match: g7:bare", "if-none-match: bare"),
            ("if-none-match: *", "if-none-match: *"),
            (
                r#"if-none-match: "g70:a", "a"|if-modified-since: FILES"#,
                "",
            ),
            (
                r#"if-none-match: "g8:a"|if-none-match: "g7:b"|if-modified-since: LATER"#,
                r#"if-none-match: "b""#,
            ),
            (
                r#"if-none-match: W/"g7@1700000000""#,
                "if-modified-since: FILES",
            ),
            (r#"if-none-match: W/"g8@1700000000""#, ""),
            (r#"if-none-match: W/"g7@18446744073709551615""#, ""),
            ("if-modified-since: FILES", "if-modified-since: FILES"),
            ("if-modified-since: LATER", ""),
            (
                r#"range: 1-|if-range: "g7:a""#,
                r#"range: 1-|if-range: "a""#,
            ),
            (r#"range: 1-|if-range: "g8:a""#, ""),
            ("range: 1-|if-range: FILES", "range: 1-|if-range: FILES"),
            ("range: 1-|if-range: LATER", ""),
            (
                "range: 1-|if-unmodified-since: LATER",
                "if-unmodified-since: LATER",
            ),
            ("range: 1-", "range: 1-"),
            (r#"if-match: "g7:a", "g8:b""#, r#"if-match: "a", "g8:b""#),
        ] {
            assert_becomes(&Method::GET, sent, seen);
        }
    }

    #[test]
    fn a_writes_precondition_holds_across_generations() {
        let sent = r#"if-match: "g8:a", "b"|if-none-match: *|if-unmodified-since: LATER"#;
        assert_becomes(&Method::PUT, sent, &sent.replace("g8:", ""));
    }

    #[test]
    fn a_response_that_a_cache_could_revalidate_gets_a_marked_tag() {
        for (status, response, tag) in [
            (200, r#"etag: "a""#, Some(r#""g7:a""#)),
            (304, r#"etag: W/"a""#, Some(r#"W/"g7:a""#)),
            (200, "last-modified: FILES", Some(r#"W/"g7@1700000000""#)),
            (304, "last-modified: FILES", None),
            (200, r#"etag: "a"|cache-control: private, No-Store"#, None),
            (200, "", None),
        ] {
            let status = StatusCode::from_u16(status).unwrap();
            let marked = generation_7().response_tag(status, &headers(response));
            assert_eq!(marked, tag.map(HeaderValue::from_static), "{response}");
        }
    }
}
