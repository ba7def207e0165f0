//! Which clients of the server fetch which lists.

use anyhow::Result;
use serde::Serialize;

use super::db::Db;
use crate::model::{HOUR, Time};

const CLIENTS_KEPT: usize = 1000;

/// One client's fetches of one list.
#[derive(Clone, Debug, Serialize)]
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
}

impl Fetch {
    /// Whether a client that fetches regularly has missed three fetches, and been silent for an hour.
    pub fn is_overdue(&self, now: Time) -> bool {
        if self.count < 3 {
            return false;
        }
        let three_intervals = self.last.since(self.first) * 3 / (self.count - 1);
        now.since(self.last) > three_intervals.max(HOUR)
    }
}

pub struct Fetches<'a>(pub(super) Db<'a>);

impl Fetches<'_> {
    pub fn of_list(&self, list: &str) -> Result<Vec<Fetch>> {
        let sql =
            "SELECT sink, client, first, last, count, remark FROM fetches WHERE sink = ? ORDER BY client";
        self.0.all(sql, [list], |row| {
            let (list, client, first, last, count, remark) = row.try_into()?;
            Ok(Fetch { list, client, first, last, count, remark })
        })
    }
}

pub struct FetchWriter<'a>(pub(super) Db<'a>);

impl FetchWriter<'_> {
    /// Adds these fetches to the stored ones.
    pub fn add(&self, fetches: &[Fetch]) -> Result<()> {
        for Fetch { list, client, first, last, count, remark } in fetches {
            self.0.run(
                "INSERT INTO fetches SELECT name, ?2, ?3, ?4, ?5, ?6 FROM sinks WHERE name = ?1
                 ON CONFLICT DO UPDATE SET last = ?4, remark = ?6, count = min(count + ?5, 1000000000)",
                (list, client, first, last, count, remark),
            )?;
        }
        let sql =
            "DELETE FROM fetches WHERE rowid NOT IN (SELECT rowid FROM fetches ORDER BY last DESC LIMIT ?)";
        self.0.run(sql, [CLIENTS_KEPT])
    }
}
