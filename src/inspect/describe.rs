//! Turns an [`Explanation`] into lines of text.

use super::explain::{Explanation, MatchedRecord};
use crate::model::Listing;

impl Explanation {
    /// Describes everything but the sinks. The details of each record are indented.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(reason) = &self.protected {
            lines.push(format!("protected: {reason}"));
        }
        lines.extend_from_slice(&self.holds);
        if self.records.is_empty() {
            lines.push("no source has reported it".into());
        }
        lines.extend(self.records.iter().flat_map(describe_record));
        lines
    }
}

fn describe_record(matched: &MatchedRecord) -> Vec<String> {
    let record = &matched.entry.record;
    let mut lines = vec![format!("{} ({}, {})", record.title(), matched.kind, matched.standing)];
    for (source, listing) in matched.listings.iter() {
        lines.push(format!("  {source} says: {}", describe_listing(listing)));
    }
    if matched.listings.is_empty() {
        let facts = crate::format::event::facts(&matched.entry);
        lines.push(format!("  from {}: {facts}", matched.sources.join(", ")));
        if let Some(description) = record.description() {
            lines.push(format!("  {description}"));
        }
    }
    for event in &matched.history {
        lines.push(format!("  {}  {}", event.time.to_rfc3339_seconds(), event.describe()));
    }
    lines
}

fn describe_listing(listing: &Listing) -> String {
    let mut parts = vec![match listing.confidence {
        Some(confidence) => format!("{confidence} confidence"),
        None => "ungraded".into(),
    }];
    if let Some(reason) = &listing.reason {
        parts.push(format!("\"{reason}\""));
    }
    if let Some(time) = listing.last_seen {
        parts.push(format!("last seen {}", time.to_rfc3339_seconds()));
    }
    if let Some(publishers) = listing.publishers.as_ref().filter(|names| !names.is_empty()) {
        parts.push(format!("reported by {}", publishers.join(", ")));
    }
    if let Some(tags) = listing.tags.as_ref().filter(|names| !names.is_empty()) {
        parts.push(format!("tags {}", tags.join(", ")));
    }
    parts.join("; ")
}
