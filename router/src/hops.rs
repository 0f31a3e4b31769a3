//! What HTTP asks of a proxy as one hop in a chain: `Via` and `Max-Forwards` (RFC 9110, 7.6).

use http::{HeaderValue, Method, StatusCode, Version, header, request::Parts};
use quorate_api::headers::REQUEST_ID;

use crate::{
    relay::{Call, Edit, Refusal},
    trace::Record,
};

static VIA_1_0: HeaderValue = HeaderValue::from_static("1.0 quorate");
static VIA_1_1: HeaderValue = HeaderValue::from_static("1.1 quorate");
static VIA_2: HeaderValue = HeaderValue::from_static("2 quorate");

/// The router's own hop of one request.
pub struct Hop {
    via: &'static HeaderValue,
    /// The request's `Max-Forwards` less one, if it has one that applies.
    forwards_left: Option<HeaderValue>,
    /// `Max-Forwards` is 0, so the router must answer the request itself.
    pub is_last: bool,
}

impl Hop {
    pub fn of(request: &Parts) -> Self {
        let forwards = max_forwards(request);
        Self {
            via: match request.version {
                Version::HTTP_10 => &VIA_1_0,
                Version::HTTP_2 => &VIA_2,
                _ => &VIA_1_1,
            },
            forwards_left: forwards.map(|count| count.saturating_sub(1).into()),
            is_last: forwards == Some(0),
        }
    }

    pub fn edits<'a>(&'a self, edits: &mut Vec<Edit<'a>>) {
        edits.push(Edit::append(header::VIA, self.via));
        if let Some(left) = &self.forwards_left {
            edits.push(Edit::set(header::MAX_FORWARDS, left));
        }
    }
}

/// The field applies only to `OPTIONS` and `TRACE`. One that is no number is passed on as it is.
fn max_forwards(request: &Parts) -> Option<u32> {
    if !matches!(request.method, Method::OPTIONS | Method::TRACE) {
        return None;
    }
    let digits = request.headers.get(header::MAX_FORWARDS)?.to_str().ok()?;
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u32::MAX))
}

/// Answers a request whose last hop is the router. `TRACE` is refused, because its answer would show
/// the client the fields that balancers have added.
pub async fn answer_as_last_hop(call: &mut Call, id: &HeaderValue, record: &mut Record) {
    const CODE: &str = "max_forwards";
    let edits = [Edit::set(REQUEST_ID, id)];
    if call.request().method == Method::OPTIONS {
        record.conclude(StatusCode::OK, Some(CODE));
        call.reply(StatusCode::OK, &edits, "").await;
    } else {
        let detail = "the router answers no TRACE itself; raise Max-Forwards to reach an instance";
        let refusal = Refusal::new(StatusCode::NOT_IMPLEMENTED, CODE, detail);
        record.conclude(refusal.status, Some(CODE));
        call.refuse(&refusal, &edits).await;
    }
}
