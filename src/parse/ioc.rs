//! Parses one row of an indicator feed.

use std::borrow::Cow;
use std::io::Read;

use anyhow::Result;

use super::envelope::{RowVisitor, visit_rows};
use super::{Envelope, Row, RowError, RowStats, context};
use crate::model::{Family, Listing, Observable, RowStatus};

/// One value from a feed, and what the feed says about that value.
pub struct Ioc {
    /// A rejected row has a value too, if the value is recognisable.
    pub value: Option<Observable>,
    pub status: RowStatus,
    /// Why the row was rejected.
    pub error: Option<RowError>,
}

impl Ioc {
    /// Parses `text` as the type that `type_label` names. Without a label, the type is detected from `text`.
    pub fn new(type_label: Option<&str>, text: &str, confidence: Option<&str>, mut listing: Listing) -> Self {
        let value = match parse_value(type_label, text) {
            Ok(value) => value,
            Err(error) => return Self::rejected(Observable::detect(text), error),
        };
        let confidence = confidence.unwrap_or_default().trim();
        listing.confidence = confidence.parse().ok();
        let status =
            if is_false_positive(confidence) { RowStatus::FalsePositive } else { RowStatus::Listed(listing) };
        Self { value: Some(value), status, error: None }
    }

    fn rejected(value: Option<Observable>, error: RowError) -> Self {
        Self { value, status: RowStatus::Unreadable, error: Some(error) }
    }
}

fn parse_value(type_label: Option<&str>, text: &str) -> Result<Observable, RowError> {
    let Some(label) = type_label else {
        return Observable::detect(text).ok_or(RowError::Invalid("not an indicator"));
    };
    let family = Family::from_label(label).ok_or(RowError::UnknownType)?;
    Observable::parse(family, text).map_err(RowError::Invalid)
}

pub(super) fn is_false_positive(confidence: &str) -> bool {
    const PREFIX: &str = "false";
    confidence.get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
}

/// Receives the values of a feed.
pub trait IocVisitor {
    /// Whether an earlier poll has read this very row, so that it need not be parsed.
    fn is_known(&mut self, raw_row: &[u8]) -> bool;

    /// `raw_row` is given if the row has no other value, and would be read the same at any later time.
    fn visit(&mut self, ioc: Ioc, raw_row: Option<&[u8]>) -> Result<()>;
}

/// Collects every value.
impl IocVisitor for Vec<Ioc> {
    fn is_known(&mut self, _: &[u8]) -> bool {
        false
    }

    fn visit(&mut self, ioc: Ioc, _: Option<&[u8]>) -> Result<()> {
        self.push(ioc);
        Ok(())
    }
}

/// Visits each row of one of the API's indicator feeds.
pub fn read_iocs(reply: impl Read, visitor: &mut dyn IocVisitor) -> Result<Envelope> {
    visit_rows(reply, &["iocs"], &mut ApiRows(visitor))
}

struct ApiRows<'a>(&'a mut dyn IocVisitor);

impl RowVisitor for ApiRows<'_> {
    fn is_known(&mut self, json: &str) -> bool {
        self.0.is_known(json.as_bytes())
    }

    fn visit(&mut self, row: Row<'_>, json: &str, stats: &mut RowStats) -> Result<()> {
        let ioc = ioc(row);
        stats.count(ioc.error, || json.into());
        self.0.visit(ioc, Some(json.as_bytes()))
    }
}

/// Parses a row of the API's indicator feeds.
pub fn ioc(mut row: Row<'_>) -> Ioc {
    let text = row.text("value").unwrap_or_default();
    let details = RowDetails::read(row);
    Ioc::new(details.type_label.as_deref(), &text, details.confidence.as_deref(), details.listing)
}

/// Everything in a row but its value.
pub(super) struct RowDetails<'a> {
    pub type_label: Option<Cow<'a, str>>,
    pub confidence: Option<Cow<'a, str>>,
    pub listing: Listing,
}

impl<'a> RowDetails<'a> {
    pub fn read(mut row: Row<'a>) -> Self {
        let type_label = row.text("type");
        let confidence = row.text("confidence");
        let articles =
            row.fields().find(|(name, _)| *name == "sources").map(|(_, json)| context::articles(json));
        let mut listing = Listing {
            confidence: None,
            reason: row.string("reason"),
            first_seen: row.time("first_seen"),
            last_seen: row.time("last_seen"),
            tags: row.names("tags", tag_name),
            publishers: row.names("sources", publisher_name),
            source_count: row.number("source_count"),
            extra: row.into_extra(),
        };
        context::note_report(&mut listing, articles.unwrap_or_default());
        let context_tags = context::tags(&listing.extra);
        if !context_tags.is_empty() {
            listing = listing.join(Listing { tags: Some(context_tags), ..Listing::default() });
        }
        Self { type_label, confidence, listing }
    }
}

fn tag_name(mut tag: Row<'_>) -> Option<String> {
    let value = tag.string("value")?;
    match tag.text("type") {
        Some(kind) => Some(format!("{kind}:{value}")),
        None => Some(value),
    }
}

fn publisher_name(mut publisher: Row<'_>) -> Option<String> {
    publisher.string("source").or_else(|| publisher.string("name"))
}
