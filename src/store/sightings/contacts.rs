//! Remembers the contacts that matched no indicator.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::{ControlFlow, Range};

use anyhow::{Context, Result};
use hashbrown::hash_table::{Entry, HashTable};
use serde::{Deserialize, Serialize};

use super::Activity;
use super::contact_key::{ContactKey, MALFORMED, split_row_key, write_row_key};
use crate::model::{Observable, Tally, Time};
use crate::store::sorted_chunks::SortedChunks;

const CONTACTS: SortedChunks = SortedChunks("contact_chunks");
/// When the contacts take too much room, one in this many is forgotten.
const EVICTED_SHARE: usize = 8;
const MAX_MOVED_BYTES: usize = 4 << 20;

pub struct StoredContact {
    pub value: Observable,
    pub client: Option<String>,
    pub log: String,
    pub tally: Tally,
}

/// The value of a row. The order of the fields is part of the format.
#[derive(Serialize, Deserialize)]
struct PackedTally {
    counts: [u64; 5],
    first_seen: i64,
    until_last_seen: i64,
}

fn write_tally(tally: &Tally, value: &mut Vec<u8>) -> Result<()> {
    let Tally { count, blocked, got_through, inbound, undated, first_seen, last_seen } = *tally;
    let [first_seen, last_seen] = [first_seen, last_seen].map(|time| time.unwrap_or_default().micros());
    let counts = [count, blocked, got_through, inbound, undated];
    postcard::to_io(&PackedTally { counts, first_seen, until_last_seen: last_seen - first_seen }, value)?;
    Ok(())
}

fn read_tally(value: &[u8]) -> Result<Tally> {
    let PackedTally { counts, first_seen, until_last_seen } = postcard::from_bytes(value)?;
    let [count, blocked, got_through, inbound, undated] = counts;
    let [first_seen, last_seen] = [first_seen, first_seen.saturating_add(until_last_seen)]
        .map(|micros| Some(Time::from_micros(micros)));
    Ok(Tally { count, blocked, got_through, inbound, undated, first_seen, last_seen })
}

/// Contacts that wait to be stored. Storing a flood of them rewrites most of the table, so as many as possible must fit here.
#[derive(Default)]
pub struct NewContacts {
    row_keys: Vec<u8>,
    /// Each tally, with the place of its row's key.
    tallies: Vec<(Range<u32>, Tally)>,
    /// Finds a place in `tallies` by the key.
    index: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
}

impl NewContacts {
    pub fn add(&mut self, value: &Observable, log: &str, client: Option<&str>, tally: Tally) {
        self.add_by_key(&ContactKey::of(value).0, log, client, tally);
    }

    fn add_by_key(&mut self, key: &[u8], log: &str, client: Option<&str>, tally: Tally) {
        let Self { row_keys, tallies, index, hasher } = self;
        let start = row_keys.len();
        write_row_key(row_keys, key, log, client);
        let (new, key_at) = (&row_keys[start..], |place: &u32| slice(row_keys, &tallies[*place as usize].0));
        match index.entry(
            hasher.hash_one(new),
            |place| key_at(place) == new,
            |place| hasher.hash_one(key_at(place)),
        ) {
            Entry::Occupied(place) => {
                tallies[*place.get() as usize].1.add(tally);
                row_keys.truncate(start);
            }
            Entry::Vacant(place) => {
                place.insert(tallies.len() as u32);
                tallies.push((start as u32..row_keys.len() as u32, tally));
            }
        }
    }

    /// Estimates how much memory the contacts take.
    pub fn bytes(&self) -> usize {
        self.row_keys.len() + size_of_val(self.tallies.as_slice()) + self.index.allocation_size()
    }
}

fn slice<'a>(bytes: &'a [u8], place: &Range<u32>) -> &'a [u8] {
    &bytes[place.start as usize..place.end as usize]
}

