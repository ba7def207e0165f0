//! Lays out the bar charts of the overview, which have a bar for each day.

use super::show::number;
use crate::inspect::Day;

/// These sizes are in the units of the SVG's `viewBox`.
const HEIGHT: f64 = 100.0;
const DAY_WIDTH: usize = 10;
/// A figure above zero is drawn at least this high, so that it can be seen.
const MIN_HEIGHT: f64 = 1.5;

/// One coloured part of each bar.
struct Series {
    /// The name is both the CSS class and the label.
    name: &'static str,
    read: fn(&Day) -> u64,
}

pub struct Chart {
    pub title: &'static str,
    /// Today's figure.
    pub today: String,
    pub highest: String,
    pub width: usize,
    pub legend: Vec<&'static str>,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub class: &'static str,
    pub left: usize,
    pub top: f64,
    pub height: f64,
    pub tooltip: String,
}

pub fn charts(days: &[Day]) -> [Chart; 3] {
    let changes = [
        Series { name: "added", read: |day| day.changes.added },
        Series { name: "updated", read: |day| day.changes.updated },
        Series { name: "removed", read: |day| day.changes.removed },
    ];
    [
        Chart::new("Entries in the sources", &[Series { name: "entries", read: |day| day.entries }], days),
        Chart::new("Changes today", &changes, days),
        Chart::new("Hits in the logs today", &[Series { name: "hits", read: |day| day.hits }], days),
    ]
}

impl Chart {
    fn new(title: &'static str, all_series: &[Series], days: &[Day]) -> Self {
        let total = |day: &Day| all_series.iter().map(|series| (series.read)(day)).sum::<u64>();
        let highest = days.iter().map(total).max().unwrap_or(0);
        let mut bars = Vec::new();
        for (index, day) in days.iter().enumerate() {
            let mut top = HEIGHT;
            for Series { name, read } in all_series.iter().filter(|series| (series.read)(day) > 0) {
                let height = (read(day) as f64 * HEIGHT / highest as f64).max(MIN_HEIGHT);
                top -= height;
                // The first ten characters of a timestamp are its date.
                let tooltip = format!("{:.10}: {} {name}", day.start.to_rfc3339_seconds(), number(read(day)));
                bars.push(Bar { class: name, left: index * DAY_WIDTH + 1, top, height, tooltip });
            }
        }
        Self {
            title,
            today: number(days.last().map_or(0, total)),
            highest: number(highest),
            width: days.len() * DAY_WIDTH,
            legend: all_series.iter().map(|series| series.name).collect(),
            bars,
        }
    }
}
