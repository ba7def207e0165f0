//! Adds and removes allowances. It reads the lists' files before and after, so that it can say what it really unblocked.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::lists::{describe_replaced, describe_scope, describe_until, for_how_long, search_lists};
use super::{Done, Operations};
use crate::config::Config;
use crate::daemon::control::Request;
use crate::format::list::Rule;
use crate::inspect::{ConfigSummary, Status, stale_output_warning};
use crate::model::{Allowance, Audit, IndicatorType, Observable, Operation, Period, Subject};
use crate::policy::enforced::{Enforced, Search};
use crate::settings::UsageError;
use crate::store::Store;
use crate::sys::blocking;

/// A listed name that is within this many edits of the value may be what the operator meant.
const MAX_TYPO_EDITS: usize = 2;

/// What an allowance did to the lists.
#[derive(Default, Serialize)]
pub struct Effect {
    /// For each list, what it no longer blocks.
    unblocked: BTreeMap<String, String>,
    /// For each list that still blocks the value, why it does and what to do.
    still_blocked: BTreeMap<String, String>,
    /// A listed value that is spelt almost like this one.
    near_match: Option<String>,
}

impl Operations {
    /// Unblocks the value everywhere, or only in the list `sink`.
    pub async fn allow(
        &self,
        value: &Observable,
        sink: Option<String>,
        period: Option<Period>,
    ) -> Result<Done<Effect>> {
        let Self { config, store, clock, by } = self;
        if let Some(name) = &sink {
            let is_list = Config::find_by_name(&config.sinks, "sink", name)?.type_name.is_list();
            ensure!(
                is_list,
                UsageError(format!(
                    "`{name}` is not a list; omit --sink to allow the value in every sink, or keep it out with `not` in that sink's filter"
                ))
            );
        }
        let scope = describe_scope(sink.as_deref());
        let is_meant = |name: &String| sink.as_ref().is_none_or(|sink| sink == name);
        let before = search_lists(config, store, value).await?;
        let now = clock.now();
        let allowance = Allowance {
            key: value.key(),
            reason: by.reason.clone(),
            created: now,
            until: period.map(|period| now + period.0),
            sink: sink.clone(),
        };
        let entry = Audit::new(Operation::Allow, &value.value, by.clone(), now)
            .with_detail(describe_until(allowance.until) + &scope);
        let added = store.write(move |tx| {
            let replaced = tx.allowance_writer().add(&allowance)?;
            tx.audit(entry)?;
            Ok(replaced)
        });
        let replaced = added.await?;

        let mut answer = self.execute("allow", Request::Deliver).await?;
        let status = Status::read(&config.setup(), store, clock.now()).await?;
        let mut effect = Effect::default();
        for (name, after) in
            search_lists(config, store, value).await?.into_iter().filter(|(name, _)| is_meant(name))
        {
            let is_unpublished = status.sinks.get(&name).is_none_or(|sink| sink.list.is_none())
                && status.approvable(&Subject::Sink(name.clone())).next().is_none();
            match after {
                Ok(after) if blocked_part(&after).is_some() => {
                    effect.still_blocked.insert(name, why_still_blocked(&after, value, is_unpublished));
                }
                Ok(_) => {
                    let before = before.get(&name).and_then(|search| search.as_ref().ok());
                    let Some(part) = before.and_then(blocked_part) else { continue };
                    if answer.sinks.get(&name).is_some_and(|outcome| outcome.error.is_some()) {
                        effect
                            .still_blocked
                            .insert(name, "the list no longer has it, but could not be applied".into());
                    } else {
                        effect.unblocked.insert(name, part);
                    }
                }
                Err(error) => tracing::warn!(sink = name, "{error:#}"),
            }
        }
        if effect.unblocked.is_empty()
            && effect.still_blocked.is_empty()
            && sink.is_none()
            && replaced.is_none()
            && !is_known(store, value).await?
        {
            effect.near_match = near_match(config, value).await;
        }

        answer.notes.push(format!("{value} is allowed{scope}{}", for_how_long(period)));
        answer.notes.extend(
            replaced.iter().map(|old| describe_replaced("allowance", old.until, old.reason.as_deref())),
        );
        answer.notes.extend(effect.describe(sink.as_deref(), replaced.is_some()));
        let has_it = |(name, search): (&String, &Result<_>)| {
            (!is_meant(name) && blocked_part(search.as_ref().ok()?).is_some()).then(|| name.clone())
        };
        let others = Vec::from_iter(before.iter().filter_map(has_it));
        answer.notes.extend((!others.is_empty()).then(|| format!("It is still in {}.", others.join(", "))));
        let cannot_override = config.sinks.lists().filter(|(name, list)| {
            is_meant(name)
                && value.kind == IndicatorType::Domain
                && list.selection.types.contains(&value.kind)
                && !list.format.follows_aliases
                && !list.format.detailed
        });
        let cannot_override = Vec::from_iter(cannot_override.map(|(name, _)| name.as_str()));
        if !cannot_override.is_empty() && effect.unblocked.is_empty() && replaced.is_none() {
            let lists = cannot_override.join(", ");
            answer.notes.push(format!(
                "If {value} is an alias of a listed name, {lists} cannot make an exception for it; \
                 allow that name too."
            ));
        }
        let setup = config.setup();
        let stale_outputs = store.read(move |store| ConfigSummary::stale_outputs(store, &setup, now)).await?;
        answer.notes.extend(stale_outputs.iter().map(|output| stale_output_warning(output)));
        let paused_streams = status
            .sinks
            .iter()
            .filter(|(name, sink)| is_meant(name) && sink.pause.is_some() && !sink.is_list);
        answer.notes.extend(
            paused_streams
                .map(|(name, _)| format!("{name} is paused, and will get this change when you resume it")),
        );
        Ok(Done { has_full_effect: effect.still_blocked.is_empty(), answer, effect })
    }

