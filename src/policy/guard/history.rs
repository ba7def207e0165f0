//! The recent sizes of a source, of what it gives one output, or of a protection file. A loss is measured from the
//! day's peak, so that several small losses add up.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{DAY, HOUR, Time};

const MONTH: Duration = DAY.saturating_mul(30);
/// A size within a tenth of an earlier one counts as a return to it.
const RETURN_PERCENT: u64 = 90;

/// A largest size of the last day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peak {
    time: Time,
    pub size: u64,
    /// The smallest size in the month up to the peak. Later sizes do not count, or a slow fall would excuse itself.
    pub low_before: u64,
}

impl Peak {
    /// Whether a fall to `size` only goes back to how things were before they grew.
    pub fn is_return(self, size: u64) -> bool {
        size * 100 >= self.low_before * RETURN_PERCENT
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Low {
    time: Time,
    size: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SizeHistory {
    /// Each is smaller and later than the one before it, and there is at most one an hour.
    peaks: Vec<Peak>,
    /// Each is larger and later than the one before it, and there is at most one a day.
    lows: Vec<Low>,
}

impl SizeHistory {
    pub fn is_empty(&self) -> bool {
        self.lows.is_empty()
    }

    /// Returns the largest size of the last day.
    pub fn peak(&self) -> Peak {
        self.peaks.first().copied().unwrap_or_default()
    }

    pub fn record(&mut self, size: u64, now: Time) {
        // A time in the future is what a clock that was set back leaves behind.
        let is_within = |time: Time, period| (now - period..now + period).contains(&time);

        self.lows.retain(|low| is_within(low.time, MONTH) && low.size < size);
        if self.lows.last().is_none_or(|low| low.time.floor(DAY) != now.floor(DAY)) {
            self.lows.push(Low { time: now, size });
        }
        let low_before = self.lows.first().map_or(size, |low| low.size);

        self.peaks.retain(|peak| is_within(peak.time, DAY) && peak.size > size);
        if self.peaks.last().is_none_or(|peak| peak.time.floor(HOUR) != now.floor(HOUR)) {
            self.peaks.push(Peak { time: now, size, low_before });
        }
    }

    /// Takes rows that aged out off the peaks, since their loss is expected.
    pub fn discount(&mut self, aged_out: u64) {
        for peak in &mut self.peaks {
            peak.size = peak.size.saturating_sub(aged_out);
        }
    }

    /// Makes the next size that is recorded the baseline.
    pub fn forget_peaks(&mut self) {
        self.peaks.clear();
    }
}
