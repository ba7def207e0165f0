//! The values that were unblocked with `iocsync allow`.

use anyhow::Result;

use super::db::Db;
use crate::model::{Allowance, Time};

pub struct Allowances<'a>(pub(super) Db<'a>);

impl Allowances<'_> {
    pub fn in_force(&self, now: Time) -> Result<Vec<Allowance>> {
        let sql = "SELECT key, reason, created, until FROM allowances WHERE until IS NULL OR until > ? ORDER BY key";
        self.0.all(sql, [now], |row| {
            Ok(Allowance { key: row.get(0)?, reason: row.get(1)?, created: row.get(2)?, until: row.get(3)? })
        })
    }
}

pub struct AllowanceWriter<'a>(pub(super) Db<'a>);

impl AllowanceWriter<'_> {
    pub fn add(&self, allowance: &Allowance) -> Result<()> {
        let Allowance { key, reason, created, until } = allowance;
        self.0.run("INSERT OR REPLACE INTO allowances VALUES (?, ?, ?, ?)", (key, reason, created, until))
    }

    /// Returns whether the key was allowed.
    pub fn remove(&self, key: &str) -> Result<bool> {
        Ok(self.0.count_changed("DELETE FROM allowances WHERE key = ?", [key])? > 0)
    }
}
