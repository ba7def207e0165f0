//! A hold keeps a suspect change back until the operator approves it, time confirms it, or its cause ends.
//!
//! Whatever is about to make such a change describes it as a new [`Hold`], and asks [`review`] whether to go on.
//!
//! A hold's subject is the source, sink or protection that has it, and its proposal is what it would change. A subject
//! has at most one hold. `approve` only sets a flag, which lasts while the reason and the proposal stay the same, and
//! the subject's next review acts on it.
//!
//! | Subject | Reviewed by | Its proposal is identified by |
//! |---|---|---|
//! | A source's poll | The merge | The held rows, each of which time confirms by its own age |
//! | A stream sink's edit | The reconcile | The new filter, and the indicators that would enter and leave |
//! | A list's edit or flood | The list's next rendering | Its settings, and the entries that would enter and leave |
//! | A list's shared path | The same | The other install's state folder, and the list's settings |
//! | A protection file | The reconcile | The file's text |
//! | Protection in the config | The reconcile | Everything that the config says about protection |
//! | A suspected rename | The reconcile | The old name |

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::time::Duration;

use aws_lc_rs::digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::guard::Suspicion;
use crate::model::{Cause, Listing, Subject, Time};
use crate::sys::text::count;

/// A sample has this many changes of each kind and type.
const SAMPLE_SIZE: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub subject: Subject,
    pub reason: Suspicion,
    pub proposal: Proposal,
    /// The times of a held poll are by the server's clock, and all others by this machine's.
    pub since: Time,
    /// When time will confirm the change, if it can.
    pub ends: Option<Time>,
    pub approved: bool,
}

/// What would change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Proposal {
    /// The settings that would take effect. A poll has none.
    pub edit: Value,
    /// A digest of every change. Without one, the edit alone says what would change.
    pub digest: Option<String>,
    pub removals: u64,
    pub additions: u64,
    pub regrades: u64,
    /// How many entries the subject has meanwhile.
    pub baseline: u64,
    pub sample: Vec<HeldChange>,
}

/// A held change is a removal if it has a cause. Otherwise it is an addition or a regrade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct HeldChange {
    pub key: String,
    pub cause: Option<Cause>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub regrade: bool,
}

/// Returns the hold to store, or `None` if the `present` change is to be applied. Time confirms a change after `wait`.
pub fn review(earlier: Option<&Hold>, present: Hold, wait: Duration) -> Option<Hold> {
    let now = present.since;
    let mut hold = present.following(earlier);
    hold.ends = hold.reason.ends_with_time().then(|| hold.since + wait);
    (!hold.is_due(now)).then_some(hold)
}

impl Hold {
    pub fn new(subject: Subject, reason: Suspicion, proposal: Proposal, now: Time) -> Self {
        Self { subject, reason, proposal, since: now, ends: None, approved: false }
    }

    /// Takes over the age of an earlier hold on the same edit, and its approval if the changes are the same too.
    pub fn following(mut self, earlier: Option<&Self>) -> Self {
        let Some(earlier) = earlier.filter(|earlier| earlier.has_reason_of(&self)) else { return self };
        if earlier.proposal.edit == self.proposal.edit || !self.reason.ends_with_time() {
            // The clock may have been set back.
            self.since = self.since.min(earlier.since);
        }
        self.approved |= earlier.approved && earlier.covers(&self);
        self
    }

    /// Whether an approval of this hold is an approval of `other`.
    pub fn covers(&self, other: &Self) -> bool {
        let Proposal { edit, digest, .. } = &self.proposal;
        self.has_reason_of(other)
            && *edit == other.proposal.edit
            && (digest.is_none() || *digest == other.proposal.digest)
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.approved || self.ends.is_some_and(|ends| ends <= now)
    }

    /// Whether what is held came from the feed, and not from an edit of the config.
    pub fn is_poll(&self) -> bool {
        let is_withdrawal =
            self.proposal.sample.first().is_some_and(|change| change.cause == Some(Cause::Unconfigured));
        matches!(self.subject, Subject::Source(_)) && self.old_name().is_none() && !is_withdrawal
    }

    /// Returns the name that the subject seems to have had, if it is held for that reason.
    pub fn old_name(&self) -> Option<&str> {
        match &self.reason {
            Suspicion::Renamed { old_name } => Some(old_name),
            _ => None,
        }
    }

    fn has_reason_of(&self, other: &Self) -> bool {
        discriminant(&self.reason) == discriminant(&other.reason)
    }
}

impl Proposal {
    /// Describes an edit that has no changes of its own to show.
    pub fn of_edit(edit: impl Into<Value>) -> Self {
        Self { edit: edit.into(), ..Self::default() }
    }

    pub fn changes(&self) -> u64 {
        self.removals + self.additions + self.regrades
    }
}

impl std::fmt::Display for Proposal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut parts = Vec::new();
        if self.removals > 0 {
            parts.push(format!("{} of {}", count(self.removals, "removal"), self.baseline));
        }
        if self.additions > 0 {
            parts.push(count(self.additions, "addition"));
        }
        if self.regrades > 0 {
            parts.push(count(self.regrades, "regrade"));
        }
        if parts.is_empty() {
            parts.push("a change".into());
        }
        f.write_str(&parts.join(" and "))
    }
}

