//! The ways in which logs write a time.

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::{Offset, TimeZone};

use super::starts_like;
use crate::model::{DAY, Time};

/// Seconds since 1970 have this many digits. A longer number counts fractions of a second.
const EPOCH_SECONDS_DIGITS: usize = 10;
const MICROS_DIGITS: usize = 6;
const MAX_TIME_BYTES: usize = 64;
const WITHOUT_YEAR: &str = "%b %e %H:%M:%S%.f";
/// These are formats of `strptime`. With AM or PM, the month comes first.
const FORMATS: [&str; 14] = [
    "%d/%b/%Y:%H:%M:%S%.f",
    "%b %e %Y %H:%M:%S%.f",
    "%Y/%m/%d %H:%M:%S%.f",
    "%Y:%m:%d-%H:%M:%S",
    "%Y%m%d%H%M%S",
    "%d.%m.%Y %H:%M:%S%.f",
    "%d-%b-%Y %H:%M:%S%.f",
    "%d%b%Y %H:%M:%S",
    "%m/%d/%Y-%H:%M:%S%.f",
    "%m/%d/%Y %I:%M:%S%.f %p",
    "%m/%d/%Y, %I:%M:%S%.f %p",
    "%d/%m/%Y %I:%M:%S%.f %p",
    "%a %b %e %H:%M:%S%.f %Y",
    "%b %e %H:%M:%S%.f %Y",
];
const AMBIGUOUS_FORMATS: [&str; 2] = ["%d/%m/%Y %H:%M:%S%.f", "%m/%d/%Y %H:%M:%S%.f"];

/// The usual abbreviations that stand for one offset, in hours. Others, such as `IST` and `CST`, have several meanings.
#[rustfmt::skip]
const ZONES: [(&str, i8); 22] = [
    ("WET", 0), ("WEST", 1), ("CET", 1), ("CEST", 2), ("EET", 2), ("EEST", 3), ("MSK", 3), ("SGT", 8), ("HKT", 8), ("JST", 9), ("KST", 9),
    ("AEST", 10), ("AEDT", 11), ("NZST", 12), ("NZDT", 13), ("EDT", -4), ("EST", -5), ("CDT", -5), ("MDT", -6), ("MST", -7), ("PDT", -7),
    ("PST", -8),
];

/// A time as a log writes it. It is read only when it is needed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stamp<'a> {
    #[default]
    Missing,
    /// A time in any of the usual formats, or seconds or a fraction of them since 1970.
    Text(&'a str),
    /// The same in pieces, of which any may be empty. `zone` counts unless the time has its own.
    Parts { date: &'a str, time: &'a str, zone: &'a str },
    /// A local time, in a format of `strptime`.
    Local { text: &'a str, format: &'static str },
}

/// What is needed to read a time that lacks its zone or its year.
#[derive(Clone)]
pub struct Calendar {
    pub zone: TimeZone,
    /// No line of the log was written much later than this.
    pub latest: Time,
}

impl Stamp<'_> {
    /// Hashes the time as it is written.
    pub fn digest(self, seed: u64) -> u64 {
        let (Self::Text(text) | Self::Parts { time: text, .. } | Self::Local { text, .. }) = self else {
            return seed;
        };
        xxhash_rust::xxh3::xxh3_64_with_seed(text.as_bytes(), seed)
    }

    pub fn read(self, calendar: &Calendar) -> Option<Time> {
        match self {
            Self::Missing => None,
            Self::Text(text) => calendar.read(text, ""),
            Self::Parts { date: "", time, zone } => calendar.read(time, zone),
            Self::Parts { date, time, zone } => calendar.read(format!("{date} {time}").trim_end(), zone),
            Self::Local { text, format } => to_time(DateTime::strptime(format, text).ok()?, &calendar.zone),
        }
    }
}

impl Calendar {
    fn read(&self, text: &str, zone: &str) -> Option<Time> {
        // PowerShell writes JSON's times like `/Date(1798320000000)/`.
        let text = text.trim_start_matches("/Date(").trim_end_matches(")/").trim_matches(['[', ']']);
        if text.len() > MAX_TIME_BYTES {
            return None;
        }
        if let Some(time) = read_epoch(text).or_else(|| text.parse::<jiff::Timestamp>().ok().map(Time::from))
        {
            return Some(time);
        }
        let own_zone = text.rsplit_once(' ').filter(|(_, last)| {
            last.starts_with(|c: char| c == '+' || c == '-' || c.is_ascii_uppercase())
                && !matches!(*last, "AM" | "PM")
        });
        let (text, zone) = own_zone.unwrap_or((text, zone));
        let zone = &read_zone(zone).unwrap_or_else(|| self.zone.clone());
        if starts_like(text, "9999-99-99T99:99") || starts_like(text, "9999-99-99 99:99") {
            return to_time(text.parse().ok()?, zone);
        }
        let read = |format: &&str| to_time(DateTime::strptime(format, text).ok()?, zone);
        self.read_without_year(text, zone).or_else(|| FORMATS.iter().find_map(read)).or_else(|| {
            // No time is better than one that may be months off.
            let mut readings =
                AMBIGUOUS_FORMATS.iter().filter_map(read).filter(|time| *time <= self.latest + DAY);
            readings.next().filter(|first| readings.all(|other| other == *first))
        })
    }

    /// Takes the latest year that does not put the time in the future. The writer may be in a zone ahead of ours.
    fn read_without_year(&self, text: &str, zone: &TimeZone) -> Option<Time> {
        let mut fields = strtime::parse(WITHOUT_YEAR, text).ok()?;
        let limit = self.latest + DAY;
        let last_year = zone.to_datetime(limit.timestamp()).year();
        // The last 29 February may be four years back.
        (last_year - 4..=last_year).rev().find_map(|year| {
            fields.set_year(Some(year)).ok()?;
            to_time(fields.to_datetime().ok()?, zone).filter(|time| *time <= limit)
        })
    }
}

fn to_time(time: DateTime, zone: &TimeZone) -> Option<Time> {
    zone.to_timestamp(time).ok().map(Time::from)
}

/// Reads `UTC`, an abbreviation, or an offset such as `+0200`, `-05:00` or `GMT+1`.
fn read_zone(text: &str) -> Option<TimeZone> {
    if let Some((_, hours)) = ZONES.iter().find(|(name, _)| *name == text) {
        return Offset::from_hours(*hours).ok().map(TimeZone::fixed);
    }
    let offset = text.trim_start_matches("UTC").trim_start_matches("GMT");
    if text == "Z" || offset.is_empty() && !text.is_empty() {
        return Some(TimeZone::UTC);
    }
    let digits = offset.strip_prefix(['+', '-'])?.replace(':', "");
    let number = i32::from(digits.parse::<u16>().ok()?);
    let minutes = if digits.len() > 2 { number / 100 * 60 + number % 100 } else { number * 60 };
    Offset::from_seconds(minutes * if offset.starts_with('-') { -60 } else { 60 }).ok().map(TimeZone::fixed)
}

fn read_epoch(text: &str) -> Option<Time> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !matches!(whole.len(), 9 | 10 | 13 | 16 | 19) {
        return None;
    }
    let (seconds, finer) = whole.split_at_checked(whole.len().min(EPOCH_SECONDS_DIGITS))?;
    let fraction = finer.chars().chain(fraction.chars()).chain(std::iter::repeat('0')).take(MICROS_DIGITS);
    let mut micros = i64::from(seconds.parse::<u32>().ok()?);
    for digit in fraction {
        micros = micros * 10 + i64::from(digit.to_digit(10)?);
    }
    Some(Time::from_micros(micros))
}
