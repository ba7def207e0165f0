//! Says in a few fields whether each of very many values is listed and blocked. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use ipnet::IpNet;
use serde::Serialize;

use super::presence::search_list;
use super::{Question, Setup, Verdict, sink_evidence};
use crate::model::{Confidence, Entry, Observable, Time, Tlp};
use crate::policy::enforced::{Enforced, Search};
use crate::protect::{BY_HAND, Protection};
use crate::store::Reader;

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ShortAnswer {
    /// The value as it was sent.
    pub value: String,
    /// Whether a source that is not on trial lists the value, or a range, a parent name or a host around it.
    pub listed: bool,
    /// Whether a list that is known to be in force blocks all of the value.
    pub blocked: bool,
    pub verdict: Verdict,
    /// The lists that block the value, or a part of it.
    pub blocked_in: Vec<String>,
    /// The key of the narrowest indicator that holds the value. The next three fields are that indicator's.
    pub indicator: Option<String>,
    pub confidence: Option<Confidence>,
    pub reason: Option<String>,
    pub sources: Option<Vec<String>>,
    /// Why the value must never be blocked.
    pub protected: Option<String>,
    pub tlp: Option<Tlp>,
    /// Whether the answer may tell of an indicator that is marked stricter than TLP:CLEAR.
    #[serde(skip)]
    pub may_be_marked: bool,
}

/// Returns an answer for each text, in order. Each list's file is read once.
pub fn answer_all(
    setup: &Setup,
    store: &Reader<'_>,
    protection: &Protection,
    texts: Vec<String>,
    now: Time,
) -> Result<Vec<ShortAnswer>> {
    let readings = Vec::from_iter(texts.iter().map(|text| Question::readings(text.trim())));
    let listed = Listed::read(store, readings.iter().flatten())?;
    let mut answers = Vec::new();
    let (mut questions, mut answer_indexes) = (Vec::new(), Vec::new());
    for (text, readings) in texts.into_iter().zip(readings) {
        let known = readings.iter().find(|reading| listed.entries.contains_key(&reading.value));
        let question = known.or(readings.first());
        answers.push(ShortAnswer::new(text, question, &listed, protection));
        if let Some(question) = question {
            questions.push(question.clone());
            answer_indexes.push(answers.len() - 1);
        }
    }

    for (name, list) in setup.sinks.lists() {
        let (control, sink) = (store.sink(name).control()?, store.sink(name).get()?);
        let may_be_in_list = |question: &Question| list.may_bear_on(&question.value, control.basis.as_ref());
        let has_error = sink.is_some_and(|sink| sink.status.error.is_some());
        if control.suspended_until(now).is_some() && !has_error || !questions.iter().any(may_be_in_list) {
            continue;
        }
        let published = list.published(store)?;
        let has_marked = published.as_ref().is_some_and(|published| published.counts.marked > 0);
        let is_in_force =
            sink_evidence::against_enforcement(name, list, published.as_ref(), has_error, setup, now)
                .is_none();
        let searches = search_list(list, setup, store, &questions);
        for (index, answer_index) in answer_indexes.iter().enumerate() {
            let answer = &mut answers[*answer_index];
            if !may_be_in_list(&questions[index]) || !list.can_block(answer.protected.is_some()) {
                continue;
            }
            let search = searches.as_ref().map(|searches| &searches[index]);
            let is_hit = |search: &Search| search.result() != Enforced::No;
            answer.may_be_marked |= has_marked && !answer.listed && search.is_ok_and(is_hit);
            match search.map(Search::result) {
                Ok(Enforced::No | Enforced::Exempted(_)) if is_in_force || !answer.listed => {}
                Ok(found) if is_in_force => answer.add_list(name, found.is_blocked()),
                _ if answer.verdict == Verdict::NotBlocked => answer.verdict = Verdict::Unknown,
                _ => {}
            }
        }
    }
    Ok(answers)
}

impl ShortAnswer {
    fn new(value: String, question: Option<&Question>, listed: &Listed, protection: &Protection) -> Self {
        let entry = question.and_then(|question| listed.narrowest(question));
        let indicator = entry.and_then(|entry| entry.record.indicator());
        let sources = entry.map(|entry| entry.sources.clone());
        let protected = question.filter(|question| question.pieces.is_empty()).and_then(|question| {
            protection.judge(&question.value, sources.as_deref().unwrap_or_default()).into_reason()
        });
        Self {
            value,
            listed: entry.is_some(),
            blocked: false,
            verdict: if question.is_some() { Verdict::NotBlocked } else { Verdict::Unreadable },
            blocked_in: Vec::new(),
            indicator: indicator.map(|indicator| indicator.observable().key()),
            confidence: indicator.and_then(|indicator| indicator.confidence),
            reason: entry.and_then(|entry| entry.record.description()).map(Into::into),
            tlp: entry.and_then(|entry| entry.record.tlp()),
            may_be_marked: entry.and_then(|entry| entry.record.tlp()).is_some_and(Tlp::is_restricted),
            sources,
            protected,
        }
    }

    fn add_list(&mut self, name: &str, blocks_all: bool) {
        self.blocked_in.push(name.into());
        self.blocked |= blocks_all;
        self.verdict = if self.blocked { Verdict::Blocked } else { Verdict::PartlyBlocked };
    }
}

/// The live indicators that hold any of the values.
struct Listed {
    /// An address has up to 128 ranges around it, so the few that are listed are read first.
    ranges: BTreeSet<IpNet>,
    prefix_lengths: BTreeSet<u8>,
    entries: BTreeMap<Observable, Entry>,
}

impl Listed {
    fn read<'a>(store: &Reader<'_>, questions: impl Iterator<Item = &'a Question> + Clone) -> Result<Self> {
        let networks = questions.clone().filter_map(|question| question.value.host().network());
        let mut ranges = BTreeSet::new();
        for kind in BTreeSet::from_iter(networks.map(|network| Observable::from(network).kind)) {
            ranges.extend(store.indicators().ranges(kind)?);
        }
        let prefix_lengths = ranges.iter().map(IpNet::prefix_len).collect();
        let listed = Self { ranges, prefix_lengths, entries: BTreeMap::new() };
        let candidates = questions.flat_map(|question| listed.candidates(&question.value));
        Ok(Self { entries: store.indicators().live_among(candidates)?, ..listed })
    }

    /// Returns what [`Observable::covering`] does, without the ranges that nothing lists.
    fn candidates(&self, value: &Observable) -> Vec<Observable> {
        let host = value.host();
        let Some(network) = host.network() else { return value.covering() };
        let wider = self.prefix_lengths.range(..network.prefix_len()).rev();
        let around =
            wider.filter_map(|length| self.ranges.get(&IpNet::new(network.addr(), *length).ok()?.trunc()));
        [value.clone(), host].into_iter().chain(around.map(|range| (*range).into())).collect()
    }

    /// A protected range or name, such as a public suffix, says nothing about what is inside it. An allowed one does.
    fn narrowest(&self, question: &Question) -> Option<&Entry> {
        let is_protected_by_rule = |entry: &Entry| {
            let reason = entry.record.indicator().and_then(|indicator| indicator.protected.as_ref());
            reason.is_some_and(|reason| !reason.starts_with(BY_HAND))
        };
        self.candidates(&question.value).iter().find_map(|candidate| {
            self.entries
                .get(candidate)
                .filter(|entry| *candidate == question.value || !is_protected_by_rule(entry))
        })
    }
}
