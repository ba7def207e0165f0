//! Gathers what is known about one value: the records that match it, their history, and its presence in each sink.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::presence::{ListSearches, Presence, Reason, SinkLookup, presence_in_sink};
use super::records::{
    MatchedRecord, Relation, URL_SCHEMES, find_reports, read_indicator, read_report, search_victims,
    values_inside,
};
use super::related;
use super::{ConfigSummary, Question, Setup};
use crate::model::{
    Allowance, Block, Chosen, Clearance, IndicatorType, Location, Observable, Place, Region, Standing, Time,
    Tlp, cve_id,
};
use crate::protect::Protection;
use crate::store::{Reader, TrialListing};

/// The short answer, which rests on the lists' files, and on the evidence that they are in force.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Blocked,
    /// The value is a range, and only some of its addresses are blocked.
    PartlyBlocked,
    NotBlocked,
    /// No list is known to block the value, but one cannot be read, or is not known to be in force.
    Unknown,
    /// The text names a CVE, a victim, an actor or malware, which cannot be blocked.
    Report,
    /// The text is no value, and names no report.
    Unreadable,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Explanation {
    pub verdict: Verdict,
    /// The lists that block the value, or a part of it.
    pub blocked_in: Vec<String>,
    /// The value that the operator asked about, normalised.
    pub value: String,
    pub key: Option<String>,
    /// The reason why the value must never be blocked. It is set even if no source lists the value.
    pub protected: Option<String>,
    /// Where the value is, if it is an address and the config has `[networks]`.
    #[serde(flatten)]
    pub location: Location,
    /// The `networks` sources that have chosen its country or its network.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub chosen_by: Vec<String>,
    #[serde(skip)]
    pub(super) place: Place,
    /// The value's own record comes first, then the records of the ranges or parent names that contain the value,
    /// and then some of those inside it.
    pub records: Vec<MatchedRecord>,
    /// The victims that have the value as their website, or the records of the actor or malware that the text names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub related: Vec<MatchedRecord>,
    /// How many more such records there are.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub more_related: Option<u64>,
    /// What the sources on trial list of the value, or around it. No output has any of that.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trials: Vec<TrialListing>,
    /// One sentence for each held change to the value.
    pub holds: Vec<String>,
    /// The allowances of the value, or of a range or parent name around it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowances: Vec<Allowance>,
    /// The blocks of the value, or of a range or parent name around it.
    pub blocks: Vec<Block>,
    pub sinks: BTreeMap<String, Presence>,
    /// The outputs that no sink updates any more. The verdict does not cover them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stale_outputs: Vec<String>,
}

impl Explanation {
    /// Explains each text. This blocks.
    pub fn read_all(
        setup: &Setup,
        store: &Reader<'_>,
        protection: &Protection,
        texts: &[String],
        clearance: &Clearance,
        now: Time,
    ) -> Result<Vec<Self>> {
        let questions: Vec<_> =
            texts.iter().map(|text| best_reading(store, text.trim())).collect::<Result<_>>()?;
        let searches = &ListSearches::new(questions.iter().flatten().cloned().collect());
        let mut explanations = Vec::new();
        for (text, question) in texts.iter().zip(&questions) {
            let mut explanation =
                Self::of_records(store, protection, text.trim(), question.as_ref(), clearance, now)?;
            explanation.stale_outputs = ConfigSummary::stale_outputs(store, setup, now)?;
            let is_only_a_name =
                explanation.key.is_none() && question.is_none() && !explanation.related.is_empty();
            for (name, sink) in setup.sinks.iter().filter(|_| !is_only_a_name) {
                explanation.add_sink(
                    question.as_ref(),
                    &SinkLookup { setup, store, protection, searches, name, sink, now },
                )?;
            }
            explanation.verdict = explanation.decide(question.is_some());
            explanations.push(explanation);
        }
        Ok(explanations)
    }

