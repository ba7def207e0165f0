//! What all sources of whole indicator lists share: fetch it, compare it with the store, judge what is gone.

use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::Run;
use super::run::bad_reply;
use crate::api;
use crate::fetch::{Body, Reply, Validators};
use crate::model::{
    Cause, Confidence, DAY, Gap, GapReason, HOUR, IndicatorType, Observable, Range, RowStatus, Time,
};
use crate::parse::{self, Envelope, Ioc, RowError};
use crate::schedule::Account;
use crate::store::{Absence, Departure, Guard, SnapshotBuilder};
use crate::sys::blocking;

/// What a source's settings ask for. Rows that fall outside an edited scope are `unconfigured`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    /// All if empty.
    pub types: Vec<IndicatorType>,
    pub min_confidence: Option<Confidence>,
    pub window_hours: Option<u32>,
    /// Whatever else selects rows, in a way that we cannot test.
    pub selector: String,
}

impl Scope {
    pub fn admits(&self, kind: IndicatorType, confidence: Option<Confidence>) -> bool {
        (self.types.is_empty() || self.types.contains(&kind)) && confidence >= self.min_confidence
    }

    pub fn window(&self) -> Option<Duration> {
        self.window_hours.map(|hours| HOUR * hours)
    }
}

/// The last good snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cursor {
    pub time: Time,
    scope: Scope,
    validators: Validators,
    /// Of its bytes.
    digest: String,
    #[serde(default)]
    size: u64,
    rows_digest: Option<String>,
    /// The window that the server really applied.
    window_hours: Option<u32>,
    /// Whether the same feed would change nothing.
    settled: bool,
}

impl Cursor {
    async fn is_repeated_by(&self, reply: &mut Reply) -> bool {
        if reply.is_unchanged() || self.digest == reply.body.digest {
            return true;
        }
        if self.size != reply.body.size || self.rows_digest.is_none() {
            return false;
        }
        // A new order or a new `generated_at` keeps the size, and shows in a fraction of the time that reading rows takes.
        let (body, rows_digest) = (std::mem::take(&mut reply.body), self.rows_digest.clone());
        let skim =
            |body: &Body| parse::read_rows(body.reader().ok()?, &["iocs"], |_| Ok(None)).ok()?.digest();
        let repeated;
        (repeated, reply.body) = blocking(move || (skim(&body) == rows_digest, body)).await;
        repeated
    }
}

pub struct Feed {
    pub scope: Scope,
    pub retain: Duration,
    pub hold: Option<Duration>,
    pub max_added: Option<u64>,
}

/// Reads a body, passing each row to the visitor, which says what is wrong with it.
pub type Parser = Box<
    dyn FnOnce(&Body, &mut dyn FnMut(Ioc) -> anyhow::Result<Option<RowError>>) -> anyhow::Result<Envelope>
        + Send,
>;

impl Feed {
    /// The validators that make a request conditional, if an unchanged feed would leave nothing to do.
    pub fn validators(&self, cursor: Option<&Cursor>) -> Validators {
        self.settled(cursor).map(|cursor| cursor.validators.clone()).unwrap_or_default()
    }

