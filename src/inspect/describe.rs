//! Turns an [`Explanation`] into lines of text.

use super::explain::{Explanation, Verdict};
use super::presence::{Presence, Reason};
use super::records::MatchedRecord;
use crate::model::{Direction, Listing};
use crate::store::TrialListing;

impl Explanation {
    /// Returns the verdict as a sentence.
    pub fn headline(&self) -> String {
        let value = &self.value;
        let lists = self.blocked_in.join(", ");
        let counting = self.sinks_that(|presence| presence.is_only_counted);
        let idle = self.sinks_that(|presence| presence.reason == Reason::NotInForce);
        let headline = match self.verdict {
            Verdict::Blocked => format!("Blocked: {value} is blocked by {lists}."),
            Verdict::PartlyBlocked => format!("Partly blocked: some of {value} is blocked by {lists}."),
            Verdict::NotBlocked if !counting.is_empty() => {
                format!("Not blocked: {value} is only counted by {counting}.")
            }
            Verdict::NotBlocked if !idle.is_empty() => {
                format!("Not blocked: {value} is in {idle}, but not in force.")
            }
            Verdict::NotBlocked => format!("Not blocked: no list has {value}."),
            Verdict::Unknown if self.sinks.values().any(|presence| presence.unconfirmed.is_some()) => {
                format!("Unknown: {value} may or may not be blocked.")
            }
            Verdict::Unknown => format!("Unknown: a list that might have {value} cannot be read."),
            Verdict::Report => {
                return self.key.clone().unwrap_or_else(|| format!("These records name {value}."));
            }
            Verdict::Unreadable => {
                return format!(
                    "Unreadable: `{value}` is not an address, range, name, URL, hash or CVE id, and no victim, actor or malware has that name."
                );
            }
        };
        [vec![headline], self.caveats()].concat().join(" ")
    }

    /// Returns a sentence for each reason why a device may act otherwise than the verdict says.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        let streams = self.sinks_that(|presence| presence.is_active_downstream);
        if self.verdict == Verdict::NotBlocked && !streams.is_empty() {
            caveats.push(format!("But it was sent as active to {streams}, whose receivers may block it."));
        }
        if self.verdict == Verdict::NotBlocked {
            caveats.extend(self.stale_outputs.iter().map(|output| stale_output_warning(output)));
        }
        for (name, Presence { direction, limits, .. }) in
            self.sinks.iter().filter(|(name, _)| self.blocked_in.contains(name))
        {
            if *direction != Direction::Both || !limits.is_empty() {
                let which = match direction {
                    Direction::Both if limits.starts_with(',') => "all".into(),
                    Direction::Both => "only".into(),
                    direction => format!("only {direction}"),
                };
                caveats.push(format!("But {name} stops {which} connections{limits}."));
            }
        }
        for (name, presence) in &self.sinks {
            let inside = presence.inside.iter().filter(|_| self.verdict != Verdict::Blocked);
            caveats.extend(inside.map(|entries| format!("But {name} has {entries}.")));
            let has = if presence.present { "has" } else { "does not have" };
            caveats.extend(
                presence
                    .unconfirmed
                    .iter()
                    .map(|why| format!("The list {name} {has} it, but its device may differ: {why}.")),
            );
        }
        caveats
    }

    fn sinks_that(&self, test: fn(&Presence) -> bool) -> String {
        Vec::from_iter(
            self.sinks.iter().filter(|(_, presence)| test(presence)).map(|(name, _)| name.as_str()),
        )
        .join(", ")
    }

    /// Describes everything but the verdict and the sinks. The details of each record are indented.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.location != Default::default() {
            lines.push(format!("located in {}", self.location));
        }
        lines.extend(
            self.chosen_by.iter().map(|source| format!("{source} has chosen its country or its network")),
        );
        if let Some(reason) = &self.protected {
            lines.push(format!("protected: {reason}"));
        }
        lines.extend_from_slice(&self.holds);
        for allowance in &self.allowances {
            let until =
                allowance.until.map_or("it is removed".into(), crate::model::Time::to_rfc3339_seconds);
            let scope = allowance.sink.as_ref().map(|sink| format!(" in {sink}")).unwrap_or_default();
            lines.push(format!("{} is allowed by hand{scope} until {until}", allowance.key));
        }
        for block in &self.blocks {
            let scope = block.sink.as_ref().map(|sink| format!(" in {sink}")).unwrap_or_default();
            let until =
                block.until.map(|until| format!(" until {}", until.to_rfc3339_seconds())).unwrap_or_default();
            let reason = block.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
            let since = block.created.to_rfc3339_seconds();
            lines.push(format!("{} is blocked by hand{scope} since {since}{until}{reason}", block.key));
        }
        for TrialListing { key, source, since, listing } in &self.trials {
            let since = since.to_rfc3339_seconds();
            lines.push(format!("{source} lists {key} since {since}, but is on trial and blocks nothing"));
            lines.push(format!("  {source} says: {}", describe_listing(listing)));
        }
        if self.records.is_empty()
            && self.holds.is_empty()
            && self.trials.is_empty()
            && self.related.is_empty()
            && self.verdict != Verdict::Unreadable
        {
            lines.push("no source has reported it".into());
        }
        lines.extend(self.records.iter().chain(&self.related).flat_map(describe_record));
        lines.extend(
            self.more_related
                .map(|more| format!("and {more} more; `iocsync export --filter` gives them all")),
        );
        lines
    }
}

pub fn stale_output_warning(output: &str) -> String {
    format!("But nothing updates {output} any more, so that may still block it.")
}

fn describe_record(matched: &MatchedRecord) -> Vec<String> {
    let record = &matched.entry.record;
    let since =
        matched.since.map(|since| format!(" since {}", since.to_rfc3339_seconds())).unwrap_or_default();
    let mut lines = vec![format!("{} ({}, {}){since}", record.title(), matched.kind, matched.standing)];
    if let Some(indicator) = record.indicator().filter(|indicator| !indicator.excluded.is_empty()) {
        lines.push(format!("  without its protected parts: {}", indicator.excluded.join(", ")));
    }
    for (source, listing) in matched.listings.iter() {
        lines.push(format!("  {source} says: {}", matched.describe_listing(source, listing)));
    }
    if matched.listings.is_empty() {
        let facts = crate::format::event::facts(&matched.entry);
        lines.push(format!("  from {}: {facts}", matched.sources.join(", ")));
        if let Some(description) = record.description() {
            lines.push(format!("  {description}"));
        }
    }
    for event in &matched.history {
        lines.push(format!("  {}  {}", event.time.to_rfc3339_seconds(), event.in_words()));
    }
    lines
}

impl MatchedRecord {
    /// Describes one source's listing, and says if that source's feed is not known to have it still.
    pub fn describe_listing(&self, source: &str, listing: &Listing) -> String {
        let mut text = describe_listing(listing);
        if let Some(left) = self.retained.get(source) {
            text += &format!("; it left the feed by {}, and `retain` keeps it", left.to_rfc3339_seconds());
        }
        if let Some(last) = self.unconfirmed.get(source) {
            text +=
                &format!("; as of {}, since when the source's polls have failed", last.to_rfc3339_seconds());
        }
        text
    }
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
    if let Some(sources) = listing.extra.get(Listing::HUB_SOURCES).and_then(|names| names.as_str()) {
        parts.push(format!("which has it from {sources}"));
    }
    if let Some(tags) = listing.tags.as_ref().filter(|names| !names.is_empty()) {
        parts.push(format!("tags {}", tags.join(", ")));
    }
    parts.join("; ")
}
