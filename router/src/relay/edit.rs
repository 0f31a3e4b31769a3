//! Which header fields cross the relay, and how a handler changes them on the way.
//!
//! No header map is cloned or changed: fields are copied from the parsed message to the outgoing
//! one, and edits apply during the copy.

use bytes::BytesMut;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use pingora_http::{RequestHeader, ResponseHeader};

use super::fields::tokens;

/// A change to the fields of a message. A sender cannot remove a field that an edit adds by naming
/// it in `Connection`.
#[derive(Clone)]
pub struct Edit<'a> {
    name: HeaderName,
    value: Option<&'a HeaderValue>,
    removes: Removes,
}

#[derive(Clone, Copy)]
enum Removes {
    Nothing,
    Namesakes,
    Prefixed,
}

impl<'a> Edit<'a> {
    /// Replaces every field of that name; `None` only removes them.
    pub fn set(name: HeaderName, value: impl Into<Option<&'a HeaderValue>>) -> Self {
        Self {
            name,
            value: value.into(),
            removes: Removes::Namesakes,
        }
    }

    pub fn remove(name: HeaderName) -> Self {
        Self::set(name, None)
    }

    /// Removes every field whose name starts with `prefix`.
    pub fn remove_prefixed(prefix: HeaderName) -> Self {
        Self {
            removes: Removes::Prefixed,
            ..Self::remove(prefix)
        }
    }

    /// Adds a field beside any others of that name; `None` does nothing.
    pub fn append(name: HeaderName, value: impl Into<Option<&'a HeaderValue>>) -> Self {
        Self {
            removes: Removes::Nothing,
            ..Self::set(name, value)
        }
    }

    /// `x_real_ip` counts as `x-real-ip`, since CGI and WSGI apps cannot tell them apart.
    fn removes(&self, name: &str) -> bool {
        let own = self.name.as_str();
        let fits = match self.removes {
            Removes::Nothing => false,
            Removes::Namesakes => name.len() == own.len(),
            Removes::Prefixed => name.len() >= own.len(),
        };
        let alike = |(own, other)| own == other || (own, other) == (b'-', b'_');
        fits && (name == own || own.bytes().zip(name.bytes()).all(alike))
    }
}

/// The parsed message that fields come from.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Request(&'a RequestHeader),
    Response(&'a ResponseHeader),
    Nothing,
}

/// The fields of an outgoing message, apart from its framing.
#[derive(Clone, Copy)]
pub struct Fields<'a> {
    pub source: Source<'a>,
    pub edits: &'a [Edit<'a>],
}

impl Fields<'_> {
    fn parsed(&self) -> Option<&HeaderMap> {
        match self.source {
            Source::Request(request) => Some(&request.headers),
            Source::Response(response) => Some(&response.headers),
            Source::Nothing => None,
        }
    }

    /// Visits each field that crosses, with its name as the sender spelled it.
    fn each(&self, mut visit: impl FnMut(&HeaderName, &[u8], &HeaderValue)) {
        match self.source {
            Source::Request(request) => {
                let spelled = request.case_header_iter().map(|(name, _)| name.as_slice());
                self.each_parsed(&request.headers, spelled, &mut visit);
            }
            Source::Response(response) => {
                let spelled = response.case_header_iter().map(|(name, _)| name.as_slice());
                self.each_parsed(&response.headers, spelled, &mut visit);
            }
            Source::Nothing => {}
        }
        for Edit { name, value, .. } in self.edits {
            if let Some(value) = value {
                visit(name, name.as_ref(), value);
            }
        }
    }

    fn each_parsed<'s>(
        &self,
        parsed: &HeaderMap,
        mut spelled: impl Iterator<Item = &'s [u8]>,
        visit: &mut impl FnMut(&HeaderName, &[u8], &HeaderValue),
    ) {
        let listed = || tokens(parsed, header::CONNECTION);
        let lists_fields = listed().any(|token| !token.eq_ignore_ascii_case(b"keep-alive"));
        // Most fields differ from every edit in their first letter, so a bit mask of the edits'
        // first letters spares most comparisons.
        let initial = |name: &str| 1u32 << (name.bytes().next().unwrap_or(0) % 32);
        let edited = self.edits.iter().map(|edit| initial(edit.name.as_str()));
        let edited = edited.fold(0, |all, one| all | one);
        for (name, value) in parsed {
            let text = name.as_str();
            let spelling = spelled.next().unwrap_or(text.as_bytes());
            let stays_behind = self.belongs_to_hop(text)
                || edited & initial(text) != 0 && self.edits.iter().any(|edit| edit.removes(text))
                || lists_fields && listed().any(|token| token.eq_ignore_ascii_case(name.as_ref()));
            if !stays_behind {
                visit(name, spelling, value);
            }
        }
    }

    /// Whether a field stays behind: it is hop-by-hop, or the outgoing session writes its own.
    fn belongs_to_hop(&self, name: &str) -> bool {
        match name {
            "connection"
            | "content-length"
            | "http2-settings"
            | "keep-alive"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "proxy-connection"
            | "te"
            | "trailer"
            | "transfer-encoding"
            | "upgrade" => true,
            "host" => matches!(self.source, Source::Request(_)),
            "date" => matches!(self.source, Source::Response(_)),
            _ => false,
        }
    }

    /// Writes the fields as HTTP/1 lines. It joins the `Cookie` fields that HTTP/2 clients split,
    /// because HTTP/1 servers need them as one.
    pub fn write_lines(&self, out: &mut BytesMut) {
        let splits_cookies = matches!(self.source, Source::Request(request) if !request.has_case());
        let mut after_cookie = false;
        out.reserve(512);
        self.each(|name, spelling, value| {
            let is_cookie = splits_cookies && name == header::COOKIE;
            if std::mem::replace(&mut after_cookie, is_cookie) && is_cookie {
                out.truncate(out.len() - 2);
                for part in [b"; ", value.as_bytes(), b"\r\n"] {
                    out.extend_from_slice(part);
                }
            } else {
                write_line(out, spelling, value);
            }
        });
    }

    /// Returns the fields for HTTP/2.
    pub fn to_map(self) -> HeaderMap {
        let count = self.parsed().map_or(0, HeaderMap::len) + self.edits.len() + 2;
        let mut map = HeaderMap::with_capacity(count);
        self.each(|name, _, value| {
            let mut value = value.clone();
            if differs_by_request(name.as_str()) {
                value.set_sensitive(true);
            }
            map.append(name, value);
        });
        map
    }
}

/// Whether a field is likely to be an id or a deadline. Such a value is kept out of HTTP/2's table of
/// recent fields, where it would push out useful ones and lengthen every search.
fn differs_by_request(name: &str) -> bool {
    match name.strip_prefix("x-") {
        Some(own) => !own.starts_with("config-") && !own.starts_with("forwarded-"),
        None => matches!(name, "traceparent" | "grpc-timeout"),
    }
}

#[inline]
pub fn write_line(out: &mut BytesMut, name: &[u8], value: &HeaderValue) {
    out.extend_from_slice(name);
    out.extend_from_slice(b": ");
    out.extend_from_slice(value.as_bytes());
    out.extend_from_slice(b"\r\n");
}