    fn settled<'a>(&self, cursor: Option<&'a Cursor>) -> Option<&'a Cursor> {
        cursor.filter(|cursor| cursor.settled && cursor.scope == self.scope)
    }

    /// `keyed` says whether the key's own window limits this feed.
    pub async fn apply(
        &self,
        run: &mut Run,
        cursor: Option<Cursor>,
        mut reply: Reply,
        origin: &str,
        keyed: bool,
        parse: Parser,
    ) -> api::Result<()> {
        let validators = reply.validators();
        let clamp = |hours: Option<u32>, account: &Account| match account.lookback().filter(|_| keyed) {
            Some(lookback) => hours.map(|hours| hours.min((lookback.as_secs() / 3600) as u32)),
            None => hours,
        };
        if let Some(cursor) = self.settled(cursor.as_ref())
            && cursor.is_repeated_by(&mut reply).await
        {
            let (account, now) = run.account().await?;
            note_outage(run, Some(cursor), clamp(cursor.window_hours, &account), now);
            let name = run.name.clone();
            run.rejected = run.store.read(move |store| store.source_status(&name)).await?.rejected;
            let mut cursor = Cursor { time: now, ..cursor.clone() };
            if !reply.is_unchanged() {
                (cursor.validators, cursor.digest) = (validators, reply.body.digest);
            }
            return Ok(run.commit(|_, _| Ok(cursor)).await?);
        }

        let (digest, size) = (reply.body.digest.clone(), reply.body.size);
        let (snapshot, mut envelope, newest) =
            self.sort(run, reply.body, parse).await.with_context(|| bad_reply(origin))?;
        run.note(&mut envelope, newest).await?;
        let (account, now) = run.account().await?;
        let window_hours =
            clamp(self.scope.window_hours.map(|asked| asked.min(envelope.hours.unwrap_or(asked))), &account);
        note_outage(run, cursor.as_ref(), window_hours, now);

        // A reply cannot excuse its own emptiness by claiming a shorter window than the last.
        let trusted_hours = window_hours.max(
            cursor
                .as_ref()
                .filter(|cursor| cursor.scope == self.scope)
                .and_then(|cursor| cursor.window_hours),
        );
        let [window, trusted_window] =
            [window_hours, trusted_hours].map(|hours| hours.map(|hours| HOUR * hours));
        let hold = self.hold.unwrap_or(HOUR * 6);
        // The first snapshot is no flood, however large.
        let max_added = self.max_added.filter(|_| cursor.is_some());
        let guard =
            Guard { now, hold, hold_if_empty: trusted_window.unwrap_or(DAY * 7), polls: 3, max_added };
        let judge = Judge {
            scope: self.scope.clone(),
            earlier: cursor.map(|cursor| cursor.scope),
            trusted_window,
            window,
            retain: self.retain,
            now,
        };
        let committed = run.commit(move |tx, source| {
            let merged = tx.merge(source, snapshot, &guard, &|absence| judge.departure(&absence))?;
            let settled = merged.settled && !envelope.expires;
            let window_hours = if tx.hold(source)?.is_some() { trusted_hours } else { window_hours };
            Ok(Cursor {
                time: now,
                scope: judge.scope,
                validators,
                digest,
                size,
                rows_digest: envelope.digest(),
                window_hours,
                settled,
            })
        });
        Ok(committed.await?)
    }

    /// Reads and sorts the rows that lie in scope, and finds the newest one's date.
    pub async fn sort(
        &self,
        run: &Run,
        body: Body,
        parse: Parser,
    ) -> anyhow::Result<(crate::store::Snapshot, Envelope, Option<Time>)> {
        let (scope, mut builder) = (self.scope.clone(), SnapshotBuilder::new(run.store.folder()));
        blocking(move || {
            let mut newest = None;
            let envelope = parse(&body, &mut |Ioc { value, verdict, flaw }| {
                let Some(value) = value else { return Ok(flaw) };
                if let RowStatus::Listed(listing) = &verdict {
                    // A row without a grade keeps the one that it had, so it cannot be ruled out here.
                    let graded = scope.admits(value.kind, listing.confidence);
                    if !graded
                        && listing.confidence.is_none()
                        && scope.admits(value.kind, Some(Confidence::High))
                    {
                        builder.push(&value, &RowStatus::Unreadable)?;
                    }
                    if !graded {
                        return Ok(flaw);
                    }
                    newest = newest.max(listing.last_seen);
                }
                builder.push(&value, &verdict)?;
                Ok(flaw)
            })?;
            Ok((builder.finish()?, envelope, newest))
        })
        .await
    }
}

/// Rows that came and went between two polls were never seen.
fn note_outage(run: &mut Run, cursor: Option<&Cursor>, window_hours: Option<u32>, now: Time) {
    if let Some((cursor, hours)) = cursor.zip(window_hours) {
        let range = Range::new(cursor.time, now - HOUR * hours);
        if !range.is_empty() {
            run.gap(Gap { range, reason: GapReason::Outage, rows: None });
        }
    }
}

struct Judge {
    scope: Scope,
    earlier: Option<Scope>,
    trusted_window: Option<Duration>,
    window: Option<Duration>,
    retain: Duration,
    now: Time,
}

impl Judge {
    fn departure(&self, absence: &Absence<'_>) -> Departure {
        // A zero date is a placeholder, not an age.
        let age = absence
            .listing
            .last_seen
            .filter(|last_seen| *last_seen > Time::EPOCH)
            .map(|last_seen| self.now.since(last_seen));
        if self.was_narrowed_out(absence, age) {
            return Departure::Dropped(Cause::Unconfigured);
        }
        let Some((age, window)) = age.zip(self.window) else { return Departure::Dropped(Cause::Expired) };
        // The server's cache and its rounding blur the window's edge.
        let margin = DAY.min(window / 4);
        if age + HOUR.min(margin) >= self.trusted_window.unwrap_or(window) {
            if !self.retain.is_zero() && age < window + self.retain {
                Departure::Retained
            } else {
                Departure::AgedOut
            }
        } else if age + margin < window {
            Departure::Dropped(Cause::Retracted)
        } else {
            Departure::Dropped(Cause::Expired)
        }
    }

    fn was_narrowed_out(&self, absence: &Absence<'_>, age: Option<Duration>) -> bool {
        let kind = Observable::from_key(absence.key).map(|value| value.kind);
        if kind.is_some_and(|kind| !self.scope.admits(kind, absence.listing.confidence)) {
            return true;
        }
        let Some(earlier) = &self.earlier else { return false };
        let windows = self.scope.window().zip(earlier.window()).filter(|(now, before)| now < before);
        earlier.selector != self.scope.selector
            || windows.is_some_and(|(now, before)| age.is_none_or(|age| (now..before).contains(&age)))
    }
}
