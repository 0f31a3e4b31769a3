//! The HTTP link to a trace collector, on the client that the rest of quorate uses. It also notes
//! what the exporter keeps to itself: why a request failed, and how many spans were rejected.

use std::{error::Error, fs, io::Write, path::Path};

use async_trait::async_trait;
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use http::{Request, Response, header::CONTENT_ENCODING};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::Protocol;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use parking_lot::Mutex;
use prost::Message;
use reqwest::{Certificate, Client, Identity};
use serde_json::Value;

use super::environment::ENVIRONMENT;

/// An answer holds a count and a message at most, so anything beyond this is not read.
const LONGEST_ANSWER: usize = 64 << 10;

#[derive(Debug)]
pub struct Collector {
    protocol: Protocol,
    plain: Client,
    /// It fails on a host without certificates, which matters only if the collector speaks TLS.
    secure: Result<Client, String>,
    outcome: Mutex<Outcome>,
}

/// How the latest request to the collector went.
#[derive(Debug, Default)]
pub struct Outcome {
    pub rejected_spans: u64,
    pub trouble: Option<String>,
}

impl Collector {
    pub fn new(protocol: Protocol) -> Result<Self, String> {
        let plain = quorate_api::http_client().tls_certs_only([]).build();
        Ok(Self {
            protocol,
            plain: plain.map_err(|error| error.to_string())?,
            secure: secure_client().map_err(|error| root_cause(&*error)),
            outcome: Mutex::default(),
        })
    }

    pub fn take_outcome(&self) -> Outcome {
        std::mem::take(&mut self.outcome.lock())
    }

    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (head, body) = request.into_parts();
        let client = match head.uri.scheme_str() {
            Some("https") => self.secure.clone()?,
            _ => self.plain.clone(),
        };
        let request = client.post(head.uri.to_string()).headers(head.headers);
        let request = match ENVIRONMENT.compresses {
            true => request.header(CONTENT_ENCODING, "gzip").body(gzip(&body)?),
            false => request.body(body),
        };
        let sent = request.timeout(ENVIRONMENT.timeout).send().await;
        let (mut answer, mut body) = (sent.map_err(reqwest::Error::without_url)?, Vec::new());
        while body.len() < LONGEST_ANSWER
            && let Some(chunk) = answer.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        let mut response = Response::new(body.into());
        *response.status_mut() = answer.status();
        *response.headers_mut() = answer.headers().clone();
        Ok(response)
    }

    /// Reads the count of rejected spans and the message of a partial success.
    fn partial_success(&self, body: &[u8]) -> Option<(i64, String)> {
        if self.protocol == Protocol::HttpBinary {
            let partial = ExportTraceServiceResponse::decode(body)
                .ok()?
                .partial_success?;
            return Some((partial.rejected_spans, partial.error_message));
        }
        let answer: Value = serde_json::from_slice(body).ok()?;
        let partial = answer.get("partialSuccess")?;
        // OTLP writes a 64-bit number as text, and lets it be a number too.
        let count = &partial["rejectedSpans"];
        let count = count.as_i64().or_else(|| count.as_str()?.parse().ok());
        let message = partial["errorMessage"].as_str().unwrap_or_default();
        Some((count.unwrap_or(0), message.to_owned()))
    }
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (answer, mut outcome) = (self.send(request).await, Outcome::default());
        let remedy = "check otlp.url or the OTEL_EXPORTER_OTLP_* variables";
        outcome.trouble = match &answer {
            Err(error) => Some(format!("{}; {remedy}", root_cause(&**error))),
            Ok(answer) if !answer.status().is_success() => Some(format!(
                "the collector answered {}; {remedy}",
                answer.status()
            )),
            Ok(answer) => self
                .partial_success(answer.body())
                .filter(|(count, message)| *count > 0 || !message.is_empty())
                .map(|(count, message)| {
                    outcome.rejected_spans = count.try_into().unwrap_or(0);
                    let message: String = message.chars().take(400).collect();
                    format!("the collector rejected {count}, and says {message:?}")
                }),
        };
        *self.outcome.lock() = outcome;
        answer
    }
}

fn secure_client() -> Result<Client, HttpError> {
    let read =
        |path: &Path| fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"));
    let mut builder = quorate_api::http_client();
    if let Some(authorities) = &ENVIRONMENT.authorities {
        builder = builder.tls_certs_only(Certificate::from_pem_bundle(&read(authorities)?)?);
    }
    if let Some((certificate, key)) = &ENVIRONMENT.identity {
        let pem = [read(certificate)?, read(key)?].join(&b'\n');
        builder = builder.identity(Identity::from_pem(&pem)?);
    }
    Ok(builder.build()?)
}

/// The exporter's own gzip would link a second implementation of it beside pingora's.
fn gzip(body: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body)?;
    encoder.finish()
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| (*error).source());
    causes.last().unwrap_or(error).to_string()
}
