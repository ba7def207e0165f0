//! Parses the value of `--since`, `--until` and `--to`: a date, a time, or a length of time before now.

use crate::model::{Period, Time};

#[derive(Clone, Debug)]
pub struct TimeArg {
    /// The argument as the operator typed it.
    pub text: String,
    moment: Moment,
}

#[derive(Clone, Copy, Debug)]
enum Moment {
    At(Time),
    Ago(Period),
}

impl TimeArg {
    pub fn resolve(&self, now: Time) -> Time {
        match self.moment {
            Moment::At(time) => time,
            Moment::Ago(period) => now - period.0,
        }
    }
}

impl std::str::FromStr for TimeArg {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let moment = if let Ok(time) = text.parse() {
            Moment::At(time)
        } else if let Ok(period) = text.parse() {
            Moment::Ago(period)
        } else {
            return Err("expected a date, a time or an age: 2026-09-01, 2026-09-01T12:00:00Z or 90d");
        };
        Ok(Self { text: text.into(), moment })
    }
}
