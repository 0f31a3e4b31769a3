//! The machine under a virtual clock: scenarios as transcripts, and a seeded walk.

use quorate_policies::{
    protocol::Goal,
    values::{Digest, Incarnation, MembershipEpoch, Revision, StoreId},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

struct Bench {
    machine: Machine,
    now: Timestamp,
    revision: Revision,
    /// Attempts that have not ended, with the last work that each was given.
    open: BTreeMap<Generation, Work>,
    log: Vec<String>,
}

impl Bench {
    fn new(max_generations: u8, on_failure: OnFailure) -> Self {
        Self {
            machine: Machine::new(max_generations, Span::from_secs(3), on_failure),
            now: Timestamp::default(),
            revision: Revision::default(),
            open: BTreeMap::new(),
            log: Vec::new(),
        }
    }

    /// Serves generation 1.
    fn serving(max_generations: u8, on_failure: OnFailure) -> Self {
        let mut bench = Self::new(max_generations, on_failure);
        bench.assign(1, 1, &[1]).succeed().did();
        bench
    }

    fn assign(&mut self, active: u64, current: u64, listed: &[u64]) -> &mut Self {
        let in_place = self.machine.max_generations == 1;
        let assigned = |&number: &u64| Assigned {
            generation: Generation::new(number),
            digest: Digest::of(&number.to_be_bytes()),
            goal: if in_place && number != current {
                Goal::Stage
            } else {
                Goal::Apply
            },
            health_window_ms: 1000,
        };
        self.machine.assignment = Some(Assignment {
            active: Some(Generation::new(active)),
            current: Some(Generation::new(current)),
            generations: listed.iter().map(assigned).collect(),
            ..Assignment::default()
        });
        self.amend(|_| {})
    }

    fn amend(&mut self, change: impl FnOnce(&mut Assignment)) -> &mut Self {
        let mut assignment = self.machine.assignment.clone().unwrap();
        self.revision = self.revision.next();
        assignment.version.revision = self.revision;
        change(&mut assignment);
        assert!(self.machine.assign(assignment));
        self.pass(0)
    }

    fn pass(&mut self, millis: u64) -> &mut Self {
        self.now = self.now + Span::from_millis(millis);
        for work in self.machine.step(self.now) {
            let (verb, generation) = match &work {
                Work::Prepare(attempt, _) => ("prepare", attempt.generation),
                Work::Apply(attempt) => ("apply", attempt.generation),
                Work::Withdraw(attempt) => ("withdraw", attempt.generation),
                Work::Cancel(attempt, _) => ("cancel", attempt.generation),
                Work::Discard(generation) => ("discard", *generation),
                Work::Exit(_) => ("exit", Generation::default()),
            };
            self.log.push(format!("{verb} {generation}"));
            match verb {
                "cancel" | "discard" | "exit" => self.open.remove(&generation),
                _ => self.open.insert(generation, work),
            };
        }
        self
    }

    fn tell(&mut self, generation: u64, outcome: Outcome) -> &mut Self {
        let generation = Generation::new(generation);
        if !matches!(
            outcome,
            Outcome::Healthy | Outcome::Unhealthy(_) | Outcome::Exited(..) | Outcome::Idle(_)
        ) {
            self.open.remove(&generation);
        }
        self.machine
            .record(self.machine.slots[&generation].attempt, outcome, self.now)
            .unwrap();
        self.pass(0)
    }

    fn finish(&mut self, generation: Generation) -> &mut Self {
        let outcome = match self.open[&generation] {
            Work::Prepare(..) => Outcome::Staged,
            Work::Apply(_) => Outcome::Ready,
            _ => Outcome::Stopped,
        };
        self.tell(generation.get(), outcome)
    }

    /// Lets all work succeed, until there is none.
    fn succeed(&mut self) -> &mut Self {
        while let Some(&generation) = self.open.keys().next() {
            self.finish(generation);
        }
        self
    }

    /// The work since the last call.
    fn did(&mut self) -> String {
        std::mem::take(&mut self.log).join(", ")
    }

    fn says(&self) -> String {
        let status = self.machine.status();
        let states = status
            .generations
            .iter()
            .map(|it| format!("{} {}", it.generation, it.state.name()));
        format!(
            "{:?}: {}",
            status.presence,
            states.collect::<Vec<_>>().join(", ")
        )
    }

    fn current(&self) -> Option<u64> {
        self.machine.current().map(Generation::get)
    }
}

fn failed() -> Outcome {
    Outcome::Failed(Box::default())
}

#[test]
fn an_ack_needs_a_whole_health_window_and_follows_the_epochs_at_once() {
    let mut bench = Bench::serving(3, OnFailure::Keep);
    bench
        .pass(999)
        .tell(1, Outcome::Unhealthy("down".into()))
        .tell(1, Outcome::Healthy);
    assert_eq!(bench.pass(999).says(), "Serving: 1 APPLIED");
    assert_eq!(
        bench.machine.wake_at(),
        Some(bench.now + Span::from_millis(1))
    );
    bench
        .pass(1)
        .amend(|assignment| assignment.membership_epoch = MembershipEpoch::new(7));
    let state = &bench.machine.status().generations[0].state;
    assert!(matches!(state, Lifecycle::HealthyAcked { ack } if ack.membership_epoch.get() == 7));
}

#[test]
fn an_older_assignment_is_ignored_though_it_names_a_higher_generation() {
    let mut bench = Bench::serving(3, OnFailure::Keep);
    let late = bench
        .assign(2, 2, &[2, 1])
        .succeed()
        .machine
        .assignment
        .clone()
        .unwrap();
    bench.assign(1, 1, &[1]).succeed();
    assert!(!bench.machine.assign(late));
    assert_eq!(bench.pass(0).current(), Some(1));
}

#[test]
fn an_empty_assignment_ends_the_service_unless_it_comes_from_a_new_store() {
    for (capacity, incarnation, current) in
        [(1, 0, None), (3, 0, None), (1, 1, Some(1)), (3, 1, Some(1))]
    {
        let mut bench = Bench::serving(capacity, OnFailure::Keep);
        bench.amend(|assignment| {
            assignment.version.incarnation = Incarnation::new(incarnation);
            *assignment = Assignment {
                version: assignment.version,
                ..Assignment::default()
            };
        });
        assert_eq!(bench.pass(3000).succeed().current(), current);
    }
}

/// Makes generation 1 the only one, with other content than the instance holds under that number.
fn renumber(assignment: &mut Assignment) {
    assignment
        .generations
        .retain(|one| one.generation.get() == 1);
    assignment.generations[0].digest = Digest::of(b"another store's");
    (assignment.active, assignment.current) = (Some(Generation::new(1)), Some(Generation::new(1)));
}

#[test]
fn other_content_under_a_held_number_replaces_it() {
    for capacity in [1, 3] {
        let mut bench = Bench::serving(capacity, OnFailure::Keep);
        let did = bench.amend(renumber).pass(3000).succeed().did();
        assert_eq!(did, "withdraw 1, discard 1, prepare 1, apply 1");
        assert_eq!(bench.current(), Some(1));
    }
}

#[test]
fn the_current_generation_serves_while_a_namesake_of_its_predecessor_is_loaded() {
    let mut bench = Bench::serving(3, OnFailure::Keep);
    bench.assign(2, 2, &[2, 1]).succeed().did();
    assert_eq!(bench.amend(renumber).did(), "withdraw 1");
    assert_eq!(bench.current(), Some(2));
    let did = bench.succeed().did();
    assert_eq!(did, "discard 1, prepare 1, apply 1, withdraw 2, discard 2");
}

#[test]
fn a_new_store_is_not_told_of_an_earlier_stores_higher_numbers() {
    let mut bench = Bench::serving(3, OnFailure::Keep);
    bench.assign(2, 2, &[2, 1]).succeed().did();
    bench.amend(|assignment| {
        renumber(assignment);
        assignment.version.store = Some(StoreId::new(7));
        assignment.version.incarnation = Incarnation::new(7);
    });
    assert_eq!(bench.current(), Some(2));
    assert!(bench.machine.status().of(Generation::new(2)).is_none());
}

#[test]
fn a_newer_target_cancels_an_attempt_whose_commit_then_conflicts() {
    let mut bench = Bench::serving(3, OnFailure::Keep);
    bench.assign(1, 1, &[1, 2]).tell(2, Outcome::Staged).did();
    let attempt = bench.machine.slots[&Generation::new(2)].attempt;
    assert_eq!(
        bench.assign(1, 1, &[1, 3]).did(),
        "prepare 3, cancel 2, discard 2"
    );
    assert_eq!(
        bench.machine.record(attempt, Outcome::Ready, bench.now),
        Err(Conflict)
    );
    assert_eq!(bench.says(), "Serving: 1 APPLIED, 3 DISCOVERED, 2 STALE");
}

#[test]
fn a_rejected_candidate_is_left_alone_until_it_is_active() {
    let mut bench = Bench::serving(3, OnFailure::Keep);
    assert_eq!(
        bench
            .assign(1, 1, &[1, 2])
            .tell(2, failed())
            .pass(600_000)
            .did(),
        "prepare 2"
    );
    assert_eq!(bench.assign(2, 2, &[2]).did(), "prepare 2");
    assert_eq!(
        (bench.says().as_str(), bench.current()),
        ("Serving: 1 HEALTHY_ACKED, 2 REJECTED", Some(1))
    );
    assert_eq!(bench.succeed().did(), "apply 2, withdraw 1, discard 1");
}

#[test]
fn the_owner_decides_what_a_failing_active_generation_means() {
    for (on_failure, presence, current) in [
        (OnFailure::Keep, Presence::Serving, Some(1)),
        (OnFailure::Unready, Presence::Draining, None),
        (OnFailure::Exit, Presence::Leaving, Some(1)),
    ] {
        let mut bench = Bench::serving(3, on_failure);
        bench.assign(2, 2, &[2]).tell(2, failed());
        assert_eq!(
            (bench.machine.status().presence, bench.current()),
            (presence, current)
        );
        let exits = bench.pass(3000).succeed().did().contains("exit");
        assert_eq!(exits, on_failure == OnFailure::Exit);
    }
}

#[test]
fn a_crash_is_restarted_and_a_crash_loop_is_rejected() {
    let mut bench = Bench::serving(3, OnFailure::Keep);
    bench.assign(1, 1, &[1, 2]);
    for expected in ["2 DISCOVERED", "2 DISCOVERED", "2 REJECTED"] {
        bench
            .succeed()
            .tell(2, Outcome::Crashed(Box::default()))
            .pass(5000);
        assert!(bench.says().ends_with(expected), "{}", bench.says());
    }
}

#[test]
fn exits_are_counted_for_each_generation_through_restarts_and_new_assignments() {
    let mut bench = Bench::serving(3, OnFailure::Keep);
    for _ in 0..2 {
        bench.assign(1, 1, &[1, 2]).succeed();
        bench.tell(2, Outcome::Exited(Exit::Crash, "killed".into()));
        bench.tell(2, Outcome::Crashed(Box::default())).pass(5000);
        bench.succeed().assign(1, 1, &[1]).succeed();
    }
    bench.assign(1, 1, &[1, 2]).succeed();
    bench.tell(2, Outcome::Exited(Exit::Unexplained, "replaced".into()));
    let status = bench.machine.status();
    let ends = |generation| status.of(Generation::new(generation)).unwrap().ends.clone();
    let expected = Exits {
        exits: 2,
        worker_exits: 1,
        last_exit: Some("killed".into()),
    };
    assert_eq!((ends(1), ends(2)), (Exits::default(), expected));
}

#[test]
fn a_predecessor_on_standby_stops_when_idle_or_when_pins_expire_and_starts_for_a_rollback() {
    let standby = |assignment: &mut Assignment| {
        assignment.generations[1].goal = Goal::Standby { pin_for_ms: 9000 };
    };
    for is_idle in [true, false] {
        let mut bench = Bench::serving(3, OnFailure::Keep);
        bench.assign(2, 2, &[2, 1]).succeed().did();
        assert_eq!(
            bench.tell(1, Outcome::Idle(true)).pass(4000).did(),
            "",
            "the guard"
        );
        bench.tell(1, Outcome::Idle(false)).amend(standby);
        assert_eq!(bench.pass(4999).did(), "");
        match is_idle {
            true => bench.tell(1, Outcome::Idle(true)),
            false => bench.pass(1),
        };
        assert_eq!(bench.succeed().pass(60_000).did(), "withdraw 1");
        bench.assign(1, 1, &[1, 2]);
        assert_eq!(
            (bench.did().as_str(), bench.current()),
            ("apply 1", Some(2))
        );
        assert_eq!(bench.succeed().current(), Some(1));
    }
}

#[test]
fn a_predecessor_on_standby_serves_on_while_the_active_generation_does_not_start() {
    let mut bench = Bench::serving(3, OnFailure::Keep);
    bench.assign(2, 2, &[2, 1]).tell(2, failed());
    bench.amend(|assignment| assignment.generations[1].goal = Goal::Standby { pin_for_ms: 0 });
    assert_eq!(bench.tell(1, Outcome::Idle(true)).current(), Some(1));
}

#[test]
fn a_standby_is_timed_from_when_a_slow_successor_took_over() {
    let mut bench = Bench::serving(3, OnFailure::Keep);
    bench.assign(2, 2, &[2, 1]);
    bench.amend(|assignment| assignment.generations[1].goal = Goal::Standby { pin_for_ms: 9000 });
    assert_eq!(
        bench.pass(60_000).succeed().pass(8999).did(),
        "prepare 2, apply 2"
    );
    assert_eq!(bench.pass(1).did(), "withdraw 1");
}

#[test]
fn a_switch_in_place_stages_then_drains_and_a_failed_one_restores() {
    let mut bench = Bench::serving(1, OnFailure::Keep);
    assert_eq!(
        bench.assign(1, 2, &[2, 1]).says(),
        "Serving: 1 APPLIED, 2 DISCOVERED"
    );
    assert_eq!(bench.succeed().says(), "Draining: 1 APPLIED, 2 STAGED");
    assert_eq!(
        bench
            .amend(|assignment| assignment.drain_confirmed = true)
            .did(),
        "prepare 2, withdraw 1"
    );
    assert_eq!(
        (
            bench.tell(1, Outcome::Stopped).did().as_str(),
            bench.current()
        ),
        ("apply 2", None)
    );
    assert_eq!(bench.tell(2, failed()).succeed().did(), "apply 1");
    assert_eq!(bench.says(), "Serving: 1 APPLIED, 2 REJECTED");
}

#[test]
fn an_active_generation_that_keeps_failing_in_place_leaves_the_old_one_most_of_the_time() {
    let mut bench = Bench::serving(1, OnFailure::Keep);
    bench
        .assign(2, 2, &[2])
        .succeed()
        .pass(3000)
        .tell(1, Outcome::Stopped);
    bench.pass(5000).tell(2, failed()).succeed().did();
    assert_eq!(
        (bench.pass(49_999).did().as_str(), bench.current()),
        ("", Some(1))
    );
    assert_eq!(bench.pass(1).did(), "prepare 2");
}

#[test]
fn routers_that_never_confirm_delay_a_switch_and_a_departure_only_so_long() {
    let mut bench = Bench::serving(1, OnFailure::Keep);
    assert_eq!(
        bench.assign(2, 2, &[2]).succeed().pass(2999).did(),
        "prepare 2"
    );
    assert_eq!(
        bench.pass(1).succeed().did(),
        "withdraw 1, apply 2, discard 1"
    );
    bench.machine.leave(Span::from_secs(3), bench.now);
    assert_eq!(bench.pass(2999).did(), "");
    assert_eq!(bench.pass(1).succeed().did(), "withdraw 2, exit 0");
}

#[test]
fn whatever_happens_capacity_holds_and_the_assignment_is_reached_once_faults_end() {
    for seed in 0..500 {
        let mut random = StdRng::seed_from_u64(seed);
        let capacity = random.random_range(1..=3);
        let mut bench = Bench::new(capacity, OnFailure::Keep);
        for _ in 0..60 {
            let [active, other, third] = [(); 3].map(|()| random.random_range(1..6));
            let open = bench
                .open
                .keys()
                .nth(random.random_range(0..=bench.open.len() / 2))
                .copied();
            let applied = bench
                .machine
                .held()
                .next()
                .map(|attempt| attempt.generation.get());
            match (random.random_range(0..10), open, applied) {
                (0, ..) => bench.assign(active, active, &[active, other, third]),
                (1, ..) => bench.assign(active, other, &[other, active]),
                (2, Some(generation), _) => bench.tell(generation.get(), failed()),
                (3, _, Some(generation)) => {
                    bench.tell(generation, Outcome::Crashed(Box::default()))
                }
                (4..9, Some(generation), _) => bench.finish(generation),
                _ => bench.pass(random.random_range(0..4000)),
            };
            let running = bench
                .machine
                .slots
                .values()
                .filter(|slot| slot.is_running());
            assert!(
                running.count() <= capacity.into(),
                "seed {seed}: {}",
                bench.did()
            );
        }
        let last = random.random_range(1..6);
        bench.assign(last, last, &[last]);
        for _ in 0..4 {
            bench.succeed().pass(60_000);
        }
        let settled = (
            bench.current(),
            bench.machine.slots.len(),
            bench.machine.status().presence,
        );
        assert_eq!(
            settled,
            (Some(last), 1, Presence::Serving),
            "seed {seed}: {}",
            bench.did()
        );
    }
}
