//! Tables whose rows are in the order of a key, and may change anywhere: the indicators and the remembered contacts.
//!
//! As in `chunks.rs`, dozens of our rows share one of SQLite's. In a chunk, each row is how many bytes its key shares with
//! the key before it, the rest of its key, and its value, in postcard's encoding. A chunk's first row shares nothing.

use std::ops::{ControlFlow, Range};

use anyhow::{Context, Result, ensure};

use super::db::Db;

/// A chunk is split once it has twice this size. Three new ones fit in a page.
const CHUNK_BYTES: usize = 2600;

/// The name of a table with the columns `last` and `rows`. No key in a chunk is above its `last`, or at or below another's.
#[derive(Clone, Copy)]
pub struct SortedChunks(pub &'static str);

/// Is given the key and the value of a row, and says whether to go on.
pub type RowVisitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>;

/// Is given the index of a key and the value that it has, if any. It appends the new value, or nothing to have no row.
pub type RowEditor<'a> = &'a mut dyn FnMut(usize, Option<&[u8]>, &mut Vec<u8>) -> Result<()>;

/// Returns the value of a chunk's next row, and changes `key` from the key before it to its own.
#[inline]
fn take_row<'a>(chunk: &mut &'a [u8], key: &mut Vec<u8>) -> Result<Option<&'a [u8]>> {
    if chunk.is_empty() {
        return Ok(None);
    }
    let (shared, rest_of_key, value): (usize, &[u8], &[u8]);
    ((shared, rest_of_key, value), *chunk) =
        postcard::take_from_bytes(chunk).context("the store holds a malformed chunk")?;
    key.truncate(shared);
    key.extend_from_slice(rest_of_key);
    Ok(Some(value))
}

#[derive(Default)]
struct Chunk {
    last: Vec<u8>,
    rows: Vec<u8>,
}

/// Makes chunks of rows that come in order.
#[derive(Default)]
struct Packer {
    full: Vec<Chunk>,
    open: Chunk,
}

impl Packer {
    fn push(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let Chunk { last, rows } = &mut self.open;
        let shared = last.iter().zip(key).take_while(|(first, second)| first == second).count();
        rows.reserve(CHUNK_BYTES.saturating_sub(rows.len()) + value.len());
        postcard::to_io(&(shared, key.len() - shared), &mut *rows)?;
        rows.extend_from_slice(&key[shared..]);
        postcard::to_io(&value.len(), &mut *rows)?;
        rows.extend_from_slice(value);
        last.truncate(shared);
        last.extend_from_slice(&key[shared..]);
        if rows.len() >= CHUNK_BYTES {
            self.full.push(std::mem::take(&mut self.open));
        }
        Ok(())
    }

    /// The last rows join the chunk before them. Otherwise each new row in a full chunk would split off a tiny one.
    fn finish(self) -> Vec<Chunk> {
        let Self { mut full, open } = self;
        match full.last_mut() {
            _ if open.rows.is_empty() => {}
            Some(chunk) => {
                chunk.rows.extend_from_slice(&open.rows);
                chunk.last = open.last;
            }
            None => full.push(open),
        }
        full
    }
}

impl SortedChunks {
    fn select_from(self) -> String {
        format!("SELECT last, rows, rowid FROM {} WHERE last >= ? ORDER BY last", self.0)
    }

