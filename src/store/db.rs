//! The few ways in which the rest of the store runs SQL.

use std::ops::ControlFlow;

use anyhow::Result;
use rusqlite::types::FromSql;
use rusqlite::{CachedStatement, Connection, OptionalExtension, Params, Row};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::column::Json;

/// The names in the table `meta`, which holds single values.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Meta {
    Account,
    /// Whether the indicators' `covered_by` is kept up to date.
    Agreement,
    /// The digest of the database of countries and networks that is in force.
    Networks,
    /// When the whole store was last checked for damage.
    Checked,
    /// The journal's superseded changes have been deleted up to this seq.
    Collected,
    ConfigError,
    /// What the config had when it was last applied.
    ConfigSummary,
    /// The last `date_added` that was given out.
    DateAdded,
    /// The last seq that was given out.
    Head,
    /// When the last heartbeat was journalled.
    Heartbeat,
    /// The addresses that this machine was last found to depend on.
    Host,
    /// The links from `iocsync sign-in` that have not been used.
    SignIns,
    /// The last id that a listing was given.
    LastListing,
    /// When the first of the allowances and blocks that were last applied ends.
    NextTimedEnd,
    /// The problems that were last seen.
    Problems,
    /// What the config said about protection when that was last accepted.
    ProtectionChoices,
    /// The fingerprints of the protection that the indicators were last judged by.
    ProtectionFingerprints,
    /// The journal is whole after this seq.
    Pruned,
    /// This rises with each transaction that may change a list.
    Revision,
    /// The last batch of sightings that was journalled.
    SightingBatch,
    /// A random id that tells this store from others.
    StoreId,
    /// This rises whenever a source on trial gains or loses an entry.
    TrialRevision,
    /// The last version that was given out.
    Version,
}

/// A connection inside a transaction.
#[derive(Clone, Copy)]
pub struct Db<'a>(pub &'a Connection);

impl<'a> Db<'a> {
    pub fn prepare(self, sql: &str) -> Result<CachedStatement<'a>> {
        Ok(self.0.prepare_cached(sql)?)
    }

    /// Returns the first column of the first row, unless it is NULL.
    pub fn value<T: FromSql>(self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.one(sql, params, |row| row.get(0))?.flatten())
    }

    /// Like [`Self::value`], for a column that holds JSON.
    pub fn json<T: DeserializeOwned>(self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.value::<Json<T>>(sql, params)?.map(|json| json.0))
    }

    pub fn one<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.prepare(sql)?.query_row(params, read).optional()?)
    }

    /// Visits each row until `visit` breaks.
    pub fn each(
        self,
        sql: &str,
        parameters: impl Params,
        visit: &mut dyn FnMut(&Row<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut statement = self.prepare(sql)?;
        let mut rows = statement.query(parameters)?;
        while let Some(row) = rows.next()?
            && visit(row)?.is_continue()
        {}
        Ok(())
    }

    pub fn all<T>(
        self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.prepare(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
    }

    pub fn run(self, sql: &str, params: impl Params) -> Result<()> {
        self.count_changed(sql, params)?;
        Ok(())
    }

    /// Runs a statement, and returns how many rows it changed.
    pub fn count_changed(self, sql: &str, params: impl Params) -> Result<u64> {
        Ok(self.prepare(sql)?.execute(params)? as u64)
    }

    pub fn last_insert_id(self) -> i64 {
        self.0.last_insert_rowid()
    }

    pub fn meta<T: DeserializeOwned + Default>(self, name: Meta) -> Result<T> {
        Ok(self.json("SELECT value FROM meta WHERE name = ?", [<&str>::from(name)])?.unwrap_or_default())
    }

    pub fn set_meta(self, name: Meta, value: &impl Serialize) -> Result<()> {
        self.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", (<&str>::from(name), Json(value)))
    }
}
