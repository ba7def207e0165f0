//! Opens a store that a release left in the middle of its work, and expects the answers that the release gave.
//!
//! [`super::recipe`] made the folder `2-busy`. It has the database, the files around it (the config among them), and the
//! release's answers in each scenario below. In the config, `@API@` and `@LISTEN@` replace addresses. No
//! path of the recording machine is in these files: see [`site_with_fixed_path`].
//!
//! Today's date does not matter: the config keeps everything for a century, and the simulator's clock is stopped just
//! after the recording.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{dump, recipe};
use crate::support::*;

pub const FORMAT_2: BusyStore<'static> = BusyStore {
    dump: include_str!("2-busy/store.sql"),
    files: include_str!("2-busy/files.txt"),
    answers: include_str!("2-busy/answers.txt"),
};

/// Holds the simulator's time during the recording.
pub const START_FILE: &str = "recorded-at";
const COLLECTIONS: [&str; 2] = ["everything", "network"];
const LISTS: [&str; 6] = ["plain", "table", "zone", "firewall", "capped", "served"];

const QUERIES: Scenario = Scenario { name: "queries", run: queries };
const CATCH_UP: Scenario = Scenario { name: "catch-up", run: catch_up };
const REPLAY: Scenario = Scenario { name: "replay", run: replay };
const APPROVE: Scenario = Scenario { name: "approve", run: approve };
const SERVER: Scenario = Scenario { name: "server", run: server };
const LATER_CHANGE: Scenario = Scenario { name: "later change", run: later_change };
pub const SCENARIOS: [Scenario; 6] = [QUERIES, CATCH_UP, REPLAY, APPROVE, SERVER, LATER_CHANGE];

#[test]
fn queries_are_answered_as_by_the_release() {
    FORMAT_2.assert_same_answers(&QUERIES, &FORMAT_2.restore());
}

#[test]
fn lagging_sinks_get_their_backlog_and_no_other_output_changes() {
    FORMAT_2.assert_same_answers(&CATCH_UP, &FORMAT_2.restore());
}

#[test]
fn replays_send_the_events_with_the_ids_that_they_had() {
    FORMAT_2.assert_same_answers(&REPLAY, &FORMAT_2.restore());
}

#[test]
fn approve_applies_the_held_removals_and_additions() {
    FORMAT_2.assert_same_answers(&APPROVE, &FORMAT_2.restore());
}

#[test]
fn the_server_has_the_same_lists_and_taxii_versions() {
    FORMAT_2.assert_same_answers(&SERVER, &FORMAT_2.restore());
}

#[test]
fn a_later_change_continues_the_taxii_versions() {
    FORMAT_2.assert_same_answers(&LATER_CHANGE, &FORMAT_2.restore());
}

#[test]
fn the_upgrade_cuts_an_allowed_address_out_of_its_range_with_one_event() {
    let site = FORMAT_2.restore();
    sync(&site);
    let events = json_lines(&take_received(&site, "picky"));
    assert_eq!(Vec::from_iter(events.iter().map(summary)), ["updated ipv4:198.51.100.0/24"]);
    assert_eq!(events[0]["record"]["excluded"], json!(["198.51.100.77"]));
}

/// Marks the range as cut already. The release sent no such event, and all else must be exactly as it recorded.
fn leave_out_the_cut_of_the_range(site: &Site) {
    const PACKED_KEY: &[u8] = b"\x04198.51.100.0/24";
    const PROTECTED_IN_PART: &[u8] = b"\x02\x01\x0d198.51.100.77";
    // This upgrades the store, and does no more.
    site.run(&["status"]);
    let database = site.database();
    let sql = "SELECT last, rows FROM indicator_chunks WHERE last >= ? ORDER BY last";
    let (last, old): (Vec<u8>, Vec<u8>) =
        database.query_row(sql, [PACKED_KEY], |row| row.try_into()).unwrap();
    let (mut rest, mut key, mut new) = (old.as_slice(), Vec::new(), Vec::new());
    while !rest.is_empty() {
        let (shared, rest_of_key, mut fields): (usize, &[u8], Vec<u8>);
        ((shared, rest_of_key, fields), rest) = postcard::take_from_bytes(rest).unwrap();
        key = [&key[..shared], rest_of_key].concat();
        // A row's second field is its protection.
        if key == PACKED_KEY && fields[1] == 0 {
            fields.splice(1..2, PROTECTED_IN_PART.iter().copied());
        }
        new = postcard::to_extend(&(shared, rest_of_key, fields), new).unwrap();
    }
    database.execute("UPDATE indicator_chunks SET rows = ? WHERE last = ?", [new, last]).unwrap();
}

