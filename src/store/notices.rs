//! Keeps the audit trail and the problems that are known, and journals `audit` and `health` events.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::column::{Columns, Json};
use super::db::Meta;
use super::journal::{Content, CopiedChange, NewSegment};
use super::sinks::Filters;
use super::{Reader, Tx};
use crate::model::{Action, Audit, Entry, Health, Record, Time};

/// The `sources` of an event that is about iocsync itself.
const OWN_SOURCE: &str = "iocsync";

/// A problem that was there when the status was last looked at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KnownProblem {
    /// The key of its events.
    pub key: String,
    pub health: Health,
    /// Whether its beginning has been journalled.
    pub is_announced: bool,
}

impl Reader<'_> {
    /// Returns the audit trail from `since` on, oldest first.
    pub fn audit_trail(&self, since: Time) -> Result<Vec<Audit>> {
        self.db.all("SELECT entry FROM audit WHERE time >= ? ORDER BY id", [since], |row| row.json(0))
    }

    pub fn known_problems(&self) -> Result<Vec<KnownProblem>> {
        self.db.meta(Meta::Problems)
    }

    pub fn last_heartbeat(&self) -> Result<Option<Time>> {
        self.db.meta(Meta::Heartbeat)
    }
}

impl Tx<'_> {
    pub fn audit(&self, entry: Audit) -> Result<()> {
        self.db.run("INSERT INTO audit (time, entry) VALUES (?, ?)", (entry.time, Json(&entry)))?;
        let key = format!("audit:{}", self.db.last_insert_id());
        let time = entry.time;
        self.journal_notice(&key, Action::Added, Record::Audit(Box::new(entry)), time, time)
    }

    pub fn set_known_problems(&self, problems: &[KnownProblem]) -> Result<()> {
        self.db.set_meta(Meta::Problems, &problems)
    }

    pub fn journal_health(&self, key: &str, action: Action, health: Health, now: Time) -> Result<()> {
        if health.problem.is_none() {
            self.db.set_meta(Meta::Heartbeat, &now)?;
        }
        let created = health.since.min(now);
        self.journal_notice(key, action, Record::Health(Box::new(health)), created, now)
    }

    /// Nothing is journalled unless a sink has asked for the record's kind.
    fn journal_notice(
        &self,
        key: &str,
        action: Action,
        record: Record,
        created: Time,
        now: Time,
    ) -> Result<()> {
        let sql = "SELECT filters FROM sinks WHERE position IS NOT NULL";
        let filters: Vec<Filters> = self.db.all(sql, [], |row| row.json(0))?;
        if !filters.iter().any(|filters| filters.current.can_admit(record.kind())) {
            return Ok(());
        }
        let segment = NewSegment { content: Content::Copies, backfill: false, audience: None };
        let change = CopiedChange {
            seq: self.extend_journal(segment, 1, now)?,
            id: Uuid::new_v4(),
            action,
            cause: None,
            prior: None,
            created,
            key,
            entry: &Entry { sources: vec![OWN_SOURCE.into()], customer: None, record },
            before: None,
        };
        change.insert(self.db)
    }
}
