//! Keeps the database from growing for ever.

use anyhow::Result;

use super::Tx;
use crate::config::Journal;
use crate::model::DAY;

impl Tx<'_> {
    pub fn prune(&mut self, journal: &Journal) -> Result<()> {
        // The server's clock dates the ledger and the reports, and our own the rest.
        let account = self.account()?;
        let (now, server_now) = (account.confirmed(self.now), account.server_time(self.now));
        let old = now - journal.keep.0;
        self.run("DELETE FROM sinks WHERE left_at < ?", [now - journal.keep_removed_sinks.0])?;
        let head = self.head()?;
        let needed: u64 = self.value("SELECT min(position) FROM sinks", [])?.unwrap_or(head);
        let first_recent: Option<u64> =
            self.value("SELECT seq FROM journal WHERE time >= ? ORDER BY seq LIMIT 1", [old])?;
        let last_old = first_recent.map_or(head, |seq| seq - 1);
        let pruned = self.run(
            "DELETE FROM journal WHERE seq <= ? AND seq NOT IN (SELECT seq FROM refused)",
            [needed.min(last_old)],
        )?;
        if pruned > 0 {
            self.run("DELETE FROM indicators WHERE standing = 'removed' AND version < ?", [old])?;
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
}
