//! Polls a list source with `protects`. Its entries replace its last ones, unless the guard holds them.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::feed::keep_findings;
use super::list::{Fetched, List, WholeFeed};
use super::run::bad_reply;
use super::{Run, Source};
use crate::api;
use crate::fetch::Validators;
use crate::model::{ChangeCounts, DAY, Observable, Time};
use crate::policy::absence::Scope;
use crate::policy::guard::ProtectionChange;
use crate::store::Snapshot;
use crate::sys::blocking;

/// Protection is kept in memory.
const MAX_ENTRIES: usize = 500_000;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Cursor {
    /// The settings that the entries in force were read with.
    scope: Option<Scope>,
    /// The settings of a poll that was held. Once it has been approved, they are those of the entries in force.
    held_scope: Option<Scope>,
    /// These are empty while a poll is held or a row will expire, so that the feed is read again.
    validators: Validators,
    peak: Option<Peak>,
}

/// The source's largest recent size. A loss is measured from it, so that several small losses add up.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Peak {
    entries: u64,
    /// When the source was last found so large.
    seen_at: Time,
}

pub async fn poll(list: &List, run: &mut Run) -> api::Result<()> {
    let url = list.read_url(&mut run.fetcher).await?;
    let mut feed = list.feed(url.as_ref())?;
    let mut cursor: Cursor = run.state().await?.unwrap_or_default();
    let name = run.name.clone();
    if run.store.read(move |store| store.source(&name).hold()).await?.is_none() {
        cursor.scope = cursor.held_scope.take().or(cursor.scope);
    }
    let is_first = cursor.scope.as_ref() != Some(&feed.scope);
    let validators = if is_first { Validators::default() } else { cursor.validators.clone() };
    let now = run.clock.now();
    let Fetched { reply, origin, .. } = list.fetch(&mut run.fetcher, url, &mut feed, validators, now).await?;
    if reply.is_unchanged() && !is_first {
        return Ok(keep_findings(run).await?);
    }

    let rules = run.guard.current();
    let validators = reply.validators();
    let read = list.read_whole(&run.fetcher, &feed, reply.body, &rules.limits, now).await;
    let WholeFeed { snapshot, mut envelope } = read.with_context(|| bad_reply(&origin))?;
    let is_local = list.input().is_some();
    let after = blocking(move || entries(snapshot, is_first && !is_local))
        .await
        .with_context(|| bad_reply(&origin))?;
    run.note(&mut envelope, None).await?;
    run.findings.why_empty = envelope.rows.why_empty();
    let validators = if envelope.rows.next_expiry.is_some() { Validators::default() } else { validators };
    feed.schedule_expiry(run, envelope.rows.next_expiry);

    let committed = run.commit_and_return(move |source| {
        let before = source.reader().protection_entries()?;
        let present = Peak { entries: before.len() as u64, seen_at: now };
        let is_recent = |peak: &Peak| peak.entries > present.entries && now.since(peak.seen_at) < DAY;
        let peak = cursor.peak.filter(|peak| is_recent(peak) && !is_first).unwrap_or(present);
        let change =
            ProtectionChange { before: &before, after: &after, peak: peak.entries, is_first, is_local };
        if let Some(reason) = change.suspicion(&rules.limits) {
            source.hold_protection(&before, &after, reason, now)?;
            let held = Cursor { held_scope: Some(feed.scope), validators: Validators::default(), ..cursor };
            return Ok((held, ChangeCounts::default()));
        }
        source.accept_protection(&before, &after)?;
        let peak = Some(peak).filter(|_| !is_first);
        let (added, removed) =
            (after.difference(&before).count() as u64, before.difference(&after).count() as u64);
        Ok((
            Cursor { scope: Some(feed.scope), held_scope: None, validators, peak },
            ChangeCounts { added, updated: 0, removed },
        ))
    });
    run.counts = committed.await?;
    Ok(())
}

/// A first poll that is empty would end the lists' wait with no protection. This blocks.
fn entries(snapshot: Snapshot, must_have_some: bool) -> anyhow::Result<BTreeSet<Observable>> {
    let mut entries = BTreeSet::new();
    snapshot.each_listed(|value, _| {
        entries.insert(value);
        ensure!(entries.len() <= MAX_ENTRIES, "it has more than 500,000 entries");
        Ok(())
    })?;
    ensure!(!(must_have_some && entries.is_empty()), "it has no entries");
    Ok(entries)
}