/// Removes the fields that later releases have added to an answer, and the sentences that they may reword.
fn as_released(mut answer: Value) -> Value {
    const LATER_FIELDS: [&str; 12] = [
        "marked",
        "verdict",
        "allowances",
        "blocked_in",
        "blocks",
        "relation",
        "notes",
        "regrades",
        "needs_approval",
        "indicators",
        "ipv4_addresses",
        "detail",
    ];
    if let Some(fields) = answer.as_object_mut() {
        if fields.contains_key("relation") {
            fields.remove("since");
        }
        // The release was wrong about what a sink has while it is behind.
        if fields.get("late_tip").is_some_and(|sink| sink.get("because").is_some()) {
            fields.retain(|sink, _| !["late", "late_tip", "partway"].contains(&sink.as_str()));
        }
        if fields.contains_key("needs_approval") {
            fields.remove("reason");
        }
        fields.retain(|name, _| !LATER_FIELDS.contains(&name.as_str()));
        fields.values_mut().for_each(|value| *value = as_released(value.take()));
    }
    answer.as_array_mut().into_iter().flatten().for_each(|item| *item = as_released(item.take()));
    answer
}

/// Named texts: files by their paths, or answers by their questions.
pub type Texts = BTreeMap<String, String>;

pub struct BusyStore<'a> {
    pub dump: &'a str,
    pub files: &'a str,
    pub answers: &'a str,
}

/// Steps to take on a freshly restored store. They return what a user would see.
pub struct Scenario {
    name: &'static str,
    run: fn(&Site) -> Texts,
}

impl Scenario {
    pub fn answers(&self, site: &Site) -> Texts {
        let label = |(question, answer)| (format!("{}: {question}", self.name), answer);
        if self.name != QUERIES.name {
            leave_out_the_cut_of_the_range(site);
        }
        (self.run)(site).into_iter().map(label).collect()
    }
}

