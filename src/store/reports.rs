//! Reports are the records other than indicators. They are added and updated, and never removed for being absent.

use std::ops::ControlFlow;

use anyhow::Result;
use rusqlite::Rows;
use uuid::Uuid;

use super::SourceWriter;
use super::column::{Columns, Json, Word};
use super::db::Db;
use super::indicators::KeyedEntry;
use super::journal::{Content, CopiedChange, NewSegment};
use crate::model::{Action, Entry, Filter, Kind, Range, Record, Time, Victim};
use crate::sys::sha256;

/// A victim without an id is keyed by this many digits of a digest.
const VICTIM_DIGEST_DIGITS: usize = 20;

/// How a report reached us.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    /// A poll found it on a page.
    Listed,
    /// It came from its own detail endpoint.
    Detailed,
    /// It was fetched as history. A change to a known record is news all the same.
    Backfilled,
    /// It is history that nobody asked for, so no credits are spent on its detail.
    Old,
}

struct StoredReport {
    key: String,
    entry: Entry,
    created: Time,
    last_seq: u64,
    detail_as_of: Option<Time>,
}

/// A view of the reports.
pub struct Reports<'a>(pub(super) Db<'a>);

impl Reports<'_> {
    pub fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.find("key", key)?.map(|report| report.entry))
    }

    /// Visits the reports of one kind from `since` on, oldest first.
    pub fn each_since(
        &self,
        kind: Kind,
        since: Time,
        mut visit: impl FnMut(KeyedEntry) -> Result<()>,
    ) -> Result<()> {
        let sql = "SELECT key, entry, created FROM reports WHERE kind = ? AND date >= ? ORDER BY date";
        visit_rows(self.0.prepare(sql)?.query((Word(kind), since))?, &mut visit)
    }

    /// Visits the key, the record and the date of each report of these kinds, newest first.
    pub fn each_newest(
        &self,
        kinds: &[Kind],
        visit: &mut dyn FnMut(String, Entry, Time) -> ControlFlow<()>,
    ) -> Result<()> {
        let sql = "SELECT key, entry, date FROM reports WHERE kind IN (SELECT value FROM json_each(?)) ORDER BY date DESC, key";
        self.0.each(sql, [Json(kinds)], &mut |row| Ok(visit(row.get(0)?, row.json(1)?, row.get(2)?)))
    }

    pub(super) fn each(&self, visit: &mut dyn FnMut(KeyedEntry) -> Result<()>) -> Result<()> {
        let sql = "SELECT key, entry, created FROM reports ORDER BY kind, date";
        visit_rows(self.0.prepare(sql)?.query([])?, visit)
    }

    /// Returns the dates of `source`'s reports of one kind within `range`.
    pub fn dates(&self, source: &str, kind: Kind, range: Range) -> Result<Vec<Time>> {
        let sql = "SELECT date FROM reports WHERE kind = ? AND date BETWEEN ? AND ?
                   AND ? IN (SELECT value FROM json_each(entry, '$.sources'))";
        self.0.all(sql, (Word(kind), range.from, range.to, source), |row| row.get(0))
    }

    /// Returns the date of `source`'s oldest report of one kind.
    pub fn oldest_date(&self, source: &str, kind: Kind) -> Result<Option<Time>> {
        let sql = "SELECT date FROM reports WHERE kind = ? AND ? IN (SELECT value FROM json_each(entry, '$.sources'))
                   ORDER BY date LIMIT 1";
        self.0.value(sql, (Word(kind), source))
    }

    /// Returns `source`'s reports inside the filter whose detail is wanted, most urgent and newest first.
    pub fn wanting_detail(
        &self,
        source: &str,
        kind: Kind,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let sql = "SELECT entry FROM reports WHERE kind = ? AND wants_detail > 0 ORDER BY wants_detail DESC, date DESC";
        let mut statement = self.0.prepare(sql)?;
        let mut rows = statement.query([Word(kind)])?;
        let mut wanted = Vec::new();
        while wanted.len() < limit
            && let Some(row) = rows.next()?
        {
            let entry: Entry = row.json(0)?;
            if entry.sources.iter().any(|name| name == source) && filter.admits(&entry) {
                wanted.push(entry);
            }
        }
        Ok(wanted)
    }

    fn find(&self, column: &str, value: &str) -> Result<Option<StoredReport>> {
        let sql =
            format!("SELECT key, entry, created, last_seq, detail_as_of FROM reports WHERE {column} = ?");
        self.0.one(&sql, [value], |row| {
            let (key, Json(entry), created, last_seq, detail_as_of) = row.try_into()?;
            Ok(StoredReport { key, entry, created, last_seq, detail_as_of })
        })
    }

    /// Finds the stored report that `record` is a version of. `key` is the key that it would get if it were new.
    fn find_same(&self, key: &str, record: &Record) -> Result<Option<StoredReport>> {
        let by_key = self.find("key", key)?;
        match record {
            Record::Victim(victim) if by_key.is_none() => self.find_victim(victim),
            _ => Ok(by_key),
        }
    }

    /// A victim may come first without its id, and later with it, or the other way round.
    fn find_victim(&self, victim: &Victim) -> Result<Option<StoredReport>> {
        if let Some(id) = &victim.id
            && let Some(found) = self.find("upstream_id", id)?
        {
            return Ok(Some(found));
        }
        let Some(natural_id) = victim.natural_id() else { return Ok(None) };
        // Masked names can make two victims alike, so a different id is a different victim.
        let has_id =
            |known: &StoredReport| matches!(&known.entry.record, Record::Victim(known) if known.id.is_some());
        Ok(self.find("natural_id", &natural_id)?.filter(|known| victim.id.is_none() || !has_id(known)))
    }
}

