//! Counts the lines about one query or connection as one contact.
//!
//! No line says which earlier line it belongs to, and many queries may be alike. But each contact has at most one line
//! of each step. So the number of contacts is the number of lines of the commonest step.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use strum::EnumCount;

use super::Contact;
use crate::model::{Observable, Tally};
use crate::parse::log::Step;

/// At least this many of the latest exchanges are remembered, and at most twice as many.
const EXCHANGES_KEPT: usize = 25_000;

#[derive(Default)]
pub struct Joiner {
    recent: HashMap<u64, Lines>,
    older: HashMap<u64, Lines>,
}

/// The lines so far about contacts that are alike.
#[derive(Default)]
struct Lines {
    by_step: [u64; Step::COUNT],
    contacts: u64,
    verdicts: u64,
    /// A blocked query may still get a reply that looks like success.
    blocks_awaiting_reply: u64,
    /// The number of the last line that was counted.
    last_line: Option<u64>,
}

/// What a line adds.
pub struct Joined {
    /// The contacts that are alike have the same id.
    pub id: u64,
    /// Its count is 0 if the line is about an earlier contact.
    pub tally: Tally,
}

impl Joiner {
    /// `subject` is the indicator that the contact has hit, or else its value.
    pub fn join(&mut self, contact: &Contact, subject: &Observable) -> Joined {
        let mut hasher = DefaultHasher::new();
        (contact.exchange, &contact.client, subject).hash(&mut hasher);
        let id = hasher.finish();
        if self.recent.len() >= EXCHANGES_KEPT {
            self.older = std::mem::take(&mut self.recent);
        }
        let lines = self.recent.entry(id).or_insert_with(|| self.older.remove(&id).unwrap_or_default());
        Joined { id, tally: lines.count(contact) }
    }
}

impl Lines {
    fn count(&mut self, contact: &Contact) -> Tally {
        // One line may name the same indicator twice, as a reply with two addresses in one range does.
        if self.last_line.replace(contact.line) == Some(contact.line) {
            return Tally::default();
        }
        let lines_of_step = &mut self.by_step[contact.step as usize];
        let is_new = match contact.step {
            Step::Only => true,
            Step::Part => self.contacts == 0,
            _ => *lines_of_step == self.contacts,
        };
        self.contacts += u64::from(is_new);
        *lines_of_step = if is_new { self.contacts } else { *lines_of_step + 1 };

        let mut verdict = contact.blocked.filter(|_| self.verdicts < self.contacts);
        if contact.step == Step::Reply && self.blocks_awaiting_reply > 0 {
            self.blocks_awaiting_reply -= 1;
            verdict = None;
        }
        self.blocks_awaiting_reply += u64::from(contact.step == Step::Policy && verdict == Some(true));
        self.verdicts += u64::from(verdict.is_some());
        let time = contact.time.filter(|_| is_new);
        Tally {
            count: is_new.into(),
            blocked: (verdict == Some(true)).into(),
            got_through: (verdict == Some(false)).into(),
            first_seen: time,
            last_seen: time,
        }
    }
}
