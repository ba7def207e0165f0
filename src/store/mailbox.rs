//! The mailbox through which commands ask the running daemon to act. Whoever may open the store may use it.

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use super::column::Json;

#[derive(Clone)]
pub struct Mailbox(Store);

/// A request that has not been answered.
pub struct Posted<T> {
    pub id: i64,
    /// This is an error if a later release wrote a request that this one does not know.
    pub request: serde_json::Result<T>,
}

impl Mailbox {
    pub fn new(store: &Store) -> Self {
        Self(store.clone())
    }

    /// Returns the request's id.
    pub async fn post_request(&self, request: impl Serialize + Send + 'static) -> Result<i64> {
        let posted = self.0.write(move |tx| {
            tx.db.run("INSERT INTO requests (request) VALUES (?)", [Json(request)])?;
            Ok(tx.db.last_insert_id())
        });
        posted.await
    }

    /// Returns the unanswered requests whose ids are above `after`, oldest first.
    pub async fn requests_after<T: DeserializeOwned>(&self, after: i64) -> Result<Vec<Posted<T>>> {
        let sql = "SELECT id, request FROM requests WHERE answer IS NULL AND id > ? ORDER BY id";
        let found =
            self.0.read(move |reader| reader.db.all(sql, [after], |row| <(i64, String)>::try_from(row)));
        Ok(found
            .await?
            .into_iter()
            .map(|(id, text)| Posted { id, request: serde_json::from_str(&text) })
            .collect())
    }

    pub async fn post_answer(&self, id: i64, answer: impl Serialize + Send + 'static) -> Result<()> {
        self.0
            .write(move |tx| tx.db.run("UPDATE requests SET answer = ? WHERE id = ?", (Json(answer), id)))
            .await
    }

    pub async fn answer<T: DeserializeOwned + Send + 'static>(&self, id: i64) -> Result<Option<T>> {
        self.0.read(move |reader| reader.db.json("SELECT answer FROM requests WHERE id = ?", [id])).await
    }

    pub async fn forget_request(&self, id: i64) -> Result<()> {
        self.0.write(move |tx| tx.db.run("DELETE FROM requests WHERE id = ?", [id])).await
    }
}
