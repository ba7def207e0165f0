//! Takes seeded random steps, and after each compares `explain` with the published file of every list format.
//!
//! The files are read here by their text, and not with the program's own readers.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;

use crate::support::*;

const FORMATS: [&str; 17] = [
    "plain",
    "nftables",
    "ipset",
    "rpz",
    "unbound",
    "dnsmasq",
    "hosts",
    "squid",
    "suricata",
    "clamav",
    "zeek",
    "wazuh",
    "panos",
    "fortigate",
    "checkpoint",
    "mikrotik",
    "csv",
];
const RANGE: &str = "198.51.100.0/24";
const HASH: &str = "0cc175b9c0f1b6a831c399e269772661";
const PARENT: &str = "parent.example";
/// These can be listed, allowed and blocked. No two of the addresses can be merged.
const VALUES: [&str; 7] = ["192.0.2.1", "192.0.2.5", "2001:db8::7", RANGE, PARENT, "other.example", HASH];
/// This is never listed, but can be allowed.
const CHILD: &str = "www.parent.example";
const INSIDE_RANGE: &str = "198.51.100.9";

#[test]
#[ignore = "is slow"]
fn every_verdict_is_what_the_published_file_says() {
    let first_seed = scale("FIRST_SEED", 1);
    let mut causes_seen = BTreeSet::new();
    for seed in first_seed..first_seed + scale("SEEDS", 1) {
        let mut run = Run { site: Site::new(&[]), random: Rng::with_seed(seed), has_typo: false };
        run.write_config();
        run.write_feed(true);
        run.site.sync();
        // Each kind of step comes equally often.
        let mut steps = Vec::from_iter((0..scale("STEPS", 27)).map(|step| step % 9));
        run.random.shuffle(&mut steps);
        for (number, step) in steps.into_iter().enumerate() {
            let description = run.take_step(step);
            run.site.run(&["once"]);
            for value in VALUES.into_iter().chain([CHILD, INSIDE_RANGE]) {
                let answer = run.site.json(&["explain", value]);
                let blocked_in =
                    BTreeSet::from_iter(FORMATS.into_iter().filter(|format| run.file_blocks(format, value)));
                let context = format!("seed {seed}, step {number} ({description}): {answer}");
                for format in FORMATS {
                    assert_eq!(
                        answer["sinks"][format]["present"],
                        blocked_in.contains(format),
                        "{format}, {context}"
                    );
                }
                assert_eq!(answer["verdict"] == "blocked", !blocked_in.is_empty(), "{context}");
                let causes = ["is paused", "list is held", "is failing", "by own is held"];
                causes_seen.extend(causes.into_iter().filter(|cause| context.contains(cause)));
            }
        }
    }
    assert_eq!(causes_seen.len(), 4, "the steps reached only {causes_seen:?}");
}

struct Run {
    site: Site,
    random: Rng,
    has_typo: bool,
}

impl Run {
    fn write_config(&self) {
        let filter = if self.has_typo { "filter = { tags = ['typo'] }" } else { "" };
        let sinks = FORMATS.map(|format| {
            format!(
                "[sinks.{format}]\ntype = 'blocklist'\nformat = '{format}'\npath = 'out/{format}/list.txt'\n{filter}\n\
                 validate = ['test', '!', '-e', 'refuse']"
            )
        });
        self.site.configure(&[&local_source("own"), &sinks.join("\n")]);
    }

    /// The filler is enough for the guards to hold its loss.
    fn write_feed(&mut self, has_filler: bool) {
        let hashes: String = (1..30).map(|number| format!("{number:032x}\n")).collect();
        let filler = if has_filler { addresses(0..30) + &names(0..30) + &hashes } else { String::new() };
        let values = VALUES.into_iter().filter(|_| self.random.u8(..3) > 0);
        self.site.write("own.txt", filler + &values.map(|value| format!("{value}\n")).collect::<String>());
    }

    fn take_step(&mut self, kind: u64) -> String {
        let value = self.random.choice(VALUES.into_iter().chain([CHILD]).collect::<Vec<_>>()).unwrap();
        let list = self.random.choice(FORMATS).unwrap();
        let arguments = match kind {
            0 | 1 => {
                self.write_feed(true);
                return "change the feed".into();
            }
            2 => {
                self.write_feed(false);
                return "shrink the feed".into();
            }
            3 => {
                self.has_typo = !self.has_typo;
                self.write_config();
                return "edit the filters".into();
            }
            4 => {
                if std::fs::remove_file(self.site.path("refuse")).is_err() {
                    self.site.write("refuse", "");
                }
                self.write_feed(true);
                return "turn `validate` round".into();
            }
            5 => vec!["pause", list],
            6 => vec![if self.random.bool() { "resume" } else { "approve" }, list],
            7 => vec!["allow", value],
            _ => vec!["block", value],
        };
        self.site.run(&arguments);
        arguments.join(" ")
    }

    fn file_blocks(&self, format: &str, value: &str) -> bool {
        let files = files_in(&self.site.path(&format!("out/{format}")));
        let text: String = files.iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
        let has_line = |line: String| text.lines().any(|found| found == line);
        let has_word = |word: &str| {
            text.split(|c: char| c.is_whitespace() || ",\"".contains(c)).any(|found| found == word)
        };
        let is_name = value.ends_with(".example");
        // The first of these is the name's own rule, and the second its exception.
        let name_rules = |name: &str| match format {
            "rpz" => Some([format!("{name} CNAME ."), format!("{name} CNAME rpz-passthru.")]),
            "unbound" => Some(
                ["always_nxdomain", "always_transparent"]
                    .map(|kind| format!("local-zone: \"{name}.\" {kind}")),
            ),
            "dnsmasq" => Some([format!("server=/{name}/"), format!("server=/{name}/#")]),
            "squid" => Some([format!(".{name}"), "none".into()]),
            _ => None,
        };
        if let Some([rule, exception]) = name_rules(value).filter(|_| is_name) {
            let is_under_parent =
                value == CHILD && name_rules(PARENT).is_some_and(|[rule, _]| has_line(rule));
            return has_line(rule) || has_line(value.into()) || is_under_parent && !has_line(exception);
        }
        let value = if value == INSIDE_RANGE { RANGE } else { value };
        match (format, value) {
            ("rpz", RANGE) => has_word("24.0.100.51.198.rpz-ip"),
            ("rpz", "2001:db8::7") => has_word("128.7.zz.db8.2001.rpz-ip"),
            ("rpz", _) => has_word(&format!("32.{}.rpz-ip", Vec::from_iter(value.rsplit('.')).join("."))),
            ("suricata", RANGE) => has_word(INSIDE_RANGE),
            ("suricata", _) if is_name => has_word(&BASE64_STANDARD.encode(value)),
            ("checkpoint", RANGE) => has_word("198.51.100.0-198.51.100.255"),
            ("mikrotik", _) => has_word(&format!("address={value}")),
            ("wazuh", RANGE) => text.contains("198.51.100.:"),
            ("wazuh" | "clamav", _) => {
                text.lines().any(|line| line.replace('"', "").starts_with(&format!("{value}:")))
            }
            _ => has_word(value),
        }
    }
}
