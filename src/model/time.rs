//! Defines instants, ranges and lengths of time. Arithmetic saturates, so no date in a feed can cause a panic.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo, Timestamp, civil, tz::Offset};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);
pub const DAY: Duration = Duration::from_secs(86_400);

const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_MILLI: i64 = 1000;
/// A [`Period`] can be about 100 years long.
const MAX_PERIOD_DAYS: u32 = 36_500;

/// An instant between 1970 and 9999, in microseconds since the Unix epoch.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(i64);

impl Time {
    pub const EPOCH: Self = Self(0);
    pub const MAX: Self = Self(253_402_000_000 * MICROS_PER_SECOND);

    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(0, Self::MAX.0))
    }

    pub fn from_seconds(seconds: i64) -> Self {
        Self::from_micros(seconds.saturating_mul(MICROS_PER_SECOND))
    }

    pub fn micros(self) -> i64 {
        self.0
    }

    pub fn millis(self) -> i64 {
        self.0 / MICROS_PER_MILLI
    }

    pub fn seconds(self) -> i64 {
        self.0 / MICROS_PER_SECOND
    }

    /// Rounds down to a multiple of `step`. For example, `floor(DAY)` is midnight UTC.
    pub fn floor(self, step: Duration) -> Self {
        Self(self.0 - self.0 % saturating_micros(step).max(1))
    }

    /// Returns the time that has passed since `earlier`, or zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros((self.0 - earlier.0).max(0).unsigned_abs())
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_microsecond(self.0).unwrap_or_default()
    }

    /// Formats the time as RFC 3339 with exactly three fractional digits.
    pub fn to_rfc3339_millis(self) -> String {
        format!("{:.3}", self.timestamp())
    }

    /// Formats the time as RFC 3339 without a fraction.
    pub fn to_rfc3339_seconds(self) -> String {
        format!("{:.0}", self.timestamp())
    }

    /// Reads a `Date` or `Retry-After` header.
    pub fn from_http_date(text: &str) -> Option<Self> {
        jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok().map(Self::from)
    }
}

fn saturating_micros(duration: Duration) -> i64 {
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
        Self::from_micros(self.0.saturating_add(saturating_micros(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self::from_micros(self.0.saturating_sub(saturating_micros(duration)))
    }
}

/// Accepts every time format that the service uses. A time without a zone is UTC, and a date alone means midnight.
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

/// A range of time. [`Range::contains`] includes both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Range {
    pub from: Time,
    pub to: Time,
}

impl Range {
    pub fn new(from: Time, to: Time) -> Self {
        Self { from, to }
    }

    /// Returns whether the range has no length.
    pub fn is_empty(self) -> bool {
        self.from >= self.to
    }

    pub fn contains(self, time: Time) -> bool {
        self.from <= time && time <= self.to
    }

    /// Returns whether the two ranges overlap or share an end.
    pub fn touches(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }

    /// Returns the smallest range that covers both ranges.
    pub fn union(self, other: Self) -> Self {
        Self::new(self.from.min(other.from), self.to.max(other.to))
    }

    /// Returns the part that both ranges have, unless that is empty.
    pub fn overlap(self, other: Self) -> Option<Self> {
        Some(Self::new(self.from.max(other.from), self.to.min(other.to))).filter(|range| !range.is_empty())
    }

    /// Adds this range to `ranges`, joined with those that it touches. They are kept in order.
    pub fn join_into(self, ranges: &mut Vec<Self>) {
        let joined = ranges.extract_if(.., |range| range.touches(self)).fold(self, Self::union);
        ranges.insert(ranges.partition_point(|range| range.from < joined.from), joined);
    }

    pub fn length(self) -> Duration {
        self.to.since(self.from)
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.from.to_rfc3339_seconds(), self.to.to_rfc3339_seconds())
    }
}

/// A length of time as the operator writes it, such as `90s`, `1h30m` or `7d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let signed = text
            .trim()
            .parse::<Span>()
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
            .map_err(|_| "expected a length of time, such as \"30s\", \"15m\", \"6h\" or \"7d\"")?;
        match Duration::try_from(signed) {
            Ok(duration) if duration <= DAY * MAX_PERIOD_DAYS => Ok(Self(duration)),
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

/// Formats a duration in its two largest units, such as `1h 30m`.
pub fn format_duration(duration: Duration) -> String {
    let total_seconds = duration.as_secs();
    if total_seconds == 0 && !duration.is_zero() {
        return format!("{}ms", duration.as_millis());
    }
    let days = total_seconds / DAY.as_secs();
    let hours = total_seconds / HOUR.as_secs() % 24;
    let minutes = total_seconds / MINUTE.as_secs() % 60;
    let seconds = total_seconds % 60;
    match (days, hours, minutes, seconds) {
        (0, 0, 0, _) => format!("{seconds}s"),
        (0, 0, _, 0) => format!("{minutes}m"),
        (0, 0, _, _) => format!("{minutes}m {seconds}s"),
        (0, _, 0, _) => format!("{hours}h"),
        (0, _, _, _) => format!("{hours}h {minutes}m"),
        (_, 0, _, _) => format!("{days}d"),
        _ => format!("{days}d {hours}h"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_time_format_of_the_service() {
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
    fn periods_accept_days_and_cannot_be_negative() {
        assert_eq!("7d".parse(), Ok(Period(DAY * 7)));
        assert_eq!("1h30m".parse(), Ok(Period(MINUTE * 90)));
        assert_eq!(String::from(Period(DAY * 30)).parse(), Ok(Period(DAY * 30)));
        assert!("-1h".parse::<Period>().is_err());
        assert!("15".parse::<Period>().is_err());
    }

    #[test]
    fn durations_are_written_in_their_two_largest_units() {
        for (millis, text) in [
            (0, "0s"),
            (250, "250ms"),
            (59_999, "59s"),
            (60_000, "1m"),
            (61_000, "1m 1s"),
            (5_400_000, "1h 30m"),
            (86_460_000, "1d"),
            (90_000_000, "1d 1h"),
        ] {
            assert_eq!(format_duration(Duration::from_millis(millis)), text);
        }
    }
}
