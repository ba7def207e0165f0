//! Brings the store into line with the config: renames, sources, protection, blocks and sinks, in that order.

use std::sync::Arc;

use anyhow::Result;

use crate::config::Config;
use crate::inspect::{ConfigSummary, LeftBehind, Output};
use crate::model::{Audit, Kind, Operation, Operator, Time};
use crate::policy::guard::{Check, Limits, Rules};
use crate::protect::Protection;
use crate::store::{Reader, SuspectedRename, Tx};

pub struct Reconciler<'a> {
    pub tx: &'a Tx<'a>,
    pub config: &'a Config,
    pub protection: &'a Protection,
    pub rules: &'a Arc<Rules>,
    pub now: Time,
}

/// A new source or sink that has the settings of one which has left the config.
pub struct RenameCandidate {
    pub is_source: bool,
    pub old_name: String,
    pub name: String,
}

impl std::fmt::Display for RenameCandidate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { old_name, name, .. } = self;
        write!(
            f,
            "`{name}` has the settings that `{old_name}` had; to keep its state, add `renamed_from = \"{old_name}\"`"
        )
    }
}

/// Finds the sources and sinks that seem to be renamed but have no `renamed_from`.
pub fn find_rename_candidates(config: &Config, store: &Reader<'_>) -> Result<Vec<RenameCandidate>> {
    let mut renames = Vec::new();
    if !config.guard.is_on(Check::Renames) {
        return Ok(renames);
    }
    let stored = store.sources()?;
    // A source that protects makes no events, and must not wait.
    let may_wait =
        |source: &crate::source::Settings| source.renamed_from.is_none() && !source.plugin.protects();
    for (name, source) in config.sources.iter().filter(|(_, source)| may_wait(source)) {
        let is_new = stored.iter().all(|known| known.name != *name);
        let old = stored
            .iter()
            .find(|old| old.status.settings == source.digest && !config.sources.contains_key(&old.name));
        if let Some(old) = old.filter(|_| is_new) {
            renames.push(RenameCandidate { is_source: true, old_name: old.name.clone(), name: name.clone() });
        }
    }
    let earlier = store.config_summary::<ConfigSummary>()?.unwrap_or_default().tables;
    for (name, sink) in config.sinks.iter().filter(|(_, sink)| sink.renamed_from.is_none()) {
        let digest = sink.table.digest();
        let mut same = earlier
            .iter()
            .filter(|(_, old)| **old == digest)
            .filter_map(|(key, _)| key.strip_prefix("sinks."));
        if let Some(old_name) = same.find(|old_name| !config.sinks.contains_key(*old_name))
            && store.sink(name).get()?.is_none()
        {
            renames.push(RenameCandidate { is_source: false, old_name: old_name.into(), name: name.clone() });
        }
    }
    Ok(renames)
}

