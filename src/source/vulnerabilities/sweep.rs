//! When old rows are read again, and which. Nothing lists the CVEs that have changed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::walk::Walk;
use crate::model::{DAY, Range, Time};

const RECENT: Duration = Duration::from_secs(30 * 86_400);
const ARCHIVE: Duration = Duration::from_secs(730 * 86_400);

/// A reason to read old rows again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Lane {
    Kev,
    Exploited,
    /// Only while there is a backlog.
    Critical,
    /// Rows stored lately, whenever they were published; only if the server has `ingested_since`.
    Ingested,
    Recent,
    Archive,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sweep {
    pub walk: Option<Walk>,
    /// When the walk in progress began, and the last complete one.
    began: Time,
    pub last_began: Option<Time>,
    /// The `total` of its first page.
    total: Option<u64>,
    pages: u32,
    /// Polls to sit out. A sweep of many pages rests for as many polls, so it costs a credit a poll.
    rest: u32,
}

/// How things stand in the poll that a sweep is part of.
#[derive(Clone, Copy)]
pub struct Outlook {
    pub now: Time,
    /// The oldest time that the source answers for, and that the key can see.
    pub start: Time,
    pub reach: Time,
    pub windowed: bool,
    pub has_backlog: bool,
}

impl Sweep {
    /// Starts its walk if that is due.
    pub fn begin(&mut self, lane: Lane, Outlook { now, start, reach, windowed, .. }: Outlook) {
        let (from, to, longest_rest) = match lane {
            Lane::Kev | Lane::Ingested => (reach, now, Duration::ZERO),
            Lane::Exploited => (start.max(now - ARCHIVE), now, DAY),
            Lane::Critical => (start.max(now - DAY * 3), now, DAY),
            Lane::Recent => (start.max(now - RECENT), now, DAY),
            Lane::Archive => (start.max(now - ARCHIVE), now - RECENT, DAY * 7),
        };
        let age = now.since(self.began);
        // In a moving window, a walk that was starved for a day is better begun again.
        let stale = windowed && age >= DAY;
        self.rest = self.rest.saturating_sub(1);
        let rested = age >= longest_rest || self.rest == 0 && lane != Lane::Archive;
        if self.walk.is_none() && rested || stale {
            let walk = Walk::new(Range::new(from.max(reach), to + Duration::from_secs(3)));
            (self.walk, self.began, self.pages) = (Some(walk).filter(|walk| !walk.is_done()), now, 0);
        }
    }

    /// Takes what is left of its walk after a page with this `total`.
    pub fn advance(&mut self, lane: Lane, walk: Option<Walk>, total: Option<u64>, outlook: Outlook) {
        let cheap = if outlook.windowed && outlook.has_backlog { 1 } else { 5 };
        self.pages += 1;
        if self.pages == 1 {
            // The catalogue only grows, so an unchanged total means that no CVE has entered it.
            let fresh = self.last_began.is_some_and(|began| outlook.now.since(began) < DAY);
            if std::mem::replace(&mut self.total, total) == total
                && lane == Lane::Kev
                && fresh
                && !outlook.windowed
            {
                self.walk = None;
                return;
            }
        }
        self.walk = walk;
        if self.walk.is_none() {
            (self.last_began, self.rest) =
                (Some(self.began), if self.pages > cheap { self.pages } else { 0 });
        }
    }
}
