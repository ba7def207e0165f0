//! Checks the product from outside, through seeded random faults. If `status` says that all is well, real packets,
//! queries and a syslog receiver must match the model. `explain` must always match them. Once the faults end,
//! everything must converge. `STEPS` and `SEED` change the run.

mod model;
mod world;

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal;

use self::model::{Decisions, Hub, Values, address_pool, name_pool, queried_names};
use self::world::{Install, World};
use crate::support::*;

const FEED_FILES: [&str; 3] = ["feed.txt", "hosts.txt", "scanners.txt"];
const STEPS_BETWEEN_RECOVERIES: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Hub,
    Branch,
}

/// With one of these, a command may fail instead of answering.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Typo,
    FullDisk,
    Damage,
}

struct Trial {
    world: World,
    random: fastrand::Rng,
    /// What the feeds' files say. `hub` has what the hub has had the chance to poll.
    files: [Values; 3],
    files_at_backup: [Values; 3],
    hub: Hub,
    /// The hub as the branch last had the chance to see it, if that is known.
    seen_by_branch: Option<Hub>,
    branch: Decisions,
    /// What the branch's config protects, and what it did when it was last read.
    protected_in_file: Values,
    protected: Values,
    faults: BTreeSet<(Place, Fault)>,
    is_siem_dead: bool,
    /// Whether the hub has started since the receiver died, and so has probed it.
    has_probed_dead_siem: bool,
    log: Vec<String>,
    times_well: [u64; 2],
}

#[test]
#[ignore = "needs root, nftables and Unbound"]
fn status_and_explain_agree_with_the_network_through_random_faults() {
    let steps = scale("STEPS", 200);
    let mut trial = Trial::new(scale("SEED", 1));
    for step in 1..=steps {
        if step % STEPS_BETWEEN_RECOVERIES == 0 {
            trial.recover();
        } else if trial.step() {
            trial.poll();
        }
        trial.check();
        if step % 100 == 0 {
            println!("{step} steps; the hub and the branch were well after {:?}", trial.times_well);
        }
    }
    assert!(trial.times_well.iter().all(|times| *times >= steps / 5), "{:?}", trial.times_well);
}

impl Drop for Trial {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the last steps: {:#?}", &self.log[self.log.len().saturating_sub(25)..]);
        }
    }
}

impl Trial {
    fn new(seed: u64) -> Self {
        let (addresses, names) = (address_pool(), name_pool());
        let files = [[&addresses[..4], &names[..4]].concat(), names[3..6].into(), addresses[3..6].into()]
            .map(Values::from_iter);
        let mut trial = Self {
            world: World::new(),
            random: fastrand::Rng::with_seed(seed),
            files_at_backup: files.clone(),
            files,
            hub: Hub::default(),
            seen_by_branch: None,
            branch: Decisions::default(),
            protected_in_file: Values::new(),
            protected: Values::new(),
            faults: BTreeSet::new(),
            is_siem_dead: false,
            has_probed_dead_siem: false,
            log: Vec::new(),
            times_well: [0; 2],
        };
        trial.write_files();
        trial.world.hub.run("once").exits(0);
        trial.world.hub.start();
        trial.world.branch.run("once");
        trial.world.restart_unbound();
        trial.recover();
        for place in [Place::Hub, Place::Branch] {
            trial.at(place).run("backup copy.db").exits(0);
        }
        trial
    }

    fn at(&mut self, place: Place) -> &mut Install {
        if place == Place::Hub { &mut self.world.hub } else { &mut self.world.branch }
    }

    fn has_fault(&self, place: Place) -> bool {
        self.faults.iter().any(|(faulty, _)| *faulty == place)
    }

    /// A disk that was filled has room again once a command has ended, and has given back its write-ahead log.
    fn must_have_problem(&mut self, place: Place) -> bool {
        let disk = nix::sys::statvfs::statvfs(&self.at(place).site.path("state")).unwrap();
        disk.blocks_available() == 0
            || [Fault::Typo, Fault::Damage].iter().any(|it| self.faults.contains(&(place, *it)))
    }

    fn write_feed(&self, index: usize) {
        let prefix = if FEED_FILES[index] == "hosts.txt" { "0.0.0.0 " } else { "" };
        let text: String = self.files[index].iter().map(|value| format!("{prefix}{value}\n")).collect();
        self.world.hub.site.write(FEED_FILES[index], text);
    }

