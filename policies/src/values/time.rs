//! Time as plain values. Decisions take it as an argument and never read a clock.

use std::{
    fmt, ops,
    str::FromStr,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use crate::values::text::{ParseError, as_text};

/// A length of time in milliseconds, written like `90s` or `1h 30m`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(u64);

impl Span {
    pub const ZERO: Self = Self(0);
    /// The longest span that parses. It is far above real use, yet no sum of spans can overflow a
    /// date.
    const LONGEST: Self = Self::from_secs(100 * 365 * 86_400);

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    pub const fn from_secs(secs: u64) -> Self {
        Self(secs * 1000)
    }

    pub const fn millis(self) -> u64 {
        self.0
    }

    pub const fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }

    /// Rounded up to whole seconds, for people to read.
    #[must_use]
    pub const fn whole_secs(self) -> Self {
        Self::from_secs(self.0.div_ceil(1000))
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
    }
}

impl ops::Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

/// The difference is zero if the second span is the longer one.
impl ops::Sub for Span {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl FromStr for Span {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        // `humantime` would take `5M` for five months, where the user probably means minutes.
        if text.contains(char::is_uppercase) {
            let remedy = "write its unit in lower case, such as 30s, 5m or 1h";
            return Err(ParseError::new(text, "a duration", remedy));
        }
        humantime::parse_duration(text.trim())
            .ok()
            .filter(|duration| duration.subsec_nanos() % 1_000_000 == 0)
            .map(Self::from)
            .filter(|span| *span <= Self::LONGEST)
            .ok_or_else(|| {
                let remedy =
                    "write whole milliseconds or more with a unit, such as 500ms, 30s, 5m or 1h";
                ParseError::new(text, "a duration", remedy)
            })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&humantime::format_duration(self.duration()).to_string())
    }
}

as_text!(Span, "30s");

/// A moment in milliseconds since the Unix epoch, written in RFC 3339.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(u64);

impl Timestamp {
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    pub const fn millis(self) -> u64 {
        self.0
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(Span::from(time.duration_since(UNIX_EPOCH).unwrap_or_default()).0)
    }
}

impl ops::Add<Span> for Timestamp {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

/// The difference is zero if `earlier` is in fact later, as it can be after the clock has stepped.
impl ops::Sub for Timestamp {
    type Output = Span;

    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl FromStr for Timestamp {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        humantime::parse_rfc3339(text)
            .map(Self::from)
            .map_err(|_| ParseError::new(text, "a time", "write it like 2027-01-02T15:04:05Z"))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(self.0)).fmt(f)
    }
}

as_text!(Timestamp, "2027-01-02T15:04:05.000Z");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_reads_back_as_written() {
        for (text, secs) in [(" 5m ", 300), ("1h 30m", 5400), ("400d", 400 * 86_400)] {
            let span = Span::from_secs(secs);
            assert_eq!(
                (text.parse(), span.to_string().parse()),
                (Ok(span), Ok(span))
            );
        }
    }

    #[test]
    fn what_is_no_clear_duration_is_refused() {
        for text in ["5M", "1H", "30", "", "-1s", "1us", "101y"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
