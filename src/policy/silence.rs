//! Learns how long a log usually goes without a line, so that a log which has stopped can be told from a quiet one.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{DAY, HOUR, Time};

/// A week shows a log's nights and weekends.
const LEARNING_TIME: Duration = DAY.saturating_mul(7);
const LIMIT_WHILE_LEARNING: Duration = DAY.saturating_mul(3);
const LONGEST_LIMIT: Duration = DAY.saturating_mul(21);
const TIMES_THE_USUAL: u32 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Rhythm {
    pub followed_since: Option<Time>,
    pub last_understood: Option<Time>,
    longest_silence_seconds: u64,
}

impl Rhythm {
    pub fn note_line(&mut self, time: Time) {
        if let Some(last) = self.last_understood {
            // One outage must not teach that outages are usual.
            let silence = time.since(last).min(self.limit()).as_secs();
            self.longest_silence_seconds = self.longest_silence_seconds.max(silence);
        }
        self.last_understood = self.last_understood.max(Some(time));
    }

    /// Returns the longest silence that is no sign of a fault.
    pub fn limit(&self) -> Duration {
        let watched = self.last_understood.zip(self.followed_since).map(|(last, first)| last.since(first));
        let least = if watched < Some(LEARNING_TIME) { LIMIT_WHILE_LEARNING } else { HOUR };
        Duration::from_secs(self.longest_silence_seconds)
            .saturating_mul(TIMES_THE_USUAL)
            .clamp(least, LONGEST_LIMIT)
    }
}

#[cfg(test)]
#[test]
fn the_limit_follows_the_log_and_not_its_outages() {
    let start = Time::from_seconds(1_800_000_000);
    let after = |every: Duration, lines: u32| {
        let mut rhythm = Rhythm { followed_since: Some(start), ..Rhythm::default() };
        (0..lines).for_each(|line| rhythm.note_line(start + every * line));
        rhythm
    };
    assert_eq!(after(HOUR, 24).limit(), DAY * 3);
    assert_eq!(after(HOUR / 60, 20_000).limit(), HOUR);
    assert_eq!(after(DAY * 2, 10).limit(), DAY * 6);
    let mut busy = after(HOUR, 200);
    busy.note_line(start + DAY * 60);
    assert_eq!(busy.limit(), HOUR * 9);
}
