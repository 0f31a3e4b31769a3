//! Compares what an instance has with what it is assigned, and names the work that closes the gap.

use quorate_policies::{
    protocol::{Assignment, Goal, Lifecycle},
    values::{Generation, Timestamp},
};

use super::{
    Attempt, Machine, OnFailure, Work,
    slot::{Phase, Slot},
};

impl Machine {
    /// Returns the work to start now. Before starting it, the caller must make the fence admit
    /// exactly what [`Machine::held`] lists.
    pub fn step(&mut self, now: Timestamp) -> Vec<Work> {
        self.now = now;
        let assignment = self.assignment.clone().unwrap_or_default();
        let mut work = Vec::new();
        if self.on_failure == OnFailure::Exit && self.leave_at.is_none() {
            self.fatal = self.active_failure().cloned().map(Box::new);
            if self.fatal.is_some() {
                self.leave(self.confirm_timeout, now);
            }
        }
        if let Some(leave_at) = self.leave_at {
            if assignment.drain_confirmed || leave_at <= now {
                self.wind_down(&assignment, &mut work);
            }
            return work;
        }
        self.point(&assignment);
        self.drop_unlisted(&assignment, &mut work);
        self.prepare_listed(&assignment, &mut work);
        let wanted = if self.max_generations == 1 {
            self.make_way_in_place(&assignment, &mut work)
        } else {
            self.make_way_beside(&assignment, &mut work)
        };
        self.apply(&wanted, &mut work);
        work
    }

    /// Moves unstamped requests to the assignment's current generation once that is applied. Until
    /// then they stay where they are, or go to the active one.
    fn point(&mut self, assignment: &Assignment) {
        let runs = |generation: &Generation| self.runs_as_assigned(*generation, assignment);
        let stays = self.pointer.filter(|&old| self.is(old, Slot::is_applied));
        let applied = assignment
            .current
            .filter(runs)
            .or(stays)
            .or(assignment.active.filter(runs));
        let replaced = self
            .pointer
            .filter(|old| applied.is_some_and(|new| new != *old));
        if let Some(slot) = replaced.and_then(|old| self.slots.get_mut(&old)) {
            slot.standby.replaced_at = Some(self.now);
        }
        self.pointer = applied.or(self.pointer);
    }

    fn drop_unlisted(&mut self, assignment: &Assignment, work: &mut Vec<Work>) {
        // A namesake of the current generation is no way back, because it occupies that number.
        let way_back = self
            .pointer
            .filter(|old| Some(*old) != assignment.current && !self.runs_current(assignment));
        for generation in self.find(|slot| !is_listed(slot, assignment) && !slot.is_running()) {
            if Some(generation) != way_back
                || !self.is(generation, |slot| slot.phase == Phase::Staged)
            {
                self.discard(generation, assignment, work);
            }
        }
    }

    fn prepare_listed(&mut self, assignment: &Assignment, work: &mut Vec<Work>) {
        for assigned in &assignment.generations {
            let generation = assigned.generation;
            self.ended.retain(|status| status.generation != generation);
            let slot = self
                .slots
                .entry(generation)
                .or_insert_with(|| Slot::new(*assigned));
            if slot.assigned.digest != assigned.digest {
                continue;
            }
            slot.assigned = *assigned;
            slot.standby.follow(assigned.goal, self.now);
            slot.listed_at = assignment.version;
            // A rejected candidate stays rejected. The active generation is tried again, because an
            // instance is of no use without it, and the cause may be a passing fault of this host.
            let may_try = slot.rejection.is_none() || assignment.active == Some(generation);
            if may_try && matches!(slot.phase, Phase::Idle(until) if until <= self.now) {
                self.attempts += 1;
                slot.attempt.number = self.attempts;
                slot.spent = false;
                slot.phase = Phase::Preparing(Lifecycle::Discovered);
                work.push(Work::Prepare(slot.attempt, *assigned));
            }
        }
    }

