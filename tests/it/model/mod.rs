//! Takes seeded random steps with the real binary, and compares every output with a model after each step.
//!
//! `SEEDS` and `STEPS` make the test longer, and `FIRST_SEED` repeats a failure.

mod edits;
mod expected;
mod feed;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::support::*;
use expected::{Confidence, Filter, Model, Record, Snapshot, comparable};
use feed::{Feed, TAGS, random_key};

/// This sink is a command, which denies the sink while the file `blocked` exists.
const BLOCKABLE_SINK: &str = "blockable";
const BLOCKABLE_KEYS: &str = "type = 'exec'\nbatch = 25\n\
    command = ['sh', '-c', 'if [ -e blocked ]; then exit 77; fi; mkdir -p out; cat >> out/blockable.jsonl']";
const MAX_SINKS: usize = 5;
const LISTS: [(&str, Confidence); 2] = [("medium", Confidence::Medium), ("high", Confidence::High)];
const COLLECTION_FILTER: Filter = Filter::MinConfidence(Confidence::Medium);

#[test]
#[ignore = "is slow"]
fn random_steps_give_the_lists_events_and_taxii_objects_of_the_model() {
    let first_seed = scale("FIRST_SEED", 1);
    for seed in first_seed..first_seed + scale("SEEDS", 2) {
        let mut run = Run::new(seed);
        run.sync_and_compare();
        for step in 1..=scale("STEPS", 35) {
            let description = run.take_step();
            println!("seed {seed}, step {step}: {description}");
            run.sync_and_compare();
        }
        // The last backlog is compared only once its sink catches up, and the collection only under a daemon.
        run.set_blocked(false);
        if run.daemon.is_none() {
            run.daemon = Some(run.site.daemon());
        }
        run.sync_and_compare();
    }
}

