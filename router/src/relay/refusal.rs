//! Answers that a proxy gives by itself: `application/problem+json`, or a gRPC status.

use std::borrow::Cow;

use http::{HeaderName, HeaderValue, StatusCode, header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Edit, Failure};

pub const GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
const GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const GRPC_ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const PROXY_STATUS: HeaderName = HeaderName::from_static("proxy-status");

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub status: StatusCode,
    /// The name of the refusal. It never changes, since programs depend on it.
    pub code: &'static str,
    /// The cause and the remedy.
    pub detail: Cow<'static, str>,
    /// The active generation, if the client might ask for that one instead.
    pub active: Option<u64>,
}

/// A refusal as it goes to one client.
pub struct Rendered {
    pub status: StatusCode,
    pub fields: Vec<(HeaderName, HeaderValue)>,
    pub body: Vec<u8>,
}

impl Rendered {
    pub fn edits(&self) -> impl Iterator<Item = Edit<'_>> {
        let fields = self.fields.iter();
        fields.map(|(name, value)| Edit::set(name.clone(), value))
    }
}

pub fn new_request_id() -> HeaderValue {
    let mut digits = [b'0'; 32];
    let _ = hex::encode_to_slice(rand::random::<[u8; 16]>(), &mut digits);
    HeaderValue::from_bytes(&digits).unwrap_or(HeaderValue::from_static("-"))
}

impl Refusal {
    pub fn new(
        status: StatusCode,
        code: &'static str,
        detail: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            status,
            code,
            detail: detail.into(),
            active: None,
        }
    }

    pub(super) fn render(&self, grpc: bool) -> Rendered {
        let mut fields = Vec::new();
        let mut add = |name, text: &str| {
            fields.extend(HeaderValue::from_str(text).map(|value| (name, value)));
        };
        let (error, grpc_status) = self.equivalents();
        let proxy_status = format!("quorate; error={error}; details=\"{}\"", self.code);
        add(PROXY_STATUS, &proxy_status);
        add(header::CACHE_CONTROL, "no-store");
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            add(header::RETRY_AFTER, "1");
        }
        let (status, body) = if grpc {
            let message = format!("{}: {}", self.code, self.detail);
            let message = utf8_percent_encode(&message, GRPC_ESCAPED).to_string();
            add(header::CONTENT_TYPE, "application/grpc");
            add(GRPC_STATUS, grpc_status);
            add(GRPC_MESSAGE, &message);
            (StatusCode::OK, Vec::new())
        } else {
            add(header::CONTENT_TYPE, "application/problem+json");
            (self.status, self.problem().into_bytes())
        };
        Rendered {
            status,
            fields,
            body,
        }
    }

    fn problem(&self) -> String {
        let mut problem = serde_json::json!({
            "status": self.status.as_u16(),
            "title": self.status.canonical_reason(),
            "code": self.code,
            "detail": self.detail,
        });
        if let Some(active) = self.active {
            problem["active"] = active.into();
        }
        format!("{problem}\n")
    }

    /// Returns the `Proxy-Status` error type (RFC 9209) and the gRPC status that match the HTTP
    /// status.
    fn equivalents(&self) -> (&'static str, &'static str) {
        match self.status.as_u16() {
            401 => ("http_request_denied", "16"),
            403 => ("http_request_denied", "7"),
            404 => ("destination_not_found", "12"),
            408 => ("http_request_error", "4"),
            409 => ("http_request_denied", "9"),
            400..500 => ("http_request_error", "3"),
            503 => ("destination_unavailable", "14"),
            504 => ("http_response_timeout", "4"),
            _ => ("http_protocol_error", "14"),
        }
    }
}

impl From<&Failure> for Refusal {
    fn from(failure: &Failure) -> Self {
        let (status, detail) = match failure {
            Failure::Unreached(_) => (502, "the instance cannot be reached"),
            Failure::OutOfDescriptors => {
                (503, "the proxy is at its limit on open files; nothing ran")
            }
            Failure::Broken(_) => (502, "the instance broke off; the request may have run"),
            Failure::TimedOut => (504, "the instance did not answer in time"),
            Failure::ClientGone => (499, "the client went away"),
            Failure::ClientStalled => (408, "the request stalled; send it without long pauses"),
            Failure::BadBody => (400, "the request body is not validly chunked"),
        };
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
        Self::new(status, failure.code(), detail)
    }
}
