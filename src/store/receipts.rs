//! A receipt remembers a request by its sender's key, so that a repeated request is not carried out again.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::column::{Columns, Json};
use super::{Reader, Tx};
use crate::model::{DAY, Time};

pub const RECEIPTS_KEPT: Duration = DAY.saturating_mul(7);

pub struct Receipt<T> {
    /// A digest of what was asked for.
    pub request: String,
    /// This is `None` if the request was begun, and has not ended.
    pub result: Option<T>,
}

impl Reader<'_> {
    pub fn receipt<T: DeserializeOwned>(&self, id: &str) -> Result<Option<Receipt<T>>> {
        self.db.one("SELECT request, result FROM receipts WHERE id = ?", [id], |row| {
            Ok(Receipt { request: row.get(0)?, result: row.optional_json(1)? })
        })
    }
}

impl Tx<'_> {
    pub fn open_receipt(&self, id: &str, request: &str, now: Time) -> Result<()> {
        self.db.run("DELETE FROM receipts WHERE time < ?", [now - RECEIPTS_KEPT])?;
        self.db.run("INSERT INTO receipts VALUES (?, ?, ?, NULL)", (id, request, now))
    }

    /// A request that has no result was refused, and may be sent again.
    pub fn close_receipt(&self, id: &str, result: Option<&impl Serialize>) -> Result<()> {
        match result {
            Some(result) => self.db.run("UPDATE receipts SET result = ? WHERE id = ?", (Json(result), id)),
            None => self.db.run("DELETE FROM receipts WHERE id = ?", [id]),
        }
    }
}
