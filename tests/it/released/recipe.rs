//! Builds a store with as many kinds of unfinished work as possible, and records a build's answers from it.
//!
//! To freeze a release's store:
//!
//! ```sh
//! TEST_BINARY=/path/to/release RECORD_TO=tests/it/released/N-busy cargo test --test it -- --ignored recipe
//! ```

use std::fs;
use std::time::Duration;

use jiff::Timestamp;

use super::busy::{self, BusyStore, Texts};
use super::dump::DatabaseCopy;
use crate::support::*;
use iocsync::sim::World;

/// The command of the `exec` sinks. Files named after a sink switch its behaviour.
const RECEIVER: &str = r#"batch=$(cat)
if [ -e "$1.blocked" ]; then exit 77; fi
case $batch in *refused*) if [ -e "$1.strict" ]; then exit 65; fi ;; esac
mkdir -p received
printf '%s\n' "$batch" >> "received/$1.jsonl"
if [ -e "$1.last-batch" ]; then mv "$1.last-batch" "$1.blocked"; fi
"#;

/// Later steps replace the comments, and edit the values.
const CONFIG: &str = r#"state_dir = "state"
guard = { shrink_entries = 2 }

[api]
base_url = "@API@"
key_file = "api.key"

[sources]
iocs = { type = "iocs", confidence = "all", window = "7d", hold = "36500d" }
cves = { type = "vulnerabilities" }
victims = { type = "victims" }
partners = { type = "list", path = "partners.csv", tags = ["partner"], max_added = 3, hold = "36500d" }
shrinking = { type = "list", path = "shrinking.jsonl", confidence = "high", hold = "36500d" }
retired = { type = "list", path = "retired.txt" }
# new source

[protect]
entries = ["ours.example"]

[journal]
keep = "1s"

[sinks]
events = { type = "file", path = "out/events.jsonl", filter = { min_confidence = "high", kev = true } }
picky = { type = "exec", command = ["sh", "receiver.sh", "picky"] }
partway = { type = "exec", command = ["sh", "receiver.sh", "partway"], batch = 4 }
tip = { type = "stix", path = "out/stix", keep = "36500d", filter = { types = ["ipv4"], kev = true } }
plain = { type = "blocklist", path = "out/plain.txt" }
table = { type = "blocklist", path = "out/table.csv", format = "csv", context = false }
zone = { type = "blocklist", path = "out/rpz.zone", format = "rpz", filter.types = ["ipv4", "ipv6", "domain"] }
firewall = { type = "blocklist", path = "out/firewall.nft", format = "nftables" }
capped = { type = "blocklist", path = "out/capped.txt", max_entries = 5 }
served = { type = "blocklist", filter = { min_confidence = "high" } }
# new sinks

[server]
listen = "@LISTEN@"

[server.collections]
everything = {}
network = { filter = { types = ["ipv4", "ipv6"], min_confidence = "high" } }
"#;

const LATE_SINKS: &str = r#"late = { type = "exec", command = ["sh", "receiver.sh", "late"], filter = { min_confidence = "high", kev = true } }
late_tip = { type = "stix", path = "received/stix/objects", keep = "36500d", filter = { types = ["ipv4"] } }"#;

const PARTNERS: &str = "value,confidence,tags,reason,last_seen
192.0.2.10,low,scanner|botnet,Seen by a partner,2026-01-02T03:04:05Z
shared.example,high,phishing,\"Phishing, with \"\"quotes\"\" and é\",
shared.example,low,duplicate,A second row for the value,
reworded.example,medium,,First wording,
http://files.example/Loader.exe?id=1,high,,,
refused-early.example,,,,
ours.example,high,,Listed by mistake,
";

/// The number of times that [`change_feeds`] has changed the simulator's data when the store is frozen.
pub const FEED_CHANGES: usize = 4;