    pub fn each_within(self, db: Db<'_>, keys: Range<&[u8]>, visit: RowVisitor<'_>) -> Result<()> {
        let (mut key, mut has_begun) = (Vec::new(), false);
        db.each(&self.select_from(), [keys.start], &mut |row| {
            let (may_end, mut chunk) = (row.get_ref(0)?.as_blob()? >= keys.end, row.get_ref(1)?.as_blob()?);
            while let Some(value) = take_row(&mut chunk, &mut key)? {
                has_begun = has_begun || *key >= *keys.start;
                if may_end && *key >= *keys.end || has_begun && visit(&key, value)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Visits the value of each row that has one of these keys, which must be sorted and distinct, with the key's index.
    pub fn each_with_key(
        self,
        db: Db<'_>,
        keys: &[&[u8]],
        visit: &mut dyn FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut statement = db.prepare(&self.select_from())?;
        let (mut key, mut next) = (Vec::new(), 0);
        while let Some(first) = keys.get(next) {
            let mut chunks = statement.query([first])?;
            let Some(row) = chunks.next()? else { break };
            let (last, mut chunk) = (row.get_ref(0)?.as_blob()?, row.get_ref(1)?.as_blob()?);
            let end = next + 1 + keys[next + 1..].partition_point(|key| *key <= last);
            while next < end
                && let Some(value) = take_row(&mut chunk, &mut key)?
            {
                while let Some(order) = keys[..end].get(next).map(|wanted| wanted[..].cmp(&key))
                    && order.is_le()
                {
                    next += 1;
                    if order.is_eq() {
                        visit(next - 1, value)?;
                        break;
                    }
                }
            }
            next = end;
        }
        Ok(())
    }

    /// Lets `editor` add, change or delete the row of each of these keys, which must be sorted and distinct.
    pub fn edit(self, db: Db<'_>, keys: &[&[u8]], editor: RowEditor<'_>) -> Result<()> {
        ensure!(
            keys.is_sorted_by(|first, second| first < second),
            "the edits of {} are out of order",
            self.0
        );
        let (mut key, mut edited, mut next) = (Vec::new(), Vec::new(), 0);
        let mut apply = |packer: &mut Packer, index: usize, value: Option<&[u8]>| {
            edited.clear();
            editor(index, value, &mut edited)?;
            if edited.is_empty() { Ok(()) } else { packer.push(keys[index], &edited) }
        };
        let from_key = self.select_from();
        let final_chunk = format!("SELECT last, rows, rowid FROM {} ORDER BY last DESC", self.0);
        let read =
            |row: &rusqlite::Row<'_>| Ok((Chunk { last: row.get(0)?, rows: row.get(1)? }, Some(row.get(2)?)));
        while let Some(first) = keys.get(next) {
            let ((old, rowid), end) = match db.one(&from_key, [first], read)? {
                Some(found) => {
                    let end = next + 1 + keys[next + 1..].partition_point(|key| **key <= *found.0.last);
                    (found, end)
                }
                None => (db.one(&final_chunk, [], read)?.unwrap_or_default(), keys.len()),
            };
            let (mut rest, mut packer) = (old.rows.as_slice(), Packer::default());
            'rows: while let Some(value) = take_row(&mut rest, &mut key)? {
                while let Some(order) = keys[..end].get(next).map(|edited| edited[..].cmp(&key))
                    && order.is_le()
                {
                    apply(&mut packer, next, order.is_eq().then_some(value))?;
                    next += 1;
                    if order.is_eq() {
                        continue 'rows;
                    }
                }
                packer.push(&key, value)?;
            }
            (next..end).try_for_each(|index| apply(&mut packer, index, None))?;
            next = end;
            self.replace(db, rowid, &old, packer.finish())?;
        }
        Ok(())
    }

    /// Deletes the rows that `keep` refuses. What is left of neighbouring chunks is joined, so that pages become free.
    pub fn retain(self, db: Db<'_>, mut keep: impl FnMut(&[u8], &[u8]) -> Result<bool>) -> Result<()> {
        let after = format!("SELECT last, rows FROM {} WHERE last > ? ORDER BY last", self.0);
        let (mut old, mut key, mut kept, mut packer) =
            (Chunk::default(), Vec::new(), Vec::new(), Packer::default());
        while let Some(next) =
            db.one(&after, [&old.last], |row| Ok(Chunk { last: row.get(0)?, rows: row.get(1)? }))?
        {
            old = next;
            kept.clear();
            let mut rest = old.rows.as_slice();
            while let Some(value) = take_row(&mut rest, &mut key)? {
                kept.push(keep(&key, value)?);
            }
            if kept.iter().all(|is_kept| *is_kept) {
                self.insert(db, std::mem::take(&mut packer).finish())?;
                continue;
            }
            db.run(&format!("DELETE FROM {} WHERE last = ?", self.0), [&old.last])?;
            let (mut rest, mut kept) = (old.rows.as_slice(), kept.iter());
            while let Some(value) = take_row(&mut rest, &mut key)? {
                if kept.next() == Some(&true) {
                    packer.push(&key, value)?;
                }
            }
            self.insert(db, packer.full.drain(..))?;
        }
        self.insert(db, packer.finish())
    }

    /// Puts the first new chunk where the old one was, so that neighbours mostly stay on one page.
    fn replace(self, db: Db<'_>, rowid: Option<i64>, old: &Chunk, new: Vec<Chunk>) -> Result<()> {
        let mut new = new.into_iter();
        let Some(rowid) = rowid else { return self.insert(db, new) };
        match new.next() {
            None => db.run(&format!("DELETE FROM {} WHERE rowid = ?", self.0), [rowid])?,
            Some(only) if new.len() == 0 && only.last <= old.last => {
                db.run(&format!("UPDATE {} SET rows = ? WHERE rowid = ?", self.0), (only.rows, rowid))?;
            }
            Some(Chunk { last, rows }) => {
                db.run(
                    &format!("UPDATE {} SET last = ?, rows = ? WHERE rowid = ?", self.0),
                    (last, rows, rowid),
                )?;
            }
        }
        self.insert(db, new)
    }

    fn insert(self, db: Db<'_>, chunks: impl IntoIterator<Item = Chunk>) -> Result<()> {
        let insert =
            |Chunk { last, rows }| db.run(&format!("INSERT INTO {} VALUES (?, ?)", self.0), (last, rows));
        chunks.into_iter().try_for_each(insert)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::{btree_map, btree_set, vec};

    use super::*;

    const KEY: &str = "[a-d]{1,5}";
    const TABLE: SortedChunks = SortedChunks("t");

    fn with_table<T>(work: impl FnOnce(Db<'_>) -> T) -> T {
        let connection = rusqlite::Connection::open_in_memory().unwrap();
        connection.execute("CREATE TABLE t (last BLOB UNIQUE, rows BLOB)", []).unwrap();
        work(Db(&connection))
    }

    fn rows_within(db: Db<'_>, first: &str, end: &str) -> Vec<(String, usize)> {
        let mut found = Vec::new();
        let mut collect = |key: &[u8], value: &[u8]| {
            found.push((String::from_utf8(key.into())?, value.len()));
            Ok(ControlFlow::Continue(()))
        };
        TABLE.each_within(db, first.as_bytes()..end.as_bytes(), &mut collect).unwrap();
        found
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded(60))]

        #[test]
        fn a_table_of_sorted_chunks_acts_as_a_map(
            steps in vec((btree_map(KEY, proptest::option::of(1..500usize), 0..120), 0..700usize), 1..6),
            wanted in btree_set(KEY, 0..60),
            (first, end) in (KEY, KEY),
        ) {
            with_table(|db| {
                let mut expected = BTreeMap::new();
                for (edits, largest_kept) in steps {
                    let edits = Vec::from_iter(edits);
                    let keys = Vec::from_iter(edits.iter().map(|(key, _)| key.as_bytes()));
                    TABLE.edit(db, &keys, &mut |index, old, new| {
                        let (key, size) = edits[index].clone();
                        assert_eq!(old.map(<[u8]>::len), expected.remove(&key));
                        expected.extend(size.map(|size| (key, size)));
                        new.resize(size.unwrap_or(0), 7);
                        Ok(())
                    }).unwrap();
                    TABLE.retain(db, |_, value| Ok(value.len() <= largest_kept)).unwrap();
                    expected.retain(|_, size| *size <= largest_kept);
                    assert_eq!(rows_within(db, "", "z"), Vec::from_iter(expected.clone()));
                }
                let within = expected.clone().into_iter().filter(|(key, _)| (&first..&end).contains(&key));
                assert_eq!(rows_within(db, &first, &end), Vec::from_iter(within));

                let mut found = vec![None; wanted.len()];
                let keys = Vec::from_iter(wanted.iter().map(String::as_bytes));
                TABLE.each_with_key(db, &keys, &mut |index, value| {
                    found[index] = Some(value.len());
                    Ok(())
                }).unwrap();
                assert_eq!(found, Vec::from_iter(wanted.iter().map(|key| expected.get(key).copied())));
            });
        }
    }

    #[test]
    fn rows_that_come_one_by_one_in_any_order_make_no_small_chunks() {
        with_table(|db| {
            let mut random = fastrand::Rng::with_seed(1);
            for number in (0..2000).chain((4000..6000).rev()).chain((0..2000).map(|_| random.u32(..))) {
                TABLE
                    .edit(db, &[&number.to_be_bytes()], &mut |_, _, new| {
                        new.resize(40, 7);
                        Ok(())
                    })
                    .unwrap();
            }
            let sizes =
                db.one("SELECT min(length(rows)), max(length(rows)) FROM t", [], |row| row.try_into());
            let (least, most): (usize, usize) = sizes.unwrap().unwrap();
            assert!(least >= CHUNK_BYTES && most < CHUNK_BYTES * 21 / 10, "{least} to {most}");
        });
    }
}