impl Reconciler<'_> {
    pub fn run(&self) -> Result<()> {
        let Self { tx, config, protection, now, .. } = *self;
        let head_before = tx.journal().head()?;
        self.apply_renames()?;
        let suspected = find_rename_candidates(config, tx)?;
        self.reconcile_sources(&suspected)?;
        tx.apply_protection(protection, now)?;
        tx.list_blocks(protection, now)?;
        // Agreement is kept from before a filter begins to test it, until after the last has stopped.
        let tests_agreement = config.sinks.values().any(|sink| sink.filter.tests_agreement());
        if tests_agreement {
            tx.keep_agreement(true, protection, now)?;
        }
        for (name, sink) in &config.sinks {
            let writer = tx.sink_writer(name, now);
            writer.register(sink.type_name.into(), sink.kind(), &config.guard)?;
            let found = suspected.iter().find(|rename| !rename.is_source && rename.name == *name);
            writer.update_control(|control| {
                self.follow_rename(&mut control.rename, found, |old| config.sinks.contains_key(old));
            })?;
            sink.plugin.store_settings(&writer, head_before)?;
        }
        tx.keep_agreement(tests_agreement, protection, now)?;
        tx.note_departed_sinks(&config.sinks.keys().collect::<Vec<_>>(), now)?;
        self.note_edits()
    }

    fn apply_renames(&self) -> Result<()> {
        for (name, source) in &self.config.sources {
            if let Some(old_name) = &source.renamed_from
                && self.tx.rename_source(old_name, name)?
            {
                tracing::info!(source = name, "took over the state of `{old_name}`");
            }
        }
        for (name, sink) in &self.config.sinks {
            if let Some(old_name) = &sink.renamed_from
                && self.tx.rename_sink(old_name, name)?
            {
                tracing::info!(sink = name, "took over the state of `{old_name}`");
            }
        }
        Ok(())
    }

    /// Begins or ends the wait for `renamed_from`. It ends if the old name is configured again, or when time is up.
    fn follow_rename(
        &self,
        waiting: &mut Option<SuspectedRename>,
        found: Option<&RenameCandidate>,
        is_configured: impl Fn(&str) -> bool,
    ) {
        if let Some(rename) = found {
            tracing::warn!("{rename}");
            *waiting = Some(SuspectedRename { since: self.now, old_name: rename.old_name.clone() });
        }
        let limits = &self.config.guard;
        waiting.take_if(|rename| {
            is_configured(&rename.old_name)
                || self.now.since(rename.since) >= limits.hold.0
                || !limits.is_on(Check::Renames)
        });
    }

    fn reconcile_sources(&self, suspected: &[RenameCandidate]) -> Result<()> {
        let Self { tx, config, protection, rules, now } = *self;
        let mut account = tx.ledger().account()?;
        // Without a keyed source no reply will confirm the time again, and pruning must not wait for one.
        if !config.needs_key() && account.last_reply_date.take().is_some() {
            tx.ledger_writer().set_account(&account)?;
        }
        let server_now = account.server_time(now);

        // These are read first, since registering a source under another type forgets its status.
        let stored_sources = tx.sources()?;
        let mut awaited = Vec::new();
        for (name, source) in &config.sources {
            let writer = tx.source_writer(name, now);
            writer.register(source.type_name.into())?;
            writer.set_protects(source.plugin.protects())?;
            if stored_sources.iter().all(|stored| stored.name != *name) {
                writer.set_on_trial(source.is_on_trial)?;
            }
            let found = suspected.iter().find(|rename| rename.is_source && rename.name == *name);
            writer.update_control(|control| {
                self.follow_rename(&mut control.rename, found, |old| config.sources.contains_key(old));
                awaited.extend(control.rename.as_ref().map(|rename| rename.old_name.clone()));
            })?;
        }
        for stored in stored_sources.iter().filter(|stored| !awaited.contains(&stored.name)) {
            let writer = tx.source_writer(&stored.name, now);
            let Some(source) = config.sources.get(&stored.name) else {
                writer.retire(rules, protection, server_now)?;
                continue;
            };
            // The operator has said that what the source lists must not be blocked, so there is nothing to hold.
            let blocks_nothing = source.plugin.protects() || source.is_on_trial;
            if blocks_nothing
                && writer.reader().control()?.trial.is_none()
                && writer.reader().listed()?.indicators > 0
            {
                let limits = Limits { disable: vec![Check::Shrinking], ..Limits::default() };
                writer.withdraw_listings(&Arc::new(Rules::new(limits)), protection, server_now)?;
            }
            writer.set_on_trial(source.is_on_trial)?;
            if blocks_nothing {
                continue;
            }
            // A source that has been edited to give no indicators would never withdraw those that it gave.
            let gives_indicators = source.plugin.profile().kinds.contains(&Kind::Indicator);
            if !gives_indicators && (stored.hold.is_some() || stored.status.settings != source.digest) {
                writer.update_control(|control| control.parts_merged_with = None)?;
                writer.withdraw_listings(rules, protection, server_now)?;
            }
        }
        Ok(())
    }

    /// Enters any edit in the audit trail, and notes the outputs that it leaves behind.
    fn note_edits(&self) -> Result<()> {
        let Self { tx, config, now, .. } = *self;
        let earlier: Option<ConfigSummary> = tx.config_summary()?;
        let mut summary = ConfigSummary {
            tables: config.table_digests.clone(),
            outputs: self.outputs(),
            left_behind: Vec::new(),
        };
        let Some(earlier) = earlier else { return tx.set_config_summary(&summary) };
        self.keep_outputs_of_awaited_renames(&earlier, &mut summary)?;

        let edits = describe_edits(&earlier, &summary);
        if !edits.is_empty() {
            let entry = Audit::new(Operation::Config, "the config", Operator::default(), now);
            tx.audit(entry.with_detail(edits.join(", ")))?;
        }
        let outputs = summary.outputs.clone();
        let is_abandoned = |output: &Output| outputs.iter().all(|(kept, _)| kept != output);
        summary.left_behind.clone_from(&earlier.left_behind);
        for (output, sink) in earlier.outputs.iter().filter(|(output, _)| is_abandoned(output)).cloned() {
            let left_behind = LeftBehind { output, sink, since: now };
            if left_behind.may_be_enforced(now) {
                tracing::warn!("{left_behind}");
                summary.left_behind.push(left_behind);
            }
        }
        summary.left_behind.retain(|left| is_abandoned(&left.output) && left.may_be_enforced(now));
        if summary == earlier { Ok(()) } else { tx.set_config_summary(&summary) }
    }

    /// A list that waits for `renamed_from` publishes nothing, so the outputs of its old name are still its own.
    fn keep_outputs_of_awaited_renames(
        &self,
        earlier: &ConfigSummary,
        summary: &mut ConfigSummary,
    ) -> Result<()> {
        for name in self.config.sinks.keys() {
            let Some(rename) = self.tx.sink(name).control()?.rename else { continue };
            summary.outputs.retain(|(_, sink)| sink != name);
            summary
                .outputs
                .extend(earlier.outputs.iter().filter(|(_, sink)| *sink == rename.old_name).cloned());
        }
        Ok(())
    }

    fn outputs(&self) -> Vec<(Output, String)> {
        let mut outputs = Vec::new();
        for (name, sink) in &self.config.sinks {
            let Some(list) = sink.plugin.as_list() else { continue };
            outputs.extend(sink.output().map(|path| (Output::File(path.into()), name.clone())));
            outputs.extend(
                list.firewall.iter().map(|firewall| (Output::Table(firewall.table.clone()), name.clone())),
            );
            outputs.extend(list.firewall_set().map(|set| (Output::Set(set), name.clone())));
        }
        outputs
    }
}

/// Names the tables that differ. Their values are left out, since they may be secret.
fn describe_edits(earlier: &ConfigSummary, current: &ConfigSummary) -> Vec<String> {
    let mut edits = Vec::new();
    for (name, digest) in &current.tables {
        match earlier.tables.get(name) {
            None => edits.push(format!("added {name}")),
            Some(earlier) if earlier != digest => edits.push(format!("changed {name}")),
            Some(_) => {}
        }
    }
    let removed = earlier.tables.keys().filter(|name| !current.tables.contains_key(*name));
    edits.extend(removed.map(|name| format!("removed {name}")));
    edits
}
