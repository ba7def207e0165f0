//! The few ways in which the rest of the store runs SQL.

use std::ops::ControlFlow;

use anyhow::Result;
use rusqlite::types::FromSql;
use rusqlite::{CachedStatement, Connection, OptionalExtension, Params, Row, Statement, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::column::Json;

/// A statement has a fixed cost, which this many rows share.
const ROWS_PER_INSERT: usize = 64;
/// Stepping over more rows than this costs more than a new seek.
const MAX_ROWS_SKIPPED: usize = 3;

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

    /// Visits the rows that have the `wanted` keys, which must be sorted and distinct, each with its index in `wanted`.
    /// `sql` selects from the key `?` on, in key order. Keys that lie close together share one seek. `compare` orders
    /// a wanted key against a row's, and `visit` returns whether to go on.
    pub fn each_wanted<K: ToSql>(
        self,
        sql: &str,
        wanted: &[K],
        compare: impl Fn(&K, &Row<'_>) -> rusqlite::Result<std::cmp::Ordering>,
        mut visit: impl FnMut(usize, &Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut statement = self.prepare(sql)?;
        let mut next = 0;
        while let Some(first) = wanted.get(next) {
            let mut rows = statement.query([first])?;
            let mut skipped = 0;
            while next < wanted.len() && skipped <= MAX_ROWS_SKIPPED {
                let Some(row) = rows.next()? else { return Ok(()) };
                skipped += 1;
                while let Some(key) = wanted.get(next) {
                    let order = compare(key, row)?;
                    if order.is_gt() {
                        break;
                    }
                    next += 1;
                    if order.is_eq() {
                        if !visit(next - 1, row)? {
                            return Ok(());
                        }
                        skipped = 0;
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Inserts many rows, several to a statement. `insert` is the statement up to `VALUES`.
    pub fn insert_all<R: InsertRow>(self, insert: &str, on_conflict: &str, rows: &[R]) -> Result<()> {
        let (whole_groups, rest) = rows.split_at(rows.len() - rows.len() % ROWS_PER_INSERT);
        for (rows, group_size) in [(whole_groups, ROWS_PER_INSERT), (rest, 1)] {
            if rows.is_empty() {
                continue;
            }
            let one_row = format!("({})", vec!["?"; R::COLUMNS].join(","));
            let values = vec![one_row.as_str(); group_size].join(",");
            let mut statement = self.prepare(&format!("{insert} VALUES {values} {on_conflict}"))?;
            for group in rows.chunks(group_size) {
                let mut binder = Binder { statement: &mut statement, bound: 0 };
                for row in group {
                    row.bind(&mut binder)?;
                }
                statement.raw_execute()?;
            }
        }
        Ok(())
    }
}

/// A row for [`Db::insert_all`].
pub trait InsertRow {
    const COLUMNS: usize;

    /// Binds a value for each column, in order.
    fn bind(&self, binder: &mut Binder<'_, '_>) -> rusqlite::Result<()>;
}

/// Binds a statement's parameters one after another.
pub struct Binder<'s, 'c> {
    statement: &'s mut Statement<'c>,
    bound: usize,
}

impl Binder<'_, '_> {
    pub fn push(&mut self, value: impl ToSql) -> rusqlite::Result<()> {
        self.bound += 1;
        self.statement.raw_bind_parameter(self.bound, value)
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(200))]

    #[test]
    fn each_wanted_finds_exactly_the_rows_that_exist(
        stored in proptest::collection::btree_set(0..300u64, 0..150),
        wanted in proptest::collection::btree_set(0..300u64, 0..40),
    ) {
        struct Number(u64);
        impl InsertRow for Number {
            const COLUMNS: usize = 1;
            fn bind(&self, binder: &mut Binder<'_, '_>) -> rusqlite::Result<()> {
                binder.push(self.0)
            }
        }
        let connection = Connection::open_in_memory().unwrap();
        let db = Db(&connection);
        db.run("CREATE TABLE numbers (n INTEGER PRIMARY KEY)", []).unwrap();
        db.insert_all("INSERT INTO numbers", "", &Vec::from_iter(stored.iter().copied().map(Number))).unwrap();

        let keys = Vec::from_iter(wanted.iter().copied());
        let mut found = Vec::new();
        let sql = "SELECT n FROM numbers WHERE n >= ? ORDER BY n";
        db.each_wanted(sql, &keys, |key, row| Ok(key.cmp(&row.get(0)?)), |index, _| {
            found.push(keys[index]);
            Ok(true)
        }).unwrap();
        proptest::prop_assert_eq!(found, Vec::from_iter(&wanted & &stored));
    }
}
