//! Decides which assignment an instance follows, also when its registry's store is replaced.

use quorate_policies::protocol::{Assigned, Assignment, Goal};

use super::Machine;

impl Machine {
    /// Follows `assignment` unless its store has sent a later one, and returns whether it does.
    ///
    /// A store that is new to the instance, or has been restored, may have no active generation. The
    /// instance then goes on serving what it was assigned before, until the store has one.
    pub fn assign(&mut self, mut assignment: Assignment) -> bool {
        let version = assignment.version;
        if let Some(seen) = self.seen() {
            if version.precedes(seen) {
                return false;
            }
            if !version.shares_store(seen) {
                // The new store may give the same numbers to other content.
                self.ended.clear();
            }
            let is_break = !version.shares_store(seen) || version.incarnation != seen.incarnation;
            if is_break && self.inherited.is_none() {
                self.inherited = self.assignment.take().filter(|old| old.current.is_some());
            }
        }
        self.inherited.take_if(|_| assignment.active.is_some());
        if let Some(old) = &self.inherited {
            add_inherited(&mut assignment, old, self.max_generations == 1);
        }
        self.assignment = Some(assignment);
        true
    }

    /// The assignment to save, so that the next boot serves what this one does.
    pub fn lasting_assignment(&self) -> Option<&Assignment> {
        self.inherited.as_ref().or(self.assignment.as_ref())
    }
}

/// Adds what `old` had applied to `assignment`. An in-place instance gives that up when it is told to
/// convert, or the store's first release could never reach its quorum.
fn add_inherited(assignment: &mut Assignment, old: &Assignment, is_in_place: bool) {
    assignment.current = assignment.current.filter(|_| is_in_place).or(old.current);
    let applied = old.generations.iter().filter(|one| one.goal == Goal::Apply);
    let (current, others): (Vec<Assigned>, Vec<_>) =
        applied.partition(|one| Some(one.generation) == old.current);
    let listed = std::mem::take(&mut assignment.generations);
    for assigned in current.into_iter().chain(listed).chain(others) {
        if assignment
            .generations
            .iter()
            .all(|one| one.generation != assigned.generation)
        {
            assignment.generations.push(assigned);
        }
    }
}
