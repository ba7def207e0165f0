//! Tables whose rows are numbered, are written in order, and seldom change: the listings and the changes of indicators.
//!
//! SQLite takes about a microsecond to write or read a row, however small. So dozens of ours share one of its own, a chunk.
//! In a chunk, each row is its id and its length as varints, and then its value in postcard's encoding.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, RangeInclusive};

use anyhow::{Context, Result};
use serde::Serialize;

use super::db::Db;

/// Four chunks of this size fit in a page. A larger one would slow the reading of a single row.
const CHUNK_BYTES: usize = 2000;
/// Reading on through this many ids costs less than a new seek.
const MAX_IDS_SKIPPED: u64 = 64;

/// The name of a table with the columns `last` and `rows`. `last` is the highest id that the chunk has ever had.
#[derive(Clone, Copy)]
pub struct Chunks(pub &'static str);

/// Rows that wait to be appended.
#[derive(Default)]
pub struct NewRows {
    chunks: Vec<(u64, Vec<u8>)>,
    value: Vec<u8>,
    pub count: u64,
    pub bytes: usize,
}

/// Gives the id and the encoded value of a row, and says whether to go on.
pub type RowVisitor<'a> = &'a mut dyn FnMut(u64, &[u8]) -> Result<ControlFlow<()>>;

fn write_row(chunk: &mut Vec<u8>, id: u64, value: &[u8]) -> Result<()> {
    postcard::to_io(&(id, value.len()), &mut *chunk)?;
    chunk.extend_from_slice(value);
    Ok(())
}

fn take_row<'a>(chunk: &mut &'a [u8]) -> Result<Option<(u64, &'a [u8])>> {
    if chunk.is_empty() {
        return Ok(None);
    }
    let (row, rest) = postcard::take_from_bytes(chunk).context("the store holds a malformed chunk")?;
    *chunk = rest;
    Ok(Some(row))
}

impl NewRows {
    /// `id` must be higher than any that the table has had.
    pub fn push(&mut self, id: u64, value: &impl Serialize) -> Result<()> {
        self.value.clear();
        postcard::to_io(value, &mut self.value)?;
        let (last, chunk) = match self.chunks.last_mut() {
            Some(open) if open.1.len() + self.value.len() <= CHUNK_BYTES => open,
            _ => self.chunks.push_mut((id, Vec::with_capacity(CHUNK_BYTES + size_of::<[u64; 2]>()))),
        };
        *last = id;
        self.count += 1;
        self.bytes += self.value.len();
        write_row(chunk, id, &self.value)
    }
}

impl Chunks {
    pub fn append(self, db: Db<'_>, rows: NewRows) -> Result<()> {
        let mut statement = db.prepare(&format!("INSERT INTO {} VALUES (?, ?)", self.0))?;
        rows.chunks.iter().try_for_each(|(last, chunk)| Ok(statement.execute((last, chunk)).map(drop)?))
    }

    fn select_from(self) -> String {
        format!("SELECT last, rows FROM {} WHERE last >= ? ORDER BY last", self.0)
    }

