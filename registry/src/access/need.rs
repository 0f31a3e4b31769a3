//! The kinds of access that an API call can need. Each handler names one in its signature, as in
//! `Access<need::Publish>`.

use quorate_api::{
    Problem,
    TokenRole::{self, Admin, Controller, Instance, Publisher, Reader, Router},
};

use super::{caller::Caller, grant::is_root};

/// What a call acts on. The values in its path are taken by position, just as the handler's `Path`
/// takes them, so their names do not matter.
pub enum Subject {
    /// The path holds no values. The handler shows only what is in the caller's scope.
    Caller,
    /// The first value in the path is a config, which must be in the caller's scope.
    Config,
    /// The path holds a config in the caller's scope, and then the instance that it speaks as.
    Instance,
    /// The whole registry, which takes an admin token without a scope.
    Registry,
}

/// One kind of access.
pub trait Need {
    /// The roles that have this access, besides admin.
    const ROLES: &[TokenRole];
    const SUBJECT: Subject;

    /// Refuses a caller that lacks this access. `values` are the parameters of the call's path, and
    /// `call` describes the call for the refusal.
    fn check(caller: &Caller, values: &[&str], call: impl Fn() -> String) -> Result<(), Problem> {
        let role = caller.grant.role;
        caller.require(role == Admin || Self::ROLES.contains(&role), &call)?;
        match (Self::SUBJECT, values) {
            (Subject::Caller, []) => Ok(()),
            (Subject::Config, [config, ..]) => caller.check_config(config),
            (Subject::Instance, [config, instance]) => {
                caller.check_config(config)?;
                caller.check_identity(instance)
            }
            (Subject::Registry, _) => caller.require(is_root(&caller.grant), call),
            // The path does not fit the subject, so the scope cannot be checked and nobody passes.
            _ => caller.require(false, call),
        }
    }
}

macro_rules! needs {
    ($($(#[$doc:meta])* $name:ident: $subject:ident, $roles:expr;)*) => {$(
        $(#[$doc])*
        pub enum $name {}

        impl Need for $name {
            const ROLES: &[TokenRole] = &$roles;
            const SUBJECT: Subject = Subject::$subject;
        }
    )*};
}

needs! {
    /// To see the caller's own token.
    AnyToken: Caller, [Publisher, Controller, Instance, Router, Reader];
    /// To list the configs in the caller's scope.
    List: Caller, [Publisher, Controller, Reader];
    /// To read a config's status, instances and history.
    Read: Config, [Publisher, Controller, Reader];
    /// To download a config's releases and files.
    Download: Config, [Publisher, Controller, Reader, Instance];
    /// To upload files and publish them.
    Publish: Config, [Publisher];
    /// To steer a rollout. [`Caller::check_order`] narrows this for each order.
    Steer: Config, [Publisher, Controller];
    /// To report as an instance.
    Report: Instance, [Instance];
    /// To follow the routing table. [`Caller::check_report`] checks the names in the body.
    Route: Caller, [Router];
    /// To manage tokens and take backups.
    Administer: Registry, [];
}

#[cfg(test)]
mod tests {
    use quorate_api::Credential;

    use super::{super::grant::unscoped, *};

    #[test]
    fn a_path_that_does_not_fit_its_need_admits_nobody() {
        let admin = Caller {
            name: "admin".to_owned(),
            grant: unscoped(Credential::of("secret"), Admin),
            pin_prefix: String::new(),
        };
        assert!(Report::check(&admin, &["shop", "web-1"], String::new).is_ok());
        assert!(Report::check(&admin, &["shop"], String::new).is_err());
        assert!(Read::check(&admin, &[], String::new).is_err());
        assert!(List::check(&admin, &["shop"], String::new).is_err());
    }
}
