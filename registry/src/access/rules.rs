//! Who may do what.

use axum::http::Method;
use quorate_api::{Code, Grant, Problem, TokenRole};
use quorate_policies::{
    protocol::{Action, RouterReport},
    values::ConfigName,
};

use super::grant::is_root;
use TokenRole::{Admin, Controller, Instance, Publisher, Reader, Router};

/// The sender of a request, as its token describes it.
#[derive(Debug, Clone)]
pub struct Caller {
    /// What the audit log calls it.
    pub name: String,
    pub grant: Grant,
}

/// The roles that may call a route, besides admin. Any other route is for an admin of every config.
fn roles(method: &Method, route: &str) -> Option<&'static [TokenRole]> {
    const READERS: &[TokenRole] = &[Publisher, Controller, Reader];
    let Some(within) = route.strip_prefix("/v1/configs/{config}") else {
        return match route {
            "/v1/configs" => Some(READERS),
            "/v1/feed" => Some(&[Router]),
            "/v1/caller" => Some(&[Publisher, Controller, Instance, Router, Reader]),
            _ => None,
        };
    };
    let first = within.split('/').nth(1).unwrap_or_default();
    Some(match (method.as_str(), first) {
        ("GET" | "HEAD", "releases" | "files") => &[Publisher, Controller, Reader, Instance],
        ("GET" | "HEAD", _) => READERS,
        ("PUT", "instances") => &[Instance],
        ("PUT", "files") | ("POST", "files" | "missing-files" | "releases" | "dry-run") => {
            &[Publisher]
        }
        ("PUT", "weight") | ("POST", "orders" | "flagger") => &[Publisher, Controller],
        _ => return None,
    })
}

impl Caller {
    pub fn sees(&self, config: &str) -> bool {
        self.grant.configs.is_empty() || self.grant.configs.contains(config)
    }

    pub(super) fn check_route(&self, method: &Method, route: &str) -> Result<(), Problem> {
        let role = self.grant.role;
        let allowed = match roles(method, route) {
            Some(roles) => role == Admin || roles.contains(&role),
            None => is_root(&self.grant),
        };
        self.require(allowed, || format!("call {method} {route}"))
    }

    pub fn check_config(&self, config: &str) -> Result<(), Problem> {
        self.require(self.sees(config), || format!("use config {config:?}"))
    }

    pub(super) fn check_identity(&self, name: &str) -> Result<(), Problem> {
        let bound = self.grant.identity.as_ref();
        let allowed = bound.is_none_or(|bound| bound.as_str() == name);
        self.require(allowed, || format!("speak as {name:?}"))
    }

    pub fn check_order(&self, action: &Action) -> Result<(), Problem> {
        let roles: &[_] = match action {
            Action::Weight { .. }
            | Action::Advance
            | Action::Pause
            | Action::Resume
            | Action::Abort => &[Admin, Publisher, Controller],
            Action::Rollback { .. } | Action::Waive => &[Admin, Publisher],
            Action::Retire(_) | Action::DefaultPlan(_) | Action::Confirm { .. } => &[Admin],
        };
        self.require(roles.contains(&self.grant.role), || {
            "give this order".to_owned()
        })
    }

    pub fn check_report(&self, report: &RouterReport) -> Result<(), Problem> {
        let mut configs = report.configs.keys().map(ConfigName::as_str);
        configs.try_for_each(|config| self.check_config(config))?;
        self.check_identity(report.name.as_str())
    }

    fn require(&self, allowed: bool, deed: impl FnOnce() -> String) -> Result<(), Problem> {
        if allowed {
            return Ok(());
        }
        let (name, role, deed) = (&self.name, self.grant.role, deed());
        let detail = format!(
            "the {role} token {name} may not {deed}: get one that may from `quorate token create`"
        );
        Err(Problem::new(Code::Forbidden, detail))
    }
}
