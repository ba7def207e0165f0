//! Keeps the changes of a held poll, so that an approval applies exactly those, and time confirms each by its own age.

use anyhow::Result;
use rusqlite::Row;

use super::column::{Columns, Json, Word};
use super::holds::Holds;
use super::indicator_rows::PAGE_ROWS;
use super::key::Key;
use super::{Role, SourceWriter};
use crate::model::{Cause, Listing, Time};
use crate::policy::guard::Verdict;
use crate::policy::hold::{HeldChange, Hold, ProposalBuilder};
use crate::policy::merge::Edit;
use crate::protect::Protection;

fn read_change(row: &Row<'_>) -> rusqlite::Result<HeldChange> {
    let cause = row.get::<_, Option<Word<_>>>(1)?.map(|word| word.0);
    Ok(HeldChange { key: row.get(0)?, cause, regrade: row.get::<_, Option<bool>>(2)?.unwrap_or(false) })
}

impl Holds<'_> {
    pub fn changes(&self, source: &str, limit: usize) -> Result<Vec<HeldChange>> {
        let sql = "SELECT key, cause, regrade FROM held WHERE source = ? ORDER BY key LIMIT ?";
        self.0.all(sql, (source, limit), read_change)
    }

    /// Returns the held changes to one key, each with the name of its source.
    pub fn on_key(&self, key: &str) -> Result<Vec<(String, HeldChange)>> {
        let sql =
            "SELECT key, cause, regrade, source FROM sources CROSS JOIN held ON source = name WHERE key = ?";
        self.0.all(sql, [key], |row| Ok((row.get(3)?, read_change(row)?)))
    }
}

/// Carries out the guard's verdict on one poll.
pub(super) struct Holding<'a> {
    source: &'a SourceWriter<'a>,
    verdict: Verdict,
    proposal: ProposalBuilder,
    /// When the oldest of the held changes was first seen.
    oldest: Time,
    /// Whether time has confirmed any change in this poll.
    pub has_released: bool,
}

impl<'a> Holding<'a> {
    pub fn new(source: &'a SourceWriter<'a>, verdict: Verdict) -> Self {
        Self { source, oldest: verdict.now, verdict, proposal: ProposalBuilder::new(()), has_released: false }
    }

    /// Stores a change as held, and returns true, unless time has confirmed it.
    pub fn hold(&mut self, change: HeldChange, listing: Option<&Listing>) -> Result<bool> {
        let SourceWriter { tx, name, now: local_now } = *self.source;
        let sql = "SELECT since, polls, cause FROM held WHERE source = ? AND key = ?";
        let known =
            tx.db.one(sql, (name, &change.key), |row| <(Time, u32, Option<Word<Cause>>)>::try_from(row))?;
        // A removal that follows a held regrade, or the other way round, is a new change.
        let known = known.filter(|(_, _, earlier_cause)| earlier_cause.is_some() == change.cause.is_some());
        let (since, earlier_polls, first_cause) = known.unwrap_or((self.verdict.now, 0, None));
        // The clock may have been set back since the hold began.
        let since = since.min(self.verdict.now);
        let polls = earlier_polls + 1;
        if self.verdict.releases(since, polls) {
            self.has_released = true;
            return Ok(false);
        }
        let change = HeldChange { cause: first_cause.map(|word| word.0).or(change.cause), ..change };
        let (cause, round) = (change.cause.map(Word), tx.version(local_now)?);
        tx.db.run(
            "INSERT OR REPLACE INTO held VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (name, &change.key, cause, listing.map(Json), since, polls, round, change.regrade),
        )?;
        self.oldest = self.oldest.min(since);
        self.proposal.add_with(change, listing);
        Ok(true)
    }

    /// Like [`Self::hold`], for a difference that the verdict may let through.
    pub fn hold_edit(&mut self, key: &Key, edit: &Edit, is_regrade: bool) -> Result<bool> {
        let (cause, listing) = match edit {
            Edit::Unlist(cause) => (Some(*cause), None),
            Edit::List(listing) => (None, Some(listing)),
            _ => return Ok(false),
        };
        if !self.verdict.holds(cause.is_none() && !is_regrade) {
            return Ok(false);
        }
        self.hold(HeldChange { key: key.value()?.key(), cause, regrade: is_regrade }, listing)
    }

    /// Forgets what is no longer held, and returns whether anything still is. The source had `listed` entries.
    pub fn finish(self, listed: u64) -> Result<bool> {
        let Self { source, verdict, proposal, oldest, .. } = self;
        let proposal = proposal.finish(listed);
        let ends = verdict.wait().map(|wait| oldest + wait);
        let Some(reason) = verdict.reason.filter(|_| proposal.changes() > 0) else {
            return source.drop_hold().map(|()| false);
        };
        let round = source.tx.version(source.now)?;
        source.tx.db.run("DELETE FROM held WHERE source = ? AND round != ?", (source.name, round))?;
        let hold = Hold { ends, ..Hold::new(source.reader().subject(), reason, proposal, oldest) };
        source.tx.set_hold(&source.reader().subject(), Some(hold))?;
        Ok(true)
    }
}

impl SourceWriter<'_> {
    /// Applies a held poll, and makes the result the source's baseline.
    pub fn release_held(&self, protection: &Protection) -> Result<()> {
        if let Role::Protecting(_) = self.reader().control()?.role {
            self.release_held_protection()?;
        } else if !self.release_held_networks()? {
            self.release_held_listings(protection)?;
        }
        self.drop_hold()?;
        self.reset_sizes()
    }

    fn release_held_listings(&self, protection: &Protection) -> Result<()> {
        let mut editor = self.editor(protection)?;
        let sql = "SELECT key, cause, regrade, listing FROM held WHERE source = ? ORDER BY key";
        let mut statement = self.tx.db.prepare(sql)?;
        let mut rows = statement.query([self.name])?;
        let mut edits = Vec::new();
        let mut bytes = 0;
        while let Some(row) = rows.next()? {
            let HeldChange { key, cause, .. } = read_change(row)?;
            let edit = match cause {
                Some(cause) => Edit::Unlist(cause),
                None => Edit::List(row.json(3)?),
            };
            edits.push((Key::from_text(&key)?, edit));
            bytes += row.get_ref(3)?.as_bytes_or_null()?.map_or(0, <[u8]>::len);
            if edits.len() == PAGE_ROWS || bytes >= 1 << 20 {
                editor.apply_all(std::mem::take(&mut edits))?;
                bytes = 0;
            }
        }
        editor.apply_all(edits)?;
        editor.finish()
    }

    /// Ends the source's hold, and applies none of it.
    pub(super) fn drop_hold(&self) -> Result<()> {
        self.tx.db.run("DELETE FROM held WHERE source = ?", [self.name])?;
        self.tx.set_hold(&self.reader().subject(), None)
    }
}