impl HeldChange {
    pub fn addition(key: String) -> Self {
        Self { key, cause: None, regrade: false }
    }

    pub fn removal(key: String, cause: Cause) -> Self {
        Self { key, cause: Some(cause), regrade: false }
    }

    pub fn noun(&self) -> &'static str {
        match self {
            Self { cause: Some(_), .. } => "removal",
            Self { regrade: true, .. } => "regrade",
            _ => "addition",
        }
    }
}

impl std::fmt::Display for HeldChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self { key, cause: Some(cause), .. } => write!(f, "remove {key} ({cause})"),
            Self { key, regrade: true, .. } => write!(f, "regrade {key}"),
            Self { key, .. } => write!(f, "add {key}"),
        }
    }
}

/// Counts, samples and hashes changes. The same changes must always come in the same order.
pub struct ProposalBuilder {
    proposal: Proposal,
    hasher: digest::Context,
    /// How many changes have been sampled, by their kind, their type and whether they are ranges.
    sampled: BTreeMap<(&'static str, String, bool), usize>,
}

impl ProposalBuilder {
    pub fn new(edit: impl Into<Value>) -> Self {
        let hasher = digest::Context::new(&digest::SHA256);
        Self { proposal: Proposal::of_edit(edit), hasher, sampled: BTreeMap::new() }
    }

    pub fn add(&mut self, change: HeldChange) {
        self.add_with(change, None);
    }

    /// `listing` is what an addition or a regrade would store.
    pub fn add_with(&mut self, change: HeldChange, listing: Option<&Listing>) {
        // Dates and wording move in most polls, and decide nothing about who gets the value.
        let grade = listing.map(|listing| (listing.confidence, &listing.tags, listing.reports()));
        self.hasher.update(&serde_json::to_vec(&(change.noun(), &change.key, grade)).unwrap_or_default());
        *match change {
            HeldChange { cause: Some(_), .. } => &mut self.proposal.removals,
            HeldChange { regrade: true, .. } => &mut self.proposal.regrades,
            _ => &mut self.proposal.additions,
        } += 1;

        let (type_name, value) = change.key.split_once(':').unwrap_or_default();
        let is_range = type_name.starts_with("ip") && value.contains('/');
        let sampled = self.sampled.entry((change.noun(), type_name.into(), is_range)).or_default();
        if *sampled < SAMPLE_SIZE {
            *sampled += 1;
            self.proposal.sample.push(change);
        }
    }

    pub fn finish(self, baseline: u64) -> Proposal {
        Proposal { digest: Some(hex::encode(self.hasher.finish())), baseline, ..self.proposal }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::HOUR;

    const WAIT: Duration = HOUR.saturating_mul(6);

    fn proposed(edit: u8, removed: u8, floods: bool, hour: u32) -> Hold {
        let mut changes = ProposalBuilder::new(edit);
        changes.add(HeldChange::removal(format!("domain:host{removed}.example"), Cause::Filtered));
        let reason = if floods {
            Suspicion::OutputFloods { sinks: Vec::new(), addresses: 1 }
        } else {
            Suspicion::EditShrinks { family: None, from: 2, to: 1 }
        };
        Hold::new(Subject::Sink("list".into()), reason, changes.finish(2), Time::EPOCH + HOUR * hour)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn a_change_is_applied_only_if_it_was_approved_as_it_is_or_its_edit_has_waited(
            steps in prop::collection::vec((0..2_u8, 0..2_u8, any::<bool>(), 0..4_u32, any::<bool>()), 1..30),
        ) {
            let mut stored: Option<Hold> = None;
            let mut approved = None;
            let mut waiting = None;
            let mut hour = 0;
            for (edit, removed, floods, hours, approves) in steps {
                hour += hours;
                let since = waiting.filter(|(same, _)| *same == (edit, floods)).map_or(hour, |(_, since)| since);
                let may_apply = approved == Some((edit, removed, floods)) || !floods && hour - since >= 6;
                stored = review(stored.as_ref(), proposed(edit, removed, floods, hour), WAIT);
                prop_assert_eq!(stored.is_none(), may_apply);
                waiting = stored.is_some().then_some(((edit, floods), since));
                approved = None;
                if let Some(hold) = stored.as_mut().filter(|_| approves) {
                    hold.approved = true;
                    approved = Some((edit, removed, floods));
                }
            }
        }
    }

    #[test]
    fn a_sample_shows_each_kind_of_change_and_each_type() {
        let mut changes = ProposalBuilder::new(());
        for number in 0..50 {
            changes.add(HeldChange::addition(format!("domain:host{number}.example")));
            changes.add(HeldChange::addition(format!("ipv4:192.0.2.{number}")));
        }
        changes.add(HeldChange::addition("ipv4:45.0.0.0/12".into()));
        changes.add(HeldChange::removal("domain:zzz.example".into(), Cause::Expired));
        let sample = changes.finish(1).sample;
        assert_eq!(sample.len(), 2 * SAMPLE_SIZE + 2);
        assert_eq!(Vec::from_iter(sample[6..].iter().map(HeldChange::noun)), ["addition", "removal"]);
    }
}