impl BusyStore<'_> {
    pub fn restore(&self) -> Site {
        let site = site_with_fixed_path();
        for (name, contents) in unpack(self.files) {
            site.write(&name, contents);
        }
        // The changelog gives these keys to those who want the release's columns, zone and limit on small feeds.
        let config = site
            .read("iocsync.toml")
            .replace(r#""csv" }"#, r#""csv", context = false }"#)
            .replace(r#""rpz" }"#, r#""rpz", filter.types = ["ipv4", "ipv6", "domain"] }"#);
        let guard = if config.contains("shrink_entries") { "" } else { "\n[guard]\nshrink_entries = 1\n" };
        write_config(&site, &(config + guard));
        dump::load(&site, self.dump);

        let mut world = site.world();
        world.freeze_at(site.read(START_FILE).parse().unwrap());
        for step in 0..=recipe::FEED_CHANGES {
            recipe::change_feeds(&mut world, step);
        }
        world.advance(SignedDuration::from_mins(10));
        drop(world);
        site
    }

    pub fn assert_whole(&self, site: &Site) {
        for scenario in [QUERIES, CATCH_UP, SERVER] {
            self.assert_same_answers(&scenario, site);
        }
    }

    pub fn assert_same_answers(&self, scenario: &Scenario, site: &Site) {
        let mut recorded = unpack(self.answers);
        recorded.retain(|question, _| question.starts_with(&format!("{}: ", scenario.name)));
        for (_, answer) in recorded.iter_mut().filter(|(question, _)| question.contains(": explain ")) {
            *answer = as_released(serde_json::from_str(answer).unwrap()).to_string();
        }
        for (_, object) in recorded.iter_mut().filter(|(question, _)| is_stix_indicator(question)) {
            *object = serde_json::from_str::<Value>(object).unwrap().to_string();
        }
        assert_same_texts(&scenario.answers(site), &recorded);
    }
}

fn queries(site: &Site) -> Texts {
    let mut commands = vec![
        "allow --list --json".to_owned(),
        "replay picky --refused --list --json".to_owned(),
        "approve partners --dry-run --json".to_owned(),
        "approve shrinking --dry-run --json".to_owned(),
        "export --format plain".to_owned(),
        "export --format csv".to_owned(),
    ];
    let values = "192.0.2.10 192.0.2.20 192.0.2.40 198.51.100.77 8.8.8.8 shared.example reworded.example \
                  pruned.example returns.example historical.example revived.example retired.example held.example \
                  flood1.example refused-early.example refused-late.example www1.example www7.example www9.example \
                  CVE-2099-10001";
    commands.extend(values.split(' ').map(|value| format!("explain {value} --json")));

    let mut answers = Texts::new();
    for command in commands {
        let flags = if command.ends_with("csv") { &["--with", "context=false"][..] } else { &[] };
        let ran = site.run(&[&Vec::from_iter(command.split(' ')), flags].concat()).exits(0);
        // One line for each answer keeps the recording small.
        let answer =
            if command.ends_with("--json") { as_released(ran.json()).to_string() } else { ran.stdout };
        answers.insert(command, answer);
    }
    let exported = site.run(&["export", "--format", "jsonl"]).exits(0).stdout;
    answers.insert("export --format jsonl".into(), without_ids_and_times(&exported));
    answers.insert("status".into(), lasting_status(site));
    answers
}

/// The parts of `status` that do not depend on the time.
fn lasting_status(site: &Site) -> String {
    let status = as_released(site.json(&["status"]));
    let mut lines = String::new();
    for (name, source) in status["sources"].as_object().unwrap() {
        let fields = ["hold", "gaps", "rejected_rows", "rejected_samples", "last_success"]
            .map(|field| (field, &source[field]));
        lines += &format!("{name} {}\n", json!(BTreeMap::from(fields)));
    }
    for (name, sink) in status["sinks"].as_object().unwrap() {
        // The release said `paused` for what is now `denied`.
        let fields = ["lag", "delivered", "refused", "denied", "list"]
            .map(|field| (field.replace("denied", "paused"), &sink[field]));
        lines += &format!("{name} {}\n", json!(BTreeMap::from(fields)));
    }
    lines
}

fn catch_up(site: &Site) -> Texts {
    let outputs = read_files(site, "out");
    let answer = sync(site);
    assert!(site.read("out/rpz.zone").contains("\nours.example CNAME rpz-passthru.\n"));
    for (name, sink) in answer["sinks"].as_object().unwrap().iter().filter(|(name, _)| *name != "zone") {
        let was_lagging = ["late", "late_tip", "partway"].contains(&name.as_str());
        assert_eq!(sink["delivered"] != 0, was_lagging, "{name}: {answer}");
    }
    assert_same_texts(&read_files(site, "out"), &outputs);
    let mut received = read_files(site, "received");
    // Hidden files are the sink's own notes.
    received.retain(|name, _| !name.contains("/."));
    // The versions of an indicator are next to each other, oldest first.
    let mut previous = Value::Null;
    for (_, text) in received.iter_mut().filter(|(name, _)| is_stix_indicator(name)) {
        let mut object = serde_json::from_str(text).unwrap();
        undo_corrections(&mut object, &previous);
        *text = object.to_string();
        previous = object;
    }

    // With other bytes, a feed is compared with the store row by row.
    for feed in ["bulk.txt", "partners.csv", "shrinking.jsonl"] {
        site.write(feed, site.read(feed) + "\n");
    }
    let answer = sync(site);
    assert!(answer["sinks"].as_object().unwrap().values().all(|sink| sink["delivered"] == 0), "{answer}");
    received
}

fn replay(site: &Site) -> Texts {
    let mut answers = Texts::new();
    std::fs::remove_file(site.path("picky.strict")).unwrap();
    site.run(&["replay", "picky", "--refused"]).exits(0);
    answers.insert("--refused".into(), take_received(site, "picky"));
    site.run(&["replay", "picky", "--since", "2020-01-01"]).exits(0);
    answers.insert("--since".into(), take_received(site, "picky"));
    answers
}

fn approve(site: &Site) -> Texts {
    let mut answers = Texts::new();
    for source in ["shrinking", "partners"] {
        let held = site.json(&["approve", source, "--dry-run"])["held"].as_u64().unwrap() as usize;
        assert!(held >= 3, "{source}");
        site.run(&["approve", source]).exits(0);
        let events = take_received(site, "picky");
        assert_eq!(events.lines().count(), held);
        answers.insert(format!("events of {source}"), without_ids_and_times(&events));
        assert_eq!(site.json(&["approve", source, "--dry-run"])["held"], 0);
    }
    for list in ["out/plain.txt", "out/table.csv", "out/capped.txt"] {
        answers.insert(list.into(), site.read(list));
    }
    sync(site);
    assert_eq!(take_received(site, "picky"), "", "the feeds now agree with the store");
    answers
}

fn server(site: &Site) -> Texts {
    let _daemon = site.daemon();
    sync(site);
    let address = site.read("listen");
    let mut answers = Texts::new();
    for list in LISTS {
        let response = http::send(&address, &format!("GET /lists/{list}"), &[], "");
        answers.insert(format!("/lists/{list}"), format!("{}\n{}", response.header("etag"), response.text()));
    }
    for collection in COLLECTIONS {
        let mut paths = vec![
            "objects/?match[version]=all".to_owned(),
            "manifest/?match[version]=all".to_owned(),
            "manifest/".to_owned(),
            "manifest/?match[version]=first&match[type]=indicator&limit=4".to_owned(),
        ];
        for object in taxii_objects(&address, collection, "objects/?match[type]=indicator") {
            if object["name"].as_str().unwrap().starts_with("192.0.2.") {
                paths.push(format!("objects/{}/versions/", object["id"].as_str().unwrap()));
            }
        }
        // A client may have saved its place before the upgrade.
        let page = http::taxii(&address, collection, "manifest/?match[version]=all&limit=7");
        let last_added = page.header("x-taxii-date-added-last");
        paths.push(format!("manifest/?match[version]=all&limit=3&added_after={last_added}"));
        paths.push(format!(
            "manifest/?match[version]=all&limit=3&next={}",
            page.json()["next"].as_str().unwrap()
        ));

        for path in paths {
            let response = http::taxii(&address, collection, &path);
            let first = response.header("x-taxii-date-added-first");
            let last = response.header("x-taxii-date-added-last");
            let body = response.text().replace("},{", "},\n{");
            answers.insert(format!("{collection}/{path}"), format!("added from {first} to {last}\n{body}"));
        }
    }
    answers
}

fn later_change(site: &Site) -> Texts {
    const VERSIONS_KEPT: usize = 3;
    let _daemon = site.daemon();
    sync(site);
    let address = site.read("listen");
    let before =
        COLLECTIONS.map(|collection| http::taxii(&address, collection, "objects/?match[version]=all"));

    let mut world = site.world();
    world.ioc("192.0.2.10").unwrap().confidence = "low".into();
    world.ioc("192.0.2.30").unwrap().confidence = "high".into();
    world.withdraw("2001:db8:bad::1");
    world.add_ioc("ipv4", "192.0.2.20");
    world.add_ioc("domain", "pruned.example");
    drop(world);
    sync(site);

    let mut answers = Texts::new();
    answers.insert("events".into(), without_ids_and_times(&take_received(site, "picky")));
    for (collection, before) in COLLECTIONS.into_iter().zip(before) {
        let old_objects = before.json()["objects"].as_array().unwrap().clone();
        let path =
            format!("objects/?match[version]=all&added_after={}", before.header("x-taxii-date-added-last"));
        let mut lines = String::new();
        for mut object in taxii_objects(&address, collection, &path) {
            let mut versions: Vec<Value> =
                old_objects.iter().filter(|old| old["id"] == object["id"]).cloned().collect();
            let previous = versions.last().unwrap().clone();
            assert!(time(&object["modified"]) > time(&previous["modified"]), "{object} follows {previous}");
            assert_eq!(object["created"], previous["created"]);
            assert!(
                time(&object["valid_from"]) <= time(&previous["valid_from"]),
                "{object} follows {previous}"
            );
            versions.push(object.clone());
            let path = format!("objects/{}/?match[version]=all", object["id"].as_str().unwrap());
            let kept = &versions[versions.len().saturating_sub(VERSIONS_KEPT)..];
            assert_eq!(taxii_objects(&address, collection, &path), kept);

            undo_corrections(&mut object, &previous);
            for field in ["modified", "valid_from", "valid_until"] {
                if let Some(time) = object.get_mut(field) {
                    *time = "depends on the clock".into();
                }
            }
            lines += &format!("{object}\n");
        }
        answers.insert(format!("new in {collection}"), lines);
    }
    answers
}

/// The release gave an indicator in force no end, and did not say why another had ended.
fn undo_corrections(object: &mut Value, previous: &Value) {
    let in_force = is_in_force(object);
    let fields = object.as_object_mut().unwrap();
    if in_force {
        fields.remove("valid_until");
    }
    let Some(labels) = fields.get_mut("labels").and_then(Value::as_array_mut) else { return };
    let cause = labels.pop_if(|label| label.as_str().unwrap().starts_with("removed:"));
    if labels.is_empty() {
        fields.remove("labels");
    }
    if cause.is_some_and(|cause| cause == "removed:retracted") {
        assert_eq!(fields.insert("confidence".into(), previous["confidence"].clone()), Some(json!(0)));
    }
}

fn is_stix_indicator(path: &str) -> bool {
    path.contains("/objects/indicator/")
}

/// Runs `once`. Every source must be polled, and no sink may fail.
fn sync(site: &Site) -> Value {
    let answer = site.json(&["once"]);
    let sources = answer["sources"].as_object().unwrap();
    let sinks = answer["sinks"].as_object().unwrap();
    assert!(sources.values().all(|source| source["outcome"] == "polled"), "{answer}");
    assert!(sinks.values().all(|sink| sink["error"].is_null()), "{answer}");
    answer
}

fn taxii_objects(address: &str, collection: &str, path: &str) -> Vec<Value> {
    http::taxii(address, collection, path).json()["objects"].as_array().unwrap().clone()
}

fn time(text: &Value) -> Timestamp {
    text.as_str().unwrap().parse().unwrap()
}

/// Returns what an `exec` sink has received since the last call.
fn take_received(site: &Site, sink: &str) -> String {
    let name = format!("received/{sink}.jsonl");
    let events = site.read(&name);
    site.write(&name, "");
    events
}

/// Removes the fields that differ each time that an event is made.
fn without_ids_and_times(events: &str) -> String {
    let mut lines = String::new();
    for mut event in json_lines(events) {
        for field in ["id", "time"] {
            event.as_object_mut().unwrap().remove(field).unwrap();
        }
        lines += &format!("{event}\n");
    }
    lines
}

/// Fails with the first line that differs, because the texts are too long to print whole.
#[track_caller]
/// The upgrade adds passthru rules for the protected name to the zone, which gets a new serial and ETag for that.
fn without_the_passthru(text: &str) -> String {
    let Some((_, rules)) = text.split_once("@ NS localhost.") else { return text.into() };
    rules
        .replace("*.ours.example CNAME rpz-passthru.\n", "")
        .replace("ours.example CNAME rpz-passthru.\n", "")
}

fn assert_same_texts(actual: &Texts, expected: &Texts) {
    for (name, expected) in expected {
        let actual = actual.get(name).unwrap_or_else(|| panic!("`{name}` is missing"));
        let [actual, expected] = [actual, expected].map(|text| without_the_passthru(text));

        for (index, (actual, expected)) in actual.split('\n').zip(expected.split('\n')).enumerate() {
            assert!(
                actual == expected,
                "`{name}`, line {}\n  actual: {actual}\nexpected: {expected}",
                index + 1
            );
        }
        assert_eq!(actual.len(), expected.len(), "the length of `{name}`");
    }
    assert_eq!(Vec::from_iter(actual.keys()), Vec::from_iter(expected.keys()));
}

/// Reads every file below `folder`. The names are relative to the site.
pub fn read_files(site: &Site, folder: &str) -> Texts {
    let mut files = Texts::new();
    for path in files_in(&site.path(folder)) {
        let name = path.strip_prefix(site.path("")).unwrap().to_str().unwrap();
        files.insert(name.into(), site.read(name));
    }
    files
}

/// A site whose paths are the same on every machine and in every test.
///
/// The store has hashes of each source's settings, and those include the config's folder. In a folder with another
/// path, every source would count as edited, which is not what happens in an upgrade.
pub fn site_with_fixed_path() -> Site {
    let mut site = Site::new(&[]);
    site.environment.push(("IOCSYNC_CONFIG", "/proc/self/cwd/iocsync.toml".into()));
    site.write("listen", format!("{}:9470", own_address()));
    site
}

pub fn write_config(site: &Site, template: &str) {
    let config =
        template.replace("@API@", &site.simulator.base_url()).replace("@LISTEN@", &site.read("listen"));
    site.write("iocsync.toml", config);
}

/// Joins texts into one file, each below a line with its name.
pub fn pack(texts: &Texts) -> String {
    texts.iter().map(|(name, text)| format!("\n==> {name}\n{text}")).collect()
}

pub fn unpack(packed: &str) -> Texts {
    let parts = packed.split("\n==> ").skip(1).map(|part| part.split_once('\n').unwrap());
    parts.map(|(name, text)| (name.into(), text.into())).collect()
}
