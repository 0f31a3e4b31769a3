//! Keeps a shared cache in front of the router from mixing generations.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use crate::{relay::tokens, settings::Source};

/// Fields that a CDN obeys in place of `Cache-Control`.
pub const OVERRIDES: [HeaderName; 3] = [
    HeaderName::from_static("cdn-cache-control"),
    HeaderName::from_static("surrogate-control"),
    HeaderName::from_static("x-accel-expires"),
];

fn list<'a>(items: impl Iterator<Item = &'a [u8]>) -> Option<HeaderValue> {
    let mut listed: Vec<&[u8]> = Vec::new();
    // A bound, since the items may come from an instance.
    for item in items.filter(|item| !item.is_empty()).take(256) {
        if !listed.iter().any(|known| known.eq_ignore_ascii_case(item)) {
            listed.push(item);
        }
    }
    let joined = HeaderValue::from_bytes(&listed.join(&b", "[..]));
    joined.ok().filter(|joined| !joined.is_empty())
}

/// The query needs no mention: it is part of every cache's key.
pub fn vary<'a>(sources: impl IntoIterator<Item = &'a Source>) -> Option<HeaderValue> {
    list(sources.into_iter().filter_map(|source| match source {
        Source::Header(name) => Some(name.as_str().as_bytes()),
        Source::Cookie(_) => Some(&b"cookie"[..]),
        Source::Query(_) => None,
    }))
}

/// The instance's `Vary` with `own` added, in one field, since some caches read only the last.
pub fn merged_vary(response: &HeaderMap, own: Option<&HeaderValue>) -> Option<HeaderValue> {
    if !response.contains_key(header::VARY) {
        return None;
    }
    if tokens(response, header::VARY).any(|name| name == b"*") {
        return Some(HeaderValue::from_static("*"));
    }
    let own = own
        .into_iter()
        .flat_map(|own| own.as_bytes().split(|byte| *byte == b','));
    list(tokens(response, header::VARY).chain(own.map(<[u8]>::trim_ascii)))
}

/// The instance's `Cache-Control`, for browsers only.
pub fn private(response: &HeaderMap) -> Option<HeaderValue> {
    let for_shared_caches = |directive: &[u8]| {
        let name = directive
            .split(|byte| *byte == b'=')
            .next()
            .unwrap_or_default();
        name.eq_ignore_ascii_case(b"public") || name.eq_ignore_ascii_case(b"s-maxage")
    };
    let kept = tokens(response, header::CACHE_CONTROL).filter(|one| !for_shared_caches(one));
    list([&b"private"[..]].into_iter().chain(kept))
}
