//! Shares of traffic, of a group or of requests, exact to one part per million.

use std::{fmt, str::FromStr};

use crate::values::text::{ParseError, as_text};

const MILLION: u32 = 1_000_000;
const PER_PERCENT: u32 = 10_000;

/// A share from 0% to 100%, written like `12.5%`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Weight(u32);

impl Weight {
    pub const ZERO: Self = Self(0);
    pub const FULL: Self = Self(MILLION);

    /// Makes a weight from parts per million. Anything above a million becomes 100%.
    pub const fn from_ppm(ppm: u32) -> Self {
        Self(if ppm < MILLION { ppm } else { MILLION })
    }

    pub const fn percent(percent: u8) -> Self {
        Self::from_ppm(percent as u32 * PER_PERCENT)
    }

    /// The share that `part` is of `whole`, rounded down. It is 0% if `whole` is zero.
    pub fn ratio(part: u64, whole: u64) -> Self {
        let ppm = (u128::from(part.min(whole)) * u128::from(MILLION)).checked_div(whole.into());
        Self(ppm.unwrap_or(0) as u32)
    }

    pub const fn ppm(self) -> u32 {
        self.0
    }

    pub fn fraction(self) -> f64 {
        f64::from(self.0) / f64::from(MILLION)
    }

    /// This share of `whole`, rounded up.
    pub fn of(self, whole: u64) -> u64 {
        (u128::from(whole) * u128::from(self.0)).div_ceil(MILLION.into()) as u64
    }
}

impl FromStr for Weight {
    type Err = ParseError;

    /// A bare number is a percentage, as canary controllers send it. A bare fraction below 1 is
    /// refused: `0.5` may mean a half or half a percent.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let refuse = |remedy: &str| ParseError::new(text, "a percentage", remedy);
        let trimmed = text.trim();
        let number = trimmed.strip_suffix('%').map_or(trimmed, str::trim_end);
        let (whole, decimals) = number.split_once('.').unwrap_or((number, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        let out_of_range = || refuse("write a number from 0% to 100%, such as 12.5%");
        if !is_digits(whole) || !is_digits(decimals) {
            return Err(out_of_range());
        }
        let decimals = decimals.trim_end_matches('0');
        if decimals.len() > 4 {
            return Err(refuse("the smallest step is 0.0001%"));
        }
        let ppm: u32 = format!("{whole}{decimals:0<4}")
            .parse()
            .map_err(|_| out_of_range())?;
        if ppm > MILLION {
            return Err(out_of_range());
        }
        if !trimmed.ends_with('%') && (1..PER_PERCENT).contains(&ppm) {
            return Err(refuse(
                "without a % sign it could be a fraction of 1, so add the sign",
            ));
        }
        Ok(Self(ppm))
    }
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let exact = format!("{}.{:04}", self.0 / PER_PERCENT, self.0 % PER_PERCENT);
        f.pad(&format!(
            "{}%",
            exact.trim_end_matches('0').trim_end_matches('.')
        ))
    }
}

as_text!(Weight, "12.5%");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_and_small_shares_are_exact() {
        for (text, ppm) in [
            ("0", 0),
            ("0%", 0),
            ("100", MILLION),
            ("100.00%", MILLION),
            ("0.1%", 1000),
            ("0.0001%", 1),
            (" 12.5 % ", 125_000),
        ] {
            assert_eq!(text.parse(), Ok(Weight(ppm)), "{text}");
        }
    }

    #[test]
    fn what_is_no_clear_percentage_is_refused() {
        for text in [
            "NaN",
            "-1",
            "101",
            "100.0001%",
            "",
            "%",
            "1e1",
            "0.5",
            "0.00001%",
            "12,5%",
            "+1",
            "inf",
        ] {
            assert!(text.parse::<Weight>().is_err(), "{text}");
        }
    }

    #[test]
    fn every_weight_reads_back_as_written() {
        for ppm in (0..=MILLION).step_by(125) {
            assert_eq!(Weight(ppm).to_string().parse(), Ok(Weight(ppm)));
        }
    }
}