    /// Whether a text is the value of an indicator, or a part of a victim's name. This blocks.
    pub fn is_on_record(store: &Reader<'_>, text: &str) -> Result<bool> {
        match Question::parse(text) {
            Some(question) => Ok(store.indicators().get(&question.value)?.is_some()),
            None => Ok(!search_victims(store, text)?.is_empty()),
        }
    }

    fn of_records(
        store: &Reader<'_>,
        protection: &Protection,
        text: &str,
        question: Option<&Question>,
        clearance: &Clearance,
        now: Time,
    ) -> Result<Self> {
        let key = match question {
            Some(question) => Some(question.value.key()).filter(|_| question.pieces.is_empty()),
            None => cve_id(text),
        };
        let value = match question {
            Some(question) => question.text.clone(),
            None => key.as_deref().unwrap_or(text).to_owned(),
        };
        let mut explanation = Self {
            verdict: Verdict::Unreadable,
            blocked_in: Vec::new(),
            protected: None,
            location: Location::default(),
            chosen_by: Vec::new(),
            place: Place::default(),
            records: Vec::new(),
            related: Vec::new(),
            more_related: None,
            trials: Vec::new(),
            holds: Vec::new(),
            allowances: Vec::new(),
            blocks: Vec::new(),
            sinks: BTreeMap::new(),
            stale_outputs: Vec::new(),
            key,
            value,
        };
        match question {
            Some(question) => explanation.add_indicators(store, protection, question, now)?,
            None => {
                explanation.records = find_reports(store, &explanation.value)?;
                explanation.records.retain(|found| clearance.permits_entry(&found.entry));
                explanation.key =
                    explanation.key.or(explanation.records.first().map(|found| found.key.clone()));
            }
        }
        explanation.add_related(store, question)?;
        explanation.related.retain(|found| clearance.permits_entry(&found.entry));
        Ok(explanation)
    }

    fn add_sink(&mut self, question: Option<&Question>, place: &SinkLookup<'_>) -> Result<()> {
        let mut presence = presence_in_sink(self, question, place)?;
        let can_block =
            place.setup.sinks.list(place.name).is_some_and(|list| list.can_block(self.protected.is_some()));
        // No version of a list has had a value that is of another type, or that nothing has ever listed.
        let may_have = presence.present
            || !matches!(presence.reason, Reason::Format | Reason::Unknown) && !self.records.is_empty();
        presence.unconfirmed.take_if(|_| !(can_block && may_have));
        if can_block
            && presence.unconfirmed.is_none()
            && (presence.present || presence.reason == Reason::Partly)
        {
            self.blocked_in.push(place.name.into());
        }
        self.sinks.insert(place.name.into(), presence);
        Ok(())
    }

    fn add_related(&mut self, store: &Reader<'_>, question: Option<&Question>) -> Result<()> {
        let found = match question.map(|question| question.value.kind) {
            Some(IndicatorType::Domain | IndicatorType::Url) => {
                related::Found::by_website(store, &self.value)?
            }
            None if cve_id(&self.value).is_none() => related::Found::by_name(store, &self.value)?,
            _ => return Ok(()),
        };
        for key in found.reports {
            self.related.push(read_report(store, key)?);
        }
        for indicator in &found.indicators {
            self.related.extend(read_indicator(store, indicator, Relation::Same)?);
        }
        self.more_related = (found.left_out > 0).then_some(found.left_out);
        Ok(())
    }

