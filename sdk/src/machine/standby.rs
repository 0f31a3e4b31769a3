//! Decides when a predecessor on standby stops running.

use quorate_policies::{
    protocol::Goal,
    values::{Span, Timestamp},
};

/// What one generation's slot remembers for that decision.
#[derive(Debug, Clone, Default)]
pub(super) struct Standby {
    /// When unstamped requests last moved from this generation to another.
    pub replaced_at: Option<Timestamp>,
    /// Whether its host has reported that requests have stopped coming.
    pub is_idle: bool,
    /// When the registry put it on standby, and how long after that a client may still be pinned to it.
    began_with_pin: Option<(Timestamp, Span)>,
}

impl Standby {
    /// Takes in the generation's goal. The lifetime of pins is fixed when the standby begins, so
    /// that a registry which has just restarted, and has not heard from its routers yet, cannot
    /// change it.
    pub fn follow(&mut self, goal: Goal, now: Timestamp) {
        self.began_with_pin = match goal {
            Goal::Standby { pin_for_ms } => self
                .began_with_pin
                .or(Some((now, Span::from_millis(pin_for_ms)))),
            Goal::Stage | Goal::Apply => None,
        };
    }

    /// Whether the generation is on standby and may still be required.
    pub fn goes_on(&self, now: Timestamp) -> bool {
        !self.is_idle && self.wake_at().is_some_and(|until| now < until)
    }

    /// When the last pin to the generation expires, if it is on standby.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let (began, pin_for) = self.began_with_pin?;
        Some(self.replaced_at.unwrap_or(began) + pin_for)
    }
}