fn visit_rows(mut rows: Rows<'_>, visit: &mut dyn FnMut(KeyedEntry) -> Result<()>) -> Result<()> {
    while let Some(row) = rows.next()? {
        visit(KeyedEntry { key: row.get(0)?, entry: row.json(1)?, created: row.get(2)? })?;
    }
    Ok(())
}

/// Returns the key that a new record gets.
fn key_of(record: &Record, customer: Option<u64>) -> String {
    let key = match record {
        Record::Indicator(indicator) => indicator.observable().key(),
        Record::Vulnerability(cve) => cve.cve_id.clone(),
        // A victim is the same victim whichever customer it was fetched for.
        Record::Victim(victim) => return format!("victim:{}", victim_id(victim)),
        Record::Threat(threat) => format!("threat:{}", threat.cluster_id),
        Record::Alert(alert) => format!("alert:{}:{}", alert.alert_source, alert.trigger_id),
        Record::Exposure(exposure) => format!("exposure:{}", exposure.subject),
        Record::Sighting(sighting) => sighting.key(),
        Record::Health(_) | Record::Audit(_) => format!("{}:{}", record.kind(), record.title()),
    };
    match customer {
        Some(customer) => format!("customer:{customer}:{key}"),
        None => key,
    }
}

fn victim_id(victim: &Victim) -> String {
    victim.id.clone().unwrap_or_else(|| {
        sha256(victim.natural_id().unwrap_or_default().as_bytes())[..VICTIM_DIGEST_DIGITS].to_owned()
    })
}

impl SourceWriter<'_> {
    /// Stores one report, and journals it if it is new or has changed in a way that a filter can see.
    pub fn store_report(&self, customer: Option<u64>, mut record: Record, arrival: Arrival) -> Result<()> {
        let key = key_of(&record, customer);
        let Some(known) = self.tx.reports().find_same(&key, &record)? else {
            let entry = Entry { sources: vec![self.name.into()], customer, record };
            return self.add_report(key, entry, arrival);
        };

        let mut sources = known.entry.sources.clone();
        if let Err(position) = sources.binary_search_by(|name| name.as_str().cmp(self.name)) {
            sources.insert(position, self.name.into());
        }
        record.fill_missing_from(&known.entry.record);
        self.update_report(known, Entry { sources, customer, record }, arrival)
    }

    fn add_report(&self, key: String, entry: Entry, arrival: Arrival) -> Result<()> {
        let is_history = matches!(arrival, Arrival::Backfilled | Arrival::Old);
        let mut report = StoredReport {
            detail_as_of: matches!(arrival, Arrival::Old | Arrival::Detailed).then(|| modified(&entry)),
            created: self.tx.version(self.now)?,
            last_seq: 0,
            key,
            entry,
        };
        report.last_seq = self.journal_report(&report, None, is_history)?;
        self.tx.count_change(Action::Added);
        self.save_report(&report)
    }

    fn update_report(&self, known: StoredReport, entry: Entry, arrival: Arrival) -> Result<()> {
        if arrival != Arrival::Detailed && known.entry == entry {
            return Ok(());
        }
        let detail_as_of =
            if arrival == Arrival::Detailed { Some(modified(&entry)) } else { known.detail_as_of };
        let mut report = StoredReport { key: known.key.clone(), entry, detail_as_of, ..known };
        if known.entry.could_filter_apart(&report.entry) {
            report.last_seq = self.journal_report(&report, Some(&known.entry), false)?;
        }
        if !known.entry.compare(&report.entry).is_empty() {
            self.tx.count_change(Action::Updated);
        }
        self.save_report(&report)
    }

    /// Journals an addition, or an update if there is a record `before`. Returns the change's seq.
    fn journal_report(&self, report: &StoredReport, before: Option<&Entry>, backfill: bool) -> Result<u64> {
        let segment = NewSegment { content: Content::Copies, backfill, audience: None };
        let change = CopiedChange {
            seq: self.tx.extend_journal(segment, 1, self.now)?,
            id: Uuid::new_v4(),
            action: if before.is_some() { Action::Updated } else { Action::Added },
            cause: None,
            prior: before.is_some().then_some(report.last_seq),
            created: report.created,
            key: &report.key,
            entry: &report.entry,
            before,
        };
        change.insert(self.tx.db)?;
        Ok(change.seq)
    }

    fn save_report(&self, report: &StoredReport) -> Result<()> {
        let record = &report.entry.record;
        let has_current_detail = report.detail_as_of == Some(modified(&report.entry));
        let victim = if let Record::Victim(victim) = record { Some(victim) } else { None };
        self.tx.db.run(
            "INSERT OR REPLACE INTO reports VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                &report.key,
                Word(record.kind()),
                record.date().unwrap_or(report.created),
                victim.and_then(|victim| victim.id.as_ref()),
                victim.and_then(|victim| victim.natural_id()),
                if has_current_detail { 0 } else { record.detail_urgency() },
                report.detail_as_of,
                report.created,
                report.last_seq,
                Json(&report.entry),
            ),
        )
    }
}

fn modified(entry: &Entry) -> Time {
    entry.record.modified().unwrap_or(Time::EPOCH)
}
