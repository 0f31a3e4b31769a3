//! Passes the 1xx responses that come before an attempt's final response on to the client.

use http::{HeaderName, StatusCode};
use pingora_http::ResponseHeader;

use super::{
    Call, Edit, Failure,
    call::gone,
    edit::{Fields, Source},
    fields,
};

/// These responses are queued without backpressure, so those of one request that go beyond this
/// size are dropped.
const MOST_BYTES: usize = 64 * 1024;
const LINE_BYTES: usize = 32;
const STAMP_FIELDS: HeaderName = HeaderName::from_static("x-config-");

/// The informational responses that one request's client has been sent.
#[derive(Default)]
pub struct Informational {
    bytes: usize,
    has_continued: bool,
    is_withheld: bool,
}

impl Informational {
    pub fn was_sent(&self) -> bool {
        self.has_continued || self.bytes > 0
    }
}

impl Call {
    /// Drops further responses such as `103 Early Hints`, since their attempt may be set aside.
    pub fn withhold_informational(&mut self) {
        self.informational.is_withheld = true;
    }

    /// Tells a client that sent `Expect: 100-continue` to send its body, unless it was told before.
    pub(super) fn invite_body(&mut self) -> Result<(), Failure> {
        if self.informational.has_continued || !fields::expects_continue(self.request()) {
            return Ok(());
        }
        self.informational.has_continued = true;
        let (source, edits) = (Source::Nothing, &[][..]);
        let fields = Fields { source, edits };
        let written = self
            .client
            .write_informational(StatusCode::CONTINUE, fields);
        written.map_err(gone)
    }

    /// Passes on a response such as `103 Early Hints`. Its echo is unchecked, so none of that passes.
    pub(super) fn forward_informational(&mut self, head: &ResponseHeader) -> Result<(), Failure> {
        if self.informational.is_withheld {
            return Ok(());
        }
        let lines = head.headers.iter();
        let lines = lines.map(|(name, value)| name.as_str().len() + value.len() + LINE_BYTES);
        self.informational.bytes += LINE_BYTES + lines.sum::<usize>();
        if self.informational.bytes > MOST_BYTES {
            return Ok(());
        }
        let fields = Fields {
            source: Source::Response(head),
            edits: &[Edit::remove_prefixed(STAMP_FIELDS)],
        };
        let written = self.client.write_informational(head.status, fields);
        written.map_err(gone)
    }
}
