//! Keeps a table in the kernel equal to a published list.
//!
//! It compares the list's file with the elements that it last loaded. A second file beside the list gives each value's
//! direction and end. `tables/` in the state folder has digests of the rules and elements, by which a later run
//! recognises drift, and the script that restores the table at boot. If that folder is lost, the table is made again.
//!
//! Single addresses, and ranges of up to 16, go in plain sets. Wider ranges go in interval sets, which `nft` updates
//! slowly, so a change that deletes many of those fills that set again.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use tokio::time::Instant;

use super::Firewall;
use super::contents::Contents;
use super::listing::Listing;
use super::monitor::Monitor;
use super::nft::Nft;
use super::record::{NewPackets, Record, boot_script_path, network_namespace, record_path};
use super::script::SUSPENDED_SET;
use crate::model::{MINUTE, Time};

use crate::sink::blocklist::Blocklist;
use crate::sys::atomic::{self, FileStamp};

use crate::sys::{blocking, boot_id, sha256};

/// The comment of each table that iocsync makes begins with this, and ends in a digest of the install's state folder.
const MARK_PREFIX: &str = "iocsync install ";
/// The table is read this often for its counters, unless it is large.
const READ_INTERVAL: Duration = Duration::from_secs(30);
/// The next read waits this many times as long as the last one took, so that reads use at most 1% of a core.
const READ_INTERVAL_FOR_COST: u32 = 100;

pub struct Enforcer {
    list: Arc<Blocklist>,
    firewall: Firewall,
    state_dir: PathBuf,
    nft: Nft,
    monitor: Option<Monitor>,
    /// This is `None` at first and after an error, when the table must be read to know what it holds.
    loaded: Option<Loaded>,
    next_read: Instant,
    /// The packets that the last read found to have matched since the one before.
    pub new_packets: Option<NewPackets>,
}

struct Loaded {
    /// The list's file that the elements came from.
    file: FileStamp,
    elements: Arc<Contents>,
    suspended_until: Option<Time>,
}

/// What a read of the table found.
struct Inspection {
    /// This is `None` if the table must be replaced whole.
    elements: Option<Arc<Contents>>,
    drift: Option<&'static str>,
}

impl Enforcer {
    pub fn new(list: Arc<Blocklist>, firewall: Firewall, state_dir: &Path) -> Self {
        let nft = Nft { time_limit: list.time_limit() };
        Self {
            list,
            firewall,
            state_dir: state_dir.into(),
            nft,
            monitor: None,
            loaded: None,
            new_packets: None,
            next_read: Instant::now(),
        }
    }

    /// Fails unless `nft` can read the ruleset, and the table is absent or ours.
    pub async fn probe(&self) -> Result<()> {
        self.own_table(&self.mark().await).await.map(drop)
    }

    /// Brings the table into line with the list's file. Returns what someone else had done to the table, if anything.
    pub async fn enforce(
        &mut self,
        file: FileStamp,
        suspended_until: Option<Time>,
        must_read: bool,
        now: Time,
    ) -> Result<Option<&'static str>> {
        if self.monitor.is_none() {
            let opened = Monitor::open(&self.firewall.table);
            if let Err(error) = &opened {
                tracing::debug!(
                    "reading the table at every step, since the kernel's notifications are out of reach: {error:#}"
                );
            }
            self.monitor = opened.ok();
        }
        let may_have_drifted = self.monitor.as_mut().is_none_or(Monitor::has_other_changes);
        // Reading a large table takes seconds, for which the off switch must not wait.
        if suspended_until.is_some()
            && self.loaded.as_ref().is_none_or(|loaded| loaded.suspended_until != suspended_until)
            && self
                .own_table(&self.mark().await)
                .await?
                .is_some_and(|listing| listing.rules.contains(SUSPENDED_SET))
        {
            self.commit(&self.firewall.suspension(suspended_until, now)).await?;
        }
        if may_have_drifted || must_read || Instant::now() >= self.next_read {
            self.loaded = None;
        }
        if self
            .loaded
            .as_ref()
            .is_some_and(|loaded| loaded.file == file && loaded.suspended_until == suspended_until)
        {
            return Ok(None);
        }

