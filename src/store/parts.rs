//! Keeps the parts in which some sources get their indicators: STIX objects, MISP events and clusters.
//!
//! Several parts may name one value, so a change to a part only marks its values as changed. A merge then makes the
//! listings of those values from all their parts, under the same guards as any other poll.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;

use super::column::{Columns, Packed};
use super::db::Db;
use super::key::Key;
use super::listings::ListingColumns;
use super::sources::{SourceReader, SourceWriter};
use super::{MergeRules, SnapshotBuilder};
use crate::model::{Cause, DAY, Listing, Observable, RowStatus, Time};
use crate::sys::RELEASE;

/// A part that lists nothing is remembered for this long, so that an older version of it is not taken for news.
const EMPTY_PART_KEPT: Duration = DAY.saturating_mul(180);

pub struct Part<'a> {
    pub id: &'a str,
    pub date: Time,
    pub expires: Option<Time>,
    /// Its rows list nothing before this time.
    pub begins: Option<Time>,
}

impl<'a> Part<'a> {
    pub fn new(id: &'a str, date: Time) -> Self {
        Self { id, date, expires: None, begins: None }
    }
}

/// Adds rows to one part.
pub struct PartWriter<'a> {
    db: Db<'a>,
    source: &'a str,
    number: i64,
    /// This is false while the next merge will read every row anyway.
    marks_changes: bool,
}

impl PartWriter<'_> {
    pub fn add(&self, value: &Observable, listing: Listing) -> Result<()> {
        let key = Key::of(value);
        let listing = Packed(ListingColumns::pack(listing)?.stow(self.db)?);
        self.db.run("INSERT INTO part_rows VALUES (?, ?, ?)", (self.number, &key, listing))?;
        if self.marks_changes {
            self.db.run("INSERT OR IGNORE INTO changed_keys VALUES (?, ?, 0)", (self.source, &key))?;
        }
        Ok(())
    }
}

impl SourceReader<'_> {
    pub fn part_date(&self, id: &str) -> Result<Option<Time>> {
        self.db.value("SELECT date FROM parts WHERE source = ? AND id = ?", [self.name, id])
    }

    /// Returns the ids of the parts that another release has read.
    pub fn outdated_parts(&self) -> Result<BTreeSet<String>> {
        let sql = "SELECT id FROM parts WHERE source = ? AND release IS NOT ?";
        Ok(self.db.all(sql, [self.name, RELEASE], |row| row.get(0))?.into_iter().collect())
    }

    pub fn has_part_rows(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM parts CROSS JOIN part_rows ON part = number WHERE source = ? LIMIT 1";
        Ok(self.db.value::<bool>(sql, [self.name])?.is_some())
    }

    /// Returns the values that the source lists, and that none of its parts has.
    pub fn values_without_part(&self) -> Result<BTreeSet<Observable>> {
        let sql =
            "SELECT 1 FROM part_rows CROSS JOIN parts ON part = number WHERE key = ? AND source = ? LIMIT 1";
        let mut values = BTreeSet::new();
        self.each_listed_key(|key| {
            if self.db.value::<bool>(sql, (&key, self.name))?.is_none() {
                values.insert(key.value()?);
            }
            Ok(())
        })?;
        Ok(values)
    }

    /// Returns the date of each part, by its id.
    pub fn part_dates(&self) -> Result<BTreeMap<String, Time>> {
        let sql = "SELECT id, date FROM parts WHERE source = ?";
        Ok(self.db.all(sql, [self.name], |row| row.try_into())?.into_iter().collect())
    }
}

impl<'a> SourceWriter<'a> {
    /// Stores a part without rows, in the place of any earlier version. `cause` is why that version's values go.
    pub fn replace_part(&self, part: &Part<'_>, cause: Cause) -> Result<PartWriter<'a>> {
        self.remove_part(part.id, cause)?;
        let db = self.tx.db;
        let sql = "INSERT INTO parts (source, id, date, expires, begins, release) VALUES (?, ?, ?, ?, ?, ?)";
        db.run(sql, (self.name, part.id, part.date, part.expires, part.begins, RELEASE))?;
        let number = db.last_insert_id();
        let sql = "SELECT control ->> 'parts_merged_with' IS NOT NULL FROM sources WHERE name = ?";
        Ok(PartWriter {
            db,
            source: self.name,
            number,
            marks_changes: db.value(sql, [self.name])? == Some(true),
        })
    }

    /// Stores a part that lists nothing.
    pub fn end_part(&self, id: &str, date: Time, cause: Cause) -> Result<()> {
        self.replace_part(&Part { expires: Some(self.now + EMPTY_PART_KEPT), ..Part::new(id, date) }, cause)
            .map(drop)
    }

    /// Returns whether the part had any rows.
    pub fn remove_part(&self, id: &str, cause: Cause) -> Result<bool> {
        let db = self.tx.db;
        let sql = "SELECT number FROM parts WHERE source = ? AND id = ?";
        let Some(number) = db.value::<i64>(sql, [self.name, id])? else { return Ok(false) };
        let sql = "INSERT OR REPLACE INTO changed_keys SELECT ?, key, ? FROM part_rows WHERE part = ?";
        let rows = db.count_changed(sql, (self.name, cause == Cause::Expired, number))?;
        db.run("DELETE FROM parts WHERE number = ?", [number])?;
        Ok(rows > 0)
    }

    /// Notes that a full reading of the source has found a part.
    pub fn confirm_part(&self, id: &str, round: u32) -> Result<()> {
        self.tx.db.run("UPDATE parts SET round = ? WHERE source = ? AND id = ?", (round, self.name, id))
    }

    /// Removes the parts that list something, and that the full reading `round` has not found.
    pub fn remove_unconfirmed_parts(&self, round: u32) -> Result<()> {
        let sql = "SELECT id FROM parts WHERE source = ? AND round IS NOT ? AND EXISTS (SELECT 1 FROM part_rows WHERE part = number)";
        for id in self.tx.db.all(sql, (self.name, round), |row| row.get::<_, String>(0))? {
            self.remove_part(&id, Cause::Retracted)?;
        }
        Ok(())
    }

    /// Puts the parts in force whose beginning has come, and empties those whose own expiry has passed.
    pub fn age_parts(&self, now: Time) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO changed_keys SELECT source, key, 0 FROM parts CROSS JOIN part_rows ON part = number
                   WHERE source = ? AND begins <= ?";
        self.tx.db.run(sql, (self.name, now))?;
        self.tx
            .db
            .run("UPDATE parts SET begins = NULL WHERE source = ? AND begins <= ?", (self.name, now))?;
        let sql = "SELECT id, date FROM parts WHERE source = ? AND expires <= ? LIMIT 1";
        while let Some((id, date)) =
            self.tx.db.one(sql, (self.name, now), |row| <(String, Time)>::try_from(row))?
        {
            if self.remove_part(&id, Cause::Expired)? {
                self.replace_part(
                    &Part { expires: Some(now + EMPTY_PART_KEPT), ..Part::new(&id, date) },
                    Cause::Expired,
                )?;
            }
        }
        Ok(())
    }