/// Fills the simulator with step 0, and changes its data with each later step.
pub fn change_feeds(world: &mut World, step: usize) {
    match step {
        0 => {
            for (kind, value, confidence, hours_old) in [
                ("ipv4", "192.0.2.10", "high", 5),
                ("ipv4", "192.0.2.20", "high", 6),
                ("ipv4", "192.0.2.30", "high", 7),
                ("ipv4", "192.0.2.40", "high", 7),
                ("ipv4", "198.51.100.0/24", "high", 30),
                ("ipv4", "8.8.8.8", "high", 9),
                ("ipv6", "2001:db8:bad::1", "medium", 5),
                ("domain", "shared.example", "medium", 2),
                ("domain", "pruned.example", "high", 2),
                ("domain", "returns.example", "high", 2),
                ("md5", "0cc175b9c0f1b6a831c399e269772661", "low", 3),
                // These are older than the source's window, so only the backfill finds them.
                ("ipv4", "203.0.113.7", "high", 400),
                ("domain", "historical.example", "high", 500),
                ("domain", "revived.example", "high", 500),
            ] {
                let last_seen = world.hours_ago(hours_old);
                let ioc = world.add_ioc(kind, value);
                ioc.confidence = confidence.into();
                ioc.last_seen = last_seen;
            }
            world.iocs[0]
                .more
                .insert("campaign".into(), serde_json::json!({ "name": "Invented", "wave": 2 }));
            world.add_cve(world.hours_ago(20)).v3 = Some(9.8);
            world.add_cve(world.hours_ago(40));
            world.add_victim("inventedlock", world.hours_ago(6)).country = Some("Germany".into());
        }
        1 => {
            world.withdraw("pruned.example");
            world.ioc("192.0.2.10").unwrap().confidence = "medium".into();
        }
        2 => {
            world.withdraw("returns.example");
            world.withdraw("192.0.2.20");
            world.ioc("192.0.2.10").unwrap().confidence = "high".into();
            world.ioc("2001:db8:bad::1").unwrap().confidence = "high".into();
            world.cves[0].kev = true;
        }
        3 => {
            world.add_ioc("domain", "returns.example");
            world.add_ioc("domain", "refused-late.example");
            world.ioc("192.0.2.30").unwrap().confidence = "low".into();
            world.add_victim("inventedlock", world.hours_ago(1));
        }
        4 => {
            let recently = world.hours_ago(1);
            world.ioc("revived.example").unwrap().last_seen = recently;
            world.ioc("192.0.2.40").unwrap().reason = "Reworded, which is no event".into();
        }
        _ => unreachable!(),
    }
}

struct Builder {
    site: Site,
    config: String,
}

impl Builder {
    fn edit_config(&mut self, old: &str, new: &str) {
        assert!(self.config.contains(old), "{old}");
        self.config = self.config.replace(old, new);
        busy::write_config(&self.site, &self.config);
    }

    fn edit_file(&self, name: &str, old: &str, new: &str) {
        assert!(self.site.read(name).contains(old), "{old}");
        self.site.write(name, self.site.read(name).replace(old, new));
    }

    /// Runs a command, which may exit 1 because some sinks are blocked on purpose.
    fn run(&self, arguments: &[&str]) {
        let ran = self.site.run(arguments);
        assert!(matches!(ran.code, Some(0 | 1)), "{}", ran.all());
    }

    fn change_feeds_and_sync(&self, step: usize) {
        change_feeds(&mut self.site.world(), step);
        self.run(&["once"]);
    }

