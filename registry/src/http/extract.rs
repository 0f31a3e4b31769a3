//! Reads requests and writes answers, so that every failure is a [`Problem`].

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, header::CONTENT_TYPE, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use quorate_api::{Code, Problem};
use serde::de::DeserializeOwned;

/// What most handlers return: a JSON body or a refusal.
pub type Answer<T> = Result<axum::Json<T>, Refused>;

/// A [`Problem`] as an HTTP response.
pub struct Refused(pub Problem);

impl<T: Into<Problem>> From<T> for Refused {
    fn from(problem: T) -> Self {
        Self(problem.into())
    }
}

impl IntoResponse for Refused {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (
            status,
            [(CONTENT_TYPE, "application/problem+json")],
            axum::Json(self.0),
        )
            .into_response()
    }
}

pub fn bad_request(detail: impl Into<String>) -> Refused {
    Problem::new(Code::BadRequest, detail).into()
}

/// A whole body, within its route's limit.
pub struct Whole(pub Bytes);

impl<S: Sync + Send> FromRequest<S> for Whole {
    type Rejection = Refused;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refused> {
        let too_large = "the body is larger than this call's limit: see docs/api.md";
        let read = Bytes::from_request(request, state).await;
        read.map(Self)
            .map_err(|rejection| match rejection.status() {
                StatusCode::PAYLOAD_TOO_LARGE => Problem::new(Code::TooLarge, too_large).into(),
                _ => bad_request(rejection.body_text()),
            })
    }
}

/// A JSON body. Its `Content-Type` is not asked for, since `curl -d` sends another.
pub struct Body<T>(pub T);

impl<S: Sync + Send, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refused;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refused> {
        let Whole(bytes) = Whole::from_request(request, state).await?;
        // axum's parser is slower, but names the field that is at fault.
        let parsed = serde_json::from_slice(&bytes)
            .map(axum::Json)
            .or_else(|_| axum::Json::from_bytes(&bytes))
            .map_err(|rejection| bad_request(rejection.body_text()))?;
        Ok(Self(parsed.0))
    }
}

/// Wraps one of axum's extractors so that it refuses with a [`Problem`] instead of plain text.
macro_rules! with_problem {
    ($name:ident) => {
        pub struct $name<T>(pub T);

        impl<S: Sync + Send, T: DeserializeOwned + Send> FromRequestParts<S> for $name<T> {
            type Rejection = Refused;

            async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refused> {
                let extracted = axum::extract::$name::from_request_parts(parts, state).await;
                extracted
                    .map(|found| Self(found.0))
                    .map_err(|rejection| bad_request(rejection.body_text()))
            }
        }
    };
}

with_problem!(Path);
with_problem!(Query);
