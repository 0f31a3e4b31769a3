//! What all actors share: the clock, the dice, the network between them, and the record of events.

use std::{collections::BTreeMap, fmt};

use quorate_policies::{
    protocol::{Assignment, Feed, InstanceReport, Order, Refusal, RouterReport},
    releases::Publish,
    values::{BootId, ConfigName, InstanceName, Span, Timestamp},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};

pub const LEASE: Span = Span::from_secs(3);
pub const START: Timestamp = Timestamp::from_millis(1_800_000_000_000);
const TRACE_SHOWN: usize = 120;

#[derive(Debug, Clone)]
pub enum Call {
    Instance(InstanceName, Box<InstanceReport>),
    /// A report to this config that claims a version that was never issued.
    Lie(ConfigName, Box<InstanceReport>),
    Router(Box<RouterReport>),
    Publish(Box<Publish>),
    Order(Box<Order>),
}

#[derive(Debug, Clone)]
pub enum Message {
    Call(Call),
    Assignment(BootId, Result<Assignment, Refusal>),
    Feed(BootId, Feed),
}

/// How often things happened.
#[derive(Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts(pub BTreeMap<&'static str, u64>);

impl Counts {
    #[must_use]
    pub fn plus(mut self, other: Self) -> Self {
        other
            .0
            .into_iter()
            .for_each(|(what, count)| *self.0.entry(what).or_default() += count);
        self
    }
}

#[derive(Debug)]
pub struct Violation {
    seed: u64,
    what: String,
    trace: Vec<String>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { seed, what, trace } = self;
        writeln!(f, "a seed failed. Its trace ends:")?;
        trace[trace.len().saturating_sub(TRACE_SHOWN)..]
            .iter()
            .try_for_each(|line| writeln!(f, "{line}"))?;
        write!(
            f,
            "seed {seed}: {what}\nRepeat it with `quorate-bench simulate --from {seed} --seeds 1`."
        )
    }
}

impl std::error::Error for Violation {}

pub struct Scene {
    pub config: ConfigName,
    /// A second config that the routers route. Nobody publishes it, and nobody ever unfreezes it.
    pub bystander: ConfigName,
    pub now: Timestamp,
    pub dice: StdRng,
    /// The chance of each message being dropped, and likewise repeated or long delayed.
    pub mishap: f64,
    pub counts: Counts,
    seed: u64,
    in_flight: BTreeMap<(Timestamp, u64), Message>,
    numbers: u64,
    trace: Option<Vec<String>>,
    violation: Option<String>,
}

impl Scene {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        Self {
            config: "checkout".parse().expect("a name"),
            bystander: "pricing".parse().expect("a name"),
            now: START,
            dice: StdRng::seed_from_u64(seed),
            mishap: 0.0,
            counts: Counts::default(),
            seed,
            in_flight: BTreeMap::new(),
            numbers: 0,
            trace: is_traced.then(Vec::new),
            violation: None,
        }
    }

    /// The scene of another installation, which shares no name, boot or bundle with this one. Its store
    /// is older or younger.
    pub fn elsewhere(&mut self) -> Self {
        let start = self.pick(&[START.millis() - 3_600_000, START.millis() + 3_600_000]);
        Self {
            now: Timestamp::from_millis(start),
            numbers: 1 << 32,
            seed: self.seed,
            ..Self::new(self.dice.random(), false)
        }
    }

    /// A number that it has not given before.
    pub fn fresh(&mut self) -> u64 {
        self.numbers += 1;
        self.numbers
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.dice.random_bool(probability)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.dice.random_range(0..choices.len())]
    }

    /// A moment within the next `millis`.
    pub fn within(&mut self, millis: u64) -> Timestamp {
        self.now + Span::from_millis(self.dice.random_range(1..=millis))
    }

    pub fn send(&mut self, message: Message) {
        if self.chance(self.mishap) {
            return self.count("messages dropped");
        }
        if self.chance(self.mishap) {
            self.count("messages repeated");
            self.post(message.clone());
        }
        self.post(message);
    }

    /// Sends a message after a random delay, so messages can also overtake each other.
    fn post(&mut self, message: Message) {
        let longest = if self.chance(self.mishap) {
            2 * LEASE.millis()
        } else {
            80
        };
        let key = (self.within(longest), self.fresh());
        self.in_flight.insert(key, message);
    }

    /// Loses the answers that are on their way, as when the registry's connections break.
    pub fn drop_answers(&mut self) {
        self.in_flight
            .retain(|_, message| matches!(message, Message::Call(_)));
    }

    pub fn arrival(&mut self) -> Option<Message> {
        self.in_flight
            .first_entry()
            .filter(|entry| entry.key().0 <= self.now)
            .map(|entry| entry.remove())
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.0.entry(what).or_default() += 1;
    }

    pub fn note(&mut self, line: fmt::Arguments) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!(
                "{:>8.2}s  {line}",
                (self.now - START).duration().as_secs_f64()
            ));
        }
    }

    pub fn require(&mut self, holds: bool, violation: fmt::Arguments) {
        if !holds {
            self.violation.get_or_insert_with(|| violation.to_string());
        }
    }

    pub fn verdict(&mut self) -> Result<(), Violation> {
        self.violation.take().map_or(Ok(()), |what| {
            Err(Violation {
                seed: self.seed,
                what,
                trace: self.trace.take().unwrap_or_default(),
            })
        })
    }
}
