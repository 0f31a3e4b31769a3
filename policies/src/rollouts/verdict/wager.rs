//! A sequential test that stays valid however often it is looked at.
//!
//! It bets on bad requests being more frequent than a tolerated rate. While they are not, the bets
//! are fair at best, so by Ville's inequality the winnings ever reach `x` with a chance of at most
//! `1/x`. That bound assumes independent requests. Real errors come in bursts, so the bar is set
//! far higher than independence would need, and no single moment may win much.

/// The factors by which the bets expect the odds of a bad request to be raised.
const BETS: [f64; 2] = [2.5, 6.0];
/// The log of the winnings that proves a breach.
const PROOF: f64 = 12.0;
/// The log of the winnings above which a rollout does not go on.
const SUSPICION: f64 = 2.0;
/// The most that one slot may add to the log, so that proof takes four.
const SLOT_GAIN: f64 = 3.5;
/// Likewise for a slot so dense with bad requests that it looks like a burst.
const BURST_GAIN: f64 = 1.0;
/// A fresh stake joins after this many requests, so a long good run cannot hide a late fault.
const RESTAKE_EVERY: u64 = 500;

#[derive(Debug, Clone, Default)]
pub(super) struct Wager {
    winnings: [f64; BETS.len()],
    stakes: u64,
    requests: u64,
}

impl Wager {
    /// Settles one slot in which `bad` of `requests` went wrong, where `tolerated` may.
    pub fn settle(&mut self, bad: u64, requests: u64, tolerated: f64) {
        if requests == 0 {
            return;
        }
        let due = self.requests / RESTAKE_EVERY + 1;
        if due > self.stakes {
            // The k-th stake is 1/(k(k+1)), so all of them together are 1.
            let stake = 1.0 / (self.stakes + 1) as f64 - 1.0 / (due + 1) as f64;
            self.winnings
                .iter_mut()
                .for_each(|sum| *sum += stake / BETS.len() as f64);
            self.stakes = due;
        }
        self.requests = self.requests.saturating_add(requests);
        let is_burst = bad >= 3 && bad > requests / 5;
        let most = if is_burst { BURST_GAIN } else { SLOT_GAIN };
        for (sum, odds) in self.winnings.iter_mut().zip(BETS) {
            let price = ((odds - 1.0) * tolerated.min(1.0)).ln_1p();
            let gain = bad as f64 * odds.ln() - requests as f64 * price;
            *sum = (*sum * gain.min(most).exp()).min(f64::MAX.sqrt());
        }
    }

    fn log_winnings(&self) -> f64 {
        self.winnings.iter().sum::<f64>().ln()
    }

    pub fn is_proven(&self) -> bool {
        self.log_winnings() >= PROOF
    }

    pub fn is_suspicious(&self) -> bool {
        self.log_winnings() >= SUSPICION
    }
}
