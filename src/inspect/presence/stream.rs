//! Works out from the journal and a sink's position what its receiver has.

use anyhow::Result;

use super::{Presence, Reason, SinkLookup, failed_conditions};
use crate::inspect::explain::Explanation;
use crate::inspect::records::{MatchedRecord, Relation};
use crate::model::{Action, Entry, Filter, Record, Standing};
use crate::sink::Output;

pub fn presence_in_stream(explanation: &Explanation, place: &SinkLookup<'_>) -> Result<Presence> {
    let sink = place.store.sink(place.name);
    let stored = sink.get()?;
    let filter = stored.as_ref().map_or(&place.sink.filter, |stored| stored.filter());
    let position = stored.as_ref().and_then(|stored| stored.position);
    let cause = if sink.control()?.pause.is_some() { "; the sink is paused" } else { "" };
    let queued =
        explanation.key.as_ref().zip(position).map(|(key, position)| sink.first_queued(key, position));
    // An earlier event of the record that is also undelivered says what the sink has.
    let own = explanation.records.iter().find(|matched| explanation.key.as_ref() == Some(&matched.key));
    let next = own.and_then(|own| own.history.iter().find(|event| Some(event.seq) > position));
    let queued = queued.transpose()?.flatten();
    if let Some(queued) = queued.filter(|queued| next.is_none_or(|next| queued.seq <= next.seq)) {
        let why = format!("its last event is not delivered yet{cause}");
        return Ok(match queued.action {
            Action::Added => Presence::new(Reason::Pending, why),
            _ => Presence::outdated(queued.was_active(), &why),
        });
    }
    // Nothing is sent to a collection. Its clients ask.
    let delivered =
        if matches!(place.sink.output, Output::Collection(_)) { "offered to clients" } else { "delivered" };
    let mut closest = None;
    for matched in explanation.records.iter().filter(|matched| matched.relation != Relation::Inside) {
        let is_own_record = explanation.key.as_ref() == Some(&matched.key);
        let suffix =
            if is_own_record { String::new() } else { format!(" (as {})", matched.entry.record.title()) };
        let last_seq = matched.history.last().map(|event| event.seq);
        let refusal = last_seq.map(|seq| sink.refusal_reason(seq)).transpose()?.flatten();
        // A protected URL does not protect its host.
        let is_host_of_url = !is_own_record && explanation.value.contains("://");
        let is_protected = if is_host_of_url {
            matched.entry.record.indicator().is_some_and(|indicator| indicator.protected.is_some())
        } else {
            explanation.protected.is_some()
        };
        let has_nothing = sink.awaits_first_load(&matched.key)?;
        let is_behind = position.is_none() || position < last_seq || refusal.is_some();
        if is_behind
            && !has_nothing
            && let Some(sent) = last_delivered(matched, position, refusal.is_some(), filter)
        {
            let why = refusal
                .map_or(format!("is not delivered yet{cause}"), |reason| format!("was refused: {reason}"));
            return Ok(Presence::outdated(
                sent.is_active_indicator(),
                &format!("its last event{suffix} {why}"),
            ));
        }
        let mut presence = if !filter.admits(&matched.entry) {
            let conditions = failed_conditions(filter, &matched.entry);
            Presence::new(Reason::Filter, format!("outside this sink's filter{suffix}{conditions}"))
        } else if let Some(reason) = refusal {
            Presence::new(Reason::Refused, format!("its last event was refused: {reason}"))
        } else if is_behind || has_nothing && matched.standing != Standing::Removed {
            Presence::new(Reason::Pending, format!("its last event is not delivered yet{suffix}{cause}"))
        } else if matched.standing == Standing::Removed {
            Presence::new(Reason::Removed, format!("its removal was {delivered}{suffix}"))
        } else if is_protected {
            Presence::new(
                Reason::Delivered,
                format!("{delivered} as protected, so not to be blocked{suffix}"),
            )
        } else {
            Presence::new(Reason::Delivered, format!("{delivered}{suffix}"))
        };
        if presence.present {
            presence.is_active_downstream = matched.entry.is_active_indicator() && !is_protected;
            return Ok(presence);
        }
        closest.get_or_insert(presence);
    }
    Ok(closest.unwrap_or_else(|| Presence::unknown(explanation)))
}

/// Returns the record as a sink that is behind still has it, if it has it.
fn last_delivered(
    matched: &MatchedRecord,
    position: Option<u64>,
    was_last_refused: bool,
    filter: &Filter,
) -> Option<Entry> {
    let history = &matched.history[..matched.history.len() - usize::from(was_last_refused)];
    let entry = match history.iter().rfind(|event| Some(event.seq) <= position) {
        Some(event) => Some(event.entry.clone()).filter(|_| event.action != Action::Removed),
        // The event that it last got has been pruned, so the next one tells that there was one.
        None => matched.history.first().filter(|next| next.action != Action::Added).map(|next| {
            let mut entry = next.entry.clone();
            if let Record::Indicator(indicator) = &mut entry.record {
                indicator.active = next.was_active();
            }
            entry
        }),
    };
    entry.filter(|entry| filter.admits(entry))
}