    /// Makes the part of the history that is pruned, except for the row that holds a refused event.
    fn make_pruned_history(&mut self) {
        self.site.write("receiver.sh", RECEIVER);
        self.site.write("picky.strict", "");
        self.site.write("partners.csv", PARTNERS);
        self.site.write("retired.txt", "retired.example\nshared.example\nnot an indicator\n");
        self.site.write(
            "shrinking.jsonl",
            r#"{"value":"held.example","tags":["stale"],"sources":["one","two"],"source_count":2}
{"value":"192.0.2.50","first_seen":"2026-01-01T00:00:00.123456Z","score":1.5}
{"value":"shared.example","reason":"A third opinion"}
"#,
        );
        busy::write_config(&self.site, &self.config);
        self.change_feeds_and_sync(0);
        self.change_feeds_and_sync(1);
        std::thread::sleep(Duration::from_secs(2));
        self.run(&["once"]);
        self.edit_config(r#"keep = "1s""#, r#"keep = "36500d""#);
    }

    /// Blocks `late` and `late_tip` before their initial load, and `partway` in the middle of a source's first poll.
    fn block_sinks(&mut self) {
        self.site.write("late.blocked", "");
        self.site.write("received/stix", "A file in place of the sink's folder.");
        self.edit_config("# new sinks", LATE_SINKS);
        self.run(&["once"]);

        self.site.write("partway.last-batch", "");
        let names: String = (0..10).map(|number| format!("www{number}.example\n")).collect();
        self.site.write("bulk.txt", names + "192.0.2.10\n203.0.113.64/26\n");
        self.edit_config("# new source", r#"bulk = { type = "list", path = "bulk.txt", tags = ["bulk"] }"#);
        self.run(&["once"]);
    }

    fn make_backlog(&mut self) {
        self.run(&["backfill", "--since", "25d", "--source", "iocs"]);
        self.edit_file("partners.csv", "reworded.example,medium", "reworded.example,high");
        self.change_feeds_and_sync(2);
        self.run(&["allow", "192.0.2.40", "--reason", "First wording"]);
        self.run(&["allow", "198.51.100.77", "--for", "36500d"]);

        self.edit_config(
            r#""late"], filter = { min_confidence = "high", kev = true }"#,
            r#""late"], filter = [{ types = ["domain"] }, { kinds = ["victim"] }]"#,
        );
        self.edit_file("partners.csv", "First wording", "Second wording");
        self.edit_file("bulk.txt", "www7.example\n", "");
        self.change_feeds_and_sync(3);
        self.run(&["approve", "late"]);
        self.run(&["allow", "192.0.2.40", "--reason", "Second wording"]);
        self.edit_config("retired = { type = \"list\", path = \"retired.txt\" }\n", "");
        self.change_feeds_and_sync(FEED_CHANGES);
        self.run(&["approve", "retired"]);
    }

    fn make_holds(&self) {
        self.site.write("shrinking.jsonl", "{\"value\":\"replacement.example\"}\n");
        let flood = "flood1.example,high,flood,Held,\nflood2.example,,,,\nwww1.example,high,,,\n192.0.2.20,high,,,\nnot an indicator,,,,\n";
        self.site.write("partners.csv", self.site.read("partners.csv") + flood);
        self.run(&["once"]);
    }

    /// The files that a user would have, without the switches that block sinks and without what receivers got.
    fn files(&self) -> Texts {
        let mut files = busy::read_files(&self.site, "");
        files.retain(|name, _| {
            let is_store = name.starts_with("state/iocsync.") || name.ends_with("lock");
            !(is_store
                || ["api.key", "listen"].contains(&name.as_str())
                || name.starts_with("received/")
                || name.ends_with(".blocked"))
        });
        files.insert("iocsync.toml".into(), self.config.clone());
        files
    }
}

#[test]
#[ignore = "makes a frozen store"]
fn a_busy_store_is_recorded_and_gives_the_same_answers_twice() {
    let start = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
    let mut builder = Builder { site: busy::site_with_fixed_path(), config: CONFIG.into() };
    builder.site.world().freeze_at(start);
    builder.make_pruned_history();
    builder.block_sinks();
    builder.make_backlog();
    builder.make_holds();

    let dump = DatabaseCopy::of(&builder.site).dump();
    let mut files = builder.files();
    files.insert(busy::START_FILE.into(), start.to_string());
    let files = busy::pack(&files);
    let unanswered = BusyStore { dump: &dump, files: &files, answers: "" };
    let mut answers = Texts::new();
    for scenario in busy::SCENARIOS {
        answers.extend(scenario.answers(&unanswered.restore()));
    }
    let answers = busy::pack(&answers);

    if let Some(folder) = std::env::var_os("RECORD_TO").map(std::path::PathBuf::from) {
        fs::create_dir(&folder).expect("a frozen store is never replaced");
        fs::write(folder.join("store.sql"), &dump).unwrap();
        fs::write(folder.join("files.txt"), &files).unwrap();
        fs::write(folder.join("answers.txt"), &answers).unwrap();
    }
    let store = BusyStore { answers: &answers, ..unanswered };
    for scenario in busy::SCENARIOS {
        store.assert_same_answers(&scenario, &store.restore());
    }
}
