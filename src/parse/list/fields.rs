//! Reads a row's date, confidence or flag in the usual spellings.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;

use crate::model::{Confidence, Time};

/// The thresholds of the Low/Medium/High scale in the STIX 2.1 specification.
const MIN_HIGH_CONFIDENCE: f64 = 70.0;
const MIN_MEDIUM_CONFIDENCE: f64 = 30.0;

/// Each may be followed by a time of day.
const DATE_FORMATS: [&str; 9] = [
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
];
/// A date in one of these is read only if the other gives no other date.
const AMBIGUOUS_DATE_FORMATS: [[&str; 2]; 2] = [["%m/%d/%Y", "%d/%m/%Y"], ["%m-%d-%Y", "%d-%m-%Y"]];
const TIME_FORMATS: [&str; 5] = ["", " %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p"];
/// A year before this one was written with two digits.
const FIRST_YEAR: i16 = 1970;

/// Whether the text only says that there is no value.
pub fn is_placeholder(text: &str) -> bool {
    ["", "-", "none", "null", "n/a", "na", "never"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// A spreadsheet may write 1 as `1.0`.
pub fn flag(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().trim_end_matches(".0").trim_end_matches(",0") {
        "1" | "true" | "yes" | "y" | "t" => Some(true),
        "0" | "false" | "no" | "n" | "f" => Some(false),
        _ => None,
    }
}

/// Whether a row's action or status says that its value is not to be blocked.
pub fn is_acquittal(text: &str) -> bool {
    const BEGINNINGS: [&str; 12] = [
        "allow",
        "whitelist",
        "permit",
        "benign",
        "harmless",
        "false",
        "inactive",
        "disabled",
        "revoked",
        "deleted",
        "removed",
        "expired",
    ];
    BEGINNINGS.iter().any(|word| text.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word)))
}

/// Reads a grade, a score from 0 to 100, or a fraction such as `0.9`.
pub fn confidence(text: &str) -> Option<Confidence> {
    if let Ok(grade) = text.parse() {
        return Some(grade);
    }
    let score = match text.to_lowercase().replace([' ', '_', '-'], "").as_str() {
        "veryhigh" | "critical" | "certain" | "confirmed" | "h" => return Some(Confidence::High),
        "med" | "moderate" | "m" => return Some(Confidence::Medium),
        "verylow" | "l" => return Some(Confidence::Low),
        _ => text.trim_end_matches('%').trim().replace(',', ".").parse::<f64>().ok()?,
    };
    let is_fraction = score <= 1.0 && text.contains(['.', ',']) && !text.ends_with('%');
    let score = if is_fraction { score * 100.0 } else { score };
    (0.0..=100.0).contains(&score).then(|| grade(score))
}

pub fn grade(score: f64) -> Confidence {
    if score >= MIN_HIGH_CONFIDENCE {
        Confidence::High
    } else if score >= MIN_MEDIUM_CONFIDENCE {
        Confidence::Medium
    } else {
        Confidence::Low
    }
}

/// A time without a zone is UTC. `03/04/2026` gives `None`, because it may be in March or in April.
pub fn time(text: &str) -> Option<Time> {
    let whole_part = text.split('.').next().unwrap_or_default();
    if text.parse::<f64>().is_ok() {
        match (whole_part.len(), whole_part.parse::<i64>()) {
            (9 | 10, Ok(seconds)) => return Some(Time::from_seconds(seconds)),
            (13, Ok(millis)) => return Some(Time::from_micros(millis * 1000)),
            _ => {}
        }
    }
    let local = text.trim_end_matches("UTC").trim_end_matches("GMT").trim_end();
    let iso_with_spaced_offset = || local.replace(" +", "+").replace(" -", "-").parse().ok();
    local
        .parse()
        .ok()
        .or_else(iso_with_spaced_offset)
        .or_else(|| Time::from_http_date(text))
        .or_else(|| DATE_FORMATS.iter().find_map(|format| in_format(local, format)))
        .or_else(|| {
            AMBIGUOUS_DATE_FORMATS.iter().find_map(|formats| {
                match formats.map(|format| in_format(local, format)) {
                    [Some(first), Some(second)] => (first == second).then_some(first),
                    [first, second] => first.or(second),
                }
            })
        })
}

fn in_format(text: &str, date_format: &str) -> Option<Time> {
    let parse = |time_format: &&str| BrokenDownTime::parse([date_format, time_format].concat(), text).ok();
    let local = TIME_FORMATS.iter().find_map(parse)?.to_datetime().ok()?;
    Offset::UTC.to_timestamp(local).ok().filter(|_| local.year() >= FIRST_YEAR).map(Time::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_dates_and_guesses_none() {
        for text in [
            "2026-03-14T15:09:00Z",
            "2026-03-14 15:09:00 UTC",
            "2026-03-14 16:09:00 +0100",
            "2026-03-14 15:09",
            "2026/03/14 15:09:00",
            "14.03.2026 15:09",
            "3/14/2026 3:09 PM",
            "14/03/2026 15:09",
            "Mar 14, 2026 15:09",
            "Sat, 14 Mar 2026 15:09:00 GMT",
            "1773500940",
            "1773500940000",
        ] {
            assert_eq!(
                time(text).map(|time| time.to_string()).as_deref(),
                Some("2026-03-14T15:09:00Z"),
                "{text}"
            );
        }
        assert_eq!(time("20260314"), time("14 March 2026"));
        for text in ["03/04/2026", "3/14/26", "yesterday", "46095", "2026-13-01"] {
            assert_eq!(time(text), None, "{text}");
        }
    }

    #[test]
    fn reads_grades_scores_and_fractions() {
        use Confidence::{High, Low, Medium};
        for (text, expected) in [
            ("HIGH", Some(High)),
            ("Very High", Some(High)),
            ("0", Some(Low)),
            ("1", Some(Low)),
            ("30", Some(Medium)),
            ("70%", Some(High)),
            ("0.9", Some(High)),
            ("1.0", Some(High)),
            ("101", None),
            ("-5", None),
            ("NaN", None),
            ("B2", None),
        ] {
            assert_eq!(confidence(text), expected, "{text}");
        }
    }
}