struct Run {
    daemon: Option<Process>,
    site: Site,
    address: String,
    random: Rng,
    model: Model,
    feeds: [Feed; 3],
    protect_entries: BTreeSet<String>,
    allowances: BTreeSet<String>,
    /// While the blockable sink is blocked, the number of events that it had received before.
    blocked_after: Option<usize>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut feeds = [
            Feed::new("first", Confidence::Medium, &mut random),
            Feed::new("second", Confidence::Low, &mut random),
            Feed::new("third", Confidence::High, &mut random),
        ];
        feeds[1].tags = vec![TAGS[0]];
        feeds[2].max_added = Some(6);
        let mut run = Self {
            daemon: None,
            site: Site::new(&[]),
            address: format!("{}:9470", own_address()),
            random,
            model: Model::default(),
            feeds,
            protect_entries: BTreeSet::new(),
            allowances: BTreeSet::new(),
            blocked_after: None,
        };
        run.model.set_filter("unfiltered", Filter::Everything);
        run.model.set_filter(BLOCKABLE_SINK, Filter::Everything);
        for feed in &run.feeds {
            run.site.write(&format!("feeds/{}", feed.name), feed.contents());
        }
        run.write_config();
        run
    }

    fn write_config(&self) {
        let mut parts: Vec<String> =
            self.feeds.iter().filter(|feed| feed.configured).map(Feed::toml).collect();
        for (name, sink) in &self.model.sinks {
            let keys = match name.as_str() {
                BLOCKABLE_SINK => BLOCKABLE_KEYS.into(),
                _ => format!("type = 'file'\npath = 'out/{name}.jsonl'"),
            };
            parts.push(format!("[sinks.{name}]\n{keys}\nfilter = {}", sink.filter.toml()));
        }
        for (name, least) in LISTS {
            let filter = Filter::MinConfidence(least).toml();
            parts.push(format!(
                "[sinks.{name}]\ntype = 'blocklist'\npath = 'out/{name}.txt'\nfilter = {filter}"
            ));
        }
        let entries: Vec<&str> = self.protect_entries.iter().map(|key| value_of(key)).collect();
        parts.push(format!("[protect]\nentries = {entries:?}"));
        // The model holds `max_added` and a source that leaves the config. `guards.rs` tests the limits on shrinking.
        parts.push("[guard]\nshrink_entries = 1000".into());
        parts.push(format!("[server]\nlisten = '{}'", self.address));
        parts.push(format!("collections.shared.filter = {}", COLLECTION_FILTER.toml()));
        self.site.configure(&[&parts.join("\n")]);
    }

    /// Does one thing that an operator or a feed might do, and returns a description of it.
    fn take_step(&mut self) -> String {
        match self.random.u8(..24) {
            0..=2 => self.edit_filter(),
            3 if self.model.sinks.len() < MAX_SINKS => self.add_sink(),
            4 | 5 => self.add_or_remove_source(),
            6 | 7 => self.edit_protect_entries(),
            8 | 9 => self.edit_allowances(),
            10..=12 if !self.model.holds.is_empty() => self.approve(),
            13 | 14 => self.set_blocked(self.blocked_after.is_none()),
            // A daemon's steps are slower, so it is stopped more readily than it is started.
            15 => self.start_or_stop_daemon(),
            16..=18 if self.daemon.is_some() => self.start_or_stop_daemon(),
            _ => self.change_feeds(),
        }
    }

    fn change_feeds(&mut self) -> String {
        // A daemon polls its sources in no fixed order, so only `once` is given several changes together.
        let count = if self.daemon.is_some() { 1 } else { self.random.usize(1..=3) };
        let mut descriptions = Vec::new();
        for _ in 0..count {
            let feed = &mut self.feeds[self.random.usize(..3)];
            descriptions.push(format!("{} {}", feed.change(&mut self.random), feed.name));
            self.site.write(&format!("feeds/{}", feed.name), feed.contents());
        }
        descriptions.join(", ")
    }

    fn edit_filter(&mut self) -> String {
        let editable: Vec<String> =
            self.model.sinks.keys().filter(|name| *name != "unfiltered").cloned().collect();
        let name = self.random.choice(editable).unwrap();
        self.set_random_filter(&name)
    }

    fn add_sink(&mut self) -> String {
        self.set_random_filter(&format!("added{}", self.model.sinks.len()))
    }

    fn set_random_filter(&mut self, sink: &str) -> String {
        let filters = [
            Filter::Everything,
            Filter::MinConfidence(Confidence::Medium),
            Filter::MinConfidence(Confidence::High),
            Filter::Tag(self.random.choice(TAGS).unwrap()),
            Filter::Source(self.feeds[0].name),
            Filter::Domains,
            Filter::Active,
        ];
        let filter = self.random.choice(filters).unwrap();
        let earlier_events = self.model.sinks.get(sink).map_or(0, |sink| sink.events.len());
        self.model.set_filter(sink, filter);
        if sink == BLOCKABLE_SINK && self.blocked_after.is_some() {
            for event in &mut self.model.sinks.get_mut(sink).unwrap().events[earlier_events..] {
                remove_silent_fields(event);
            }
        }
        self.write_config();
        format!("give {sink} the filter {filter:?}")
    }

    /// The first source always stays, because a filter may name it.
    fn add_or_remove_source(&mut self) -> String {
        let feed = &mut self.feeds[self.random.usize(1..3)];
        feed.configured = !feed.configured;
        feed.polled = false;
        let description =
            format!("{} the source {}", if feed.configured { "add" } else { "remove" }, feed.name);
        self.write_config();
        description
    }

    fn edit_protect_entries(&mut self) -> String {
        self.protect_entries.retain(|_| self.random.bool());
        for _ in 0..self.random.usize(..4) {
            self.protect_entries.insert(random_key(&mut self.random));
        }
        self.model.protect(&self.protect_entries | &self.allowances);
        self.write_config();
        format!("protect {:?}", self.protect_entries)
    }

    fn edit_allowances(&mut self) -> String {
        let key = match self.allowances.first() {
            Some(allowed) if self.random.bool() => allowed.clone(),
            _ => random_key(&mut self.random),
        };
        let mut arguments = vec!["allow", value_of(&key)];
        if self.allowances.remove(&key) {
            arguments.push("--remove");
        } else {
            self.allowances.insert(key.clone());
        }
        self.model.protect(&self.protect_entries | &self.allowances);
        self.run_command(&arguments);
        arguments.join(" ")
    }

    fn approve(&mut self) -> String {
        let source = *self.random.choice(self.model.holds.keys()).unwrap();
        let pending = self.site.json(&["approve", source, "--dry-run"]);
        assert_eq!(pending["held"], self.model.holds[source].len(), "{pending}");
        self.model.approve(source);
        self.run_command(&["approve", source]);
        format!("approve {source}")
    }

    fn set_blocked(&mut self, blocked: bool) -> String {
        if blocked {
            self.site.write("blocked", "");
            self.blocked_after = Some(self.model.sinks[BLOCKABLE_SINK].events.len());
        } else if self.blocked_after.take().is_some() {
            std::fs::remove_file(self.site.path("blocked")).unwrap();
        }
        format!("set blocked to {blocked}")
    }

    fn start_or_stop_daemon(&mut self) -> String {
        let Some(mut daemon) = self.daemon.take() else {
            self.daemon = Some(self.site.daemon());
            return "start the daemon".into();
        };
        let signal = self.random.choice([Signal::SIGTERM, Signal::SIGKILL]).unwrap();
        daemon.end(signal);
        format!("end the daemon with {signal}")
    }

    /// Runs a command that delivers events. Every poll must succeed, and only a blocked sink may fail.
    fn run_command(&self, arguments: &[&str]) {
        let answer = self.site.json(arguments);
        for source in answer["sources"].as_object().unwrap().values() {
            assert_eq!(source["outcome"], "polled", "{answer}");
        }
        for (name, sink) in answer["sinks"].as_object().unwrap() {
            let is_blocked = name == BLOCKABLE_SINK && self.blocked_after.is_some();
            assert!(is_blocked || sink["error"].is_null(), "{answer}");
        }
    }

    fn sync_and_compare(&mut self) {
        self.run_command(&["once"]);
        for feed in self.feeds.iter().filter(|feed| !feed.configured) {
            self.model.poll(feed.name, &Snapshot::new(), usize::MAX, "unconfigured");
        }
        for feed in self.feeds.iter_mut().filter(|feed| feed.configured) {
            let max_added = feed.max_added.filter(|_| feed.polled).unwrap_or(usize::MAX);
            self.model.poll(feed.name, &feed.snapshot(), max_added, "expired");
            feed.polled = true;
        }

        let records = self.model.records();
        self.compare_events();
        self.compare_lists(&records);
        self.compare_export(&records);
        if self.daemon.is_some() {
            self.compare_collection(&records);
        }
    }

    fn compare_events(&self) {
        for (name, sink) in &self.model.sinks {
            let events = json_lines(&self.site.read(&format!("out/{name}.jsonl")));
            let expected = match self.blocked_after {
                Some(count) if name == BLOCKABLE_SINK => &sink.events[..count],
                _ => &sink.events,
            };
            assert_same_events(name, &events, expected);
            assert_eq!(distinct(&events, "id").len(), events.len(), "{name} got an id twice");
            assert!(
                events.is_sorted_by(|a, b| a["seq"].as_u64() < b["seq"].as_u64()),
                "{name} is out of order"
            );
        }
    }

    fn compare_lists(&self, records: &[Record]) {
        for (name, least) in LISTS {
            let mut expected: Vec<&str> = records
                .iter()
                .filter(|record| !record.protected && !record.key.starts_with("md5:"))
                .filter(|record| record.listing.confidence >= least)
                .map(Record::value)
                .collect();
            let mut lines = self.site.lines(&format!("out/{name}.txt"));
            expected.sort();
            lines.sort();
            assert_eq!(lines, expected, "the list {name}");
        }
    }

    /// Only an export shows the changes that are stored without an event.
    fn compare_export(&self, records: &[Record]) {
        let exported = json_lines(&self.site.run(&["export", "--format", "jsonl"]).exits(0).stdout);
        let expected: Vec<Value> = records.iter().map(|record| record.event("added")).collect();
        assert_same_events("export", &exported, &expected);
    }

    fn compare_collection(&self, records: &[Record]) {
        let page = http::taxii(&self.address, "shared", "objects/?match[type]=indicator").json();
        let mut active = BTreeMap::new();
        for object in page["objects"].as_array().into_iter().flatten() {
            if is_in_force(object) {
                let repeated =
                    active.insert(object["name"].as_str().unwrap(), object["confidence"].as_u64().unwrap());
                assert_eq!(repeated, None, "{object}");
            }
        }
        let expected: BTreeMap<&str, u64> = records
            .iter()
            .filter(|record| !record.protected && COLLECTION_FILTER.admits(record))
            .map(|record| (record.value(), stix_confidence(record.listing.confidence)))
            .collect();
        assert_eq!(active, expected, "the collection's active indicators");
    }
}

#[track_caller]
fn assert_same_events(output: &str, actual: &[Value], expected: &[Value]) {
    for index in 0..actual.len().max(expected.len()) {
        let mut actual = actual.get(index).map(comparable).unwrap_or_default();
        let expected = expected.get(index).unwrap_or(&Value::Null);
        if actual.is_object() && expected.get("reason").is_none() {
            remove_silent_fields(&mut actual);
        }
        assert!(actual == *expected, "event {index} of {output}\n  actual: {actual}\nexpected: {expected}");
    }
}

/// These fields change without an event. A load reads the records when it is delivered, so a load that has had to wait
/// may have later values in them.
fn remove_silent_fields(event: &mut Value) {
    for field in ["reason", "last_seen"] {
        event.as_object_mut().unwrap().remove(field);
    }
}

fn stix_confidence(confidence: Confidence) -> u64 {
    match confidence {
        Confidence::Low => 15,
        Confidence::Medium => 50,
        Confidence::High => 85,
    }
}

fn value_of(key: &str) -> &str {
    key.split_once(':').unwrap().1
}
