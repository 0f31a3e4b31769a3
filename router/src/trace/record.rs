//! What happened to one request. It holds no query string, credential or bucket key.
//!
//! A usual record owns no allocation. Thousands are remembered, and their small blocks would
//! scatter every later request's allocations over memory that the processor no longer has cached.

use std::{
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use http::{HeaderValue, Method, StatusCode, request::Parts};
use quorate_policies::{
    requests::Bucket,
    values::{BootId, ConfigName, Digest, Generation, InstanceName, Timestamp},
};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Sampler, context::Trace};
use crate::table::{Instance, ServedGeneration, Target};

/// The code that a record starts with. It stays only if the handler is dropped before it finishes.
pub const CUT: &str = "cut_at_drain_deadline";
/// The outcome of a second opinion that the client did not get.
pub const SET_ASIDE: &str = "second_opinion";
const LONGEST_HOST: usize = 260;
const LONGEST_PATH: usize = 1024;

#[derive(Clone)]
pub struct Record {
    pub started: Instant,
    pub duration: Duration,
    pub config: Option<ConfigName>,
    pub bucket: Option<Bucket>,
    pub fallback: bool,
    /// It speaks against a judged generation, so a verdict may name it.
    pub is_evidence: bool,
    pub attempts: SmallVec<Attempt, 1>,
    pub status: Option<StatusCode>,
    pub code: Option<&'static str>,
    /// How many bytes of body were received from the client, and how many were sent to it.
    pub body_bytes: (u64, u64),
    pub trace: Option<Trace>,
    client: IpAddr,
    method: Option<Method>,
    /// The id, the host and the path. Copied, since a slice would keep the whole header in memory.
    text: SmallVec<u8, 128>,
    id_length: usize,
    host_length: usize,
}

#[derive(Clone)]
pub struct Attempt {
    pub served: Arc<ServedGeneration>,
    pub instance: Arc<Instance>,
    pub outcome: &'static str,
    pub status: Option<StatusCode>,
    pub began: Instant,
}

impl Record {
    pub fn new(id: &HeaderValue, client: IpAddr) -> Self {
        Self {
            started: Instant::now(),
            duration: Duration::ZERO,
            config: None,
            bucket: None,
            fallback: false,
            is_evidence: false,
            attempts: SmallVec::new(),
            status: None,
            code: Some(CUT),
            body_bytes: (0, 0),
            trace: None,
            client,
            method: None,
            text: SmallVec::from(id.as_bytes()),
            id_length: id.len(),
            host_length: 0,
        }
    }

    /// Notes the request's method, host, path and trace. There is a `sampler` if spans are exported.
    pub fn describe(&mut self, request: &Parts, host: &[u8], sampler: Option<Sampler>) {
        let path = request.uri.path();
        self.trace = Trace::of(&request.headers, sampler);
        self.method = Some(request.method.clone());
        self.host_length = host.len().min(LONGEST_HOST);
        self.text.extend_from_slice_copy(&host[..self.host_length]);
        let path = &path.as_bytes()[..path.len().min(LONGEST_PATH)];
        self.text.extend_from_slice_copy(path);
    }

    pub fn id(&self) -> &[u8] {
        &self.text[..self.id_length]
    }

    pub fn begin_attempt(&mut self, target: &Target) -> Instant {
        let began = Instant::now();
        self.attempts.push(Attempt {
            served: target.served.clone(),
            instance: target.holder.instance.clone(),
            outcome: CUT,
            status: None,
            began,
        });
        began
    }

    /// Notes the status that the instance has given the attempt under way.
    pub fn note_status(&mut self, status: StatusCode) {
        if let Some(attempt) = self.attempts.last_mut() {
            attempt.status = Some(status);
        }
    }

    /// The latest attempt, apart from second opinions that were set aside.
    pub fn last_attempt(&self) -> Option<&Attempt> {
        self.attempts.iter().rfind(|one| one.outcome != SET_ASIDE)
    }

    pub fn end_attempt(&mut self, outcome: &'static str) {
        if let Some(attempt) = self
            .attempts
            .iter_mut()
            .rfind(|one| one.outcome != SET_ASIDE)
        {
            attempt.outcome = outcome;
        }
    }

    /// The `traceparent` for the latest attempt, if the router's own span replaces the client's.
    pub fn traceparent(&self) -> Option<HeaderValue> {
        self.trace.as_ref()?.parent_for(self.attempts.len())
    }

    pub fn conclude(&mut self, status: StatusCode, code: Option<&'static str>) {
        (self.status, self.code) = (Some(status), code);
    }

    pub fn went_wrong(&self) -> bool {
        self.is_evidence
            || self.code.is_some()
            || self.status.is_none_or(|status| status.is_server_error())
    }

    pub fn wall_time(&self) -> SystemTime {
        SystemTime::now() - self.started.elapsed()
    }