    fn add_indicators(
        &mut self,
        store: &Reader<'_>,
        protection: &Protection,
        question: &Question,
        now: Time,
    ) -> Result<()> {
        let covering = question.value.covering();
        for (index, candidate) in covering.iter().enumerate() {
            let relation =
                if index == 0 && question.pieces.is_empty() { Relation::Same } else { Relation::Around };
            self.records.extend(read_indicator(store, candidate, relation)?);
            self.trials.extend(store.trial_listings(candidate)?);
            self.holds.extend(describe_holds(store, candidate, relation)?);
        }
        for inner in values_inside(store, question)? {
            self.records.extend(read_indicator(store, &inner, Relation::Inside)?);
        }
        self.allowances = store.allowances().in_force_anywhere(now)?;
        self.allowances.retain(|allowance| covering.iter().any(|value| value.key() == allowance.key));
        self.blocks = store.blocks().in_force(now)?;
        let host = question.value.inner_host().unwrap_or(question.value.clone());
        if let Some(network) = host.network() {
            // A range has a place only if both of its ends have the same.
            let networks = store.networks();
            let place = networks.place_of(network.network())?;
            if place == networks.place_of(network.broadcast())? {
                (self.place, self.location, self.chosen_by) =
                    (place, networks.locate(network.addr())?, store.choosers_of(network)?);
            }
        }
        let has_place = |region: Region| Chosen::from(region).reason(self.place).is_some();
        self.blocks.retain(|block| {
            covering.iter().any(|value| value.key() == block.key) || block.region().is_some_and(has_place)
        });
        self.protected = protection.judge(&question.value, self.listing_sources()).into_reason();
        self.protected.take_if(|_| !question.pieces.is_empty());
        Ok(())
    }

    /// Whether a source lists the value, or anything around it that is not protected.
    pub fn is_listed(&self) -> bool {
        self.records
            .iter()
            .any(|found| found.relation != Relation::Inside && found.entry.is_active_indicator())
    }

    /// Whether any record, or any earlier state of one, is marked stricter than TLP:CLEAR.
    pub fn is_marked(&self) -> bool {
        let entries = self
            .records
            .iter()
            .flat_map(|found| found.history.iter().map(|event| &event.entry).chain([&found.entry]));
        let of_trials =
            self.trials.iter().filter_map(|trial| Tlp::strictest_in(trial.listing.tags.as_deref()?));
        entries.filter_map(|entry| entry.record.tlp()).chain(of_trials).any(Tlp::is_restricted)
            || self.sinks.values().any(|presence| presence.may_be_marked)
    }

    /// Returns the sources of the nearest live record, since they may have switched protection off for the value.
    pub(super) fn listing_sources(&self) -> &[String] {
        let is_nearest = |matched: &&MatchedRecord| {
            matched.standing == Standing::Live && matched.relation != Relation::Inside
        };
        self.records.iter().find(is_nearest).map_or(&[], |matched| &matched.sources)
    }

    fn decide(&self, is_value: bool) -> Verdict {
        let mut blocking = self.blocked_in.iter().filter_map(|name| self.sinks.get(name));
        if !is_value {
            if self.key.is_some() || !self.related.is_empty() { Verdict::Report } else { Verdict::Unreadable }
        } else if blocking.any(|presence| presence.is_whole) {
            Verdict::Blocked
        } else if !self.blocked_in.is_empty() {
            Verdict::PartlyBlocked
        } else if self
            .sinks
            .values()
            .any(|presence| presence.reason == Reason::Unreadable || presence.unconfirmed.is_some())
        {
            Verdict::Unknown
        } else {
            Verdict::NotBlocked
        }
    }
}

/// Returns the reading of the text that the store has a record for, or else the most literal one.
fn best_reading(store: &Reader<'_>, text: &str) -> Result<Option<Question>> {
    let readings = Question::readings(text);
    for reading in &readings {
        let mut candidates = vec![reading.clone()];
        if reading.lacks_scheme {
            let urls = URL_SCHEMES.map(|scheme| format!("{scheme}://{}", reading.value.without_scheme()));
            candidates.extend(urls.iter().filter_map(|url| Question::parse(url)));
        }
        for candidate in candidates {
            if store.indicators().get(&candidate.value)?.is_some() {
                return Ok(Some(candidate));
            }
        }
    }
    Ok(readings.into_iter().next())
}

fn describe_holds(store: &Reader<'_>, value: &Observable, relation: Relation) -> Result<Vec<String>> {
    let mut holds = Vec::new();
    for (source, change) in store.holds().on_key(&value.key())? {
        let subject = match relation {
            Relation::Same => format!("its {}", change.noun()),
            _ => format!("the {} of {value}", change.noun()),
        };
        holds.push(format!("{subject} by {source} is held; see `iocsync approve {source} --dry-run`"));
    }
    Ok(holds)
}
