//! A list source whose file changes at random.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::expected::{Confidence, Listing, Snapshot};

pub const TAGS: [&str; 3] = ["red", "green", "blue"];
/// Few enough that the sources overlap.
const KEY_COUNT: usize = 45;

/// No two addresses are adjacent and no name is below another, so lists merge nothing.
pub fn random_key(random: &mut Rng) -> String {
    let number = random.usize(..KEY_COUNT);
    match number % 5 {
        0 | 1 => format!("ipv4:192.0.2.{}", number * 2),
        2 | 3 => format!("domain:host{number}.example"),
        _ => format!("md5:{number:a>32}"),
    }
}

#[derive(Clone)]
struct Row {
    key: String,
    confidence: Option<Confidence>,
    tags: Vec<&'static str>,
    reason: Option<String>,
    last_seen: Option<String>,
}

impl Row {
    fn random(key: String, random: &mut Rng) -> Self {
        let mut row = Self { key, confidence: None, tags: Vec::new(), reason: None, last_seen: None };
        for _ in 0..random.usize(..6) {
            row.edit_one_field(random);
        }
        row
    }

    /// Gives a field a new value, or leaves the field out.
    fn edit_one_field(&mut self, random: &mut Rng) {
        let present = random.u8(..4) > 0;
        match random.u8(..4) {
            0 => self.confidence = random.choice(Confidence::ALL).filter(|_| present),
            1 => self.tags = TAGS.into_iter().filter(|_| present && random.bool()).collect(),
            2 => self.reason = present.then(|| format!("The \"é\" report, part {}", random.u8(..5))),
            _ => self.last_seen = present.then(|| format!("2026-01-{:02}T03:04:05Z", random.u8(1..=28))),
        }
    }

    fn value(&self) -> &str {
        self.key.split_once(':').unwrap().1
    }

    fn json(&self) -> Value {
        let mut row = json!({
            "value": self.value(),
            "confidence": self.confidence.map(Confidence::name),
            "tags": self.tags,
            "reason": self.reason,
            "last_seen": self.last_seen,
        });
        row.as_object_mut().unwrap().retain(|_, field| !field.is_null() && *field != json!([]));
        row
    }

    fn csv(&self) -> String {
        format!(
            "{},{},{},\"{}\",{}\n",
            self.value(),
            self.confidence.map(Confidence::name).unwrap_or_default(),
            self.tags.join("|"),
            self.reason.as_deref().unwrap_or_default().replace('"', "\"\""),
            self.last_seen.as_deref().unwrap_or_default(),
        )
    }
}

pub struct Feed {
    pub name: &'static str,
    pub default_confidence: Confidence,
    /// The config adds these tags to every row.
    pub tags: Vec<&'static str>,
    pub max_added: Option<usize>,
    pub configured: bool,
    /// Whether the source has been polled since it was added to the config.
    pub polled: bool,
    rows: Vec<Row>,
    is_csv: bool,
}

impl Feed {
    pub fn new(name: &'static str, default_confidence: Confidence, random: &mut Rng) -> Self {
        let mut feed = Self {
            name,
            default_confidence,
            tags: Vec::new(),
            max_added: None,
            configured: true,
            polled: false,
            rows: Vec::new(),
            is_csv: random.bool(),
        };
        feed.add_rows(random.usize(10..50), random);
        feed
    }

    pub fn toml(&self) -> String {
        let Self { name, tags, .. } = self;
        let confidence = self.default_confidence.name();
        let limit = self.max_added.map(|most| format!("max_added = {most}")).unwrap_or_default();
        format!(
            "[sources.{name}]\ntype = 'list'\npath = 'feeds/{name}'\nconfidence = '{confidence}'\ntags = {tags:?}\n\
             hold = '36500d'\n{limit}"
        )
    }

    pub fn contents(&self) -> String {
        if self.is_csv {
            let rows: String = self.rows.iter().map(Row::csv).collect();
            format!("value,confidence,tags,reason,last_seen\n{rows}")
        } else {
            json!({ "iocs": self.rows.iter().map(Row::json).collect::<Vec<_>>() }).to_string()
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = Snapshot::new();
        for row in &self.rows {
            let mut listing = Listing {
                confidence: row.confidence.unwrap_or(self.default_confidence),
                tags: row.tags.iter().chain(&self.tags).copied().collect(),
                reason: row.reason.clone(),
                last_seen: row.last_seen.clone(),
            };
            if let Some(duplicate) = snapshot.remove(&row.key) {
                listing = listing.join(duplicate);
            }
            snapshot.insert(row.key.clone(), listing);
        }
        snapshot
    }

    /// Changes the rows, and returns a description of the change.
    pub fn change(&mut self, random: &mut Rng) -> &'static str {
        random.shuffle(&mut self.rows);
        match random.u8(..14) {
            0 | 1 => "reshuffle",
            2 => {
                self.is_csv = !self.is_csv;
                "switch the format of"
            }
            3 => {
                self.rows.truncate(random.usize(..3));
                "cut short"
            }
            4 | 5 => {
                self.add_rows(30, random);
                "flood"
            }
            _ => {
                self.rows.truncate(self.rows.len().saturating_sub(random.usize(..4)));
                for row in self.rows.iter_mut().take(random.usize(..8)) {
                    row.edit_one_field(random);
                }
                self.add_rows(random.usize(..6), random);
                "edit"
            }
        }
    }

    fn add_rows(&mut self, count: usize, random: &mut Rng) {
        for _ in 0..count {
            self.rows.push(Row::random(random_key(random), random));
        }
        // The docs do not say whose reason counts among equal grades, or among three rows for one value.
        let mut kept: Vec<Row> = Vec::new();
        for row in std::mem::take(&mut self.rows) {
            let grade = |row: &Row| row.confidence.unwrap_or(self.default_confidence);
            let grades: BTreeSet<_> = kept.iter().filter(|other| other.key == row.key).map(grade).collect();
            if grades.len() < 2 && !grades.contains(&grade(&row)) {
                kept.push(row);
            }
        }
        self.rows = kept;
    }
}