    pub async fn remove_allowance(&self, value: Observable, sink: Option<String>) -> Result<Done> {
        let entry = Audit::new(Operation::RemoveAllowance, &value.value, self.by.clone(), self.clock.now())
            .with_detail(sink.clone());
        let scope = describe_scope(sink.as_deref());
        let note = format!("{value} is no longer allowed{scope}");
        let removed = self.store.write(move |tx| {
            ensure!(
                tx.allowance_writer().remove(&value.key(), sink.as_deref())?,
                "{value} is not allowed by hand{scope}; see `iocsync allow --list`"
            );
            tx.audit(entry)
        });
        removed.await?;
        let mut answer = self.execute("allow", Request::Deliver).await?;
        answer.notes.push(note);
        Ok(Done::new(answer))
    }
}

impl Effect {
    fn describe(&self, sink: Option<&str>, was_allowed: bool) -> Vec<String> {
        let mut lines = Vec::new();
        if self.unblocked.is_empty() && !was_allowed {
            let cause = match sink {
                _ if !self.still_blocked.is_empty() => String::new(),
                Some(sink) => format!(": {sink} was not blocking it"),
                None => ": no list was blocking it".into(),
            };
            lines.push(format!("This unblocked nothing{cause}."));
        }
        lines.extend(self.unblocked.iter().map(|(list, part)| format!("unblocked in {list}: {part}")));
        lines.extend(self.still_blocked.iter().map(|(list, why)| format!("still blocked in {list}: {why}")));
        lines.extend(self.near_match.iter().map(|listed| format!("Did you mean {listed}? That is blocked.")));
        lines
    }
}

/// Describes what a list blocks of the value and of what lies in it, if it blocks anything.
fn blocked_part(search: &Search) -> Option<String> {
    let mut parts = Vec::new();
    match search.result() {
        Enforced::Itself => parts.push(search.value().to_string()),
        Enforced::Under(entry) | Enforced::Host(entry) => {
            parts.push(format!("{} (under {entry})", search.value()))
        }
        _ => {}
    }
    parts.extend_from_slice(&search.examples);
    let not_shown = search.inside - search.examples.len() as u64;
    if not_shown > 0 {
        parts.push(format!("and {not_shown} more"));
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn why_still_blocked(search: &Search, value: &Observable, is_unpublished: bool) -> String {
    let host = value.inner_host().filter(|_| value.kind == IndicatorType::Url);
    match (search.result(), host) {
        _ if is_unpublished => {
            "its file was written before the current database was created, and is still in force; edit or delete it".into()
        }
        (Enforced::Under(entry) | Enforced::Host(entry), Some(host)) => {
            format!(
                "{entry} is listed, which blocks the URL's whole host; to unblock that, run `iocsync allow {host}`"
            )
        }
        _ => "its file could not be changed; `iocsync status` says why".into(),
    }
}

/// Whether a source has named the value, or anything around it. It is then no typo.
async fn is_known(store: &Store, value: &Observable) -> Result<bool> {
    let covering = value.covering();
    store.read(move |store| Ok(!store.indicators().live_among(covering.into_iter())?.is_empty())).await
}

/// Returns the listed value that is spelt most like `value`, if any is close.
async fn near_match(config: &Arc<Config>, value: &Observable) -> Option<String> {
    let config = config.clone();
    // Addresses are dense, so two edits would nearly always find one.
    let is_address = value.network().is_some();
    let max_edits = if is_address { 1 } else { MAX_TYPO_EDITS };
    let value = value.clone();
    blocking(move || {
        let mut best: Option<(usize, String)> = None;
        let mut consider = |listed: &str| {
            let has_an_end_alike = listed.bytes().take(3).eq(value.value.bytes().take(3))
                || listed.bytes().rev().take(3).eq(value.value.bytes().rev().take(3));
            if listed.len().abs_diff(value.value.len()) > max_edits || !has_an_end_alike {
                return;
            }
            let edits = strsim::osa_distance(listed, &value.value);
            if edits <= max_edits && best.as_ref().is_none_or(|(fewest, _)| edits < *fewest) {
                best = Some((edits, listed.into()));
            }
        };
        for (_, list) in config.sinks.lists().filter(|(_, list)| list.selection.types.contains(&value.kind)) {
            // A file that cannot be read has been reported already.
            let _ = list.each_published_rule(&config.state_dir, list.format, &mut |rule| match rule {
                Rule::Network(_) if is_address => consider(&rule.to_string()),
                Rule::Exact(listed) | Rule::Subtree(listed) => consider(listed),
                _ => {}
            });
        }
        best.map(|(_, listed)| listed)
    })
    .await
}
