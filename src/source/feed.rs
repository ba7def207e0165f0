//! What all sources that fetch a whole feed of indicators share: skip an unchanged feed, read the rows that are new,
//! and merge them into the store.
//!
//! A feed that the server or the file's change time shows to be unchanged is not read, unless something is held or
//! retained. Nor is a body parsed if it has the last one's bytes. Neither shortcut, nor the row index, applies to what
//! another release has read.
//!
//! A `list` source's `retain` needs the time at which a value left the feed, which the store has in `departures`.
//! `max_stale` is a merge too, of a snapshot in which each address has expired.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};

use super::Run;
use super::run::{Findings, bad_reply};
use super::snapshot::{self, ListingDefaults, Parser, ReadFeed};
use crate::api;
use crate::fetch::{Body, Reply, Validators};
use crate::model::{Gap, GapReason, HOUR, Range, Time};
use crate::parse::list::{Format, TextShape};
use crate::policy::absence::{AbsenceRules, Retention, Scope};
use crate::policy::guard::{Check, Guard, Limits};
use crate::policy::reply::is_prose;
use crate::schedule::Account;
use crate::store::{MergeRules, ReadAgain, SnapshotBuilder, SourceStatus};
use crate::sys::atomic::FileStamp;
use crate::sys::text::printable;
use crate::sys::{RELEASE, blocking, writing};

const MAX_QUOTED_CHARS: usize = 120;
/// Rows that expire within this time of each other are removed together.
const MIN_EXPIRY_DELAY: Duration = Duration::from_secs(10);

/// What is kept of the last good poll.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cursor {
    pub time: Time,
    scope: Option<Scope>,
    /// The release that read the feed. Another may read the same bytes differently.
    release: Option<String>,
    validators: Validators,
    /// A hash of the response body, used to skip an unchanged feed.
    digest: String,
    /// The window that the server really applied.
    window_hours: Option<u32>,
    /// Whether the same feed would change nothing. It would, for example, while a removal is held.
    settled: bool,
    /// Whether the feed was text with a line break at its end.
    #[serde(default)]
    ended_with_line_break: bool,
    /// When the first of the feed's rows expires. From then on the same feed must be read again.
    #[serde(default)]
    next_expiry: Option<Time>,
}

impl Cursor {
    /// Reads the source's cursor.
    pub async fn read(run: &Run) -> anyhow::Result<Option<Self>> {
        let name = run.name.clone();
        let differs_from_feed =
            run.store.read(move |store| store.source(&name).control()).await?.differs_from_feed;
        let cursor: Option<Self> = run.state().await?;
        Ok(cursor.map(|cursor| Self {
            settled: cursor.settled && !differs_from_feed && cursor.release.as_deref() == Some(RELEASE),
            ..cursor
        }))
    }
}

/// A feed that is a local file.
#[derive(Clone)]
pub struct LocalFile {
    pub path: PathBuf,
    /// How the file looked just before it was read.
    pub stamp: Option<FileStamp>,
}

/// The settings of a source that apply to its whole feed.
#[derive(Default)]
pub struct Feed {
    pub scope: Scope,
    /// Whether the key's own window limits this feed.
    pub is_limited_by_key: bool,
    pub defaults: Option<ListingDefaults>,
    pub retain: Duration,
    pub hold: Option<Duration>,
    pub max_added: Option<u64>,
    pub local_file: Option<LocalFile>,
    /// Whether its names cover their subdomains, if the config says.
    pub subdomains: Option<bool>,
}

/// A reply that may have changed.
struct Fetched<'a> {
    body: Arc<Body>,
    validators: Validators,
    /// How messages name the feed.
    origin: &'a str,
    parser: Parser,
}

impl Feed {
    /// Returns the validators that make a request conditional, if an unchanged feed would leave nothing to do.
    pub fn validators(&self, cursor: Option<&Cursor>, now: Time) -> Validators {
        self.settled(cursor, now).map(|cursor| cursor.validators.clone()).unwrap_or_default()
    }

