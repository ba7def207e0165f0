//! Edits the config, pauses and approves at random. No output may get a large change that was not approved as it is.

use std::collections::BTreeSet;

use fastrand::Rng;
use nix::sys::signal::Signal;

use crate::support::*;

/// Each tag is on this many of every twenty names.
const TAGS: [(&str, usize); 4] = [("all", 20), ("most", 16), ("some", 4), ("few", 1)];
const FORMATS: [&str; 3] = ["plain", "hosts", "rpz"];
const FEED_SIZES: [usize; 3] = [1000, 400, 100];

type Names = BTreeSet<usize>;

#[test]
#[ignore = "is slow"]
fn random_edits_and_approvals_publish_nothing_that_was_not_approved() {
    let first_seed = scale("FIRST_SEED", 1);
    for seed in first_seed..first_seed + scale("SEEDS", 2) {
        let mut run = Run::new(seed);
        run.sync_and_compare();
        for step in 1..=scale("STEPS", 35) {
            println!("seed {seed}, step {step}: {}", run.take_step());
            run.sync_and_compare();
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct ListKeys {
    tag: usize,
    format: usize,
}

/// What the operator and the publisher want, or what is in force. The numbers index the constants.
#[derive(Clone, Copy, Debug, Default)]
struct State {
    list: ListKeys,
    stream_tag: usize,
    protects: bool,
    feed: usize,
}

#[derive(Clone, PartialEq)]
struct Proposal {
    keys: ListKeys,
    changes: Names,
}

struct Run {
    daemon: Option<Process>,
    site: Site,
    random: Rng,
    wanted: State,
    in_force: State,
    /// The feed as it was when the list last followed it.
    feed_of_list: usize,
    is_paused: bool,
    list_hold: Option<Proposal>,
    approved: Option<Proposal>,
    published: Names,
}

fn select(feed: usize, tag: usize, protects: bool) -> Names {
    (0..FEED_SIZES[feed])
        .filter(|number| number % 20 < TAGS[tag].1 && !(protects && is_ours(*number)))
        .collect()
}

fn is_ours(number: usize) -> bool {
    number / 20 % 5 == 4
}

fn shrinks(before: &Names, after: &Names) -> bool {
    after.len() * 2 < before.len()
}

fn numbers_in(text: &str) -> Names {
    let blocking = text.lines().filter(|line| !line.contains("rpz-passthru"));
    blocking
        .flat_map(|line| line.split("host"))
        .filter_map(|rest| rest.split_once(".example")?.0.parse().ok())
        .collect()
}

impl Run {
    fn new(seed: u64) -> Self {
        let run = Self {
            daemon: None,
            site: Site::new(&[]),
            random: Rng::with_seed(seed),
            wanted: State::default(),
            in_force: State::default(),
            feed_of_list: 0,
            is_paused: false,
            list_hold: None,
            approved: None,
            published: Names::new(),
        };
        run.write_feed();
        run.write_config();
        run
    }

    fn write_feed(&self) {
        let row = |number: usize| {
            let tags = TAGS.iter().filter(|(_, share)| number % 20 < *share).map(|(tag, _)| *tag);
            format!("host{number}.example,{}\n", Vec::from_iter(tags).join("|"))
        };
        let rows: String = (0..FEED_SIZES[self.wanted.feed]).map(row).collect();
        self.site.write("own.txt", format!("value,tags\n{rows}"));
    }

    fn write_config(&self) {
        let State { list, stream_tag, protects, .. } = self.wanted;
        let ours = (0..FEED_SIZES[0]).filter(|number| protects && is_ours(*number));
        self.site.configure(&[
            &local_source("own"),
            &format!("{LIST}format = '{}'\nfilter.tags = ['{}']", FORMATS[list.format], TAGS[list.tag].0),
            &format!("{EVENTS}filter.tags = ['{}']", TAGS[stream_tag].0),
            &format!(
                "[protect]\nentries = {:?}",
                Vec::from_iter(ours.map(|number| format!("host{number}.example")))
            ),
            "[guard]\nshrink_entries = 1",
        ]);
    }

    fn take_step(&mut self) -> String {
        let Self { wanted, in_force, random, .. } = self;
        match random.u8(..20) {
            0..=3 => wanted.list.tag = random.usize(..TAGS.len()),
            4 => {
                wanted.list =
                    ListKeys { tag: random.usize(..TAGS.len()), format: random.usize(..FORMATS.len()) }
            }
            5 | 6 => wanted.stream_tag = random.usize(..TAGS.len()),
            7 | 8 => wanted.protects = !wanted.protects,
            9 => {
                wanted.feed =
                    (in_force.feed + usize::from(wanted.feed == in_force.feed)).min(FEED_SIZES.len() - 1);
                self.write_feed();
            }
            10..=12 => {
                self.is_paused = !self.is_paused;
                return self.command(if self.is_paused { "pause" } else { "resume" }, "list");
            }
            13..=15 => {
                self.approved = self.list_hold.clone();
                return self.command("approve", "list");
            }
            16 => {
                in_force.stream_tag = wanted.stream_tag;
                return self.command("approve", "events");
            }
            17 => {
                in_force.protects = wanted.protects;
                return self.command("approve", "protect");
            }
            18 => {
                in_force.feed = wanted.feed;
                return self.command("approve", "own");
            }
            _ => {
                let Some(mut daemon) = self.daemon.take() else {
                    self.daemon = Some(self.site.daemon());
                    return "start the daemon".into();
                };
                daemon.end(Signal::SIGKILL);
                return "kill the daemon".into();
            }
        }
        self.write_config();
        format!("{:?}", self.wanted)
    }

    fn command(&self, verb: &str, name: &str) -> String {
        self.site.run(&[verb, name]).exits(0);
        format!("{verb} {name}")
    }

    /// Puts in force what needs no approval, or has one.
    fn advance_model(&mut self) {
        let Self { wanted, in_force, .. } = self;
        in_force.protects |= wanted.protects;
        let [before, after] =
            [in_force.stream_tag, wanted.stream_tag].map(|tag| select(in_force.feed, tag, false));
        if !shrinks(&before, &after) {
            in_force.stream_tag = wanted.stream_tag;
        }

        let kept = select(self.feed_of_list, in_force.list.tag, in_force.protects);
        let next = select(in_force.feed, wanted.list.tag, in_force.protects);
        let proposal = Proposal { keys: wanted.list, changes: &kept ^ &next };
        if self.is_paused {
            self.list_hold.take_if(|held| held.keys != wanted.list);
        } else {
            let is_suspect = in_force.list != wanted.list && shrinks(&self.published, &next);
            self.list_hold = Some(proposal).filter(|it| is_suspect && self.approved.as_ref() != Some(it));
        }
        self.approved.take_if(|approved| self.list_hold.as_ref() != Some(approved));
        if self.is_paused || self.list_hold.is_some() {
            self.published = kept;
        } else {
            (in_force.list, self.feed_of_list, self.published) = (wanted.list, in_force.feed, next);
        }
    }

    fn sync_and_compare(&mut self) {
        self.advance_model();
        let Self { site, wanted, in_force, .. } = self;
        site.run(&["once"]);
        assert_eq!(numbers_in(&site.read("out/list.txt")), self.published, "the list");

        let mut delivered = Names::new();
        for event in site.events() {
            let number = numbers_in(event["key"].as_str().unwrap());
            delivered = if event["action"] == "removed" {
                &delivered - &number
            } else {
                delivered.into_iter().chain(number).collect()
            };
        }
        assert_eq!(delivered, select(in_force.feed, in_force.stream_tag, false), "the stream");

        let expected = [
            ("protection", wanted.protects != in_force.protects),
            ("sink events", wanted.stream_tag != in_force.stream_tag),
            ("sink list", self.list_hold.is_some()),
            ("source own", wanted.feed != in_force.feed),
        ];
        let expected =
            expected.into_iter().filter(|(_, is_held)| *is_held).map(|(subject, _)| subject.to_owned());
        assert_eq!(
            distinct(site.json(&["status"])["problem_details"].as_array().unwrap(), "subject"),
            expected.collect()
        );
    }
}
