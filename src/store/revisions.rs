//! Counts the changes to each type of indicator, so that a list can tell that none of them concerns it.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::column::Code;
use super::db::Db;
use crate::model::IndicatorType;

/// How many changes of each kind there have been. Every count only rises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Revisions {
    /// An indicator was added or removed, or its protection, confidence or tags changed.
    pub members: u64,
    /// An indicator gained or lost a source, and stayed live.
    pub sources: u64,
    /// A listing changed in a way that makes no event.
    pub details: u64,
}

impl Revisions {
    /// Returns the sums for these types.
    pub(super) fn read(db: Db<'_>, types: &[IndicatorType]) -> Result<Self> {
        let mut sums = Self::default();
        for kind in types {
            db.one("SELECT members, sources, details FROM revisions WHERE type = ?", [Code(*kind)], |row| {
                sums.members += row.get::<_, u64>(0)?;
                sums.sources += row.get::<_, u64>(1)?;
                sums.details += row.get::<_, u64>(2)?;
                Ok(())
            })?;
        }
        Ok(sums)
    }

    /// Adds these counts to those that are stored for a type.
    pub(super) fn add_to(self, db: Db<'_>, kind: IndicatorType) -> Result<()> {
        db.run(
            "INSERT INTO revisions VALUES (?1, ?2, ?3, ?4)
             ON CONFLICT DO UPDATE SET members = members + ?2, sources = sources + ?3, details = details + ?4",
            (Code(kind), self.members, self.sources, self.details),
        )
    }
}
