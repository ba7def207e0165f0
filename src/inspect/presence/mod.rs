//! Works out whether a sink has a value, and why.

mod list;
mod stream;

use anyhow::Result;
use serde::Serialize;

use self::list::presence_in_list;
pub use self::list::{ListSearches, search_list};
use self::stream::presence_in_stream;
use super::explain::Explanation;
use super::{Question, Setup};
use crate::model::{Direction, Entry, Filter, Time};
use crate::protect::Protection;
use crate::sink::{self, Output};
use crate::store::Reader;

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Presence {
    pub present: bool,
    #[serde(rename = "because")]
    pub reason: Reason,
    /// The reason in words, for the operator.
    pub detail: String,
    /// How many packets have matched the elements that bear on the value, in an `nftables` sink.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packets: Option<u64>,
    /// The URLs on the value and the names beneath it that a list blocks, in words, if it does not block the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inside: Option<String>,
    /// Whether this tells of entries inside the value, in a list that has marked ones.
    #[serde(skip)]
    pub may_be_marked: bool,
    /// This is false for a range that is listed without some of its addresses.
    #[serde(skip)]
    pub is_whole: bool,
    /// The sink is a stream sink, and was told that the value is active.
    #[serde(skip)]
    pub is_active_downstream: bool,
    /// Why a list's device may not have what its file has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unconfirmed: Option<String>,
    /// The connections that a firewall stops.
    #[serde(skip)]
    pub direction: Direction,
    /// The interfaces, ports and machines to which a firewall is limited, in words.
    #[serde(skip)]
    pub limits: String,
    #[serde(skip)]
    pub is_only_counted: bool,
}

/// Why a sink has a value or lacks it. Only `Listed` and `Delivered` mean that the sink has the value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Listed,
    Delivered,
    /// No record matches the value.
    Unknown,
    Removed,
    /// The value is known only from a backfill.
    Historical,
    Protection,
    Filter,
    /// The list is full, and the value ranks too low.
    Cap,
    /// The list cannot express the value.
    Format,
    /// The sink has not caught up yet.
    Pending,
    Refused,
    /// The list has the value, and the kernel does not.
    NotInForce,
    /// The value is a range, and the list has only some of its addresses.
    Partly,
    /// The text, or the list's file, could not be read.
    Unreadable,
}

impl Presence {
    fn new(reason: Reason, detail: impl Into<String>) -> Self {
        let present = matches!(reason, Reason::Listed | Reason::Delivered);
        let detail = detail.into();
        Self {
            present,
            reason,
            detail,
            packets: None,
            inside: None,
            may_be_marked: false,
            is_whole: present,
            is_active_downstream: false,
            unconfirmed: None,
            direction: Direction::Both,
            limits: String::new(),
            is_only_counted: false,
        }
    }

    /// Describes a stream sink that has an earlier state of the record.
    fn outdated(is_active: bool, why: &str) -> Self {
        let has = if is_active { "still has it as active" } else { "has an earlier state of it" };
        Self { is_active_downstream: is_active, ..Self::new(Reason::Delivered, format!("{has}: {why}")) }
    }

    /// Describes a value that has no record of its own, and none around it.
    fn unknown(explanation: &Explanation) -> Self {
        let detail = match explanation.records.first() {
            Some(inner) => {
                format!(
                    "no source lists it, but sources list values inside it, such as {}",
                    inner.entry.record.title()
                )
            }
            None if !explanation.trials.is_empty() => "only a source on trial lists it".into(),
            None if explanation.holds.is_empty() => "no source has reported it".into(),
            None => "its addition is held".into(),
        };
        Self::new(Reason::Unknown, detail)
    }
}

/// A sink, with what is needed to look into it.
pub struct SinkLookup<'a> {
    pub setup: &'a Setup,
    pub store: &'a Reader<'a>,
    pub protection: &'a Protection,
    pub searches: &'a ListSearches,
    pub name: &'a str,
    pub sink: &'a sink::Settings,
    pub now: Time,
}

/// `question` is `None` when the operator asked about a report, such as a CVE.
pub fn presence_in_sink(
    explanation: &Explanation,
    question: Option<&Question>,
    place: &SinkLookup<'_>,
) -> Result<Presence> {
    match (&place.sink.output, question) {
        (_, None) if explanation.key.is_none() => {
            Ok(Presence::new(Reason::Unreadable, "the text cannot be read"))
        }
        (Output::Collection(_), _) if place.store.fetches().of_list(place.name)?.is_empty() => {
            Ok(Presence { is_active_downstream: false, ..presence_in_stream(explanation, place)? })
        }
        (Output::Stream(_) | Output::Collection(_), _) => presence_in_stream(explanation, place),
        (Output::List(_), None) => Ok(Presence::new(Reason::Format, "a list holds only indicators")),
        (Output::List(list), Some(question)) => presence_in_list(explanation, question, list, place),
    }
}

fn failed_conditions(filter: &Filter, entry: &Entry) -> String {
    match filter.failed_conditions(entry) {
        conditions if conditions.is_empty() => String::new(),
        conditions => format!(": it fails {}", conditions.join(" and ")),
    }
}
