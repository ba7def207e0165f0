//! The values that were unblocked with `iocsync allow`.

use anyhow::Result;

use super::db::Db;
use crate::model::{Allowance, Time};

pub struct Allowances<'a>(pub(super) Db<'a>);

impl Allowances<'_> {
    /// Returns those that are for every output.
    pub fn in_force(&self, now: Time) -> Result<Vec<Allowance>> {
        Ok(self.in_force_anywhere(now)?.into_iter().filter(|allowance| allowance.sink.is_none()).collect())
    }

    pub fn in_force_anywhere(&self, now: Time) -> Result<Vec<Allowance>> {
        let sql = "SELECT key, reason, created, until, nullif(sink, '') FROM allowances
               WHERE until IS NULL OR until > ? ORDER BY key, sink";
        self.0.all(sql, [now], |row| {
            let (key, reason, created, until, sink) = row.try_into()?;
            Ok(Allowance { key, reason, created, until, sink })
        })
    }
}

pub struct AllowanceWriter<'a>(pub(super) Db<'a>);

impl AllowanceWriter<'_> {
    /// Returns the allowance that this one replaces, if that was in force.
    pub fn add(&self, allowance: &Allowance) -> Result<Option<Allowance>> {
        let Allowance { key, reason, created, until, sink } = allowance;
        let sql = "SELECT reason, created, until FROM allowances
                   WHERE key = ? AND sink = coalesce(?, '') AND (until IS NULL OR until > ?)";
        let replaced = self.0.one(sql, (key, sink, created), |row| {
            let (reason, created, until) = row.try_into()?;
            Ok(Allowance { reason, created, until, ..allowance.clone() })
        })?;
        self.0.run(
            "INSERT OR REPLACE INTO allowances VALUES (?, coalesce(?, ''), ?, ?, ?)",
            (key, sink, reason, created, until),
        )?;
        Ok(replaced)
    }

    /// Removes a value's allowance for one list, or else all of its allowances. Returns whether there was any.
    pub fn remove(&self, key: &str, sink: Option<&str>) -> Result<bool> {
        Ok(self.0.count_changed(
            "DELETE FROM allowances WHERE key = ?1 AND sink = coalesce(?2, sink)",
            (key, sink),
        )? > 0)
    }
}