    fn write_config(&self, place: Place) {
        let typo = if self.faults.contains(&(place, Fault::Typo)) { "[sinks.oops" } else { "" };
        match place {
            Place::Hub => self.world.configure_hub(typo),
            Place::Branch => self.world.configure_branch(&self.protected_in_file, typo),
        }
    }

    fn write_files(&self) {
        (0..FEED_FILES.len()).for_each(|index| self.write_feed(index));
        [Place::Hub, Place::Branch].into_iter().for_each(|place| self.write_config(place));
    }

    fn pick(&mut self, values: &[String]) -> String {
        self.random.choice(values).unwrap().clone()
    }

    /// Takes one random step, and returns whether the daemons are to poll before the check.
    fn step(&mut self) -> bool {
        let place = if self.random.bool() { Place::Hub } else { Place::Branch };
        let (addresses, names) = (address_pool(), name_pool());
        let listable = [&addresses[..8], &names[..8]].concat();
        let choice = self.random.u32(..28);
        let what = match choice {
            0..=6 => self.change_feed(),
            8 => {
                let text = self
                    .random
                    .choice(["{\"error\": ", "<html><body>Sign in</body></html>\n", "\0\0\0\0"])
                    .unwrap();
                self.world.hub.site.write(FEED_FILES[0], text);
                format!("the feed becomes {text:?}")
            }
            9..=12 => {
                let value = self.pick(&[&listable[..], &queried_names()[..16]].concat());
                self.decide(place, "allow", &value)
            }
            13 | 14 => {
                let value = self.pick(&[&addresses[8..], &names[8..]].concat());
                self.decide(place, "block", &value)
            }
            15 => {
                let value = self.pick(&listable);
                toggle(&mut self.protected_in_file, &value);
                self.write_config(Place::Branch);
                format!("the protection of {value} is edited")
            }
            16 => {
                self.faults.insert((place, Fault::Typo));
                self.write_config(place);
                "a typo".into()
            }
            17 => {
                self.at(place).stop(Signal::SIGKILL);
                "a kill".into()
            }
            18 => {
                self.restart(place);
                "a restart".into()
            }
            19 | 20 => {
                if choice == 19 {
                    self.world.branch.stop(Signal::SIGKILL);
                    self.world.branch.site.write("boot", format!("{:016x}", self.random.u64(..)));
                    self.world.restart_unbound();
                }
                let flushes = ["flush ruleset", "flush set inet iocsync_edge addresses_v4"];
                let flush = flushes[if choice == 19 { 0 } else { self.random.usize(..2) }];
                self.world.branch.namespace.run(&format!("nft {flush}"));
                self.log.push(format!("{flush}, with a reboot: {}", choice == 19));
                return false;
            }
            7 | 21 => {
                let port = self.world.siem.address.port();
                let rule = format!(
                    "table ip dead {{ chain in {{ type filter hook input priority 0; tcp dport {port} reject with tcp reset; }}; }}"
                );
                self.world.hub.namespace.run(&format!("nft '{rule}'")).exits(0);
                self.is_siem_dead = true;
                if place == Place::Hub || self.random.bool() {
                    self.restart(Place::Hub);
                }
                "the receiver dies".into()
            }
            22 => {
                self.faults.insert((place, Fault::FullDisk));
                self.fill_disk(place);
                "the disk fills".into()
            }
            23 | 24 if !self.has_fault(place) => self.damage(place),
            25 if !self.has_fault(place) => {
                self.at(place).run("backup copy.db").exits(0);
                if place == Place::Hub {
                    self.files_at_backup.clone_from(&self.files);
                }
                "a backup".into()
            }
            26 | 27 if !self.has_fault(place) => {
                self.restore(place);
                "a restore".into()
            }
            _ => "nothing".into(),
        };
        self.log.push(format!("{place:?}: {what}"));
        true
    }

    fn change_feed(&mut self) -> String {
        let (addresses, names, index) = (address_pool(), name_pool(), self.random.usize(..FEED_FILES.len()));
        let value =
            self.pick([&[&addresses[..8], &names[..8]].concat(), &names[..8], &addresses[..8]][index]);
        if self.files[index].len() > 2 || !self.files[index].contains(&value) {
            toggle(&mut self.files[index], &value);
        }
        self.write_feed(index);
        format!("{value} changes in {}", FEED_FILES[index])
    }

