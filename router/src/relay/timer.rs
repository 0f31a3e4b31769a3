//! One timer for a connection's whole life.
//!
//! Deadlines move later on every request. Moving a tokio timer costs far more than noting the new
//! time, so the timer is left to expire early and is only then set again.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    task::unconstrained,
    time::{Instant, Sleep, sleep_until},
};

use super::socket::poll_once;

#[derive(Default)]
pub struct Timer {
    sleep: Option<Pin<Box<Sleep>>>,
    /// The sleep has been polled and knows the task, which is the same for the timer's whole life.
    will_wake: bool,
    last_activity: Option<Instant>,
}

impl Timer {
    pub fn poll_at(&mut self, cx: &mut Context, deadline: Instant) -> Poll<()> {
        let sleep = self
            .sleep
            .get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if deadline < sleep.deadline() {
            sleep.as_mut().reset(deadline);
        } else if self.will_wake && !sleep.is_elapsed() {
            return Poll::Pending;
        }
        loop {
            // A task that has used up its budget is not registered, unless it polls unconstrained.
            self.will_wake = poll_once(cx, unconstrained(sleep.as_mut())).is_pending();
            if self.will_wake {
                return Poll::Pending;
            }
            if deadline <= sleep.deadline() {
                return Poll::Ready(());
            }
            sleep.as_mut().reset(deadline);
        }
    }

    /// Begins a new wait for [`Self::poll_silence`].
    pub fn restart(&mut self) {
        self.last_activity = None;
    }

    /// Ready once nothing but the timer has woken the task for `limit`.
    pub fn poll_silence(&mut self, cx: &mut Context, limit: Duration) -> Poll<()> {
        let expired = self.sleep.as_ref().is_some_and(|sleep| sleep.is_elapsed());
        let activity = self
            .last_activity
            .filter(|_| expired)
            .unwrap_or_else(Instant::now);
        self.last_activity = Some(activity);
        self.poll_at(cx, activity + limit)
    }
}
