//! What the server keeps: the objects of TAXII collections, and who fetches which list.

use anyhow::Result;
use serde::Serialize;

use super::column::Json;
use super::{Reader, Tx};
use crate::model::{HOUR, Time};

const VERSIONS_KEPT: usize = 3;
const CLIENTS_KEPT: usize = 1000;

pub struct StoredObject {
    pub id: String,
    pub version: Time,
    pub added: Time,
    pub json: String,
}

/// An empty `ids` or `types` matches all.
#[derive(Debug, Default)]
pub struct ObjectQuery {
    pub after: Time,
    pub ids: Vec<String>,
    pub types: Vec<String>,
    pub versions: Versions,
    pub limit: usize,
}

#[derive(Debug, Default)]
pub struct Versions {
    pub all: bool,
    pub first: bool,
    pub last: bool,
    pub exact: Vec<Time>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Fetch {
    #[serde(skip)]
    pub list: String,
    pub client: String,
    pub first: Time,
    pub last: Time,
    pub count: u32,
}

impl Fetch {
    /// Whether a client with a rhythm has missed three turns.
    pub fn is_overdue(&self, now: Time) -> bool {
        self.count >= 3
            && now.since(self.last) > (self.last.since(self.first) * 3 / (self.count - 1)).max(HOUR)
    }
}

impl Reader<'_> {
    pub fn latest_object(&self, sink: &str, id: &str) -> Result<Option<String>> {
        self.value(
            "SELECT json FROM objects WHERE sink = ? AND id = ? ORDER BY version DESC LIMIT 1",
            [sink, id],
        )
    }

    /// In the order in which they were added.
    pub fn objects(&self, sink: &str, query: &ObjectQuery) -> Result<Vec<StoredObject>> {
        let ObjectQuery { after, ids, types, versions, limit } = query;
        let by_id = if ids.is_empty() { "?3 IS NOT NULL" } else { "id IN (SELECT value FROM json_each(?3))" };
        let sql = format!(
            "SELECT id, version, added, json FROM objects AS this WHERE sink = ?1 AND added > ?2 AND {by_id}
             AND (?4 = '[]' OR type IN (SELECT value FROM json_each(?4)))
             AND (?5 OR version IN (SELECT value FROM json_each(?6))
                  OR ?7 AND version = (SELECT min(version) FROM objects WHERE sink = ?1 AND id = this.id)
                  OR ?8 AND version = (SELECT max(version) FROM objects WHERE sink = ?1 AND id = this.id))
             ORDER BY added LIMIT ?9"
        );
        let exact: Vec<i64> = versions.exact.iter().map(|time| time.micros()).collect();
        let parameters = (
            sink,
            after,
            Json(ids),
            Json(types),
            versions.all,
            Json(exact),
            versions.first,
            versions.last,
            limit,
        );
        self.all(&sql, parameters, |row| {
            Ok(StoredObject { id: row.get(0)?, version: row.get(1)?, added: row.get(2)?, json: row.get(3)? })
        })
    }

    pub fn fetches(&self, list: &str) -> Result<Vec<Fetch>> {
        self.all(
            "SELECT sink, client, first, last, count FROM fetches WHERE sink = ? ORDER BY client",
            [list],
            |row| {
                let (list, client, first, last, count) = row.try_into()?;
                Ok(Fetch { list, client, first, last, count })
            },
        )
    }
}

impl Tx<'_> {
    /// Adds a version of an object. One that is not `lasting` is pruned once it is old.
    pub fn add_object(
        &mut self,
        sink: &str,
        (kind, id): (&str, &str),
        version: Time,
        lasting: bool,
        json: &str,
    ) -> Result<()> {
        self.run(
            "INSERT OR REPLACE INTO objects VALUES (?1, max(?2, (SELECT coalesce(max(added), 0) + 1 FROM objects WHERE sink = ?1)), ?3, ?4, ?5, ?6, ?7)",
            (sink, self.now, kind, id, version, lasting, json),
        )?;
        let sql = "DELETE FROM objects WHERE sink = ?1 AND id = ?2
                   AND version <= (SELECT version FROM objects WHERE sink = ?1 AND id = ?2 ORDER BY version DESC LIMIT 1 OFFSET ?3)";
        self.run(sql, (sink, id, VERSIONS_KEPT)).map(drop)
    }

    pub(super) fn prune_objects(&mut self, old: Time) -> Result<()> {
        let sql = "DELETE FROM objects WHERE (sink, id) IN (SELECT sink, id FROM objects AS this WHERE NOT lasting AND added < ?
                       AND version = (SELECT max(version) FROM objects WHERE sink = this.sink AND id = this.id))";
        self.run(sql, [old]).map(drop)
    }

    pub fn record_fetches(&mut self, fetches: &[Fetch]) -> Result<()> {
        for Fetch { list, client, first, last, count } in fetches {
            self.run(
                "INSERT INTO fetches SELECT name, ?2, ?3, ?4, ?5 FROM sinks WHERE name = ?1
                 ON CONFLICT DO UPDATE SET last = ?4, count = min(count + ?5, 1000000000)",
                (list, client, first, last, count),
            )?;
        }
        self.run(
            "DELETE FROM fetches WHERE rowid NOT IN (SELECT rowid FROM fetches ORDER BY last DESC LIMIT ?)",
            [CLIENTS_KEPT],
        )
        .map(drop)
    }
}