    /// Removes the parts that are dated `limit` or earlier.
    pub fn remove_parts_until(&self, limit: Time) -> Result<()> {
        let sql = "SELECT id FROM parts WHERE source = ? AND date <= ?";
        for id in self.tx.db.all(sql, (self.name, limit), |row| row.get::<_, String>(0))? {
            self.remove_part(&id, Cause::Expired)?;
        }
        Ok(())
    }

    /// Drops every part. The listings stay until the next merge.
    pub fn forget_parts(&self) -> Result<()> {
        self.tx.db.run("DELETE FROM parts WHERE source = ?", [self.name])?;
        self.tx.db.run("DELETE FROM changed_keys WHERE source = ?", [self.name])?;
        self.update_control(|control| control.parts_merged_with = None)
    }

    /// Makes the listings match the parts, as far as the guard allows. `prepare` applies the source's settings to a
    /// row, and `settings` is their digest. While that stays the same, only the changed values are read.
    /// `others` says what has become of values that no part has.
    pub fn merge_parts(
        &self,
        settings: &str,
        prepare: impl Fn(&Observable, Listing) -> Option<Listing>,
        others: &BTreeMap<Observable, RowStatus>,
        rules: &MergeRules<'_>,
    ) -> Result<()> {
        let db = self.tx.db;
        let control = self.reader().control()?;
        let is_partial = control.parts_merged_with.as_deref() == Some(settings) && !control.differs_from_feed;
        let mut builder = SnapshotBuilder::new(self.tx.folder);
        if !self.push_changed_keys(&mut builder)? && is_partial {
            return Ok(());
        }
        let mut statement = db.prepare(if is_partial {
            "SELECT key, listing FROM changed_keys CROSS JOIN part_rows USING (key) CROSS JOIN parts ON part = number
             WHERE changed_keys.source = ?1 AND parts.source = ?1 AND begins IS NULL"
        } else {
            "SELECT key, listing FROM part_rows CROSS JOIN parts ON part = number WHERE source = ?1 AND begins IS NULL"
        })?;
        let mut rows = statement.query([self.name])?;
        while let Some(row) = rows.next()? {
            let value = row.get::<_, Key>(0)?.value()?;
            if let Some(listing) = prepare(&value, row.packed::<ListingColumns>(1)?.fetch(db)?.unpack()?) {
                builder.push(&value, RowStatus::Listed(listing), None)?;
            }
        }
        for (value, status) in others {
            builder.push(value, status.clone(), None)?;
        }
        let mut snapshot = builder.finish()?;
        snapshot.is_partial = is_partial;

        // What is held must be judged again in the next poll, so its keys stay marked.
        let is_settled = self.merge(snapshot, rules)?.settled;
        if is_settled {
            db.run("DELETE FROM changed_keys WHERE source = ?", [self.name])?;
        }
        self.update_control(|control| {
            control.parts_merged_with = (is_settled || is_partial).then(|| settings.into())
        })
    }

    /// Marks each changed value as withdrawn. A row from any part overrides the mark.
    /// Returns whether there are any.
    fn push_changed_keys(&self, builder: &mut SnapshotBuilder) -> Result<bool> {
        let mut statement = self.tx.db.prepare("SELECT key, expired FROM changed_keys WHERE source = ?")?;
        let mut rows = statement.query([self.name])?;
        let mut has_changes = false;
        while let Some(row) = rows.next()? {
            let status = if row.get(1)? { RowStatus::Expired } else { RowStatus::FalsePositive };
            builder.push(&row.get::<_, Key>(0)?.value()?, status, None)?;
            has_changes = true;
        }
        Ok(has_changes)
    }
}
