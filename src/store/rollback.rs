//! Returns a source's listings to what they were at an earlier point of the journal.

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::db::{Db, Meta};
use super::indicator_rows::IndicatorRow;
use super::journal::indicator_as_of;
use super::key::Key;
use super::listings::{self, SourceId, SourceNames};
use super::{Role, SourceReader, SourceStatus, SourceWriter};
use crate::model::{Cause, Time};
use crate::policy::merge::Edit;
use crate::protect::Protection;

const MAX_EXAMPLES: usize = 10;

/// What a rollback of a source's last change would do.
#[derive(Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RollbackPlan {
    /// When the source last changed.
    pub changed: Option<Time>,
    /// How many indicators it lists now.
    pub listed: u64,
    /// The values that it would no longer list.
    pub removes: Values,
    /// The values that it would list again.
    pub restores: Values,
    /// The values that would get their earlier confidence, tags or reason back.
    pub reverts: Values,
    /// A rollback that gives this is refused if the source has changed since.
    pub review_token: String,
}

#[derive(Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Values {
    pub count: u64,
    /// The keys of the first few.
    pub examples: Vec<String>,
}

impl RollbackPlan {
    pub fn is_empty(&self) -> bool {
        self.removes.count + self.restores.count + self.reverts.count == 0
    }
}

/// One source, and the seq that it is to return to.
struct Rollback<'a> {
    db: Db<'a>,
    source: SourceId,
    target: u64,
}

/// A value whose listing has changed since then. Each listing is given by its id.
struct Undo {
    key: Key,
    current: Option<u64>,
    earlier: Option<u64>,
}

impl<'a> SourceReader<'a> {
    /// Returns a text that differs after each change of the source.
    pub fn rollback_token(&self) -> Result<String> {
        let sql = "SELECT changed_after || '.' || changed FROM source_names WHERE name = ?";
        Ok(self.db.value(sql, [self.name])?.unwrap_or_default())
    }

    pub fn plan_rollback(&self) -> Result<RollbackPlan> {
        let (rollback, listed) = (self.rollback(None)?, self.listed()?);
        let mut plan = RollbackPlan {
            changed: listed.changed,
            listed: listed.indicators,
            review_token: self.rollback_token()?,
            ..RollbackPlan::default()
        };
        rollback.each_page(|page| {
            for Undo { key, current, earlier } in page {
                let values = match (current, earlier) {
                    (_, None) => &mut plan.removes,
                    (None, _) => &mut plan.restores,
                    _ => &mut plan.reverts,
                };
                values.count += 1;
                if values.examples.len() < MAX_EXAMPLES {
                    values.examples.push(key.value()?.key());
                }
            }
            Ok(())
        })?;
        Ok(plan)
    }

    fn rollback(&self, time: Option<Time>) -> Result<Rollback<'a>> {
        let db = self.db;
        match self.control()?.role {
            Role::Enforcing => {}
            Role::Trial(_) => bail!("it is on trial and blocks nothing, so there is nothing to undo"),
            Role::Protecting(_) => bail!("it protects, and its earlier entries are not kept"),
        }
        let source = SourceNames::load(db)?.id(self.name).context("it has never listed an indicator")?;
        let target = match time {
            Some(time) => {
                let sql = "SELECT last_seq FROM segments WHERE time <= ? ORDER BY first_seq DESC LIMIT 1";
                db.value(sql, [time])?.context("the journal does not reach back to that time")?
            }
            None => db
                .value("SELECT changed_after FROM source_names WHERE id = ?", [source.0])?
                .context("no last change of it is on record; name a time with --to")?,
        };
        ensure!(
            target >= db.meta(Meta::Pruned)?,
            "the journal no longer reaches back so far; see `journal.keep`"
        );
        Ok(Rollback { db, source, target })
    }
}

impl Rollback<'_> {
    fn each_page(&self, mut visit: impl FnMut(Vec<Undo>) -> Result<()>) -> Result<()> {
        let listing_in =
            |row: &IndicatorRow| row.state.listing_of(self.source).filter(|_| row.state.is_live());
        let [mut after, end] = Key::all();
        loop {
            let page = IndicatorRow::page_changed_after(self.db, [&after, &end], Some(self.target))?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.key.clone();
            let mut undos = Vec::new();
            for row in page {
                let (key, current) = (row.key.clone(), listing_in(&row));
                let earlier = indicator_as_of(self.db, row, self.target)?.as_ref().and_then(listing_in);
                undos.extend((earlier != current).then_some(Undo { key, current, earlier }));
            }
            visit(undos)?;
        }
    }

    fn edit_for(&self, undo: Undo) -> Result<(Key, Edit)> {
        let mut edit = Edit::Unlist(Cause::Retracted);
        listings::each_with_id(self.db, undo.earlier.as_slice(), |stored| {
            edit = Edit::List(stored.columns.unpack()?);
            Ok(true)
        })?;
        Ok((undo.key, edit))
    }
}

impl SourceWriter<'_> {
    /// Returns the source to how it was at `time`, or else before its last change. Whatever was held is dropped.
    pub fn roll_back(&self, time: Option<Time>, protection: &Protection) -> Result<()> {
        let rollback = self.reader().rollback(time)?;
        let mut editor = self.editor(protection)?;
        rollback.each_page(|page| {
            editor.apply_all(page.into_iter().map(|undo| rollback.edit_for(undo)).collect::<Result<_>>()?)
        })?;
        editor.finish()?;
        // A second rollback must not undo the first.
        let Rollback { db, source, target } = rollback;
        db.run("UPDATE source_names SET changed_after = ? WHERE id = ?", (target, source.0))?;
        // The rollback may have brought back addresses that `max_stale` had ended.
        self.set_status(&SourceStatus {
            stale_addresses: 0,
            addresses_have_expired: false,
            ..self.reader().status()?
        })?;
        self.drop_hold()?;
        self.reset_sizes()?;
        self.update_control(|control| control.differs_from_feed = true)
    }
}
