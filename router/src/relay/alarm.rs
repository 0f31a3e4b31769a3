//! One timer for a connection's whole life.
//!
//! Deadlines move later on every request. Moving a tokio timer costs far more than noting the new
//! time, so the timer is left to ring early and is only then set again.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::{Instant, Sleep, sleep_until};

#[derive(Default)]
pub struct Alarm {
    timer: Option<Pin<Box<Sleep>>>,
    last_stir: Option<Instant>,
}

impl Alarm {
    pub fn poll_at(&mut self, cx: &mut Context, deadline: Instant) -> Poll<()> {
        let timer = self
            .timer
            .get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if deadline < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        loop {
            ready!(timer.as_mut().poll(cx));
            if deadline <= timer.deadline() {
                return Poll::Ready(());
            }
            timer.as_mut().reset(deadline);
        }
    }

    /// Begins a new wait for [`Self::poll_silence`].
    pub fn restart(&mut self) {
        self.last_stir = None;
    }

    /// Ready once nothing but the timer has woken the task for `limit`.
    pub fn poll_silence(&mut self, cx: &mut Context, limit: Duration) -> Poll<()> {
        let rang = self.timer.as_ref().is_some_and(|timer| timer.is_elapsed());
        let stir = self.last_stir.filter(|_| rang).unwrap_or_else(Instant::now);
        self.last_stir = Some(stir);
        self.poll_at(cx, stir + limit)
    }
}
