//! Parses the indicator objects of a STIX bundle.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::ioc::parse_each_value;
use super::{Ioc, Row, RowError};
use crate::model::{Listing, Time};

/// The thresholds of the Low/Medium/High scale in the STIX 2.1 specification.
const MIN_HIGH_CONFIDENCE: u8 = 70;
const MIN_MEDIUM_CONFIDENCE: u8 = 30;

/// Matches one comparison, such as `domain-name:value = 'a.example'`, and captures the quoted value.
static COMPARISON: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let subject = r"(?:(?:ipv4-addr|ipv6-addr|domain-name|url|email-addr|x-cryptocurrency-wallet):value|file:hashes\.'?(?i:MD5|SHA-?(?:1|256|512))'?)";
    Regex::new(&format!(r"{subject}\s*=\s*'((?:[^'\\]|\\.)*)'")).ok()
});

/// The result of parsing one indicator object.
pub struct Indicator {
    pub iocs: Vec<Ioc>,
    /// Whether the object's `valid_until` lies in the future.
    pub will_expire: bool,
}

/// Tells a STIX object from a plain JSON row, which may have a `created` field too.
pub fn is_object(row: &Row<'_>) -> bool {
    let has_stix_field = row.has("spec_version") || row.has("created");
    has_stix_field && (row.has("id") || !row.has("value"))
}

/// Parses an indicator object whose `pattern` has already been taken out of `row`.
pub fn parse_indicator(pattern: &str, mut row: Row<'_>, now: Time) -> Indicator {
    let valid_until = row.time("valid_until");
    let is_withdrawn = row.take("revoked") == Some(true) || valid_until.is_some_and(|until| until <= now);
    let score = row.number("confidence");
    let confidence = if is_withdrawn { Some("false_positive") } else { score.map(confidence_name) };
    let listing = Listing {
        reason: row.first_of(&["description", "name"]),
        tags: row.names("labels", |_| None),
        ..Listing::default()
    };
    let iocs = match pattern_values(pattern) {
        Some(values) => {
            parse_each_value(&values, &listing, |value, listing| Ioc::new(None, value, confidence, listing))
        }
        None => vec![Ioc::rejected(None, RowError::UnknownType)],
    };
    Indicator { iocs, will_expire: valid_until.is_some_and(|until| until > now) }
}

fn confidence_name(score: u8) -> &'static str {
    match score {
        MIN_HIGH_CONFIDENCE.. => "high",
        MIN_MEDIUM_CONFIDENCE.. => "medium",
        _ => "low",
    }
}

/// Returns the values of a pattern that consists of equalities joined by OR. Any other pattern gives `None`, because
/// blocking its values would block more than the pattern matches.
fn pattern_values(pattern: &str) -> Option<Vec<String>> {
    let comparison = COMPARISON.as_ref()?;
    let remainder = comparison.replace_all(pattern, "").replace("OR", "");
    if !remainder.chars().all(|c| "[]() ".contains(c)) {
        return None;
    }
    let values: Vec<String> = comparison.captures_iter(pattern).map(|found| unescape(&found[1])).collect();
    if values.is_empty() { None } else { Some(values) }
}

/// Removes the backslash escapes of a STIX string. NUL stands in for an escaped backslash meanwhile.
fn unescape(text: &str) -> String {
    text.replace(r"\\", "\0").replace('\\', "").replace('\0', r"\")
}
