//! Keeps the changes that the guard holds back, until the operator approves them or time confirms them.

use anyhow::Result;
use rusqlite::Row;
use serde::{Deserialize, Serialize};

use super::Tx;
use super::column::{Columns, Json, Word};
use super::db::Db;
use super::editor::Editor;
use super::indicators::PAGE_ROWS;
use super::key::Key;
use crate::model::{Cause, Listing, Time};
use crate::policy::guard::{Guard, Hold, Verdict};
use crate::policy::merge::Edit;

/// A held change is a removal if it has a cause. Otherwise it is an addition or a regrade.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldChange {
    pub key: String,
    pub cause: Option<Cause>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub regrade: bool,
}

impl HeldChange {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let cause = row.get::<_, Option<Word<_>>>(1)?.map(|word| word.0);
        Ok(Self { key: row.get(0)?, cause, regrade: row.get::<_, Option<bool>>(2)?.unwrap_or(false) })
    }

    pub fn noun(&self) -> &'static str {
        match self {
            Self { cause: Some(_), .. } => "removal",
            Self { regrade: true, .. } => "regrade",
            _ => "addition",
        }
    }
}

/// A view of what is held.
pub struct Holds<'a>(pub(super) Db<'a>);

impl Holds<'_> {
    pub fn changes(&self, source: &str, limit: usize) -> Result<Vec<HeldChange>> {
        let sql = "SELECT key, cause, regrade FROM held WHERE source = ? ORDER BY key LIMIT ?";
        self.0.all(sql, (source, limit), HeldChange::read)
    }

    /// Returns the held changes to one key, each with the name of its source.
    pub fn on_key(&self, key: &str) -> Result<Vec<(String, HeldChange)>> {
        let sql =
            "SELECT key, cause, regrade, source FROM sources CROSS JOIN held ON source = name WHERE key = ?";
        self.0.all(sql, [key], |row| Ok((row.get(3)?, HeldChange::read(row)?)))
    }
}

/// Carries out the guard's verdict on one poll.
pub(super) struct Holding<'a> {
    tx: &'a Tx<'a>,
    source: &'a str,
    verdict: Verdict,
    earlier: Option<Hold>,
    server_now: Time,
    local_now: Time,
    removals: u64,
    additions: u64,
    regrades: u64,
    /// Whether time has confirmed any change in this poll.
    pub has_released: bool,
}

impl<'a> Holding<'a> {
    pub fn new(
        tx: &'a Tx<'a>,
        source: &'a str,
        verdict: Verdict,
        earlier: Option<Hold>,
        guard: &Guard,
        local_now: Time,
    ) -> Self {
        Self {
            tx,
            source,
            verdict,
            earlier,
            server_now: guard.now,
            local_now,
            removals: 0,
            additions: 0,
            regrades: 0,
            has_released: false,
        }
    }

    /// Stores the removal as held if the verdict says so, and returns whether it did.
    pub fn hold_removal(&mut self, key: &Key, cause: Cause) -> Result<bool> {
        let is_held = self.verdict.holds_removals && self.hold(key, Some(cause), None, false)?;
        self.removals += u64::from(is_held);
        Ok(is_held)
    }

    /// Stores the addition as held if the verdict says so, and returns whether it did.
    pub fn hold_addition(&mut self, key: &Key, listing: &Listing) -> Result<bool> {
        let is_held = self.verdict.holds_additions && self.hold(key, None, Some(listing), false)?;
        self.additions += u64::from(is_held);
        Ok(is_held)
    }

    /// Stores the regrade as held if the verdict says so, and returns whether it did.
    pub fn hold_regrade(&mut self, key: &Key, listing: &Listing) -> Result<bool> {
        let is_held = self.verdict.holds_regrades && self.hold(key, None, Some(listing), true)?;
        self.regrades += u64::from(is_held);
        Ok(is_held)
    }

    /// Returns false if time has confirmed the change.
    fn hold(
        &mut self,
        key: &Key,
        cause: Option<Cause>,
        listing: Option<&Listing>,
        is_regrade: bool,
    ) -> Result<bool> {
        let key = key.value()?.key();
        let sql = "SELECT since, polls, cause FROM held WHERE source = ? AND key = ?";
        let known = self
            .tx
            .db
            .one(sql, (self.source, &key), |row| <(Time, u32, Option<Word<Cause>>)>::try_from(row))?;
        // A removal that follows a held regrade, or the other way round, is a new change.
        let known = known.filter(|(_, _, earlier_cause)| earlier_cause.is_some() == cause.is_some());
        let (since, earlier_polls, first_cause) = known.unwrap_or((self.server_now, 0, None));
        // The clock may have been set back since the hold began.
        let since = since.min(self.server_now);
        let polls = earlier_polls + 1;
        if self.verdict.releases(since, polls) {
            self.has_released = true;
            return Ok(false);
        }
        let cause = first_cause.or(cause.map(Word));
        let round = self.tx.version(self.local_now)?;
        self.tx.db.run(
            "INSERT OR REPLACE INTO held VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (self.source, key, cause, listing.map(Json), since, polls, round, is_regrade),
        )?;
        Ok(true)
    }

    /// Forgets what is no longer held, and returns whether anything still is. The source had `listed` listings.
    pub fn finish(self, listed: u64) -> Result<bool> {
        let Self { tx, source, removals, additions, regrades, .. } = self;
        let holds_some = removals + additions + regrades > 0;
        if self.earlier.is_none() && !holds_some {
            return Ok(false);
        }
        let round = tx.version(self.local_now)?;
        tx.db.run("DELETE FROM held WHERE source = ? AND round != ?", (source, round))?;
        let hold = Hold {
            since: self.earlier.as_ref().map_or(self.server_now, |hold| hold.since),
            baseline: listed,
            reason: self.verdict.reason,
            regrades,
            removals,
            additions,
        };
        if self.earlier.is_none() {
            let reason = hold.reason.as_ref().map(|reason| format!(", because {reason}")).unwrap_or_default();
            tracing::warn!(
                source,
                "holding {hold}{reason}; review with `iocsync approve {source} --dry-run`"
            );
        }
        tx.db
            .run("UPDATE sources SET hold = ? WHERE name = ?", (holds_some.then_some(Json(hold)), source))?;
        Ok(holds_some)
    }
}

/// Applies everything that is held for a source.
pub(super) fn release(db: Db<'_>, source: &str, mut editor: Editor<'_>) -> Result<()> {
    let mut statement =
        db.prepare("SELECT key, cause, regrade, listing FROM held WHERE source = ? ORDER BY key")?;
    let mut rows = statement.query([source])?;
    let mut edits = Vec::new();
    let mut bytes = 0;
    while let Some(row) = rows.next()? {
        let HeldChange { key, cause, .. } = HeldChange::read(row)?;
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
