//! A rollout's parts as text: where it stands, its quorum, its verdict and what blocks it.

use std::collections::{BTreeMap, HashSet};

use console::style;
use quorate_policies::{
    Concern, Figures, GroupReport, Outcome, QuorumReport, RolloutState, RolloutStatus, Verdict,
};

use super::{GIST_CHARS, count, few, gist, or_dash};
use crate::terminal::safe;

/// More would push the rest of a status off the screen.
const MOST_BLOCKERS: usize = 4;

/// Like `CANARY, stage 2 of 4 (zone=a)`.
pub fn phase(rollout: &RolloutStatus) -> String {
    let stage = rollout.stage.and_then(|index| {
        let (select, total) = (&rollout.stages.get(index)?.select, rollout.stages.len());
        Some(format!(
            ", stage {} of {total} ({})",
            index + 1,
            safe(select)
        ))
    });
    format!("{}{}", rollout.state, stage.unwrap_or_default())
}

pub fn coloured_phase(rollout: &RolloutStatus) -> String {
    let phase = style(phase(rollout));
    let phase = match rollout.state {
        RolloutState::Complete => phase.green(),
        RolloutState::Superseded => phase,
        state if state.has_ended() => phase.red(),
        _ => phase.yellow(),
    };
    phase.to_string()
}

/// Shortfalls first.
pub fn quorum(report: &QuorumReport) -> String {
    let mut groups: Vec<_> = report.groups.iter().collect();
    groups.sort_by_key(|group| group.have >= group.need);
    let group = |GroupReport {
                     group,
                     have,
                     need,
                     total,
                 }: &GroupReport| {
        let text = style(format!("{group} {have}/{total} (need {need})"));
        if have < need { text.red() } else { text }
    };
    few(groups.into_iter().map(group), 6)
}

/// Rows of a label and a text.
pub fn verdict(verdict: &Verdict) -> Vec<[String; 2]> {
    let reason = verdict.reason.iter().map(|why| format!(": {}", safe(why)));
    let outcome = format!("{}{}", verdict.outcome, reason.collect::<String>());
    let mut rows = vec![["verdict".to_owned(), outcome]];
    for (side, figures) in [
        ("candidate", &verdict.candidate),
        ("baseline", &verdict.baseline),
    ] {
        let Figures {
            requests,
            errors,
            error_rate,
            p99_ms,
        } = figures;
        if *requests > 0 {
            let (requests, errors) = (count(*requests, "request"), count(*errors, "error"));
            let p99 = or_dash(p99_ms.map(|p99| format!("{p99:.1}ms")));
            rows.push([
                format!("  {side}"),
                format!("{requests}, {errors} ({error_rate}), p99 {p99}"),
            ]);
        }
    }
    for gate in &verdict.gates {
        let reading = gate
            .error
            .as_ref()
            .map_or_else(|| or_dash(gate.value), gist);
        rows.push([
            "  gate".to_owned(),
            format!("{}: {reading}", safe(&gate.name)),
        ]);
    }
    rows
}

/// Each line starts with a line break. An instance's trouble is told once, though it may count
/// against its zone, its role and the weight.
pub fn blockers(rollout: &RolloutStatus) -> String {
    let (mut text, mut told) = (String::new(), HashSet::new());
    // What it was waiting for when a breach or an operator ended it is not why it ended.
    let stalled = rollout.state == RolloutState::Failed && rollout.verdict.outcome != Outcome::Fail;
    if rollout.state.has_ended() && !stalled {
        return text;
    }
    let blockers = &rollout.blockers;
    for blocker in blockers.iter().take(MOST_BLOCKERS) {
        let code = style(blocker.code).yellow().bold();
        text += &format!("\n{code}: {}", gist(&blocker.message));
        let untold = blocker
            .instances
            .iter()
            .filter(|one| told.insert(&one.name));
        text.extend(concerns(untold).iter().map(|line| format!("\n  {line}")));
        if blocker.more > 0 {
            text += &format!("\n  and {} more", blocker.more);
        }
        if let Some(remedy) = &blocker.remedy {
            let is_loss = remedy.starts_with("quorate retire");
            let otherwise = if is_loss {
                "bring the instances back, or "
            } else {
                ""
            };
            text += &format!("\n  to clear it: {otherwise}{}", style(safe(remedy)).bold());
        }
    }
    if blockers.len() > MOST_BLOCKERS {
        let more = count((blockers.len() - MOST_BLOCKERS) as u64, "more blocker");
        text += &format!("\nand {more}: --json lists all");
    }
    text + &first_error(blockers.iter().flat_map(|blocker| &blocker.instances))
}

/// The first error whole, unless its gist was: the cause may be anywhere in it.
pub fn first_error<'a>(concerns: impl IntoIterator<Item = &'a Concern>) -> String {
    let with_error = |concern: &'a Concern| Some((&concern.name, concern.last_error.as_ref()?));
    match concerns.into_iter().find_map(with_error) {
        Some((name, error)) if error.chars().count() > GIST_CHARS => {
            let lines = error.lines().map(|line| format!("\n  {}", safe(line)));
            format!(
                "\nthe error of {name} in full:{}",
                lines.collect::<String>()
            )
        }
        _ => String::new(),
    }
}

/// A line for each distinct trouble, with the instances that have it.
pub fn concerns<'a>(concerns: impl IntoIterator<Item = &'a Concern>) -> Vec<String> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for concern in concerns {
        let mut trouble = concern.reason.to_string();
        trouble.extend(
            concern
                .last_error
                .iter()
                .map(|error| format!(": {}", gist(error))),
        );
        names
            .entry(trouble)
            .or_default()
            .push(concern.name.as_str());
    }
    let line = |(trouble, names): (String, Vec<_>)| format!("{} {trouble}", names.join(", "));
    names.into_iter().map(line).collect()
}
