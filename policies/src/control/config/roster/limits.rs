//! Bounds what an instance can make the registry store and pass on to routers and operators.

use std::collections::BTreeSet;

use crate::protocol::{InstanceReport, InstanceStatus, Lifecycle, Refusal};

const LONGEST_NAME: usize = 512;
const LONGEST_ERROR: usize = 4096;
/// Once a report's errors have used this much, each further one is cut to `SHORTEST_ERROR`.
const ALL_ERRORS: usize = 32 << 10;
const SHORTEST_ERROR: usize = 64;
/// How many warnings of an instance, and how many causes of a failure, are kept.
const LONGEST_LIST: usize = 16;

/// Refuses a report whose profile or list of generations is out of bounds.
pub(super) fn check(report: &InstanceReport) -> Result<(), Refusal> {
    let (profile, labels) = (&report.profile, &report.profile.labels);
    let generations = &report.status.generations;
    let numbers = generations.iter().map(|status| status.generation);
    let is_long = |text: &String| text.len() > LONGEST_NAME;
    let version = profile.program_version.as_ref().map(ToString::to_string);
    let mut validators = generations
        .iter()
        .filter_map(|status| status.validator.as_ref());
    let fault = if !(1..=1_000_000).contains(&profile.weight) {
        "an instance's weight must be from 1 to 1,000,000"
    } else if profile.max_generations == 0 {
        "max_generations must be 1 or more"
    } else if labels.len() > 64 {
        "an instance may have at most 64 labels"
    } else if labels.keys().chain(labels.values()).any(is_long) {
        "a label's key and value may each be at most 512 bytes"
    } else if version.iter().chain(&profile.program_artifact).any(is_long) {
        "a program's version and artifact may each be at most 512 bytes"
    } else if validators.any(|one| is_long(&one.name) || is_long(&one.version)) {
        "a validator's name and version may each be at most 512 bytes"
    } else if generations.len() > 32 {
        "a report may list at most 32 generations"
    } else if BTreeSet::from_iter(numbers).len() < generations.len() {
        "a report must list each generation once"
    } else {
        return Ok(());
    };
    Err(Refusal::Invalid(fault.to_owned()))
}

/// Cuts long error texts short. To refuse them would hide the failure that they report.
pub(super) fn shorten(status: &mut InstanceStatus) {
    let mut room = ALL_ERRORS;
    let mut cut = |text: &mut String| {
        let longest = room.clamp(SHORTEST_ERROR, LONGEST_ERROR);
        if text.len() > longest {
            let start = &text[..text.floor_char_boundary(longest - '…'.len_utf8())];
            *text = format!("{start}…");
        }
        room = room.saturating_sub(text.len());
    };
    status.warnings.truncate(LONGEST_LIST);
    let texts = status.last_error.iter_mut();
    texts.chain(&mut status.warnings).for_each(&mut cut);
    for generation in &mut status.generations {
        generation.ends.last_exit.iter_mut().for_each(&mut cut);
        if let Lifecycle::Rejected { failure } = &mut generation.state {
            failure.causes.truncate(LONGEST_LIST);
            cut(&mut failure.message);
            cut(&mut failure.code);
            cut(&mut failure.stage);
            cut(&mut failure.attempt);
            failure.location.iter_mut().for_each(&mut cut);
            failure.causes.iter_mut().for_each(&mut cut);
        }
    }
}
