//! Rates how much attention an event deserves. Formats map the level to their own severity scales.

use serde::Deserialize;

use crate::model::{Action, Confidence, Event, HealthState, Record, Severity};

/// A threat with a score of 70 or more is [`Level::Medium`].
const MEDIUM_THREAT_SCORE_IN_TENS: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// The event is a removal, is about an inactive indicator, or needs no action.
    Info,
    Low,
    Medium,
    High,
    Critical,
}

impl Level {
    pub fn of(event: &Event) -> Self {
        if event.action == Action::Removed {
            return Self::Info;
        }
        match event.record() {
            Record::Indicator(indicator) if !indicator.active => Self::Info,
            Record::Indicator(indicator) => match indicator.confidence {
                Some(Confidence::High) => Self::High,
                Some(Confidence::Medium) => Self::Medium,
                Some(Confidence::Low) | None => Self::Low,
            },
            Record::Vulnerability(cve) if cve.is_kev() => Self::Critical,
            Record::Vulnerability(cve) => match cve.severity() {
                Some(Severity::Critical) => Self::Critical,
                Some(Severity::High) => Self::High,
                Some(Severity::Medium) => Self::Medium,
                Some(Severity::Low) | None => Self::Low,
            },
            Record::Victim(_) | Record::Alert(_) | Record::Exposure(_) => Self::Medium,
            Record::Sighting(sighting) if sighting.trial => Self::Low,
            Record::Sighting(sighting) if sighting.blocked == Some(true) => Self::Medium,
            Record::Sighting(_) => Self::High,
            Record::Health(health) if health.state == HealthState::Began => Self::High,
            Record::Health(_) | Record::Audit(_) => Self::Info,
            Record::Threat(threat) => match threat.score_in_tens() {
                Some(MEDIUM_THREAT_SCORE_IN_TENS..) => Self::Medium,
                _ => Self::Low,
            },
        }
    }

    /// Returns the level on the scale from 1 to 10 that CEF and LEEF use.
    pub(super) fn out_of_ten(self) -> u8 {
        match self {
            Self::Info => 1,
            Self::Low => 3,
            Self::Medium => 5,
            Self::High => 8,
            Self::Critical => 10,
        }
    }
}
