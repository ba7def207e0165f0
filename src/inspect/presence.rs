//! Works out whether a sink has a value, and why.

use anyhow::Result;
use serde::Serialize;

use super::explain::{Explanation, MatchedRecord};
use crate::format::list::Subdomains;
use crate::model::{IndicatorType, Observable, Standing};
use crate::policy::{Decision, Policy};
use crate::protect::{self, Protection};
use crate::sink;
use crate::sink::blocklist::Published;
use crate::store::Reader;

#[derive(Debug, Serialize)]
pub struct Presence {
    pub present: bool,
    #[serde(rename = "because")]
    pub reason: Reason,
    /// The reason in words, for the operator.
    pub detail: String,
}

/// Why a sink has a value or lacks it. Only `Listed` and `Delivered` mean that the sink has the value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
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
}

impl Presence {
    fn new(reason: Reason, detail: impl Into<String>) -> Self {
        let present = matches!(reason, Reason::Listed | Reason::Delivered);
        Self { present, reason, detail: detail.into() }
    }

    fn unknown() -> Self {
        Self::new(Reason::Unknown, "no source has reported it")
    }
}

/// `value` is `None` when the operator asked about a report, such as a CVE.
pub fn presence_in_sink(
    explanation: &Explanation,
    value: Option<&Observable>,
    store: &Reader<'_>,
    protection: &Protection,
    name: &str,
    sink: &sink::Settings,
) -> Result<Presence> {
    let Some(list) = sink.plugin.as_list() else {
        return presence_in_stream(explanation, store, name, sink);
    };
    let Some(value) = value else {
        return Ok(Presence::new(Reason::Format, "a list holds only indicators"));
    };
    let list_protection = protect::load_files(&list.protect)?;
    let policy = list.policy(protection, &list_protection);
    presence_in_list(&explanation.records, value, store, name, &policy)
}

fn presence_in_stream(
    explanation: &Explanation,
    store: &Reader<'_>,
    name: &str,
    sink: &sink::Settings,
) -> Result<Presence> {
    let Some(matched) = explanation.records.first() else { return Ok(Presence::unknown()) };
    let is_own_record = explanation.key.as_ref() == Some(&matched.key);
    let suffix =
        if is_own_record { String::new() } else { format!(" (as {})", matched.entry.record.title()) };
    let last_seq = matched.history.last().map(|event| event.seq);
    let position = store.sink(name).get()?.and_then(|sink| sink.position);

    if !sink.filter.admits(&matched.entry) {
        return Ok(Presence::new(Reason::Filter, format!("outside this sink's filter{suffix}")));
    }
    if let Some(seq) = last_seq
        && let Some(reason) = store.sink(name).refusal_reason(seq)?
    {
        return Ok(Presence::new(Reason::Refused, format!("its last event was refused: {reason}")));
    }
    Ok(if position.is_none() || position < last_seq {
        Presence::new(Reason::Pending, format!("its last event is not delivered yet{suffix}"))
    } else if matched.standing == Standing::Removed {
        Presence::new(Reason::Removed, format!("its removal was delivered{suffix}"))
    } else {
        Presence::new(Reason::Delivered, format!("delivered{suffix}"))
    })
}

fn presence_in_list(
    records: &[MatchedRecord],
    value: &Observable,
    store: &Reader<'_>,
    name: &str,
    policy: &Policy<'_>,
) -> Result<Presence> {
    let published: Option<Published> = store.sink(name).checkpoint()?;
    let protected = policy.protections().iter().find_map(|protection| protection.reason(value));
    let mut presence = match protected {
        Some(reason) => Presence::new(Reason::Protection, format!("protected: {reason}")),
        None => best_presence(records, value, policy, published.as_ref()),
    };
    if presence.present && published.is_none() {
        presence = Presence::new(Reason::Pending, "due to be listed");
    }

    if let Some(error) = store.sink(name).get()?.and_then(|sink| sink.status.error) {
        presence.detail += &format!("; but the sink is failing, so an older list may be in force: {error}");
    } else if published.is_none() {
        presence.detail += "; but nothing is published yet, so any older list is in force";
    }
    Ok(presence)
}

