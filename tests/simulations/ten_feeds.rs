//! Runs the real pollers, guards and sinks through a simulated month of ten public feeds, served over loopback.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Path, State};
use fastrand::Rng;

use crate::config::{Config, Location};
use crate::daemon::Engine;
use crate::daemon::control::{self, Request};
use crate::model::{HOUR, ProblemKind, Time};
use crate::store::lock::{self, Lock};
use crate::sys::clock::TimeSource;

const POLLS: u32 = 30 * 12;
const POLL_INTERVAL: Duration = HOUR.saturating_mul(2);
const OUTPUTS: [&str; 4] = ["firewall.txt", "zone.txt", "urls.txt", "edge.jsonl"];

#[derive(Clone, Copy)]
enum Values {
    Addresses,
    Ranges,
    Names,
    Urls,
    /// As many addresses as names, each with a grade.
    Mixed,
}

/// How a feed behaves.
struct Profile {
    name: &'static str,
    values: Values,
    /// Its size wanders within these bounds.
    sizes: [usize; 2],
    /// How many rows of a hundred are replaced in each poll.
    turnover: usize,
    is_often_empty: bool,
}

const fn feed(name: &'static str, values: Values, sizes: [usize; 2], turnover: usize) -> Profile {
    Profile { name, values, sizes, turnover, is_often_empty: false }
}

const PROFILES: [Profile; 10] = [
    feed("top-networks", Values::Ranges, [20, 20], 100),
    feed("fresh-phishing", Values::Urls, [100, 130], 100),
    feed("attackers", Values::Addresses, [400, 600], 15),
    feed("hijacked-networks", Values::Ranges, [290, 310], 1),
    feed("steady-names", Values::Names, [1900, 2100], 1),
    feed("exit-nodes", Values::Addresses, [180, 220], 3),
    feed("malware-urls", Values::Urls, [300, 450], 5),
    feed("graded", Values::Mixed, [200, 240], 4),
    Profile { is_often_empty: true, ..feed("botnet-servers", Values::Addresses, [1, 8], 30) },
    Profile { is_often_empty: true, ..feed("campaign", Values::Names, [20, 60], 50) },
];

struct Feed {
    profile: &'static Profile,
    /// Each row is made from a number that no other row of any feed has had.
    rows: Vec<u32>,
}

impl Feed {
    fn advance(&mut self, random: &mut Rng, next_number: &mut u32, is_first: bool) {
        let Profile { sizes: [fewest, most], turnover, is_often_empty, .. } = *self.profile;
        let step = (most - fewest) / 5 + 1;
        let wandered = (self.rows.len() + random.usize(..=2 * step)).saturating_sub(step).clamp(fewest, most);
        // The first time that a feed is empty is held, so these are empty from the start.
        let size = if is_often_empty && (is_first || random.u8(..3) == 0) { 0 } else { wandered };
        self.rows.retain(|_| random.usize(..100) >= turnover);
        self.rows.truncate(size);
        while self.rows.len() < size {
            *next_number += 1;
            self.rows.push(*next_number);
        }
    }

    fn text(&self) -> String {
        let address = |number: u32| std::net::Ipv4Addr::from_bits((46 << 24) + number * 2);
        let header = if matches!(self.profile.values, Values::Mixed) { "value,confidence\n" } else { "" };
        let rows = self.rows.iter().map(|&number| match self.profile.values {
            Values::Addresses => format!("{}\n", address(number)),
            Values::Ranges => format!("{}/24\n", std::net::Ipv4Addr::from_bits((176 << 24) + (number << 9))),
            Values::Names => format!("host{number}.example\n"),
            Values::Urls => format!("https://site{number}.example/login\n"),
            Values::Mixed if number % 2 == 0 => format!("{},high\n", address(number)),
            Values::Mixed => format!("graded{number}.example,high\n"),
        });
        header.to_owned() + &rows.collect::<String>()
    }
}

