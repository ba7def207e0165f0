//! Renders a list as a CSV lookup table for a SIEM.

use super::{DEFAULTS, Format, Identity, List, Output, Renderer, RuleVisitor, read, with_keys};
use crate::format::{csv_row, is_formula};
use crate::model::Time;

const COLUMNS: [&str; 11] = [
    "value",
    "type",
    "confidence",
    "first_seen",
    "last_seen",
    "sources",
    "tags",
    "reason",
    "report_title",
    "report_url",
    "tlp",
];
/// A table has only this many columns without `context`.
const PLAIN_COLUMNS: usize = 8;

pub static FORMAT: Format = Format {
    name: "csv",
    detailed: true,
    is_lookup: true,
    keys: &["context"],
    // `csv_row` puts an apostrophe before a value that looks like a formula, so that value would match nothing.
    entry_count: |value| usize::from(!is_formula(&value.value)),
    renderer: with_keys::<Keys>,
    #[cfg(test)]
    describe: crate::settings::schema::Table::of::<Keys>,
    read: read_line,
    ..DEFAULTS
};

#[derive(Debug, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Keys {
    /// Gives `csv` the columns `report_title`, `report_url` and `tlp`.
    #[cfg_attr(test, schemars(extend("default" = true)))]
    context: Option<bool>,
}

impl Renderer for Keys {
    fn render(&self, list: &List, _: &Identity, output: &mut Output) {
        let width = if self.context.unwrap_or(true) { COLUMNS.len() } else { PLAIN_COLUMNS };
        output.line(COLUMNS[..width].join(","));
        for (value, entry) in &list.items {
            let Some(indicator) = entry.record.indicator() else { continue };
            let protected = indicator.protected.as_ref().map(|_| "protected");
            let tags = Vec::from_iter(indicator.tags.iter().map(String::as_str).chain(protected));
            let cells: [&str; COLUMNS.len()] = [
                value.value.as_str(),
                value.kind.into(),
                indicator.confidence.map_or("", Into::into),
                &indicator.first_seen.map(Time::to_rfc3339_seconds).unwrap_or_default(),
                &indicator.last_seen.map(Time::to_rfc3339_seconds).unwrap_or_default(),
                &entry.sources.join("|"),
                &tags.join("|"),
                indicator.reason.as_deref().unwrap_or_default(),
                indicator.report_title.as_deref().unwrap_or_default(),
                indicator.report_url.as_deref().unwrap_or_default(),
                &indicator.tlp.map(|tlp| tlp.to_string()).unwrap_or_default(),
            ];
            output.line(csv_row(cells.into_iter().take(width)));
        }
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    if !line.starts_with("value,") {
        read::value(&read::first_cell(line), visit);
    }
}