    fn settled<'a>(&self, cursor: Option<&'a Cursor>, now: Time) -> Option<&'a Cursor> {
        let has_expired_row = |cursor: &Cursor| cursor.next_expiry.is_some_and(|expiry| expiry <= now);
        cursor.filter(|cursor| {
            cursor.settled && cursor.scope.as_ref() == Some(&self.scope) && !has_expired_row(cursor)
        })
    }

    /// Makes the source's listings match the reply. `origin` is how messages name the feed.
    pub async fn apply(
        &self,
        run: &mut Run,
        cursor: Option<Cursor>,
        reply: Reply,
        origin: &str,
        parser: Parser,
    ) -> api::Result<()> {
        // If a row has expired since the request was made, the next poll removes it.
        let now = if reply.is_unchanged() { Time::EPOCH } else { run.clock.now() };
        if let Some(cursor) = self.settled(cursor.as_ref(), now)
            && (reply.is_unchanged() || cursor.digest == reply.body.digest)
        {
            return self.note_unchanged(run, cursor.clone(), &reply).await;
        }
        if reply.is_unchanged() {
            return Err(
                anyhow::anyhow!("{origin} answered HTTP 304 to a request that was not conditional").into()
            );
        }
        let fetched = Fetched { validators: reply.validators(), body: Arc::new(reply.body), origin, parser };
        let findings_before = run.findings.clone();
        match self.merge(run, cursor.as_ref(), &fetched, Reading::NewRows).await {
            Err(api::Error::Failed(error)) if error.is::<ReadAgain>() => {
                run.findings = findings_before;
                self.merge(run, cursor.as_ref(), &fetched, Reading::EveryRow).await
            }
            merged => merged,
        }
    }

    async fn note_unchanged(&self, run: &mut Run, mut cursor: Cursor, reply: &Reply) -> api::Result<()> {
        let (account, now) = run.account().await?;
        note_outage(run, Some(&cursor), self.within_key_window(cursor.window_hours, &account), now);
        keep_findings(run).await?;
        self.schedule_expiry(run, cursor.next_expiry);
        cursor.time = now;
        if !reply.is_unchanged() {
            cursor.validators = reply.validators();
        }
        Ok(run.commit(|_| Ok(cursor)).await?)
    }

    /// A local file costs nothing to read, so its rows expire on time. Those of a remote feed expire at the next poll.
    pub fn schedule_expiry(&self, run: &mut Run, next_expiry: Option<Time>) {
        let earliest = run.clock.now() + MIN_EXPIRY_DELAY;
        run.poll_again_at =
            next_expiry.filter(|_| self.local_file.is_some()).map(|expiry| expiry.max(earliest));
    }

    async fn merge(
        &self,
        run: &mut Run,
        cursor: Option<&Cursor>,
        fetched: &Fetched<'_>,
        reading: Reading,
    ) -> api::Result<()> {
        let read = self.read(run, fetched.body.clone(), fetched.parser.clone(), reading).await;
        let ReadFeed { snapshot, mut envelope, newest, mut reach } =
            read.with_context(|| bad_reply(fetched.origin))?;
        reach.is_exact = !self.subdomains.unwrap_or(!envelope.shape.has_exact_names);
        reach.tags_exact_names = self.subdomains.is_none() && envelope.shape.format == Format::Rbldnsd;
        let rules = run.guard.current();
        let checked = self.check_text(&envelope.shape.text, &fetched.body, cursor, &rules.limits).await;
        checked.with_context(|| bad_reply(fetched.origin))?;
        run.note(&mut envelope, newest).await?;
        // The service's feeds are windows, which may well be empty.
        if self.scope.window_hours.is_none() {
            run.findings.why_empty = envelope.rows.why_empty();
        }
        self.schedule_expiry(run, envelope.rows.next_expiry);
        let (account, now) = run.account().await?;
        let claimed_hours = self.scope.window_hours.map(|asked| asked.min(envelope.hours.unwrap_or(asked)));
        let window_hours = self.within_key_window(claimed_hours, &account);
        note_outage(run, cursor, window_hours, now);

        // A reply cannot excuse its own emptiness by claiming a shorter window than the last one had.
        let last_hours = cursor
            .filter(|cursor| cursor.scope.as_ref() == Some(&self.scope))
            .and_then(|cursor| cursor.window_hours);
        let trusted_hours = window_hours.max(last_hours);
        let absences = AbsenceRules {
            scope: self.scope.clone(),
            earlier_scope: cursor.and_then(|cursor| cursor.scope.clone()),
            window: window_hours.map(|hours| HOUR * hours),
            trusted_window: trusted_hours.map(|hours| HOUR * hours),
            retain: self.retain,
            now,
        };
        // A feed with a window tells a row's age itself.
        let retention = (window_hours.is_none() && !self.retain.is_zero()).then_some(Retention(self.retain));
        let open_value = envelope.shape.text.open_value.filter(|_| rules.limits.is_on(Check::CutLines));
        let guard = Guard {
            rules,
            now,
            hold: self.hold,
            window: absences.trusted_window,
            is_local: self.local_file.is_some(),
            is_withdrawn: false,
            has_vast_range: envelope.rows.has_vast_range,
            // The first poll is no flood, however large it is.
            max_added: self.max_added.filter(|_| cursor.is_some()),
        };
        let mut next_cursor = Cursor {
            time: now,
            scope: Some(self.scope.clone()),
            release: Some(RELEASE.into()),
            validators: fetched.validators.clone(),
            digest: fetched.body.digest.clone(),
            window_hours,
            settled: false,
            ended_with_line_break: envelope.shape.text.ends_with_line_break,
            next_expiry: envelope.rows.next_expiry,
        };
        let protection = run.protection.clone();
        let committed = run.commit(move |source| {
            // The return of the addresses that `max_stale` has ended is no flood.
            let has_expired = source.reader().status()?.addresses_have_expired;
            let guard = Guard { max_added: guard.max_added.filter(|_| !has_expired), ..guard };
            let judge = |kind, listing: &_| absences.judge(kind, listing);
            let protection = &protection.current();
            let rules =
                MergeRules { guard, judge: &judge, retention, protection, open_value: open_value.as_ref() };
            let merged = source.merge(snapshot, &rules)?;
            next_cursor.settled = merged.settled;
            if source.reader().hold()?.is_some() {
                next_cursor.window_hours = trusted_hours;
            } else {
                source.set_reach(&reach)?;
            }
            Ok(next_cursor)
        });
        Ok(committed.await?)
    }

    /// Fails if a text feed is a message, or has been cut short.
    pub async fn check_text(
        &self,
        text: &TextShape,
        body: &Body,
        cursor: Option<&Cursor>,
        limits: &Limits,
    ) -> anyhow::Result<()> {
        if limits.is_on(Check::Prose) && is_prose(&text.short_rows, self.local_file.is_none()) {
            let line = printable(text.short_rows.first().map_or("", |row| &row.line), MAX_QUOTED_CHARS);
            bail!("it reads as a message, not a list: `{line}`; in a list, a remark needs a # before it");
        }
        let Some(value) = text.open_value.as_ref().filter(|_| limits.is_on(Check::CutLines)) else {
            return Ok(());
        };
        let was_cut = body.ends_by_closing && cursor.is_some_and(|cursor| cursor.ended_with_line_break);
        ensure!(!was_cut, "it has no length, and seems to be cut short inside `{value}`");
        if let Some(LocalFile { path, stamp }) = self.local_file.clone() {
            let is_complete = blocking(move || writing::is_complete(&path, stamp)).await;
            ensure!(is_complete, "it ends inside `{value}`, and is still being written");
        }
        Ok(())
    }

    /// Parses and sorts the rows that lie in scope.
    pub async fn read(
        &self,
        run: &Run,
        body: Arc<Body>,
        parser: Parser,
        reading: Reading,
    ) -> anyhow::Result<ReadFeed> {
        let name = run.name.clone();
        let folder = run.store.folder().to_owned();
        let builder = match reading {
            Reading::NewRows => {
                run.store.read(move |store| store.source(&name).begin_snapshot(&folder)).await?
            }
            Reading::EveryRow => SnapshotBuilder::new(&folder),
        };
        let scope = self.scope.clone();
        let defaults = self.defaults.clone();
        blocking(move || snapshot::read(&body, &parser, builder, scope, defaults)).await
    }

    fn within_key_window(&self, hours: Option<u32>, account: &Account) -> Option<u32> {
        match account.lookback().filter(|_| self.is_limited_by_key) {
            Some(lookback) => hours.map(|hours| hours.min((lookback.as_secs() / 3600) as u32)),
            None => hours,
        }
    }
}

/// Which of a feed's rows are normalised.
#[derive(Clone, Copy)]
pub enum Reading {
    /// Only those that no stored listing came from.
    NewRows,
    EveryRow,
}

/// Keeps what the last poll found, for a feed that has not changed.
pub async fn keep_findings(run: &mut Run) -> anyhow::Result<()> {
    let name = run.name.clone();
    let SourceStatus { rejected, undecodable, unreadable_fields, unreadable_field, why_empty, .. } =
        run.store.read(move |store| store.source(&name).status()).await?;
    run.findings = Findings { rejected, undecodable, unreadable_fields, unreadable_field, why_empty };
    Ok(())
}

/// Records a gap if the last poll is older than the window. Rows that came and went in between were never seen.
fn note_outage(run: &mut Run, cursor: Option<&Cursor>, window_hours: Option<u32>, now: Time) {
    let (Some(cursor), Some(hours)) = (cursor, window_hours) else { return };
    let range = Range::new(cursor.time, now - HOUR * hours);
    if !range.is_empty() {
        run.gap(Gap { range, reason: GapReason::Outage, rows: None });
    }
}
