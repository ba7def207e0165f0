//! A row of an indicator feed.

use std::borrow::Cow;

use super::{Row, RowError, context};
use crate::model::{Family, Listing, Observable, RowStatus};

pub struct Ioc {
    /// Present even for a bad row, if its value can be made out.
    pub value: Option<Observable>,
    pub verdict: RowStatus,
    pub flaw: Option<RowError>,
}

impl Ioc {
    /// `label` is the row's type, if it gives one.
    pub fn new(label: Option<&str>, text: &str, grade: Option<&str>, mut listing: Listing) -> Self {
        let parsed = match label.map(Family::from_label) {
            Some(Some(family)) => Observable::parse(family, text).map_err(RowError::Invalid),
            Some(None) => Err(RowError::UnknownType),
            None => Observable::detect(text).ok_or(RowError::Invalid("not an indicator")),
        };
        let grade = grade.unwrap_or_default().trim();
        listing.confidence = grade.parse().ok();
        let false_positive = grade.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("false"));
        match parsed {
            Ok(value) if false_positive => {
                Self { value: Some(value), verdict: RowStatus::FalsePositive, flaw: None }
            }
            Ok(value) => Self { value: Some(value), verdict: RowStatus::Listed(listing), flaw: None },
            Err(flaw) => {
                Self { value: Observable::detect(text), verdict: RowStatus::Unreadable, flaw: Some(flaw) }
            }
        }
    }
}

pub fn ioc(mut row: Row<'_>) -> Ioc {
    let text = row.text("value").unwrap_or_default();
    let (label, grade, listing) = describe(row);
    Ioc::new(label.as_deref(), &text, grade.as_deref(), listing)
}

/// All but a row's value: its type, its grade, and the rest.
pub(super) fn describe(mut row: Row<'_>) -> (Option<Cow<'_, str>>, Option<Cow<'_, str>>, Listing) {
    let (label, grade) = (row.text("type"), row.text("confidence"));
    let tag = |mut tag: Row<'_>| {
        let value = tag.string("value")?;
        Some(tag.text("type").map(|kind| format!("{kind}:{value}")).unwrap_or(value))
    };
    let listing = Listing {
        confidence: None,
        reason: row.string("reason"),
        first_seen: row.time("first_seen"),
        last_seen: row.time("last_seen"),
        tags: row.names("tags", tag),
        publishers: row
            .names("sources", |mut source| source.string("source").or_else(|| source.string("name"))),
        source_count: row.number("source_count"),
        extra: row.into_extra(),
    };
    let context = context::tags(&listing.extra);
    (
        label,
        grade,
        if context.is_empty() {
            listing
        } else {
            listing.join(Listing { tags: Some(context), ..Listing::default() })
        },
    )
}