struct SteppedClock(Mutex<Time>);

#[async_trait::async_trait]
impl TimeSource for SteppedClock {
    fn now(&self) -> Time {
        *self.0.lock().unwrap()
    }

    async fn sleep(&self, _: Duration) {}

    fn jitter(&self) -> f64 {
        0.5
    }
}

type Served = Arc<Mutex<BTreeMap<String, String>>>;

struct Simulation {
    folder: tempfile::TempDir,
    address: std::net::SocketAddr,
    served: Served,
    clock: Arc<SteppedClock>,
    lock: Lock,
    feeds: Vec<Feed>,
    random: Rng,
    next_number: u32,
}

impl Simulation {
    async fn start() -> Self {
        let served = Served::default();
        let serve = |State(served): State<Served>, Path(name): Path<String>| async move {
            served.lock().unwrap()[&name].clone()
        };
        let app = axum::Router::new().route("/{name}", axum::routing::get(serve)).with_state(served.clone());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, app).into_future());
        let folder = tempfile::tempdir().unwrap();
        let simulation = Self {
            lock: lock::require(&folder.path().join("state"), "once").await.unwrap(),
            folder,
            address,
            served,
            clock: Arc::new(SteppedClock(Mutex::new("2026-03-02T09:17:00Z".parse().unwrap()))),
            feeds: PROFILES.iter().map(|profile| Feed { profile, rows: Vec::new() }).collect(),
            random: Rng::with_seed(14),
            next_number: 0,
        };
        simulation.write_config("medium");
        simulation.write_protection(30);
        simulation
    }

    /// `grade` is the lowest confidence that the outputs take.
    fn write_config(&self, grade: &str) {
        let source = |profile: &Profile| {
            format!("sources.{0} = {{ type = 'list', url = 'http://{1}/{0}' }}\n", profile.name, self.address)
        };
        let sources: String = PROFILES.iter().map(source).collect();
        let config = format!(
            "state_dir = 'state'\nprotect.files = ['ours.txt']\n{sources}\
             sinks.firewall = {{ type = 'blocklist', format = 'nftables', path = 'firewall.txt', filter.min_confidence = '{grade}' }}\n\
             sinks.zone = {{ type = 'blocklist', format = 'unbound', path = 'zone.txt' }}\n\
             sinks.urls = {{ type = 'blocklist', path = 'urls.txt', filter.types = ['url'] }}\n\
             sinks.edge = {{ type = 'file', path = 'edge.jsonl', filter = {{ sources = ['graded'], min_confidence = 'medium' }} }}\n"
        );
        std::fs::write(self.folder.path().join("iocsync.toml"), config).unwrap();
    }

    /// Protects the first names of the steady feed.
    fn write_protection(&self, count: usize) {
        let names: String = (1000..1000 + count).map(|number| format!("host{number}.example\n")).collect();
        std::fs::write(self.folder.path().join("ours.txt"), names).unwrap();
    }

    fn advance_feeds(&mut self) {
        let is_first = self.next_number == 0;
        for feed in &mut self.feeds {
            feed.advance(&mut self.random, &mut self.next_number, is_first);
        }
        self.serve_feeds();
    }

    fn serve_feeds(&self) {
        *self.served.lock().unwrap() =
            self.feeds.iter().map(|feed| (feed.profile.name.into(), feed.text())).collect();
    }

    fn edit_feed(&self, name: &str, edit: impl FnOnce(&str) -> String) {
        let mut served = self.served.lock().unwrap();
        let edited = edit(&served[name]);
        served.insert(name.into(), edited);
    }

    /// Does what `once` does, one interval later, and returns the kind of each problem.
    async fn sync(&self) -> Vec<ProblemKind> {
        let later = self.clock.now() + POLL_INTERVAL;
        *self.clock.0.lock().unwrap() = later;
        let config = Config::load(&Location::file_only(self.folder.path().join("iocsync.toml"))).unwrap();
        let engine = Engine::start(Arc::new(config), self.clock.clone(), &self.lock).await.unwrap();
        control::perform(&engine, None, Request::Sync).await.unwrap();
        engine.status().await.unwrap().problems.iter().map(|problem| problem.kind).collect()
    }

    fn outputs(&self) -> [String; 4] {
        OUTPUTS.map(|name| std::fs::read_to_string(self.folder.path().join(name)).unwrap())
    }

    /// Injects a fault into an otherwise unchanged poll, and returns the problem that it must cause.
    fn inject(&self, fault: usize) -> ProblemKind {
        let first_rows = |share: usize| {
            move |text: &str| text.split_inclusive('\n').take(text.lines().count() * share / 100).collect()
        };
        match fault {
            0 => self.edit_feed("hijacked-networks", |text| {
                (0..1424).fold(text.into(), |text, number| {
                    text + &format!("{}.{}.0.0/12\n", 20 + number / 16, number % 16 * 16)
                })
            }),
            1 => self.edit_feed("attackers", |text| format!("{text}45.1.2.3-145.1.2.9\n")),
            2 => self.edit_feed("graded", |text| {
                // The names that take the addresses' place keep the feed's size.
                let replace = |line: &str| {
                    if line.starts_with("46.") {
                        format!("x{}", line.replace(',', ".example,"))
                    } else {
                        line.into()
                    }
                };
                text.split_inclusive('\n').map(replace).collect()
            }),
            3 => self.edit_feed("graded", |text| text.replace("high", "low")),
            4 => self.write_config("high"),
            5 => self.write_protection(0),
            6 => self.edit_feed("exit-nodes", |_| String::new()),
            7 => self.edit_feed("steady-names", |text| {
                (0..30).fold(text.into(), |text, number| text + &format!("host{number}.microsoft.com\n"))
            }),
            8 => self.edit_feed("attackers", |text| {
                let cut = text
                    .lines()
                    .rev()
                    .map(|line| &line[..line.len() - 1])
                    .find(|start| !start.ends_with('.') && text.lines().all(|line| line != *start));
                let cut = cut.unwrap();
                format!("{}{cut}", &text[..text.rfind(cut).unwrap()])
            }),
            9 => {
                self.edit_feed("steady-names", |_| "feeds.vendor.example is temporarily unavailable".into());
                return ProblemKind::Failing;
            }
            _ => self.edit_feed("steady-names", first_rows(60)),
        }
        ProblemKind::Held
    }
}

