//! A mailbox through which commands ask the running daemon to act. Whoever may open the store may use it.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::column::Json;
use super::{Reader, Tx};

impl Reader<'_> {
    /// The oldest unanswered request. It is an error in itself if a later release wrote it.
    pub fn next_request<T: DeserializeOwned>(
        &self,
        after: i64,
    ) -> Result<Option<(i64, serde_json::Result<T>)>> {
        self.one(
            "SELECT id, request FROM requests WHERE answer IS NULL AND id > ? ORDER BY id",
            [after],
            |row| Ok((row.get(0)?, serde_json::from_str(&row.get::<_, String>(1)?))),
        )
    }

    pub fn answer<T: DeserializeOwned>(&self, id: i64) -> Result<Option<T>> {
        Ok(self.value::<Json<T>>("SELECT answer FROM requests WHERE id = ?", [id])?.map(|json| json.0))
    }
}

impl Tx<'_> {
    pub fn post_request(&mut self, request: &impl Serialize) -> Result<i64> {
        self.run("INSERT INTO requests (request) VALUES (?)", [Json(request)])?;
        Ok(self.db.last_insert_rowid())
    }

    pub fn post_answer(&mut self, id: i64, answer: &impl Serialize) -> Result<()> {
        self.run("UPDATE requests SET answer = ? WHERE id = ?", (Json(answer), id)).map(drop)
    }

    pub fn forget_request(&mut self, id: i64) -> Result<()> {
        self.run("DELETE FROM requests WHERE id = ?", [id]).map(drop)
    }
}
