//! The fence as a tower layer: it pins a snapshot for a whole request, or refuses the request
//! before any application code runs.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header::ETAG};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use quorate_api::headers;
use quorate_policies::requests::{Fenced, RawStamp};

use crate::{Instance, Snapshot, snapshot::header_value};

pub fn raw_stamp(request: &HeaderMap) -> RawStamp<'_> {
    let get = |name| request.get(name).map(HeaderValue::as_bytes);
    RawStamp {
        generation: get(headers::GENERATION),
        digest: get(headers::DIGEST),
        instance: get(headers::INSTANCE),
    }
}

/// Puts a [`Snapshot`] in each request's extensions. Make it the outermost layer.
pub struct FenceLayer<T>(pub(crate) Instance<T>);

impl<T> Clone for FenceLayer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S, T> tower::Layer<S> for FenceLayer<T> {
    type Service = Fence<S, T>;

    fn layer(&self, inner: S) -> Fence<S, T> {
        Fence {
            inner,
            instance: self.0.clone(),
        }
    }
}

pub struct Fence<S, T> {
    inner: S,
    instance: Instance<T>,
}

impl<S: Clone, T> Clone for Fence<S, T> {
    fn clone(&self) -> Self {
        Self {
            inner: self.inner.clone(),
            instance: self.instance.clone(),
        }
    }
}

impl<S, T, In, Out> tower::Service<Request<In>> for Fence<S, T>
where
    S: tower::Service<Request<In>, Response = Response<Out>>,
    T: Send + Sync + 'static,
{
    type Response = Response<Pinned<Out, T>>;
    type Error = S::Error;
    type Future = Pinned<S::Future, T>;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let admission = self.instance.admit(raw_stamp(request.headers()));
        let inner = admission.as_ref().ok().map(|snapshot| {
            let validators = snapshot.cache_validators();
            for (name, value) in validators.request_changes(request.method(), request.headers()) {
                match value {
                    Some(value) => request.headers_mut().insert(name, value),
                    None => request.headers_mut().remove(name),
                };
            }
            request.extensions_mut().insert(snapshot.clone());
            self.inner.call(request)
        });
        Pinned { inner, admission }
    }
}

pin_project! {
    /// A response, and then its body, with the snapshot that it keeps alive.
    pub struct Pinned<Inner, T> {
        // Absent for a refusal.
        #[pin]
        inner: Option<Inner>,
        admission: Result<Snapshot<T>, Fenced>,
    }
}

impl<F, T, Out, E> Future for Pinned<F, T>
where
    F: Future<Output = Result<Response<Out>, E>>,
{
    type Output = Result<Response<Pinned<Out, T>>, E>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let this = self.project();
        let mut response = match this.inner.as_pin_mut() {
            Some(inner) => ready!(inner.poll(context))?.map(Some),
            None => Response::new(None),
        };
        let admission = std::mem::replace(this.admission, Err(Fenced::NotHeld));
        match &admission {
            Ok(snapshot) => {
                // Routers take this header as proof that nothing ran.
                response.headers_mut().remove(headers::REFUSED);
                for (name, value) in snapshot.echo() {
                    response.headers_mut().insert(name, value.clone());
                }
                let validators = snapshot.cache_validators();
                if let Some(tag) = validators.response_tag(response.status(), response.headers()) {
                    response.headers_mut().insert(ETAG, tag);
                }
            }
            Err(fenced) => {
                *response.status_mut() =
                    StatusCode::from_u16(fenced.status(*fenced != Fenced::NotReady))
                        .unwrap_or(StatusCode::MISDIRECTED_REQUEST);
                response
                    .headers_mut()
                    .insert(headers::REFUSED, header_value(fenced));
            }
        }
        Poll::Ready(Ok(response.map(|inner| Pinned { inner, admission })))
    }
}

impl<B: Body, T> Body for Pinned<B, T> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.project()
            .inner
            .as_pin_mut()
            .map_or(Poll::Ready(None), |inner| inner.poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner
            .as_ref()
            .map_or(SizeHint::with_exact(0), B::size_hint)
    }
}