    /// Returns the generation that an instance with room for one should hold. The one it holds now
    /// is withdrawn only when its successor is staged and routers have been told. A switch that has
    /// begun is never cut short.
    fn make_way_in_place(
        &mut self,
        assignment: &Assignment,
        work: &mut Vec<Work>,
    ) -> Vec<Generation> {
        let first = to_apply(assignment).next();
        let target = first.and_then(|first| {
            let mut choices = [Some(first), self.pointer, assignment.active]
                .into_iter()
                .flatten();
            choices.find(|&choice| self.is(choice, |slot| !slot.is_unusable()))
        });
        let is_staged =
            target.is_some_and(|target| self.is(target, |slot| slot.phase == Phase::Staged));
        let held = self.slots.values().find(|slot| slot.is_applied());
        let is_displaced =
            |slot: &Slot| is_staged || target.is_none() || blocks_current(slot, assignment);
        match held.map(|slot| (slot.attempt.generation, is_displaced(slot))) {
            Some((held, true)) => {
                let switch_at = *self
                    .switch_at
                    .get_or_insert(self.now + self.confirm_timeout);
                if assignment.drain_confirmed || switch_at <= self.now {
                    self.withdraw(held, work);
                }
            }
            None if is_staged || self.running() > 0 => {}
            _ => self.switch_at = None,
        }
        target.into_iter().collect()
    }

    /// Returns the generations that an instance with room for several should hold. It withdraws the
    /// others once the current one runs, or earlier if it needs their room.
    fn make_way_beside(
        &mut self,
        assignment: &Assignment,
        work: &mut Vec<Work>,
    ) -> Vec<Generation> {
        let on_standby = self.find(|slot| slot.is_applied() && slot.standby.goes_on(self.now));
        let wanted = to_apply(assignment).chain(on_standby);
        let wanted: Vec<_> = wanted.take(self.max_generations).collect();
        let is_surplus = |slot: &Slot| {
            !wanted.contains(&slot.attempt.generation) || !is_listed(slot, assignment)
        };
        for generation in
            self.find(|slot| is_surplus(slot) && matches!(slot.phase, Phase::Starting(_)))
        {
            self.discard(generation, assignment, work);
        }
        let mut surplus = self.find(|slot| is_surplus(slot) && slot.is_applied());
        if !self.runs_current(assignment) {
            let waiting = self.find(|slot| !is_surplus(slot) && slot.phase == Phase::Staged);
            let staying = self.running() - self.find(|slot| slot.phase == Phase::Stopping).len();
            // What serves unstamped requests goes last, and only for its successor.
            let for_current = waiting
                .iter()
                .any(|&generation| Some(generation) == assignment.current);
            surplus.retain(|&generation| for_current || Some(generation) != self.pointer);
            surplus.sort_by_key(|&generation| Some(generation) == self.pointer);
            surplus.truncate((staying + waiting.len().min(1)).saturating_sub(self.max_generations));
            let blocker = self.find(|slot| slot.is_applied() && blocks_current(slot, assignment));
            surplus.retain(|generation| !blocker.contains(generation));
            surplus.extend(blocker);
        }
        for generation in surplus {
            self.withdraw(generation, work);
        }
        wanted
    }

    fn apply(&mut self, wanted: &[Generation], work: &mut Vec<Work>) {
        for generation in wanted {
            let has_room = self.running() < self.max_generations;
            let slot = self.slots.get_mut(generation);
            if let Some(slot) = slot.filter(|slot| has_room && slot.phase == Phase::Staged) {
                if std::mem::take(&mut slot.spent) {
                    self.attempts += 1;
                    slot.attempt = Attempt {
                        generation: *generation,
                        number: self.attempts,
                    };
                }
                slot.phase = Phase::Starting(self.now);
                work.push(Work::Apply(slot.attempt));
            }
        }
    }

