//! Summarises a record in one line for the operator.

use super::flat::{Field, FlatEvent};
use crate::model::Entry;
use crate::sys::text::printable;

const MAX_VALUE_CHARS: usize = 120;
/// The summary gives the name and value of each of these fields that the record has.
const SUMMARY_FIELDS: [Field; 14] = [
    Field::Confidence,
    Field::Protected,
    Field::Excluded,
    Field::Score,
    Field::Vendors,
    Field::Products,
    Field::Customer,
    Field::Host,
    Field::Website,
    Field::Group,
    Field::Country,
    Field::Sector,
    Field::Status,
    Field::Tlp,
];

/// Returns the most important facts about a record, such as `known exploited (KEV); score 9.8`.
pub fn facts(entry: &Entry) -> String {
    let flat = FlatEvent::from_entry(entry);
    let mut facts = Vec::new();
    if flat.get(Field::Kev) == Some("true") {
        facts.push("known exploited (KEV)".to_owned());
    }
    facts.extend(flat.get(Field::KevDue).map(|date| format!("due {date}")));
    if flat.get(Field::Ransomware) == Some("true") {
        facts.push("used by ransomware".to_owned());
    }
    if flat.get(Field::Exploit) == Some("true") {
        facts.push("public exploit".to_owned());
    }
    for field in SUMMARY_FIELDS {
        if let Some(value) = flat.get(field) {
            let name: &str = field.into();
            facts.push(format!("{name} {}", printable(value, MAX_VALUE_CHARS)));
        }
    }
    facts.join("; ")
}
