//! Keeps the database from growing for ever.

use anyhow::Result;
use serde::Deserialize;

use super::{Meta, Tx};
use crate::model::{DAY, Period, Time};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// How long delivered events stay, for `explain` and `replay`.
    pub keep: Period,
    /// How long a sink that left the config keeps its position.
    pub keep_removed_sinks: Period,
}

impl Default for Retention {
    fn default() -> Self {
        Self { keep: Period(DAY * 30), keep_removed_sinks: Period(DAY * 7) }
    }
}

impl Tx<'_> {
    pub fn prune(&mut self, journal: &Retention) -> Result<()> {
        // The server's clock dates the ledger and the reports, and our own the rest.
        let account = self.account()?;
        let (now, server_now) = (account.confirmed(self.now), account.server_time(self.now));
        let old = now - journal.keep.0;
        self.run("DELETE FROM sinks WHERE left_at < ?", [now - journal.keep_removed_sinks.0])?;
        let needed: u64 = self.value("SELECT min(position) FROM sinks", [])?.unwrap_or(self.head()?);
        let last = needed.min(self.last_change_before(old)?);
        // The row that holds a refused event stays.
        let pruned = self.run(
            "DELETE FROM journal WHERE seq <= ?
             AND seq NOT IN (SELECT (SELECT min(seq) FROM journal WHERE seq >= refused.seq) FROM refused)",
            [last],
        )?;
        if last > self.meta(Meta::Pruned)? {
            self.set_meta(Meta::Pruned, &last)?;
        }
        if pruned > 0 {
            self.run("DELETE FROM indicators WHERE standing = 'removed' AND last_seq <= ?", [last])?;
        }

        // A report is remembered for as long as any query could return it. KEV sweeps reach back for ever.
        let beyond_reach = |days: u32| server_now.min(now) - DAY * days;
        // The lists of exposures, company posts and keyword hits have no window at all.
        self.run(
            "DELETE FROM reports WHERE kind IN ('victim', 'threat', 'alert') AND date < ?1 AND created < ?1 AND NOT EXISTS (
                 SELECT 1 FROM json_each(entry, '$.sources') JOIN sources ON name = value
                 WHERE sources.type IN ('company', 'keyword-hits'))",
            [beyond_reach(120)],
        )?;
        self.run(
            "DELETE FROM reports WHERE kind = 'vulnerability' AND date < ?1 AND created < ?1
             AND entry ->> '$.record.vulnerability.in_kev' IS NOT TRUE",
            [beyond_reach(760)],
        )?;

        let last_year = now - DAY * 366;
        self.run("DELETE FROM ledger WHERE time < ?", [beyond_reach(2)])?;
        self.run("DELETE FROM daily_changes WHERE day < ?", [last_year])?;
        self.run("DELETE FROM gaps WHERE acknowledged AND end < ?", [last_year])?;
        self.run("DELETE FROM fetches WHERE last < ?", [now - DAY * 30])?;
        self.prune_objects(now - DAY * 180)?;
        self.run("DELETE FROM rejects WHERE time < ?", [old])?;
        self.run("DELETE FROM allowances WHERE until < ?", [old])?;
        self.run("DELETE FROM requests WHERE id < (SELECT max(id) - 100 FROM requests)", [])?;
        // Each step of this statement gives one free page back to the file system.
        self.all("PRAGMA incremental_vacuum", [], |_| Ok(())).map(drop)
    }

    /// The last `seq` from before `old`. After a jump of the clock, a change that is dated in the future counts as old as
    /// those after it, and one that is dated in the past as young as any before it.
    fn last_change_before(&self, old: Time) -> Result<u64> {
        let sql = "SELECT seq FROM journal WHERE time BETWEEN ? AND ? ORDER BY seq LIMIT 1";
        let first_recent: u64 = self.value(sql, [old, self.now + DAY])?.unwrap_or(self.head()? + 1);
        let sql = "SELECT seq FROM journal WHERE seq < ? AND time < ? ORDER BY seq DESC LIMIT 1";
        Ok(self.value(sql, (first_recent, old))?.unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use crate::model::{DAY, Listing};
    use crate::store::{Standing, Store};
    use crate::sys::clock;

    /// Writes a change on each of these days, counted from now, then prunes. Returns the seqs that are left.
    async fn kept(days: &[i32]) -> Vec<u64> {
        let folder = tempfile::tempdir().unwrap();
        let on = |day: i32| Store::create(folder.path(), clock::behind(DAY * (900 - day).unsigned_abs()));
        for (index, day) in days.iter().enumerate() {
            let key = format!("domain:host{index}.example");
            let store = on(*day).await.unwrap();
            let written = store
                .write(move |tx| tx.backfill_indicator(&key, "feed", Listing::default(), Standing::Live));
            written.await.unwrap();
        }
        let store = on(0).await.unwrap();
        let left = store.write(|tx| tx.prune(&Default::default()).and_then(|()| tx.latest(9))).await;
        left.unwrap().iter().rev().map(|event| event.seq).collect()
    }

    #[tokio::test]
    async fn a_clock_that_has_jumped_neither_prunes_the_young_nor_keeps_the_old() {
        assert_eq!(kept(&[-40, -31, -29, 0]).await, [3, 4]);
        assert_eq!(kept(&[900, -40, -1]).await, [3]);
        assert_eq!(kept(&[-40, 900]).await, [2]);
        assert_eq!(kept(&[-2, -900, -1]).await, [1, 2, 3]);
    }
}
