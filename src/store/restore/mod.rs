//! Carries over to a restored store what the store that it replaces has done since, so that the sinks converge.
//!
//! The indicators and the cursors are the backup's. What operators decided, and what the sinks were sent, cannot be
//! undone, so that is the replaced store's. That store may be damaged, so each part is taken if it can be read.

mod differences;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;
use rusqlite::params_from_iter;
use rusqlite::types::Value;

use self::differences::changes_since;
use super::column::Json;
use super::db::{Db, Meta};
use super::{Reader, Tx};
use crate::model::Time;

/// How the replaced store relates to the backup.
#[derive(Clone, Copy)]
pub struct Lineage {
    /// The backup's head, if the replaced store went on from there.
    fork: Option<u64>,
}

#[derive(Default)]
pub struct Handover {
    /// How many events each stream sink is sent to make up the difference.
    pub events: BTreeMap<String, u64>,
    /// What could not be read from the replaced store.
    pub unreadable: Vec<&'static str>,
}

impl Tx<'_> {
    /// Readies a backup to be the store, whether it replaces one or not.
    pub fn resume_from_backup(&self, now: Time) -> Result<()> {
        self.db.run("DELETE FROM requests", [])?;
        for mut source in self.sources()? {
            source.status.retry_at = Some(now);
            self.source_writer(&source.name, now).set_status(&source.status)?;
        }
        self.db.run("DELETE FROM meta WHERE name = ?", [<&str>::from(Meta::SignIns)])
    }

    pub fn lineage(&self, replaced: &Reader<'_>) -> Result<Lineage> {
        let (id, head, audited) = (self.id()?, self.journal().head()?, count(self.db, "audit")?);
        let goes_on = replaced.id().is_ok_and(|other| other == id)
            && replaced.journal().head().is_ok_and(|other| other >= head)
            && !count(replaced.db, "audit").is_ok_and(|other| other < audited);
        Ok(Lineage { fork: goes_on.then_some(head) })
    }

    /// Takes the allowances, the blocks and the pauses of sources.
    pub fn take_decisions(
        &self,
        replaced: &Reader<'_>,
        lineage: Lineage,
        handover: &mut Handover,
        now: Time,
    ) -> Result<()> {
        for (table, what) in [("allowances", "the allowances"), ("blocks", "the blocks")] {
            self.try_part(what, handover, || {
                // What a later store lacks has been removed since.
                if lineage.fork.is_some() {
                    self.db.run(&format!("DELETE FROM {table}"), [])?;
                }
                self.copy_rows(replaced, table, &format!("SELECT * FROM {table}"))
            })?;
        }
        self.try_part("the pauses", handover, || {
            for source in replaced.sources()?.iter().filter(|_| lineage.fork.is_some()) {
                let pause = replaced.source(&source.name).control()?.pause;
                self.source_writer(&source.name, now).update_control(|control| control.pause = pause)?;
            }
            Ok(())
        })
    }

    /// Takes what has happened whatever the indicators are: seqs given out, credits spent, reports sent, edits accepted.
    pub fn take_history(
        &self,
        replaced: &Reader<'_>,
        lineage: Lineage,
        handover: &mut Handover,
    ) -> Result<()> {
        // The journal tells its head too, in case the next part cannot be read.
        let head = replaced.journal().position().map_or(0, |position| position.seq);
        self.db.set_meta(Meta::Head, &self.journal().head()?.max(head))?;
        self.try_part("the state of the config", handover, || {
            for name in [Meta::Head, Meta::Revision] {
                self.db.set_meta(name, &self.db.meta::<u64>(name)?.max(replaced.db.meta(name)?))?;
            }
            for name in [Meta::Version, Meta::DateAdded] {
                self.db.set_meta(name, &self.db.meta::<Time>(name)?.max(replaced.db.meta(name)?))?;
            }
            use Meta::{Account, ConfigSummary, Heartbeat, Host, Problems, ProtectionChoices, SightingBatch};
            for name in [Account, ConfigSummary, Heartbeat, Host, Problems, ProtectionChoices, SightingBatch]
            {
                self.copy_rows(
                    replaced,
                    "meta",
                    &format!("SELECT * FROM meta WHERE name = '{}'", <&str>::from(name)),
                )?;
            }
            self.copy_rows(replaced, "protection_files", "SELECT * FROM protection_files")
        })?;
        self.try_part("the audit trail", handover, || {
            let first = if lineage.fork.is_some() { count(self.db, "audit")? } else { 0 };
            self.copy_rows(
                replaced,
                "audit",
                &format!("SELECT NULL, time, entry FROM audit ORDER BY id LIMIT -1 OFFSET {first}"),
            )?;
            self.db.run("DELETE FROM audit WHERE id NOT IN (SELECT min(id) FROM audit GROUP BY entry)", [])
        })?;
        self.try_part("the credits spent", handover, || {
            self.copy_rows(replaced, "ledger", "SELECT * FROM ledger")
        })?;
        self.try_part("the reports", handover, || {
            // Their changes are in the other journal.
            let select = format!(
                "SELECT key, kind, date, upstream_id, natural_id, wants_detail, detail_as_of, created, 0, entry
                 FROM reports WHERE last_seq > {} OR last_seq = 0",
                lineage.fork.unwrap_or(0)
            );
            self.copy_rows(replaced, "reports", &select)
        })
    }

    /// Takes each sink's state, and queues the events that turn what it was sent into what this store has.
    pub fn take_sinks(
        &self,
        replaced: &Reader<'_>,
        lineage: Lineage,
        handover: &mut Handover,
        now: Time,
    ) -> Result<()> {
        let unreadable_before = handover.unreadable.len();
        self.try_part("the state of the sinks", handover, || self.copy_sinks(replaced, lineage, now))?;
        if handover.unreadable.len() > unreadable_before {
            return self.send_everything_again(handover, now);
        }
        let compared = self
            .compare_indicators(replaced, lineage)
            .inspect_err(|error| tracing::warn!("cannot compare the indicators: {error:#}"));
        let differences = compared.or_else(|error| match lineage.fork {
            Some(fork) => changes_since(replaced, fork),
            None => Err(error),
        });
        let Ok(differences) = differences else {
            handover.unreadable.push("the indicators");
            return self.send_everything_again(handover, now);
        };
        for name in stream_sinks(replaced.db)? {
            let queued = self.queue_differences(&name, &differences, now)?;
            handover.events.insert(name, queued);
        }
        Ok(())
    }

    /// Nothing is known of what the sinks have, so they get the live records. Those that keep state remove the rest.
    pub fn send_everything_again(&self, handover: &mut Handover, now: Time) -> Result<()> {
        self.db.run("UPDATE sinks SET checkpoint = NULL WHERE checkpoint ->> '$.swept' IS NOT NULL", [])?;
        for name in stream_sinks(self.db)? {
            let queued = self.sink_writer(&name, now).send_live_records()?;
            handover.events.insert(name, queued);
        }
        Ok(())
    }

    fn copy_sinks(&self, replaced: &Reader<'_>, lineage: Lineage, now: Time) -> Result<()> {
        let head = self.journal().head()?;
        for table in ["sinks", "refused", "objects", "fetches"] {
            self.copy_rows(replaced, table, &format!("SELECT * FROM {table}"))?;
        }
        let names: Vec<String> = replaced.db.all("SELECT name FROM sinks", [], |row| row.get(0))?;
        let of_names = "name IN (SELECT value FROM json_each(?2))";
        for update in [
            "SET position = ?1, bookmark = NULL WHERE position IS NOT NULL",
            "SET control = json_set(control, '$.basis.head', ?1) WHERE control ->> '$.basis' IS NOT NULL",
            "SET checkpoint = json_remove(checkpoint, '$.rendering') WHERE position IS NULL AND ?1 >= 0",
        ] {
            self.db.run(&format!("UPDATE sinks {update} AND {of_names}"), (head, Json(&names)))?;
        }
        if lineage.fork.is_none() {
            let update = "SET collection = json_object('after_seq', ?1, 'includes_earlier', json('true'))";
            self.db.run(
                &format!("UPDATE sinks {update} WHERE collection IS NOT NULL AND {of_names}"),
                (head, Json(&names)),
            )?;
        }
        for name in stream_sinks(replaced.db)? {
            let writer = self.sink_writer(&name, now);
            let mut queued = Ok(());
            replaced.sink(&name).each_pending(|event| {
                if queued.is_ok() {
                    queued = writer.queue_first(&event);
                }
            })?;
            queued?;
        }
        Ok(())
    }

    /// Does `take` whole, or else notes that `what` could not be read.
    fn try_part(
        &self,
        what: &'static str,
        handover: &mut Handover,
        take: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.db.0.execute_batch("SAVEPOINT part")?;
        if let Err(error) = take() {
            tracing::warn!("cannot take over {what}: {error:#}");
            handover.unreadable.push(what);
            self.db.0.execute_batch("ROLLBACK TO part")?;
        }
        Ok(self.db.0.execute_batch("RELEASE part")?)
    }

    fn copy_rows(&self, from: &Reader<'_>, table: &str, select: &str) -> Result<()> {
        from.db.each(select, [], &mut |row| {
            let values = (0..row.as_ref().column_count()).map(|column| row.get(column));
            let values = values.collect::<Result<Vec<Value>, _>>()?;
            let insert =
                format!("INSERT OR REPLACE INTO {table} VALUES ({})", vec!["?"; values.len()].join(","));
            self.db.run(&insert, params_from_iter(values))?;
            Ok(ControlFlow::Continue(()))
        })
    }
}

fn count(db: Db<'_>, table: &str) -> Result<u64> {
    Ok(db.value(&format!("SELECT count(*) FROM {table}"), [])?.unwrap_or(0))
}

fn stream_sinks(db: Db<'_>) -> Result<Vec<String>> {
    db.all("SELECT name FROM sinks WHERE position IS NOT NULL", [], |row| row.get(0))
}
