//! Which clients of the server fetch which lists and collections.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::db::Db;
use crate::model::{HOUR, Time};

const CLIENTS_KEPT: usize = 1000;

/// One client's fetches of one list.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Fetch {
    #[serde(skip)]
    pub list: String,
    pub client: String,
    pub first: Time,
    pub last: Time,
    pub count: u32,
    /// What of the list the client does not enforce, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remark: Option<String>,
    /// The client of a collection has been sent the changes up to this seq.
    #[serde(skip)]
    pub seq: Option<u64>,
}

impl Fetch {
    /// Returns the usual time between two fetches. A few fetches may be a person's, and have none.
    pub fn interval(&self) -> Option<Duration> {
        let span = self.last.since(self.first);
        (self.count >= 5 && span >= HOUR || self.count >= 20).then(|| span / (self.count - 1))
    }
}

pub struct Fetches<'a>(pub(super) Db<'a>);

impl Fetches<'_> {
    pub fn of_list(&self, list: &str) -> Result<Vec<Fetch>> {
        let sql = "SELECT sink, client, first, last, count, remark, seq FROM fetches WHERE sink = ? ORDER BY client";
        self.0.all(sql, [list], |row| {
            let (list, client, first, last, count, remark, seq) = row.try_into()?;
            Ok(Fetch { list, client, first, last, count, remark, seq })
        })
    }
}

pub struct FetchWriter<'a>(pub(super) Db<'a>);

impl FetchWriter<'_> {
    pub fn forget(&self, list: &str, client: &str) -> Result<()> {
        self.0.run("DELETE FROM fetches WHERE sink = ? AND client = ?", [list, client])
    }

    /// Adds these fetches to the stored ones.
    pub fn add(&self, fetches: &[Fetch]) -> Result<()> {
        for Fetch { list, client, first, last, count, remark, seq } in fetches {
            self.0.run(
                "INSERT INTO fetches SELECT name, ?2, ?3, ?4, ?5, ?6, ?7 FROM sinks WHERE name = ?1
                 ON CONFLICT DO UPDATE SET last = ?4, remark = ?6, seq = coalesce(?7, seq), count = min(count + ?5, 1000000000)",
                (list, client, first, last, count, remark, seq),
            )?;
        }
        let sql =
            "DELETE FROM fetches WHERE rowid NOT IN (SELECT rowid FROM fetches ORDER BY last DESC LIMIT ?)";
        self.0.run(sql, [CLIENTS_KEPT])
    }
}