    pub fn each_within(self, db: Db<'_>, ids: RangeInclusive<u64>, visit: RowVisitor<'_>) -> Result<()> {
        db.each(&self.select_from(), [ids.start()], &mut |row| {
            let mut chunk = row.get_ref(1)?.as_blob()?;
            while let Some((id, value)) = take_row(&mut chunk)? {
                if id > *ids.end() || id >= *ids.start() && (visit(id, value)?.is_break() || id == *ids.end())
                {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Visits the rows that have these ids, which must be sorted and distinct.
    pub fn each_with_id(self, db: Db<'_>, mut ids: &[u64], visit: RowVisitor<'_>) -> Result<()> {
        let mut statement = db.prepare(&self.select_from())?;
        while let Some(first) = ids.first() {
            let mut chunks = statement.query([first])?;
            loop {
                let Some(row) = chunks.next()? else { return Ok(()) };
                let (last, mut chunk): (u64, _) = (row.get(0)?, row.get_ref(1)?.as_blob()?);
                let (mut wanted, later) = ids.split_at(ids.iter().take_while(|id| **id <= last).count());
                ids = later;
                while !wanted.is_empty()
                    && let Some((id, value)) = take_row(&mut chunk)?
                {
                    while let Some(next) = wanted.first().filter(|next| **next <= id) {
                        wanted = &wanted[1..];
                        if *next == id && visit(id, value)?.is_break() {
                            return Ok(());
                        }
                    }
                }
                if ids.first().is_none_or(|next| next - last > MAX_IDS_SKIPPED) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Returns the ids of the last `limit` rows, the last first.
    pub fn last_ids(self, db: Db<'_>, limit: usize) -> Result<Vec<u64>> {
        let mut ids = Vec::new();
        db.each(&format!("SELECT rows FROM {} ORDER BY last DESC", self.0), [], &mut |row| {
            let (mut chunk, later) = (row.get_ref(0)?.as_blob()?, ids.len());
            while let Some((id, _)) = take_row(&mut chunk)? {
                ids.push(id);
            }
            ids[later..].reverse();
            Ok(if ids.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        ids.truncate(limit);
        Ok(ids)
    }

    /// Gives `apply` the value of each row that has an edit. The row gets the value that it returns, or else is deleted.
    pub fn edit<E>(
        self,
        db: Db<'_>,
        edits: BTreeMap<u64, E>,
        apply: impl Fn(E, &[u8]) -> Result<Option<Vec<u8>>>,
    ) -> Result<()> {
        let (select, mut edits) = (self.select_from(), edits.into_iter().peekable());
        while let Some((first, _)) = edits.peek()
            && let Some((last, old)) = db.one(&select, [first], |row| <(u64, Vec<u8>)>::try_from(row))?
        {
            let (mut rest, mut new) = (old.as_slice(), Vec::with_capacity(old.len()));
            while let Some((id, value)) = take_row(&mut rest)? {
                while edits.next_if(|(edited, _)| *edited < id).is_some() {}
                match edits.next_if(|(edited, _)| *edited == id).map(|(_, edit)| edit) {
                    Some(edit) => {
                        apply(edit, value)?.map_or(Ok(()), |value| write_row(&mut new, id, &value))?
                    }
                    None => write_row(&mut new, id, value)?,
                }
            }
            // These are for rows that have gone already.
            while edits.next_if(|(edited, _)| *edited <= last).is_some() {}
            if new.is_empty() {
                db.run(&format!("DELETE FROM {} WHERE last = ?", self.0), [last])?;
            } else {
                db.run(&format!("UPDATE {} SET rows = ? WHERE last = ?", self.0), (new, last))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(100))]

    #[test]
    fn a_table_of_chunks_acts_as_a_map(
        sizes in proptest::collection::btree_map(1..600u64, 0..400usize, 0..200),
        edits in proptest::collection::btree_map(0..620u64, proptest::option::of(0..3000usize), 0..150),
        wanted in proptest::collection::btree_set(0..620u64, 0..30),
        (first, length) in (0..620u64, 0..200u64),
    ) {
        let connection = rusqlite::Connection::open_in_memory().unwrap();
        let (db, table) = (Db(&connection), Chunks("t"));
        db.run("CREATE TABLE t (last INTEGER PRIMARY KEY, rows BLOB)", []).unwrap();
        let mut rows = NewRows::default();
        sizes.iter().for_each(|(id, size)| rows.push(*id, &"x".repeat(*size)).unwrap());
        table.append(db, rows).unwrap();
        let encode = |size| postcard::to_stdvec(&"x".repeat(size)).unwrap();
        table.edit(db, edits.clone(), |size, _| Ok(size.map(encode))).unwrap();
        let edited = |(id, size)| Some((id, edits.get(&id).copied().unwrap_or(Some(size))?));
        let expected = Vec::from_iter(sizes.into_iter().filter_map(edited));

        let mut found = Vec::new();
        let mut collect = |id, value: &[u8]| {
            found.push((id, postcard::from_bytes::<&str>(value)?.len()));
            Ok(ControlFlow::Continue(()))
        };
        table.each_with_id(db, &Vec::from_iter(wanted.iter().copied()), &mut collect).unwrap();
        table.each_within(db, first..=first + length, &mut collect).unwrap();
        let by_id = expected.iter().filter(|(id, _)| wanted.contains(id));
        let within = expected.iter().filter(|(id, _)| (first..=first + length).contains(id));
        proptest::prop_assert_eq!(found, Vec::from_iter(by_id.chain(within).copied()));
        proptest::prop_assert_eq!(table.last_ids(db, 40).unwrap(), Vec::from_iter(expected.iter().rev().take(40).map(|row| row.0)));
    }
}