    fn fill_disk(&mut self, place: Place) {
        let name = format!("state/filler.{}", files_in(&self.at(place).site.path("state")).len());
        assert!(std::fs::write(self.at(place).site.path(&name), vec![0; 24 << 20]).is_err());
    }

    fn restart(&mut self, place: Place) {
        self.at(place).stop(Signal::SIGTERM);
        // A clean stop gives back the room of the write-ahead log.
        if self.faults.contains(&(place, Fault::FullDisk)) {
            self.fill_disk(place);
        }
        self.at(place).start();
        self.has_probed_dead_siem |= place == Place::Hub && self.is_siem_dead;
    }

    fn restore(&mut self, place: Place) {
        self.at(place).stop(Signal::SIGTERM);
        // A poll would mend everything but what the feeds have undone meanwhile.
        if place == Place::Hub {
            self.files.clone_from(&self.files_at_backup);
            (0..FEED_FILES.len()).for_each(|index| self.write_feed(index));
        }
        self.at(place).run("restore copy.db").exits(0);
        for replaced in files_in(&self.at(place).site.path("state")) {
            if replaced.to_string_lossy().contains("replaced-") {
                std::fs::remove_file(replaced).unwrap();
            }
        }
        self.restart(place);
    }

    fn damage(&mut self, place: Place) -> String {
        let kind = self.random.choice(["indicator_chunks", "row_index", "write-ahead log"]).unwrap();
        let install = self.at(place);
        if kind == "write-ahead log" {
            if install.is_running() {
                std::fs::remove_file(install.site.path("state/iocsync.db-wal")).unwrap();
                assert_eq!(install.daemon.take().unwrap().wait(), Some(1));
            }
        } else if kind == "row_index" {
            install.stop(Signal::SIGTERM);
            install
                .site
                .database()
                .execute("UPDATE row_index SET entries = zeroblob(length(entries))", [])
                .unwrap();
            self.restart(place);
        } else {
            install.stop(Signal::SIGTERM);
            install.site.zero_page("state/iocsync.db", kind);
            self.faults.insert((place, Fault::Damage));
        }
        format!("damage to the {kind}")
    }

    /// Makes or removes an allowance or a block. A command that fails may or may not have stored it.
    fn decide(&mut self, place: Place, command: &str, value: &str) -> String {
        let decisions = if place == Place::Hub { &mut self.hub.decisions } else { &mut self.branch };
        let is_made =
            if command == "allow" { &decisions.allowed } else { &decisions.blocked }.contains(value);
        let arguments = format!("{command} {}{value}", if is_made { "--remove " } else { "" });
        if self.faults.contains(&(place, Fault::Damage)) {
            return format!("{arguments} is left out");
        }
        let install = self.at(place);
        let ran = install.run(&arguments);
        let listed = install.json(&format!("{command} --list"));
        let has_changed = ran.code == Some(0)
            || listed.is_some_and(|listed| listed.to_string().contains(&format!(":{value}\"")) != is_made);
        let was_applied_here = !install.is_running() && !self.faults.contains(&(place, Fault::Typo));
        if has_changed {
            let decisions = if place == Place::Hub { &mut self.hub.decisions } else { &mut self.branch };
            toggle(if command == "allow" { &mut decisions.allowed } else { &mut decisions.blocked }, value);
        }
        if place == Place::Branch && was_applied_here {
            self.protected.clone_from(&self.protected_in_file);
        }
        format!("{arguments}: {}", ran.all().trim())
    }

    /// Has the running daemons do now what they would soon do by themselves.
    fn poll(&mut self) {
        let mut is_hub_well = false;
        if self.world.hub.is_running() {
            is_hub_well = self.sync(Place::Hub);
            self.hub.feeds.clone_from(&self.files);
        }
        if self.world.branch.is_running() {
            self.sync(Place::Branch);
            self.protected.clone_from(&self.protected_in_file);
            self.seen_by_branch = is_hub_well.then(|| self.hub.clone());
        }
    }

    /// `once` needs a valid config, and room to ask the daemon.
    fn sync(&mut self, place: Place) -> bool {
        !self.has_fault(place) && self.at(place).run("once").code == Some(0)
    }