        let mark = self.mark().await;
        let (firewall, state_dir) = (self.firewall.clone(), self.state_dir.clone());
        let (stored, boot_id) = blocking(move || (firewall.read_record(&state_dir), boot_id())).await;
        let mut record = stored.clone();
        let was_suspended = self.loaded.as_ref().is_some_and(|loaded| loaded.suspended_until.is_some());
        let mut found = match self.loaded.take() {
            Some(loaded) => Inspection { elements: Some(loaded.elements), drift: None },
            None => self.inspect(&mark, &mut record, stored.boot_id == boot_id).await?,
        };
        if stored.boot_id != boot_id {
            found.drift = None;
        }
        let was_suspended = was_suspended || found.elements.as_ref().is_some_and(|found| found.is_suspended);
        let suspension = if was_suspended || suspended_until.is_some() {
            self.firewall.suspension(suspended_until, now)
        } else {
            String::new()
        };
        let elements = self.load(found.elements, &suspension, &mark, &mut record, now).await?;
        record.elements = elements.digest();
        record.boot_id = boot_id;
        record.namespace = blocking(network_namespace).await;
        if record != stored {
            let (firewall, state_dir) = (self.firewall.clone(), self.state_dir.clone());
            let elements = elements.clone();
            let is_new_table = (&record.definition, record.elements) != (&stored.definition, stored.elements);
            let written = blocking(move || {
                if is_new_table {
                    let script = firewall.replacement(&mark, &elements);
                    atomic::write(
                        &boot_script_path(&state_dir, &firewall.table),
                        script.as_bytes(),
                        Default::default(),
                    )?;
                }
                firewall.write_record(&state_dir, &record)
            });
            written.await?;
        }
        self.loaded = Some(Loaded { file, elements, suspended_until });
        Ok(found.drift)
    }

    async fn mark(&self) -> String {
        let folder = tokio::fs::canonicalize(&self.state_dir).await.unwrap_or(self.state_dir.clone());
        format!("{MARK_PREFIX}{:.12}", sha256(folder.as_os_str().as_encoded_bytes()))
    }

    /// Lists the table without its elements, and fails if the table is not this install's.
    async fn own_table(&self, mark: &str) -> Result<Option<Listing>> {
        let table = &self.firewall.table;
        let Some(listing) = self.nft.rules_of(table).await? else { return Ok(None) };
        ensure_made_by_iocsync(&listing, table)?;
        ensure!(
            listing.comment.as_deref() == Some(mark),
            "the table inet {table} belongs to an iocsync with another state folder; rename the sink, or stop both and \
             use `iocsync remove-table`"
        );
        Ok(Some(listing))
    }

    /// Reads the table, compares it with the record, and enters its counters in the record.
    async fn inspect(&mut self, mark: &str, record: &mut Record, is_same_boot: bool) -> Result<Inspection> {
        let began = Instant::now();
        self.next_read = began + READ_INTERVAL;
        let to_replace = |drift| Ok(Inspection { elements: None, drift });
        if self.own_table(mark).await?.is_none() {
            return to_replace(Some("the table had been deleted"));
        }
        let listed = self.nft.whole(&self.firewall.table).await;
        self.next_read = self.next_read.max(began + began.elapsed() * READ_INTERVAL_FOR_COST);
        let listing = match listed {
            Ok(listing) => listing,
            // A table that is too large to read must still get its changes.
            Err(error) => {
                tracing::warn!("replacing the table whole, because it cannot be read: {error:#}");
                return to_replace(None);
            }
        };
        let has_own_rules = record.rules == sha256(listing.rules.as_bytes());
        let (counters, elements) = blocking(move || listing.into_contents()).await;
        // A table that is about to be replaced still has packets to be counted.
        self.new_packets = counters.since(&record.counters, is_same_boot, !record.only_counts);
        record.counters = counters;
        if record.definition != sha256(self.firewall.definition(mark).as_bytes()) {
            return to_replace(None);
        }
        if !has_own_rules {
            return to_replace(Some("the table's rules had been changed"));
        }
        let drift = (elements.digest() != record.elements).then_some("the table's sets had been changed");
        Ok(Inspection { elements: Some(Arc::new(elements)), drift })
    }

    /// Loads the list's elements, by difference if the table's are known, and returns them.
    async fn load(
        &mut self,
        known: Option<Arc<Contents>>,
        suspension: &str,
        mark: &str,
        record: &mut Record,
        now: Time,
    ) -> Result<Arc<Contents>> {
        let (list, firewall, state_dir) = (self.list.clone(), self.firewall.clone(), self.state_dir.clone());
        let prepared = blocking(move || {
            let elements = Contents::new(list.published_scopes(&state_dir)?);
            let update = known.map(|known| {
                firewall.update(&known, &elements) + &firewall.timed_update(&known, &elements, now)
            });
            anyhow::Ok((Arc::new(elements), update))
        });
        let (elements, update) = prepared.await?;
        match update.map(|script| script + suspension) {
            Some(script) if script.is_empty() => return Ok(elements),
            Some(script) => match self.commit(&script).await {
                Ok(()) => return Ok(elements),
                Err(error) => {
                    tracing::warn!("replacing the table whole, because an update failed: {error:#}")
                }
            },
            None => {}
        }

        self.own_table(mark).await?;
        let (firewall, owned_mark, shared) = (self.firewall.clone(), mark.to_owned(), elements.clone());
        let script = blocking(move || {
            firewall.replacement(&owned_mark, &shared)
                + &firewall.timed_update(&Contents::default(), &shared, now)
        })
        .await;
        // With a listener, the kernel would take three times as long, to tell it of each element.
        self.monitor = None;
        self.commit(&(script + suspension)).await?;
        self.monitor = Monitor::open(&self.firewall.table).ok();

        let listing = self.own_table(mark).await?.context("the table was deleted just after it was made")?;
        *record = Record {
            definition: sha256(self.firewall.definition(mark).as_bytes()),
            settings: sha256(self.firewall.definition("").as_bytes()),
            rules: sha256(listing.rules.as_bytes()),
            only_counts: self.firewall.only_counts(),
            ..Record::default()
        };
        Ok(elements)
    }

    async fn commit(&mut self, script: &str) -> Result<()> {
        self.nft.run(&["-f", "-"], script).await?;
        if let Some(monitor) = &mut self.monitor {
            monitor.expect_own_transaction();
        }
        Ok(())
    }
}

/// Deletes a table that iocsync made. Returns whether there was one.
pub async fn remove_table(table: &str, state_dir: &Path) -> Result<bool> {
    let nft = Nft { time_limit: MINUTE };
    let listing = nft.rules_of(table).await?;
    if let Some(listing) = &listing {
        ensure_made_by_iocsync(listing, table)?;
        nft.run(&["delete", "table", "inet", table], "").await?;
    }
    // Otherwise the table would come back at the next boot.
    let script = boot_script_path(state_dir, table);
    if tokio::fs::try_exists(&script).await? {
        tokio::fs::remove_file(&script)
            .await
            .with_context(|| format!("cannot delete {}", script.display()))?;
    }
    // A record that stayed would only make a later start report the table as deleted.
    let _ = tokio::fs::remove_file(record_path(state_dir, table)).await;
    Ok(listing.is_some())
}

fn ensure_made_by_iocsync(listing: &Listing, table: &str) -> Result<()> {
    ensure!(
        listing.comment.as_ref().is_some_and(|comment| comment.starts_with(MARK_PREFIX)),
        "iocsync did not make the table inet {table}, and leaves it alone; delete that table or rename the sink"
    );
    Ok(())
}