    fn wind_down(&mut self, assignment: &Assignment, work: &mut Vec<Work>) {
        let in_place = self.max_generations == 1;
        for generation in self.find(|slot| match slot.phase {
            Phase::Preparing(_) => true,
            Phase::Starting(_) => !in_place,
            _ => false,
        }) {
            self.discard(generation, assignment, work);
        }
        for generation in self.find(Slot::is_applied) {
            self.withdraw(generation, work);
        }
        if self.running() == 0 {
            work.push(Work::Exit(self.fatal.clone()));
        }
    }

    fn withdraw(&mut self, generation: Generation, work: &mut Vec<Work>) {
        if let Some(slot) = self.slots.get_mut(&generation) {
            slot.phase = Phase::Stopping;
            work.push(Work::Withdraw(slot.attempt));
        }
    }

    fn discard(&mut self, generation: Generation, assignment: &Assignment, work: &mut Vec<Work>) {
        let Some(slot) = self.slots.remove(&generation) else {
            return;
        };
        let unapplied = !slot.spent && !matches!(slot.phase, Phase::Idle(_));
        if unapplied {
            let reason = match (
                self.leave_at,
                assignment.generations.iter().map(|a| a.generation).max(),
            ) {
                (Some(_), _) => "the instance is leaving".to_owned(),
                (_, Some(newer)) if newer > generation => format!("generation {newer} replaced it"),
                _ => "it is no longer assigned".to_owned(),
            };
            work.push(Work::Cancel(slot.attempt, reason));
        }
        let is_of_this_store = slot.listed_at.shares_store(assignment.version);
        if is_of_this_store && (unapplied || slot.rejection.is_some()) {
            self.remember(slot.status(assignment, self.now));
        }
        self.trouble
            .take_if(|(attempt, _)| attempt.generation == generation);
        work.push(Work::Discard(generation));
    }

    fn runs_current(&self, assignment: &Assignment) -> bool {
        assignment
            .current
            .is_none_or(|current| self.runs_as_assigned(current, assignment))
    }

    fn runs_as_assigned(&self, generation: Generation, assignment: &Assignment) -> bool {
        self.is(generation, |slot| {
            slot.is_applied() && !is_namesake(slot, assignment)
        })
    }

    fn running(&self) -> usize {
        self.slots.values().filter(|slot| slot.is_running()).count()
    }

    fn is(&self, generation: Generation, test: impl FnOnce(&Slot) -> bool) -> bool {
        self.slots.get(&generation).is_some_and(test)
    }

    fn find(&self, test: impl Fn(&Slot) -> bool) -> Vec<Generation> {
        self.slots
            .values()
            .filter(|slot| test(slot))
            .map(|slot| slot.attempt.generation)
            .collect()
    }
}

/// Says whether the assignment lists the slot's generation. The digest must match too, because a
/// registry that lost its data may give an old number to new content.
fn is_listed(slot: &Slot, assignment: &Assignment) -> bool {
    let own = (slot.assigned.generation, slot.assigned.digest);
    assignment
        .generations
        .iter()
        .any(|assigned| (assigned.generation, assigned.digest) == own)
}

/// Whether the assignment gives the slot's number to other content, as another store may.
fn is_namesake(slot: &Slot, assignment: &Assignment) -> bool {
    let mut listed = assignment.generations.iter();
    listed.any(|one| one.generation == slot.assigned.generation) && !is_listed(slot, assignment)
}

/// Whether the slot must go before the current generation can be loaded under its number.
fn blocks_current(slot: &Slot, assignment: &Assignment) -> bool {
    Some(slot.assigned.generation) == assignment.current && is_namesake(slot, assignment)
}

/// Lists the generations that the assignment wants applied, the current one first.
fn to_apply(assignment: &Assignment) -> impl Iterator<Item = Generation> {
    let others = assignment.generations.iter().filter(|assigned| {
        assigned.goal == Goal::Apply && Some(assigned.generation) != assignment.current
    });
    assignment
        .current
        .into_iter()
        .chain(others.map(|assigned| assigned.generation))
}
