//! Reads what the relay needs to know from a message's header fields.

use http::{HeaderMap, HeaderName, HeaderValue, header, request::Parts};

/// The items of a comma-separated list, over all fields of one name.
pub fn tokens(fields: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let values = fields.get_all(name).into_iter();
    values
        .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
}

/// The host and port that a request names. If it has both kinds of name, they were checked to agree.
pub fn host(request: &Parts) -> Option<HeaderValue> {
    match request.uri.authority() {
        Some(authority) => HeaderValue::from_str(authority.as_str()).ok(),
        None => request.headers.get(header::HOST).cloned(),
    }
}

pub fn expects_continue(request: &Parts) -> bool {
    tokens(&request.headers, header::EXPECT)
        .any(|token| token.eq_ignore_ascii_case(b"100-continue"))
}

pub fn is_grpc(request: &Parts) -> bool {
    let kind = || request.headers.get(header::CONTENT_TYPE);
    request.version == http::Version::HTTP_2
        && kind()
            .and_then(|kind| kind.as_bytes().strip_prefix(b"application/grpc"))
            .is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

/// Returns the protocol that a request asks to switch to, unless that is `h2c`: requests in such a
/// tunnel would pass unrouted and unstamped.
pub fn upgrade(request: &Parts) -> Option<&HeaderValue> {
    let lists = |name, token: &[u8]| {
        tokens(&request.headers, name).any(|listed| listed.eq_ignore_ascii_case(token))
    };
    request.headers.get(header::UPGRADE).filter(|_| {
        request.version == http::Version::HTTP_11
            && lists(header::CONNECTION, b"upgrade")
            && !lists(header::UPGRADE, b"h2c")
    })
}

/// Returns `Content-Length` as one number. Any repeats were checked to agree when the message was
/// read.
pub fn length(fields: &HeaderMap) -> Option<HeaderValue> {
    let value = fields.get(header::CONTENT_LENGTH)?;
    if !value.as_bytes().contains(&b',') {
        return Some(value.clone());
    }
    HeaderValue::from_bytes(tokens(fields, header::CONTENT_LENGTH).next()?).ok()
}

/// Whether the body has a transfer coding that the relay would lose by framing it anew.
pub fn has_foreign_coding(fields: &HeaderMap) -> bool {
    tokens(fields, header::TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked"))
}
