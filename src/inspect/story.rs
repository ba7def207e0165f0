//! An explanation in words.

use super::explain::{Explanation, Found};
use crate::model::Listing;

impl Explanation {
    /// Everything but the sinks. Details are indented.
    pub fn story(&self) -> Vec<String> {
        let protected = self.protected.iter().map(|reason| format!("protected: {reason}"));
        let unknown = self.records.is_empty().then(|| "no source has reported it".into());
        protected
            .chain(self.holds.clone())
            .chain(unknown)
            .chain(self.records.iter().flat_map(story))
            .collect()
    }
}

fn story(found: &Found) -> Vec<String> {
    let record = &found.entry.record;
    let mut lines = vec![format!("{} ({}, {})", record.title(), found.kind, found.standing)];
    lines.extend(
        found.listings.iter().map(|(source, listing)| format!("  {source} says: {}", claim(listing))),
    );
    if found.listings.is_empty() {
        lines.push(format!(
            "  from {}: {}",
            found.sources.join(", "),
            crate::format::event::facts(&found.entry)
        ));
        lines.extend(record.description().map(|text| format!("  {text}")));
    }
    lines.extend(
        found.history.iter().map(|event| format!("  {}  {}", event.time.with_seconds(), event.describe())),
    );
    lines
}

fn claim(listing: &Listing) -> String {
    let names = |label, names: &Option<Vec<String>>| {
        names.as_ref().filter(|names| !names.is_empty()).map(|names| format!("{label} {}", names.join(", ")))
    };
    let parts = [
        Some(listing.confidence.map_or("ungraded".into(), |confidence| format!("{confidence} confidence"))),
        listing.reason.as_ref().map(|reason| format!("\"{reason}\"")),
        listing.last_seen.map(|time| format!("last seen {}", time.with_seconds())),
        names("reported by", &listing.publishers),
        names("tags", &listing.tags),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
