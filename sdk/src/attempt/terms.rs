//! Checks a bundle against its rules, and this instance against what those rules ask of it.

use quorate_policies::releases::{Terms, Validator};

use crate::{Bundle, Fault, Secrets, Settings, Stage};

/// Checks the bundle and reads its secrets. The terms are worked out from the files and not taken
/// from the release, because the digest and the signature cover only the files.
pub(super) fn check(bundle: &Bundle, settings: &Settings) -> Result<(Validator, Secrets), Fault> {
    let read = |file: &_| bundle.content(file).map(Vec::from);
    let terms = quorate_rule_check::check(bundle.listing(), read)
        .map_err(|error| Fault::of(Stage::Validate, "check_failed", &error))?
        .map_err(|violations| {
            let fault = Fault::new(Stage::Validate, "invalid_bundle", &violations);
            match violations.listed.first() {
                Some(first) => fault.at(first.location()),
                None => fault,
            }
        })?;
    if let Some((code, message)) = unmet(&terms, settings) {
        return Err(Fault::new(Stage::Validate, code, message));
    }
    Ok((terms.validator, settings.secrets.resolve(&terms.secrets)?))
}

fn unmet(terms: &Terms, settings: &Settings) -> Option<(&'static str, String)> {
    let supported = &settings.schema_versions;
    if let Some(schema) = terms.schema
        && !supported.is_empty()
        && !supported.contains(&schema.version)
    {
        let message = format!(
            "it has schema version {}, and this program reads {supported:?}",
            schema.version
        );
        return Some(("unsupported_schema", message));
    }
    let version = settings.profile.program_version.as_ref();
    if let Some(least) = &terms.min_program_version
        && version < Some(least)
    {
        let own = version.map_or("unstated".to_owned(), ToString::to_string);
        return Some((
            "program_too_old",
            format!("it needs program version {least} or later, and this one is {own}"),
        ));
    }
    let needed = terms.application_validator.as_ref();
    needed
        .filter(|_| needed != settings.validator.as_ref())
        .map(|needed| {
            let message = format!(
                "it needs the validator {}@{}, which this program does not declare",
                needed.name, needed.version
            );
            ("wrong_validator", message)
        })
}
