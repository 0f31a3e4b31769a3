//! The first argument of every handler, which states and checks the access that the handler needs.

use std::{marker::PhantomData, ops::Deref, sync::Arc};

use axum::{
    extract::{FromRequestParts, MatchedPath},
    handler::Handler,
    http::request::Parts,
};
use quorate_api::{Code, Problem};

use super::extract::{Path, Refused};
use crate::{
    access::{Caller, need::Need},
    leadership::Leadership,
};

/// Proof that the caller has the access `N`. A handler reaches the registry's state through it.
pub struct Access<N> {
    pub caller: Arc<Caller>,
    leadership: Arc<Leadership>,
    need: PhantomData<N>,
}

impl<N> Deref for Access<N> {
    type Target = Leadership;

    fn deref(&self) -> &Leadership {
        &self.leadership
    }
}

impl<S: Send + Sync, N: Need> FromRequestParts<S> for Access<N> {
    type Rejection = Refused;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refused> {
        let Path(values) = Path::<Vec<String>>::from_request_parts(parts, state).await?;
        let values: Vec<_> = values.iter().map(String::as_str).collect();
        let caller: Arc<Caller> = extension(parts)?;
        let route: MatchedPath = extension(parts)?;
        let call = || format!("call {} {}", parts.method, route.as_str());
        N::check(&caller, &values, call)?;
        Ok(Self {
            caller,
            leadership: extension(parts)?,
            need: PhantomData,
        })
    }
}

fn extension<T: Clone + Send + Sync + 'static>(parts: &Parts) -> Result<T, Problem> {
    let missing = || Problem::new(Code::Unauthenticated, "the call was not authenticated");
    parts.extensions.get().cloned().ok_or_else(missing)
}

/// The arguments of a handler, as axum lists them, if the first one is an [`Access`].
#[diagnostic::on_unimplemented(
    message = "this handler does not state the access that it needs",
    note = "make its first argument an `Access<need::…>`"
)]
pub trait StartsWithAccess {}

impl<M, N> StartsWithAccess for (M, Access<N>) {}
impl<M, N, A> StartsWithAccess for (M, Access<N>, A) {}
impl<M, N, A, B> StartsWithAccess for (M, Access<N>, A, B) {}
impl<M, N, A, B, C> StartsWithAccess for (M, Access<N>, A, B, C) {}

/// Compiles only for a handler whose first argument is an [`Access`]. Every route goes through it.
///
/// ```
/// use quorate_registry::{access::need, http::{Access, must_state_access}};
/// async fn handler(_: Access<need::Read>, _body: String) {}
/// must_state_access(handler);
/// ```
///
/// ```compile_fail,E0277
/// async fn handler(_body: String) {}
/// quorate_registry::http::must_state_access(handler);
/// ```
pub fn must_state_access<T: StartsWithAccess>(_: impl Handler<T, ()>) {}