    fn recover(&mut self) {
        self.log.push("the faults end".into());
        let faults = std::mem::take(&mut self.faults);
        self.write_files();
        self.world.hub.namespace.run("nft flush ruleset").exits(0);
        (self.is_siem_dead, self.has_probed_dead_siem) = (false, false);
        for place in [Place::Hub, Place::Branch] {
            for file in files_in(&self.at(place).site.path("state"))
                .iter()
                .filter(|it| it.to_string_lossy().contains("filler"))
            {
                std::fs::remove_file(file).unwrap();
            }
            if faults.contains(&(place, Fault::Damage)) {
                self.restore(place);
            }
            self.at(place).start();
            if !self.sync(place) {
                let targets = if place == Place::Hub {
                    ["feed", "hosts", "scanners"]
                } else {
                    ["hub", "protect", "dns"]
                };
                targets.iter().for_each(|target| drop(self.at(place).run(&format!("approve {target}"))));
                self.at(place).run("once").exits(0);
            }
        }
        self.hub.feeds.clone_from(&self.files);
        self.protected.clone_from(&self.protected_in_file);
        self.seen_by_branch = Some(self.hub.clone());
        self.soon(|trial| {
            for place in [Place::Hub, Place::Branch] {
                let status = trial.at(place).run("status");
                if status.code != Some(0) {
                    return Err(format!("the {place:?} has not recovered: {}", status.all()));
                }
            }
            Ok(())
        });
    }

    /// A daemon may act between two looks, so a disagreement counts only if it lasts.
    fn soon(&mut self, check: impl Fn(&mut Self) -> Result<(), String>) {
        let mut result = check(self);
        for pause in [100, 300, 1000] {
            if result.is_err() {
                std::thread::sleep(Duration::from_millis(pause));
                result = check(self);
            }
        }
        result.unwrap_or_else(|disagreement| panic!("{disagreement}"));
    }

    fn check(&mut self) {
        let value = self.pick(&[address_pool(), name_pool()].concat());
        let asked = [self.pick(&address_pool()), self.pick(&queried_names())];
        self.soon(|trial| trial.check_hub(&value));
        self.soon(|trial| trial.check_branch(&asked));
    }

    fn explain(&mut self, place: Place, value: &str) -> Result<Option<serde_json::Value>, String> {
        match self.at(place).json(&format!("explain {value}")) {
            None if !self.has_fault(place) => Err(format!("the {place:?} cannot explain {value}")),
            explanation => Ok(explanation),
        }
    }

    fn check_hub(&mut self, value: &str) -> Result<(), String> {
        let active = self.world.active_in_siem();
        let status = self.world.hub.run("status");
        if status.code == Some(0) {
            if active != self.hub.active() || self.has_probed_dead_siem || self.must_have_problem(Place::Hub)
            {
                return Err(format!(
                    "the receiver has {active:?}, and not {:?}, after: {}",
                    self.hub.active(),
                    status.all()
                ));
            }
            self.times_well[0] += 1;
        }
        if let Some(explanation) = self.explain(Place::Hub, value)? {
            let detail = explanation["sinks"]["siem"]["detail"].as_str().unwrap();
            if (detail == "delivered" || detail.starts_with("still has it as active"))
                != active.contains(value)
            {
                return Err(format!("the receiver has {active:?}, but of {value} `explain` says: {detail}"));
            }
        }
        Ok(())
    }

    fn check_branch(&mut self, asked: &[String]) -> Result<(), String> {
        let observed = self.world.observe();
        let status = self.world.branch.run("status");
        if status.code == Some(0) {
            let expected =
                self.seen_by_branch.as_ref().map(|hub| hub.blocked_at(&self.branch, &self.protected));
            if expected.as_ref().is_some_and(|expected| *expected != observed)
                || self.must_have_problem(Place::Branch)
            {
                return Err(format!(
                    "the network has {observed:#?}, and not {expected:#?}, after: {}",
                    status.all()
                ));
            }
            self.times_well[1] += u64::from(expected.is_some());
        }
        for value in asked {
            let Some(explanation) = self.explain(Place::Branch, value)? else { continue };
            let is_blocked = [&observed.inbound, &observed.outbound, &observed.names]
                .iter()
                .any(|blocked| blocked.contains(value));
            let agrees = match explanation["verdict"].as_str() {
                Some("unknown") => status.code != Some(0),
                verdict => verdict == Some(if is_blocked { "blocked" } else { "not_blocked" }),
            };
            if !agrees {
                return Err(format!("the network has {observed:#?}, but `explain` says {explanation:#}"));
            }
        }
        Ok(())
    }
}

fn toggle(values: &mut Values, value: &str) {
    if !values.remove(value) {
        values.insert(value.into());
    }
}
