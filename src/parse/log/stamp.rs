//! The ways in which logs write a time.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::model::{DAY, Time};

/// Seconds since 1970 have this many digits. A longer number counts fractions of a second.
const EPOCH_SECONDS_DIGITS: usize = 10;
const MICROS_DIGITS: usize = 6;

/// A time as a log writes it. It is read only when it is needed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stamp<'a> {
    #[default]
    Missing,
    /// Seconds, milliseconds or nanoseconds since 1970.
    Epoch(&'a str),
    /// ISO 8601, with or without an offset.
    Iso(&'a str),
    /// An ISO 8601 date, a time of day, and an offset that may be empty.
    Parts { date: &'a str, time: &'a str, offset: &'a str },
    /// A local time, in a format of `strptime`.
    Local { text: &'a str, format: &'static str },
    /// A local time without a year, such as `Dec 26 21:25:32`.
    Syslog(&'a str),
}

/// What is needed to read a time that lacks its zone or its year.
#[derive(Clone)]
pub struct Calendar {
    pub zone: TimeZone,
    /// No line of the log was written much later than this.
    pub latest: Time,
}

impl Stamp<'_> {
    pub fn read(self, calendar: &Calendar) -> Option<Time> {
        match self {
            Self::Missing => None,
            Self::Epoch(text) => read_epoch(text),
            Self::Iso(text) => calendar.read_iso(text),
            Self::Parts { date, time, offset } => calendar.read_iso(&format!("{date}T{time}{offset}")),
            Self::Local { text, format } => calendar.local(DateTime::strptime(format, text).ok()?),
            Self::Syslog(text) => calendar.read_without_year(text),
        }
    }
}

impl Calendar {
    fn local(&self, time: DateTime) -> Option<Time> {
        self.zone.to_timestamp(time).ok().map(Time::from)
    }

    fn read_iso(&self, text: &str) -> Option<Time> {
        text.parse::<jiff::Timestamp>().ok().map(Time::from).or_else(|| self.local(text.parse().ok()?))
    }

    /// Takes the latest year that does not put the time in the future. The writer may be in a zone ahead of ours.
    fn read_without_year(&self, text: &str) -> Option<Time> {
        let limit = self.latest + DAY;
        let last_year = self.zone.to_datetime(limit.timestamp()).year();
        let mut fields = jiff::fmt::strtime::parse("%b %e %H:%M:%S%.f", text).ok()?;
        // The last 29 February may be four years back.
        (last_year - 4..=last_year).rev().find_map(|year| {
            fields.set_year(Some(year)).ok()?;
            self.local(fields.to_datetime().ok()?).filter(|time| *time <= limit)
        })
    }
}

fn read_epoch(text: &str) -> Option<Time> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (seconds, finer) = whole.split_at_checked(whole.len().min(EPOCH_SECONDS_DIGITS))?;
    let fraction = finer.chars().chain(fraction.chars()).chain(std::iter::repeat('0')).take(MICROS_DIGITS);
    let mut micros = i64::from(seconds.parse::<u32>().ok()?);
    for digit in fraction {
        micros = micros * 10 + i64::from(digit.to_digit(10)?);
    }
    Some(Time::from_micros(micros))
}
