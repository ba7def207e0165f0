//! Counts the lines about one query or connection as one contact.
//!
//! No line says which earlier line it belongs to, and identical queries share an exchange. But a query has at most one
//! request and one reply, so the most frequent kind of line gives the number of queries. `Part` lines together count once.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use strum::EnumCount;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Contact;
use crate::model::{HOUR, Observable, Tally, Time};
use crate::parse::log::LineKind;

/// At least this many of the latest exchanges are remembered, and at most twice as many.
const EXCHANGES_KEPT: usize = 25_000;

/// So many of the latest exchanges outlive a restart, and so many more of those that may be long connections.
const LATEST_SAVED: usize = 256;
const LASTING_SAVED: usize = 1024;
const USUAL_VALUES_IN_RECORD: usize = 32;

#[derive(Default)]
pub struct Joiner {
    recent: HashMap<u64, Lines>,
    older: HashMap<u64, Lines>,
    latest: VecDeque<u64>,
    /// No number of other exchanges makes these be forgotten.
    lasting: VecDeque<u64>,
    /// The number of the last record, and the ids that it has had.
    record: u64,
    in_record: HashSet<u64>,
}

/// What a [`Joiner`] needs in order to go on after a restart. An id is a hash, so this names no client and no value.
#[derive(Default, Serialize, Deserialize)]
pub struct Exchanges {
    latest: Vec<(u64, Lines)>,
    lasting: Vec<(u64, Lines)>,
}

/// The lines so far about contacts that are alike. The order of the fields is part of the format of `sightings.db`.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Lines {
    by_kind: [u64; LineKind::COUNT],
    contacts: u64,
    verdicts: u64,
    has_got_through: bool,
    /// In microseconds.
    last_time: Option<i64>,
    /// A blocked query may still get a reply that looks like success.
    blocks_awaiting_reply: u64,
}

/// What a line adds.
pub struct Joined {
    /// The contacts that are alike have the same id.
    pub id: u64,
    /// Its count is 0 if the line is about an earlier contact.
    pub tally: Tally,
}

impl Joiner {
    pub fn resume(Exchanges { latest, lasting }: Exchanges) -> Self {
        let ids = |exchanges: &[(u64, Lines)]| exchanges.iter().map(|(id, _)| *id).collect();
        Self {
            latest: ids(&latest),
            lasting: ids(&lasting),
            recent: latest.into_iter().chain(lasting).collect(),
            ..Self::default()
        }
    }

    pub fn exchanges(&self) -> Exchanges {
        let copy = |id: &u64| Some((*id, self.recent.get(id).or_else(|| self.older.get(id))?.clone()));
        let [latest, lasting] =
            [&self.latest, &self.lasting].map(|ids| ids.iter().filter_map(copy).collect());
        Exchanges { latest, lasting }
    }

    /// `subject` is the indicator that the contact has hit, or else its value.
    pub fn join(&mut self, contact: &Contact, subject: &Observable) -> Joined {
        let parts = [contact.client.as_deref().unwrap_or_default(), &subject.value];
        let id = parts.iter().fold(contact.exchange, |id, part| xxh3_64_with_seed(part.as_bytes(), id));
        // One line may name the same indicator twice, as a reply with two addresses in one range does.
        if std::mem::replace(&mut self.record, contact.record) != contact.record {
            self.in_record.clear();
            self.in_record.shrink_to(USUAL_VALUES_IN_RECORD);
        }
        let tally = if !self.in_record.insert(id) {
            Tally::default()
        } else if contact.line_kind == LineKind::Only {
            Lines::default().count(contact)
        } else {
            self.lines_of(id).count(contact)
        };
        Joined { id, tally }
    }

    fn lines_of(&mut self, id: u64) -> &mut Lines {
        if self.recent.len() >= EXCHANGES_KEPT {
            let lasting = self.exchanges().lasting;
            std::mem::swap(&mut self.older, &mut self.recent);
            self.recent.clear();
            self.recent.extend(lasting);
        }
        note(&mut self.latest, id, LATEST_SAVED);
        self.recent.entry(id).or_insert_with(|| self.older.remove(&id).unwrap_or_default())
    }

    /// Keeps an exchange for long, since its last line may come hours later, as that of an SSH session does.
    pub fn keep(&mut self, id: u64) {
        if self.recent.contains_key(&id) && !self.lasting.contains(&id) {
            note(&mut self.lasting, id, LASTING_SAVED);
        }
    }
}

fn note(ids: &mut VecDeque<u64>, id: u64, limit: usize) {
    if ids.back() != Some(&id) {
        ids.push_back(id);
    }
    if ids.len() > limit {
        ids.pop_front();
    }
}

impl Lines {
    /// Ports and ids are used again, so a much later line begins a new contact, unless it may end a long connection.
    fn is_over_by(&self, contact: &Contact) -> bool {
        let may_be_end = contact.line_kind == LineKind::Flow
            || contact.line_kind == LineKind::Part && contact.blocked.is_none() && self.has_got_through;
        let gap = self
            .last_time
            .map(Time::from_micros)
            .zip(contact.time)
            .map(|(last, time)| last.max(time).since(last.min(time)));
        !may_be_end && gap > Some(HOUR)
    }

    fn count(&mut self, contact: &Contact) -> Tally {
        if self.is_over_by(contact) {
            *self = Self::default();
        }
        self.last_time = contact.time.map(Time::micros).or(self.last_time);
        let lines_of_kind = &mut self.by_kind[contact.line_kind as usize];
        *lines_of_kind += contact.repeats;
        let count = match contact.line_kind {
            LineKind::Only => contact.repeats,
            LineKind::Part if self.contacts == 0 => contact.repeats,
            // Earlier refusals never hide that somebody got in.
            LineKind::Part if contact.blocked != Some(false) || self.has_got_through => 0,
            LineKind::Part | LineKind::Success => {
                contact.repeats.saturating_sub(self.contacts - self.verdicts)
            }
            _ => lines_of_kind.saturating_sub(self.contacts),
        };
        self.contacts += count;

        let mut verdicts = contact.blocked.map_or(0, |_| contact.repeats.min(self.contacts - self.verdicts));
        if contact.line_kind == LineKind::Reply && self.blocks_awaiting_reply > 0 {
            self.blocks_awaiting_reply = self.blocks_awaiting_reply.saturating_sub(contact.repeats);
            verdicts = 0;
        }
        let (blocked, got_through) =
            if contact.blocked == Some(true) { (verdicts, 0) } else { (0, verdicts) };
        self.blocks_awaiting_reply += if contact.line_kind == LineKind::Policy { blocked } else { 0 };
        self.verdicts += verdicts;
        self.has_got_through |= got_through > 0;
        let time = contact.time.filter(|_| count > 0);
        let inbound = if contact.is_origin { count } else { 0 };
        Tally { count, blocked, got_through, inbound, undated: 0, first_seen: time, last_seen: time }
    }
}
