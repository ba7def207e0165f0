//! A lookup table for a SIEM.

use super::{BASIC, Format, List, Options, Output};
use crate::format::{csv_row, is_formula};

pub static FORMAT: Format = Format {
    name: "csv",
    detailed: true,
    // The guard against formulas would change the value, which would then match nothing.
    cost: |value, _| usize::from(!is_formula(&value.value)),
    render,
    ..BASIC
};

fn render(list: &List, _: &Options, output: &mut Output) {
    output.line("value,type,confidence,first_seen,last_seen,sources,tags,reason");
    for (value, entry) in &list.items {
        let Some(indicator) = entry.record.indicator() else { continue };
        let [first, last] = [indicator.first_seen, indicator.last_seen]
            .map(|time| time.map(|time| time.with_seconds()).unwrap_or_default());
        let (sources, tags) = (entry.sources.join("|"), indicator.tags.join("|"));
        let (confidence, reason) =
            (indicator.confidence.map_or("", Into::into), indicator.reason.as_deref().unwrap_or_default());
        output.line(csv_row([
            value.value.as_str(),
            value.kind.into(),
            confidence,
            &first,
            &last,
            &sources,
            &tags,
            reason,
        ]));
    }
}