impl Activity<'_> {
    /// Adds to the stored tallies.
    pub fn remember(&self, contacts: NewContacts) -> Result<()> {
        let NewContacts { row_keys, mut tallies, .. } = contacts;
        tallies.sort_unstable_by(|(first, _), (second, _)| {
            slice(&row_keys, first).cmp(slice(&row_keys, second))
        });
        let keys = Vec::from_iter(tallies.iter().map(|(place, _)| slice(&row_keys, place)));
        CONTACTS.edit(self.db, &keys, &mut |index, stored, value| {
            let mut tally = stored.map(read_tally).transpose()?.unwrap_or_default();
            tally.add(tallies[index].1);
            // A verdict alone is about a contact that has been forgotten.
            if tally.count == 0 { Ok(()) } else { write_tally(&tally, value) }
        })
    }

    /// The contacts must be in the order in which [`Self::each_contact`] gave them.
    pub fn forget<'c>(&self, contacts: impl Iterator<Item = &'c StoredContact>) -> Result<()> {
        let row_keys = Vec::from_iter(contacts.map(|StoredContact { value, client, log, .. }| {
            let mut row_key = Vec::new();
            write_row_key(&mut row_key, &ContactKey::of(value).0, log, client.as_deref());
            row_key
        }));
        CONTACTS.edit(self.db, &Vec::from_iter(row_keys.iter().map(Vec::as_slice)), &mut |_, _, _| Ok(()))
    }

    /// Visits the contacts inside an indicator, or all of them.
    pub fn each_contact(
        &self,
        indicator: Option<&Observable>,
        mut visit: impl FnMut(StoredContact) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let [first, end] = ContactKey::bounds(indicator);
        CONTACTS.each_within(self.db, &first[..]..&end[..], &mut |row_key, tally| {
            let (key, log, client) = split_row_key(row_key)?;
            let value = ContactKey(key.into()).value().context(MALFORMED)?;
            visit(StoredContact {
                value,
                client: client.map(Into::into),
                log: log.into(),
                tally: read_tally(tally)?,
            })
        })
    }

    /// Keeps only the contacts of these logs, each from its time on.
    pub fn forget_contacts_but(&self, kept_from: &BTreeMap<&str, Time>) -> Result<()> {
        CONTACTS.retain(self.db, |row_key, tally| {
            let ((_, log, _), last_seen) = (split_row_key(row_key)?, read_tally(tally)?.last_seen);
            Ok(kept_from.get(log).is_some_and(|from| last_seen >= Some(*from)))
        })
    }

    pub(super) fn move_contacts(&self, old_log: &str, new_log: &str) -> Result<()> {
        let [mut next, end] = ContactKey::bounds(None);
        loop {
            let (mut moved, first) = (NewContacts::default(), next.clone());
            CONTACTS.each_within(self.db, &first[..]..&end[..], &mut |row_key, tally| {
                let (key, log, client) = split_row_key(row_key)?;
                if log == old_log {
                    moved.add_by_key(key, new_log, client, read_tally(tally)?);
                    next = [row_key, &[0]].concat();
                }
                Ok(if moved.bytes() < MAX_MOVED_BYTES {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                })
            })?;
            if next == first {
                return CONTACTS.retain(self.db, |row_key, _| Ok(split_row_key(row_key)?.1 != old_log));
            }
            self.remember(moved)?;
        }
    }

    /// Formats 1 to 3 have a row of SQLite's for each contact.
    pub(super) fn move_contacts_into_chunks(&self) -> Result<()> {
        let mut moved = NewContacts::default();
        self.db.each("SELECT * FROM contacts", [], &mut |row| {
            let (key, client, log, count, blocked, got_through, inbound, first_seen, last_seen, undated): (
                Vec<u8>,
                String,
                String,
                _,
                _,
                _,
                _,
                _,
                _,
                _,
            ) = row.try_into()?;
            let tally = Tally { count, blocked, got_through, inbound, undated, first_seen, last_seen };
            moved.add_by_key(&key, &log, Some(&client), tally);
            if moved.bytes() >= MAX_MOVED_BYTES {
                self.remember(std::mem::take(&mut moved))?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        self.remember(moved)?;
        self.db.run("DROP TABLE contacts", [])
    }

    /// Forgets contacts until the database fits in `max_bytes`: those of scanners, and then the oldest. Returns how many
    /// each log has lost.
    pub fn evict_contacts(&self, max_bytes: u64) -> Result<BTreeMap<String, u64>> {
        let used = "SELECT (page_count - freelist_count) * page_size
                    FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let mut evicted = BTreeMap::new();
        while self.db.value::<u64>(used, [])? > Some(max_bytes)
            && let Some((highest, mut ties)) = self.share_to_evict()?
        {
            CONTACTS.retain(self.db, |row_key, tally| {
                let worth = worth(&read_tally(tally)?);
                let is_evicted = worth < highest || worth == highest && ties > 0;
                if is_evicted {
                    ties -= usize::from(worth == highest);
                    *evicted.entry(split_row_key(row_key)?.1.into()).or_default() += 1;
                }
                Ok(!is_evicted)
            })?;
        }
        Ok(evicted)
    }

    /// Returns the highest worth that is evicted next, and how many of that worth are, since a burst gives many the same.
    fn share_to_evict(&self) -> Result<Option<(i64, usize)>> {
        let ([first, end], mut worths) = (ContactKey::bounds(None), Vec::new());
        CONTACTS.each_within(self.db, &first[..]..&end[..], &mut |_, tally| {
            worths.push(worth(&read_tally(tally)?));
            Ok(ControlFlow::Continue(()))
        })?;
        let Some(last) = worths.len().div_ceil(EVICTED_SHARE).checked_sub(1) else { return Ok(None) };
        let (lower, highest, _) = worths.select_nth_unstable(last);
        Ok(Some((*highest, 1 + lower.iter().filter(|worth| *worth == highest).count())))
    }
}

/// A scanner's contact is worth less than any other, and an older one less than a later one.
fn worth(tally: &Tally) -> i64 {
    let is_from_scanner = tally.inbound >= tally.count && tally.got_through == 0;
    tally.last_seen.unwrap_or_default().micros() - if is_from_scanner { Time::MAX.micros() } else { 0 }
}
