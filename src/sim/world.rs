//! Everything that the simulated service knows. Tests change it directly.

use std::collections::{BTreeMap, VecDeque};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::Fault;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tier {
    Free,
    Starter,
    #[default]
    Business,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    NewestFirst,
    OldestFirst,
    Unsorted,
}

/// What is not known about the real service, or differs between its versions.
#[derive(Clone, Copy, Debug)]
pub struct Switches {
    pub order: Order,
    pub inclusive_bounds: bool,
    pub etag: bool,
    pub ingested_since: bool,
    /// The rows of a free key's page.
    pub free_cap: usize,
    /// Whether indicator rows have `first_seen` and `last_seen`.
    pub dated_iocs: bool,
    /// Whether the feed echoes the hours asked for, rather than those applied.
    pub echoes_request: bool,
    pub me: bool,
    pub budget_headers: bool,
    pub gzip: bool,
}

impl Switches {
    /// The service as it most likely is.
    pub const LIKELY: Self = Self {
        order: Order::NewestFirst,
        inclusive_bounds: true,
        etag: true,
        ingested_since: true,
        free_cap: 25,
        dated_iocs: true,
        echoes_request: false,
        me: true,
        budget_headers: true,
        gzip: true,
    };

    /// Every switch the other way, but for the headers: something must tell of the budget.
    pub const CONTRARY: Self = Self {
        order: Order::OldestFirst,
        inclusive_bounds: false,
        etag: false,
        ingested_since: false,
        free_cap: 10,
        dated_iocs: false,
        echoes_request: true,
        me: false,
        budget_headers: true,
        gzip: false,
    };

    pub const UNSORTED: Self = Self {
        order: Order::Unsorted,
        budget_headers: false,
        ingested_since: false,
        free_cap: 10,
        ..Self::LIKELY
    };
}

impl Default for Switches {
    fn default() -> Self {
        Self::LIKELY
    }
}

#[derive(Clone, Debug, Default)]
pub struct Ioc {
    pub kind: String,
    pub value: String,
    pub confidence: String,
    pub reason: String,
    pub last_seen: Timestamp,
    pub ingested: Timestamp,
    /// Further fields of its row.
    pub more: serde_json::Map<String, Value>,
}

#[derive(Clone, Debug, Default)]
pub struct Cve {
    pub id: String,
    pub published: Timestamp,
    /// When the service first had it. It is not served before then.
    pub ingested: Timestamp,
    pub modified: Timestamp,
    pub description: String,
    pub vendor: Option<String>,
    pub v3: Option<f64>,
    /// Shown only in the detail.
    pub v4: Option<f64>,
    pub epss: f64,
    pub kev: bool,
    pub exploit: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Victim {
    pub id: String,
    pub name: String,
    pub group: String,
    pub discovered: Timestamp,
    pub ingested: Timestamp,
    pub country: Option<String>,
    pub sector: String,
    pub description: String,
    pub delisted: bool,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub body: String,
    pub has_credential: bool,
    pub status: u16,
    pub cost: u32,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub text: String,
    pub scopes: Option<Vec<String>>,
    pub expires: Timestamp,
}

#[derive(Debug, Default)]
pub struct World {
    pub tier: Tier,
    pub switches: Switches,
    /// The valid key, if not [`KEY`](super::KEY).
    pub key: Option<String>,
    /// How long a token lasts, if not 15 minutes.
    pub token_seconds: Option<i64>,
    pub missing_scopes: Vec<&'static str>,
    pub iocs: Vec<Ioc>,
    pub cves: Vec<Cve>,
    pub victims: Vec<Victim>,
    /// Bodies to serve as they are, by path.
    pub canned: BTreeMap<String, String>,
    /// Rows of the lists that are paged by offset, by path.
    pub lists: BTreeMap<String, Vec<Value>>,
    /// What the next calls to a path meet, in turn.
    pub next_faults: BTreeMap<String, VecDeque<Option<Fault>>>,
    /// What every call to a path that begins so meets.
    pub faults: BTreeMap<String, Fault>,

    pub used_today: u32,
    pub pack_balance: u32,
    pub calls: Vec<Call>,
    pub tokens: Vec<Token>,
    pub budget_refusals: u32,
    pub rate_refusals: u32,
    pub(super) day: i64,
    pub(super) last_minute: VecDeque<Timestamp>,
    frozen: Option<Timestamp>,
    offset: SignedDuration,
}

pub fn hours(hours: i64) -> SignedDuration {
    SignedDuration::from_hours(hours)
}

impl World {
    pub fn new(tier: Tier, switches: Switches) -> Self {
        Self { tier, switches, ..Self::default() }
    }

    pub fn now(&self) -> Timestamp {
        self.frozen.unwrap_or_else(Timestamp::now) + self.offset
    }

    pub fn hours_ago(&self, count: i64) -> Timestamp {
        self.now() - hours(count)
    }

    /// Stops the clock at `time`. From then on only [`Self::advance`] moves it.
    pub fn freeze_at(&mut self, time: Timestamp) {
        (self.frozen, self.offset) = (Some(time), SignedDuration::ZERO);
    }

    /// Sets the clock, which runs on.
    pub fn set_time(&mut self, time: Timestamp) {
        self.offset += time.duration_since(self.now());
    }

    pub fn advance(&mut self, by: SignedDuration) {
        self.offset += by;
    }

    pub fn advance_hours(&mut self, count: i64) {
        self.advance(hours(count));
    }

    /// Adds an indicator of high confidence, last seen an hour ago.
    pub fn add_ioc(&mut self, kind: &str, value: &str) -> &mut Ioc {
        let (reason, last_seen, ingested) =
            ("Seen in an invented report".into(), self.hours_ago(1), self.now());
        self.iocs.push_mut(Ioc {
            kind: kind.into(),
            value: value.into(),
            confidence: "high".into(),
            reason,
            last_seen,
            ingested,
            ..Ioc::default()
        })
    }

    pub fn ioc(&mut self, value: &str) -> Option<&mut Ioc> {
        self.iocs.iter_mut().find(|ioc| ioc.value == value)
    }

    pub fn withdraw(&mut self, value: &str) {
        self.iocs.retain(|ioc| ioc.value != value);
    }

    /// Adds a CVE of medium severity, which the service has from now on.
    pub fn add_cve(&mut self, published: Timestamp) -> &mut Cve {
        let (id, ingested) = (format!("CVE-2099-{}", 10_001 + self.cves.len()), self.now());
        let description = "An invented flaw in an invented product.".into();
        self.cves.push_mut(Cve {
            id,
            published,
            ingested,
            modified: published,
            description,
            v3: Some(5.0),
            epss: 0.01,
            ..Cve::default()
        })
    }

    pub fn add_victim(&mut self, group: &str, discovered: Timestamp) -> &mut Victim {
        let (number, ingested) = (self.victims.len() + 1, self.now());
        self.victims.push_mut(Victim {
            id: format!("{number:016x}"),
            name: format!("Example Company {number}"),
            group: group.into(),
            discovered,
            ingested,
            sector: "Not Found".into(),
            description: "N/A".into(),
            ..Victim::default()
        })
    }

    pub fn calls_to(&self, path: &str) -> Vec<&Call> {
        self.calls.iter().filter(|call| call.path == path).collect()
    }
}
