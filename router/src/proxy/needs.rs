//! Reads a request's requirement and bucket key, and writes the cookies that pin a browser.

use std::{borrow::Cow, time::SystemTime};

use http::{HeaderValue, header, request::Parts};
use quorate_api::headers::{PREVIEW, PREVIEW_PARAMETER};
use quorate_policies::{
    protocol::Routing,
    requests::Requirement,
    rollouts::Audience,
    values::{Digest, Generation, ParseError, Timestamp},
};
use smallvec::SmallVec;

use super::rules::Route;
use crate::settings::Source;

#[derive(Default)]
pub struct Needs<'r> {
    pub requirement: Option<Requirement>,
    /// The cookie that the requirement came from. Users cannot mend a cookie, so one that cannot be
    /// honoured is dropped and never refused.
    pub cookie: Option<&'r str>,
    expired: Vec<&'r str>,
    /// The request is in an audience of the candidate, or previews it.
    pub is_invited: bool,
    /// The preview that a link brought and the seconds that it has left, for a cookie to carry on.
    preview: Option<(String, u64)>,
}

/// Every value that `source` has in `request`.
fn values<'q>(source: &Source, request: &'q Parts) -> SmallVec<Cow<'q, [u8]>, 1> {
    let fields = |name| {
        request
            .headers
            .get_all(name)
            .into_iter()
            .map(HeaderValue::as_bytes)
    };
    match source {
        Source::Header(name) => fields(name).map(Cow::from).collect(),
        Source::Cookie(name) => fields(&header::COOKIE)
            .flat_map(|field| field.split(|byte| *byte == b';'))
            .filter_map(|pair| {
                pair.trim_ascii()
                    .strip_prefix(name.as_bytes())?
                    .strip_prefix(b"=")
            })
            .map(|value| {
                let unquoted = value
                    .strip_prefix(b"\"")
                    .and_then(|rest| rest.strip_suffix(b"\""));
                percent_encoding::percent_decode(unquoted.unwrap_or(value)).into()
            })
            // A browser lists the cookie with the longest path first.
            .take(1)
            .collect(),
        Source::Query(name) => form_urlencoded::parse(request.uri.query().unwrap_or("").as_bytes())
            .filter(|(key, _)| key == name)
            .map(|(_, value)| value.into_owned().into_bytes().into())
            .collect(),
    }
}

pub fn key<'q>(route: &Route, request: &'q Parts) -> Option<Cow<'q, [u8]>> {
    let sources = route.sources.key.iter();
    let mut given = sources.flat_map(|source| values(source, request));
    given.find(|key| !key.is_empty())
}

fn is_in_audience(audience: &Audience, request: &Parts) -> bool {
    let in_header = audience
        .header
        .iter()
        .flat_map(|name| request.headers.get_all(name));
    let cookie = audience.cookie.clone().map(Source::Cookie);
    let in_cookie = cookie.iter().flat_map(|source| values(source, request));
    let mut given = in_header
        .map(|value| value.as_bytes().into())
        .chain(in_cookie);
    given.any(|value: Cow<[u8]>| audience.accepts(&value))
}

impl<'r> Needs<'r> {
    pub fn of(route: &'r Route, request: &Parts) -> Result<Self, ParseError> {
        let mut needs = Self::default();
        for source in &route.sources.require {
            let values = values(source, request);
            if values.is_empty() {
                continue;
            }
            let list = values.join(&b',');
            let parsed = Requirement::for_config(
                &String::from_utf8_lossy(&list),
                &route.selection.config.name,
            );
            match (parsed, source) {
                (Ok(None), _) => continue,
                (Err(_), Source::Cookie(name)) => {
                    needs.expired.push(name);
                    continue;
                }
                (parsed, _) => needs.requirement = parsed?,
            }
            if let Source::Cookie(name) = source {
                needs.cookie = Some(name);
            }
            break;
        }
        let view = route.selection.view.load();
        needs.take_preview(&view.routing, request);
        if view
            .routing
            .audiences
            .iter()
            .any(|audience| is_in_audience(audience, request))
        {
            needs.is_invited = true;
            // A pin from before the rollout must not keep an employee off the candidate.
            if needs.cookie.is_some() {
                needs.drop_cookie();
            }
        }
        Ok(needs)
    }

    /// A preview requires the candidate, so that its bearer sees even the candidate's errors. One that
    /// has expired, or whose rollout has ended, counts as absent.
    fn take_preview(&mut self, routing: &Routing, request: &Parts) {
        let Some(candidate) = routing.candidate.filter(|_| !routing.previews.is_empty()) else {
            return;
        };
        let name = || PREVIEW_PARAMETER.to_owned();
        for source in [
            Source::Header(PREVIEW),
            Source::Query(name()),
            Source::Cookie(name()),
        ] {
            let Some(secret) = values(&source, request).pop() else {
                continue;
            };
            let (hash, now) = (Digest::of(&secret), Timestamp::from(SystemTime::now()));
            let mut previews = routing.previews.iter();
            if let Some(preview) = previews.find(|one| one.hash == hash && one.until > now) {
                self.requirement = Some(Requirement::Exactly(candidate.generation));
                (self.is_invited, self.cookie) = (true, None);
                self.preview = matches!(source, Source::Query(_)).then(|| {
                    let secret = percent_encoding::percent_encode(
                        &secret,
                        percent_encoding::NON_ALPHANUMERIC,
                    );
                    (
                        secret.to_string(),
                        (preview.until - now).millis().div_ceil(1000),
                    )
                });
                return;
            }
        }
    }

    pub fn drop_cookie(&mut self) {
        self.requirement = None;
        self.expired.extend(self.cookie.take());
    }

    /// `Set-Cookie` values that expire what was dropped, and pin the browser to `served` if nothing
    /// pins it yet.
    pub fn cookies(
        &self,
        route: &Route,
        served: Option<Generation>,
        secure: bool,
    ) -> Vec<HeaderValue> {
        let pin = route.settings.pin_cookie.as_deref();
        let pin = pin
            .zip(served)
            .filter(|_| self.requirement.is_none() && !self.is_invited);
        if pin.is_none() && self.expired.is_empty() && self.preview.is_none() {
            return Vec::new();
        }
        let cookie = |name: &str, value: &str, seconds: u64| {
            let (path, secure) = (&route.settings.path, if secure { "; Secure" } else { "" });
            let path = Some(path.trim_end_matches('/')).filter(|path| !path.is_empty());
            let path = path.unwrap_or("/");
            HeaderValue::try_from(format!(
                "{name}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"
            ))
        };
        let lifetime = route.settings.pin_for.millis().div_ceil(1000);
        let expired = self
            .expired
            .iter()
            .filter(|name| pin.is_none_or(|(pin, _)| pin != **name));
        let pinned = pin.map(|(name, served)| cookie(name, &served.to_string(), lifetime));
        expired
            .map(|name| cookie(name, "", 0))
            .chain(pinned)
            .chain(
                self.preview
                    .iter()
                    .map(|(secret, seconds)| cookie(PREVIEW_PARAMETER, secret, *seconds)),
            )
            .flatten()
            .collect()
    }
}