    /// Writes the [`Entry`] as JSON. Building one first would cost a tenth of a request.
    pub fn write_entry(&self, out: &mut Vec<u8>) -> serde_json::Result<()> {
        let text = String::from_utf8_lossy;
        let (host, path) = self.text[self.id_length..].split_at(self.host_length);
        let last = self.last_attempt();
        put(out, r#"{"time":"#, Timestamp::from(self.wall_time()))?;
        put(out, r#","request_id":"#, text(self.id()))?;
        put(out, r#","trace_id":"#, self.trace.as_ref().map(Trace::id))?;
        put(out, r#","client":"#, self.client)?;
        put(
            out,
            r#","method":"#,
            self.method.as_ref().map(Method::as_str),
        )?;
        put(out, r#","host":"#, text(host))?;
        put(out, r#","path":"#, text(path))?;
        put(out, r#","status":"#, self.status.map(u16::from))?;
        put(out, r#","code":"#, self.code)?;
        put(
            out,
            r#","duration_ms":"#,
            self.duration.as_micros() as f64 / 1000.0,
        )?;
        put(out, r#","bytes_received":"#, self.body_bytes.0)?;
        put(out, r#","bytes_sent":"#, self.body_bytes.1)?;
        put(out, r#","config":"#, &self.config)?;
        put(
            out,
            r#","generation":"#,
            last.map(|last| last.served.generation),
        )?;
        match last.map(|last| last.served.stamp.digest.as_bytes()) {
            // The stamp has it spelled out already, in characters that need no escape.
            Some(digest) => [br#","digest":""#, digest, b"\""]
                .into_iter()
                .for_each(|part| out.extend_from_slice(part)),
            None => out.extend_from_slice(br#","digest":null"#),
        }
        put(out, r#","instance":"#, last.map(|last| &last.instance.name))?;
        put(out, r#","boot":"#, last.map(|last| &last.instance.boot))?;
        put(out, r#","bucket":"#, self.bucket)?;
        put(out, r#","fallback":"#, self.fallback)?;
        out.extend_from_slice(br#","attempts":["#);
        for (number, attempt) in self.attempts.iter().enumerate() {
            out.extend_from_slice(if number == 0 { b"" } else { b"," });
            put(out, r#"{"instance":"#, &attempt.instance.name)?;
            put(out, r#","boot":"#, &attempt.instance.boot)?;
            put(out, r#","generation":"#, attempt.served.generation)?;
            put(out, r#","outcome":"#, attempt.outcome)?;
            put(out, r#","status":"#, attempt.status.map(u16::from))?;
            out.push(b'}');
        }
        out.extend_from_slice(b"]}");
        Ok(())
    }

    pub fn entry(&self) -> Entry {
        let mut json = Vec::new();
        let entry = self
            .write_entry(&mut json)
            .and_then(|()| serde_json::from_slice(&json));
        entry.expect("a record is written as an entry")
    }
}

fn put(out: &mut Vec<u8>, before: &str, value: impl Serialize) -> serde_json::Result<()> {
    out.extend_from_slice(before.as_bytes());
    serde_json::to_writer(out, &value)
}

/// A line of the access log, and the answer to `quorate explain --request`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub time: Timestamp,
    pub request_id: String,
    pub trace_id: Option<String>,
    pub client: IpAddr,
    pub method: Option<String>,
    pub host: String,
    pub path: String,
    pub status: Option<u16>,
    /// The refusal, or what went wrong after the response had begun.
    pub code: Option<String>,
    pub duration_ms: f64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    pub config: Option<ConfigName>,
    /// This and the next three are those of the last attempt that was not set aside.
    pub generation: Option<Generation>,
    pub digest: Option<Digest>,
    pub instance: Option<InstanceName>,
    pub boot: Option<BootId>,
    pub bucket: Option<Bucket>,
    pub fallback: bool,
    pub attempts: Vec<AttemptEntry>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AttemptEntry {
    pub instance: InstanceName,
    pub boot: BootId,
    pub generation: Generation,
    pub outcome: String,
    /// What the instance answered, if it did.
    pub status: Option<u16>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_exactly_the_fields_of_an_entry_and_keeps_a_clients_text_as_text() {
        let id = HeaderValue::from_static("a\"},\\");
        let mut record = Record::new(&id, [127, 0, 0, 1].into());
        let request = http::Request::get("/\"");
        record.describe(&request.body(()).unwrap().into_parts().0, b"\xff\t", None);
        let mut line = Vec::new();
        record.write_entry(&mut line).unwrap();
        let entry: Entry = serde_json::from_slice(&line).unwrap();
        assert_eq!(serde_json::to_vec(&entry).unwrap(), line);
        let texts = [&entry.request_id, &entry.host, &entry.path];
        assert_eq!(texts, ["a\"},\\", "\u{fffd}\t", "/\""]);
    }
}
