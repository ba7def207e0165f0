//! Records other than indicators. They are added and updated, and never removed by absence.

use anyhow::Result;

use super::column::{Json, Word, json};
use super::journal::Draft;
use super::{Reader, Tx};
use crate::model::{Action, Entry, Filter, Kind, Range, Record, Time, Victim};
use crate::sys::sha256;

/// How a row reached us.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    /// In a list, from a poll.
    Listed,
    /// From its own detail endpoint.
    Detailed,
    /// In a list, from a backfill. It never alters a known record.
    Backfilled,
    /// In a list, from a poll, but older than anything the source was asked for: history if it is new.
    Old,
}

struct StoredReport {
    key: String,
    entry: Entry,
    created: Time,
    last_seq: u64,
    detail_as_of: Option<Time>,
}

impl Reader<'_> {
    pub fn report(&self, key: &str) -> Result<Option<Entry>> {
        Ok(self.stored_report("key", key)?.map(|report| report.entry))
    }

    /// Visits the reports of one kind from `since` on, or all of them, oldest first. `visit` gets key and `created` too.
    pub fn each_report(
        &self,
        of: Option<(Kind, Time)>,
        mut visit: impl FnMut(String, Entry, Time) -> Result<()>,
    ) -> Result<()> {
        let sql = match of {
            Some(_) => "SELECT key, entry, created FROM reports WHERE kind = ?1 AND date >= ?2 ORDER BY date",
            None => "SELECT key, entry, created FROM reports WHERE ?1 IS ?2 ORDER BY kind, date",
        };
        let mut statement = self.db.prepare(sql)?;
        let mut rows = statement.query((of.map(|(kind, _)| Word(kind)), of.map(|(_, since)| since)))?;
        while let Some(row) = rows.next()? {
            visit(row.get(0)?, json(row, "entry")?, row.get(2)?)?;
        }
        Ok(())
    }

    pub fn report_dates(&self, source: &str, kind: Kind, range: Range) -> Result<Vec<Time>> {
        let sql = "SELECT date FROM reports WHERE kind = ? AND date BETWEEN ? AND ?
                   AND ? IN (SELECT value FROM json_each(entry, '$.sources'))";
        self.all(sql, (Word(kind), range.from, range.to, source), |row| row.get(0))
    }

    /// `source`'s reports inside the filter whose detail is wanted, most urgent and newest first.
    pub fn wanting_detail(
        &self,
        source: &str,
        kind: Kind,
        filter: &Filter,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let sql = "SELECT entry FROM reports WHERE kind = ? AND wants_detail > 0 ORDER BY wants_detail DESC, date DESC";
        let wanted = |entry: &Entry| entry.sources.iter().any(|name| name == source) && filter.admits(entry);
        let mut statement = self.db.prepare(sql)?;
        let entries = statement.query_map([Word(kind)], |row| json(row, "entry"))?;
        Ok(entries
            .filter(|entry| entry.as_ref().map_or(true, wanted))
            .take(limit)
            .collect::<Result<_, _>>()?)
    }

    fn stored_report(&self, column: &str, value: &str) -> Result<Option<StoredReport>> {
        let sql =
            format!("SELECT key, entry, created, last_seq, detail_as_of FROM reports WHERE {column} = ?");
        self.one(&sql, [value], |row| {
            let (key, Json(entry), created, last_seq, detail_as_of) = row.try_into()?;
            Ok(StoredReport { key, entry, created, last_seq, detail_as_of })
        })
    }

    /// The key that a record has or will get, and its row if it has one.
    fn locate(&self, record: &Record, customer: Option<u64>) -> Result<(String, Option<StoredReport>)> {
        let key = match record {
            Record::Indicator(indicator) => indicator.observable().key(),
            Record::Vulnerability(cve) => cve.cve_id.clone(),
            Record::Victim(victim) => return self.locate_victim(victim),
            Record::Threat(threat) => format!("threat:{}", threat.cluster_id),
            Record::Alert(alert) => format!("alert:{}:{}", alert.alert_source, alert.trigger_id),
            Record::Exposure(exposure) => format!("exposure:{}", exposure.subject),
        };
        let key = customer.map(|customer| format!("customer:{customer}:{key}")).unwrap_or(key);
        Ok((key.clone(), self.stored_report("key", &key)?))
    }

    fn locate_victim(&self, victim: &Victim) -> Result<(String, Option<StoredReport>)> {
        let natural = victim.natural_id();
        let digest = || sha256(natural.as_deref().unwrap_or_default().as_bytes())[..20].to_owned();
        let key = format!("victim:{}", victim.id.clone().unwrap_or_else(digest));
        let mut found = self.stored_report("key", &key)?;
        if let (None, Some(id)) = (&found, &victim.id) {
            found = self.stored_report("upstream_id", id)?;
        }
        if let (None, Some(natural)) = (&found, &natural) {
            // Masked names can make two victims alike, so a different id is a different victim.
            let has_id = |known: &StoredReport| matches!(&known.entry.record, Record::Victim(known) if known.id.is_some());
            found = self
                .stored_report("natural_id", natural)?
                .filter(|known| victim.id.is_none() || !has_id(known));
        }
        Ok((found.as_ref().map_or(key, |known| known.key.clone()), found))
    }
}

impl Tx<'_> {
    /// Stores one row from `source`, journalling it if it is new or materially changed.
    pub fn store_report(
        &mut self,
        source: &str,
        customer: Option<u64>,
        mut record: Record,
        arrival: Arrival,
    ) -> Result<()> {
        let (key, known) = self.locate(&record, customer)?;
        if known.is_some() && arrival == Arrival::Backfilled {
            return Ok(());
        }
        let mut sources = known.as_ref().map(|known| known.entry.sources.clone()).unwrap_or_default();
        if let Err(position) = sources.binary_search_by(|name| name.as_str().cmp(source)) {
            sources.insert(position, source.into());
        }
        if let Some(known) = &known {
            record.keep_known(&known.entry.record);
        }
        let entry = Entry { sources, customer, record };
        if arrival != Arrival::Detailed && known.as_ref().is_some_and(|known| known.entry == entry) {
            return Ok(());
        }

        let created = known.as_ref().map_or(self.version()?, |known| known.created);
        let history = known.is_none() && matches!(arrival, Arrival::Backfilled | Arrival::Old);
        let draft = Draft { backfill: history, ..Draft::new(Action::Added, &key, &entry, created) };
        let seq = match &known {
            None => self.journal(&draft)?,
            Some(known) if known.entry.could_filter_apart(&entry) => self.journal(&Draft {
                action: Action::Updated,
                before: Some(&known.entry),
                prior: Some(known.last_seq),
                ..draft
            })?,
            Some(known) => known.last_seq,
        };

        let as_of = entry.record.modified().unwrap_or(Time::EPOCH);
        let detail_as_of = if arrival == Arrival::Detailed || history {
            Some(as_of)
        } else {
            known.and_then(|known| known.detail_as_of)
        };
        let wants_detail = if detail_as_of == Some(as_of) { 0 } else { entry.record.detail_urgency() };
        let victim = if let Record::Victim(victim) = &entry.record { Some(victim) } else { None };
        self.run(
            "INSERT OR REPLACE INTO reports VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                &key,
                Word(entry.record.kind()),
                entry.record.date().unwrap_or(created),
                victim.and_then(|victim| victim.id.as_ref()),
                victim.and_then(|victim| victim.natural_id()),
                wants_detail,
                detail_as_of,
                created,
                seq,
                Json(&entry),
            ),
        )
        .map(drop)
    }
}
