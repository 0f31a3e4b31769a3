//! The few neighbours in a large fleet that this thread is using now. Drawn from all, nearly every
//! request would meet a connection that is cold, or closed by now.
//!
//! The thread takes them in turn. The window widens while they are busy, and keeps narrowing, so it
//! stays near the number of requests in flight.

use std::cell::RefCell;

const NARROWEST: usize = 32;
/// The window moves on by one holder after this many turns, so all have the same share in the end.
pub const TURNS_PER_STEP: u64 = 128;
/// Each step also takes away this fraction of its width.
const NARROWING: usize = 64;

struct Window {
    /// As a fraction of the way round, so that it stays put when the fleet's size changes.
    start: u64,
    width: usize,
    offset: usize,
    turns: u64,
}

thread_local! {
    static WINDOW: RefCell<Window> = RefCell::new(Window {
        start: rand::random(),
        width: NARROWEST,
        offset: 0,
        turns: 0,
    });
}

impl Window {
    fn place(&self, offset: usize, count: usize) -> usize {
        let first = (u128::from(self.start) * count as u128) >> u64::BITS;
        (first as usize + offset) % count
    }
}

/// The place whose turn it is, among `count`.
pub fn next(count: usize) -> usize {
    WINDOW.with_borrow_mut(|window| {
        window.turns += 1;
        if window.turns.is_multiple_of(TURNS_PER_STEP) {
            window.start = window.start.wrapping_add(u64::MAX / count as u64);
            window.width = NARROWEST.max(window.width - window.width.div_ceil(NARROWING));
        }
        window.offset = (window.offset + 1) % window.width;
        window.place(window.offset, count)
    })
}

/// Takes in one more place, and returns it.
pub fn widen(count: usize) -> usize {
    WINDOW.with_borrow_mut(|window| {
        window.width += usize::from(window.width < count);
        window.place(window.width - 1, count)
    })
}
