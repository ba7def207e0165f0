//! Holds the result of a backfill, and describes it for the operator.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::sink::DeliveryOutcome;
use crate::sys::text::count;

#[derive(Default, Serialize)]
pub struct Summary {
    pub complete: bool,
    pub sources: BTreeMap<String, SourceSummary>,
    pub sinks: BTreeMap<String, DeliveryOutcome>,
}

#[derive(Default, Serialize)]
pub struct SourceSummary {
    pub complete: bool,
    pub added: u64,
    pub estimated_credits: u32,
    /// What the estimate rests on.
    #[serde(skip)]
    pub basis: String,
    /// The parts of the range that cannot be fetched, each with the reason.
    pub out_of_reach: Vec<String>,
    /// The reason why the source stopped before the end of the range.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
}

impl Summary {
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, source) in &self.sources {
            let state = match &source.stopped {
                Some(reason) => format!("stopped: {reason}"),
                None => "complete".into(),
            };
            lines.push(format!("source {name}: {}, {state}", count(source.added, "new record")));
            for limit in &source.out_of_reach {
                lines.push(format!("  out of reach: {limit}"));
            }
        }
        for (name, delivery) in &self.sinks {
            if let Some(error) = &delivery.error {
                lines.push(format!("sink {name}: failed: {error}"));
            }
        }
        if !self.complete {
            lines.push("Run the same command again to go on; finished pages are not paid for twice.".into());
        }
        lines
    }
}
