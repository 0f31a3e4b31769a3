//! An answer that a route leaves to its connection, so that the layers in between hold no memory
//! while it is awaited.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

pub type Pending = BoxFuture<'static, Response>;

/// For a call that a whole fleet makes at once. The route must have read the whole request, and the
/// answer must know its length. An extension has to be `Clone` and `Sync`, hence the lock.
#[derive(Clone)]
pub struct Later(Arc<Mutex<Option<Pending>>>);

impl Later {
    pub fn new(answer: impl Future<Output = impl IntoResponse + 'static> + Send + 'static) -> Self {
        let answer = answer.map(IntoResponse::into_response).boxed();
        Self(Arc::new(Mutex::new(Some(answer))))
    }

    /// The answer that `response` only stands for, if it does.
    pub fn take(response: &mut Response) -> Option<Pending> {
        response.extensions_mut().remove::<Self>()?.0.lock().take()
    }
}

impl IntoResponse for Later {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}