#[tokio::test]
#[ignore = "is slow"]
async fn ten_feeds_raise_no_hold_in_a_month_and_each_injected_fault_is_held() {
    const FAULTS: usize = 11;
    const POLLS_BETWEEN_FAULTS: u32 = 30;
    let mut simulation = Simulation::start().await;
    let mut faults = 0..FAULTS;
    for poll in 1..=POLLS {
        simulation.advance_feeds();
        assert_eq!(simulation.sync().await, [], "in poll {poll}");
        let Some(fault) = (poll % POLLS_BETWEEN_FAULTS == 0).then(|| faults.next()).flatten() else {
            continue;
        };

        if fault == FAULTS - 1 {
            // The first fall of two fifths is believable, and the second is not.
            simulation.inject(fault);
            assert_eq!(simulation.sync().await, []);
        }
        let before = simulation.outputs();
        let expected = simulation.inject(fault);
        assert_eq!(simulation.sync().await, [expected], "with fault {fault}");
        assert!(simulation.outputs() == before, "fault {fault} changed an output");
        simulation.write_config("medium");
        simulation.write_protection(30);
    }
    assert!(faults.is_empty());

    let urls = simulation.feeds.iter().filter(|feed| matches!(feed.profile.values, Values::Urls));
    let expected: String = urls.map(Feed::text).collect();
    assert_eq!(BTreeSet::from_iter(simulation.outputs()[2].lines()), BTreeSet::from_iter(expected.lines()));
}
