//! Reads how the entries, the changes and the hits have gone from day to day. Everything here blocks.

use anyhow::Result;
use serde::Serialize;

use super::Setup;
use crate::model::{ChangeCounts, DAY, Time};
use crate::store::Reader;
use crate::store::sightings::Database;

const DAYS: u32 = 14;

#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Day {
    pub start: Time,
    /// The sources' indicators at the end of the day. A value that several sources list counts once for each.
    pub entries: u64,
    #[serde(flatten)]
    pub changes: ChangeCounts,
    pub hits: u64,
}

/// Returns the last days, oldest first.
pub fn read_trends(setup: &Setup, store: &Reader<'_>, now: Time) -> Result<Vec<Day>> {
    let first = now.floor(DAY) - DAY * (DAYS - 1);
    let changes = store.journal().daily_changes(first)?;
    let hits =
        Database::read_if_any(&setup.state_dir, |activity| activity.daily_hits(first))?.unwrap_or_default();
    let hits = Vec::from_iter(
        hits.iter().filter(|(_, source, _)| source.is_none()).map(|(day, _, hits)| (*day, hits.all)),
    );
    let mut days = Vec::new();
    for start in (0..DAYS).map(|number| first + DAY * number) {
        days.push(Day { start, entries: 0, changes: on_day(&changes, start), hits: on_day(&hits, start) });
    }
    for source in store.sources()? {
        for day in &mut days {
            day.entries += store.source(&source.name).size_on(day.start)?;
        }
    }
    Ok(days)
}

fn on_day<T: Copy + Default>(figures: &[(Time, T)], start: Time) -> T {
    figures.iter().find(|(day, _)| *day == start).map(|(_, figure)| *figure).unwrap_or_default()
}