/// Uses the first record that puts the value in the list. If no record does, the closest record gives the reason.
fn best_presence(
    records: &[MatchedRecord],
    value: &Observable,
    policy: &Policy<'_>,
    published: Option<&Published>,
) -> Presence {
    let cut_from = published.and_then(|published| published.counts.cut_from.as_ref());
    let mut closest = None;
    for matched in records {
        let decision = policy.judge(&matched.entry, cut_from);
        let presence = presence_through_record(matched, decision, policy, value);
        if presence.present {
            return presence;
        }
        if closest.is_none() {
            closest = Some(presence);
        }
    }
    closest.unwrap_or_else(Presence::unknown)
}

/// Says whether one record puts `value` in the list.
fn presence_through_record(
    matched: &MatchedRecord,
    decision: Decision,
    policy: &Policy<'_>,
    value: &Observable,
) -> Presence {
    let title = matched.entry.record.title();
    let is_own_record = title == value.value;
    let subject = if is_own_record { "it" } else { title };
    if matched.standing == Standing::Removed {
        return Presence::new(Reason::Removed, format!("{subject} is no longer listed by any source"));
    }
    if matched.standing == Standing::Historical {
        return Presence::new(Reason::Historical, format!("{subject} is only known from a backfill"));
    }
    match decision {
        Decision::OtherType => Presence::new(Reason::Format, "this list does not take its type"),
        Decision::Unsupported => Presence::new(
            Reason::Format,
            format!("the format `{}` cannot hold {subject}", policy.format.name),
        ),
        Decision::Filtered => Presence::new(
            Reason::Filter,
            format!("{subject} is outside this list's filter (medium confidence and up, unless set)"),
        ),
        Decision::TooFewReports => {
            Presence::new(Reason::Filter, format!("{subject} has fewer reports than `min_reports`"))
        }
        Decision::Protected(reason) => {
            Presence::new(Reason::Protection, format!("{subject} is protected: {reason}"))
        }
        Decision::Cut => Presence::new(Reason::Cap, format!("{subject} ranks below the list's cap")),
        Decision::ListedInPart(_) if is_own_record => {
            Presence::new(Reason::Listed, "listed, without its protected addresses")
        }
        Decision::Listed if is_own_record => Presence::new(Reason::Listed, "listed"),
        Decision::Listed | Decision::ListedInPart(_) => presence_under(title, policy, value),
    }
}

/// Says whether `value` is blocked because the list has `listed`, which is a wider range, a parent name or a host.
fn presence_under(listed: &str, policy: &Policy<'_>, value: &Observable) -> Presence {
    match value.kind {
        IndicatorType::Ipv4 | IndicatorType::Ipv6 => {
            Presence::new(Reason::Listed, format!("inside the listed range {listed}"))
        }
        IndicatorType::Domain if covers_subdomains(policy, listed) => {
            Presence::new(Reason::Listed, format!("beneath the listed name {listed}"))
        }
        IndicatorType::Domain => Presence::new(
            Reason::Format,
            format!("{listed} is listed, but here it does not cover subdomains"),
        ),
        _ if value.inner_host().is_some_and(|host| host.value == listed) => {
            Presence::new(Reason::Listed, format!("its host {listed} is listed"))
        }
        _ => Presence::new(Reason::Format, format!("only {listed} is listed")),
    }
}

fn covers_subdomains(policy: &Policy<'_>, name: &str) -> bool {
    match policy.subdomains {
        Subdomains::NotMatched => false,
        // This format leaves out the subdomains of a name if one of them is protected.
        Subdomains::WithExactFallback => policy.protected_below(name).next().is_none(),
        _ => true,
    }
}
