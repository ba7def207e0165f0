//! Instants, ranges and lengths of time. Arithmetic saturates, so no date from outside can cause a panic.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, civil, tz::Offset};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

const MICROS: i64 = 1_000_000;

/// An instant between 1970 and 9999, in microseconds.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    pub const EPOCH: Self = Self(0);
    pub const MAX: Self = Self(253_402_000_000 * MICROS);

    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(0, Self::MAX.0))
    }

    pub fn from_seconds(seconds: i64) -> Self {
        Self::from_micros(seconds.saturating_mul(MICROS))
    }

    pub fn micros(self) -> i64 {
        self.0
    }

    pub fn millis(self) -> i64 {
        self.0 / 1000
    }

    pub fn seconds(self) -> i64 {
        self.0 / MICROS
    }

    /// The last multiple of `step`: `floor(DAY)` is midnight UTC.
    pub fn floor(self, step: Duration) -> Self {
        Self(self.0 - self.0 % micros(step).max(1))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros((self.0 - earlier.0).max(0).unsigned_abs())
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).unwrap_or_default()
    }

    /// RFC 3339 with exactly three fractional digits.
    pub fn with_millis(self) -> String {
        format!("{:.3}", self.timestamp())
    }

    /// RFC 3339 without a fraction.
    pub fn with_seconds(self) -> String {
        format!("{:.0}", self.timestamp())
    }

    /// Reads a `Date` or `Retry-After` header.
    pub fn from_http_date(text: &str) -> Option<Self> {
        jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok().map(Self::from)
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self::from_micros(timestamp.as_microsecond())
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_sub(micros(duration)))
    }
}

/// Takes every spelling that the service uses. A time without a zone is UTC, and a date is its midnight.
impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        text.parse::<Timestamp>()
            .or_else(|_| Offset::UTC.to_timestamp(text.parse::<civil::DateTime>()?))
            .map(Self::from)
            .map_err(|_| "expected a date or a time, such as 2026-09-01 or 2026-09-01T12:00:00Z")
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.timestamp())
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// The times from `from` up to `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    pub from: Time,
    pub to: Time,
}

impl Range {
    pub fn new(from: Time, to: Time) -> Self {
        Self { from, to }
    }

    pub fn is_empty(self) -> bool {
        self.from >= self.to
    }

    pub fn contains(self, time: Time) -> bool {
        self.from <= time && time <= self.to
    }

    pub fn touches(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }

    pub fn union(self, other: Self) -> Self {
        Self::new(self.from.min(other.from), self.to.max(other.to))
    }

    pub fn length(self) -> Duration {
        self.to.since(self.from)
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.from.with_seconds(), self.to.with_seconds())
    }
}

/// A length of time as users write it: `90s`, `1h30m`, `7d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let signed = text
            .trim()
            .parse::<Span>()
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
        let signed: SignedDuration =
            signed.map_err(|_| "expected a length of time, such as \"30s\", \"15m\", \"6h\" or \"7d\"")?;
        match Duration::try_from(signed) {
            Ok(duration) if duration <= DAY * 36_500 => Ok(Self(duration)),
            Ok(_) => Err("a length of time cannot be over 100 years"),
            Err(_) => Err("a length of time cannot be negative"),
        }
    }
}

impl TryFrom<String> for Period {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        format!("{}ms", period.0.as_millis())
    }
}

/// The two largest units of a duration, such as `1h 30m`.
pub fn human(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (large, small) = match seconds {
        0 if !duration.is_zero() => return format!("{}ms", duration.as_millis()),
        0..60 => return format!("{seconds}s"),
        60..3600 => ((seconds / 60, 'm'), (seconds % 60, 's')),
        3600..86_400 => ((seconds / 3600, 'h'), (seconds % 3600 / 60, 'm')),
        _ => ((seconds / 86_400, 'd'), (seconds % 86_400 / 3600, 'h')),
    };
    match small {
        (0, _) => format!("{}{}", large.0, large.1),
        _ => format!("{}{} {}{}", large.0, large.1, small.0, small.1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_spelling_of_the_service() {
        for (text, expected) in [
            ("2026-08-30T17:05:25+00:00", "2026-08-30T17:05:25Z"),
            ("2026-08-30T18:48:47.79913+02:00", "2026-08-30T16:48:47.79913Z"),
            ("2026-09-01T22:17:13.290000", "2026-09-01T22:17:13.29Z"),
            ("2026-09-04 14:53:27.302480+00:00", "2026-09-04T14:53:27.30248Z"),
            ("2026-09-02", "2026-09-02T00:00:00Z"),
        ] {
            assert_eq!(text.parse::<Time>().unwrap().to_string(), expected);
        }
        assert!("yesterday".parse::<Time>().is_err());
    }

    #[test]
    fn arithmetic_saturates() {
        assert_eq!(Time::MAX + Duration::MAX, Time::MAX);
        assert_eq!(Time::EPOCH - Duration::MAX, Time::EPOCH);
        assert!(Time::MAX.to_string().starts_with("9999-"));
    }

    #[test]
    fn periods_take_days_and_refuse_negatives() {
        assert_eq!("7d".parse(), Ok(Period(DAY * 7)));
        assert_eq!("1h30m".parse(), Ok(Period(MINUTE * 90)));
        assert_eq!(String::from(Period(DAY * 30)).parse(), Ok(Period(DAY * 30)));
        assert!("-1h".parse::<Period>().is_err());
        assert!("15".parse::<Period>().is_err());
        assert_eq!(human(MINUTE * 90), "1h 30m");
    }
}
