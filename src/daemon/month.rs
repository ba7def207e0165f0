//! A month of the real scheduler, client and store against the simulator, judged by the simulator's own records.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::Engine;
use super::poller::Poller;
use crate::config::{Config, Location};
use crate::inspect::Status;
use crate::model::{Action, Event, GapReason, Kind, Range, Record, Time};
use crate::sim::{self, Fault, Simulator, Switches, Tier, World};
use crate::sys::clock::TimeSource;

const START: &str = "2026-03-02T09:17:00Z";
/// After the last row, the run goes on for this long, so that what can be caught up is.
const QUIET_DAYS: i64 = 3;

/// The simulator's time, as a machine with a wrong clock sees it. Sleeping moves the simulator on.
struct SkewedClock {
    simulator: Arc<Simulator>,
    skew_seconds: AtomicI64,
    random: Mutex<fastrand::Rng>,
}

#[async_trait::async_trait]
impl TimeSource for SkewedClock {
    fn now(&self) -> Time {
        (self.simulator.world().now() + SignedDuration::from_secs(self.skew_seconds.load(Ordering::Relaxed)))
            .into()
    }

    async fn sleep(&self, duration: Duration) {
        self.simulator.world().advance(duration.try_into().unwrap());
    }

    fn jitter(&self) -> f64 {
        self.random.lock().unwrap().f64()
    }
}

fn minutes(count: i64) -> SignedDuration {
    SignedDuration::from_mins(count)
}

struct Run {
    simulator: Arc<Simulator>,
    clock: Arc<SkewedClock>,
    config: Arc<Config>,
    _folder: tempfile::TempDir,
}

impl Run {
    fn new(tier: Tier, switches: Switches) -> Self {
        let mut world = World::new(tier, switches);
        world.freeze_at(START.parse().unwrap());
        world.pack_balance = 2000;
        let simulator = Arc::new(Simulator::start(world).unwrap());
        // Every call is two commits, and a month is many thousands of calls.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let path = folder.path().join("iocsync.toml");
        let sources = "sources.iocs.type = 'iocs'\nsources.cves.type = 'vulnerabilities'\nsources.victims.type = 'victims'";
        let sink = "sinks.all = { type = 'file', path = 'events.jsonl' }";
        std::fs::write(
            &path,
            format!("state_dir = 'state'\napi.base_url = '{}'\n{sources}\n{sink}", simulator.base_url()),
        )
        .unwrap();
        let mut config = Config::load(&Location::alone(path)).unwrap();
        config.api.as_mut().unwrap().pinned_key = Some(crate::settings::Secret::Inline(sim::KEY.into()));
        let clock = Arc::new(SkewedClock {
            simulator: simulator.clone(),
            skew_seconds: AtomicI64::new(0),
            random: Mutex::new(fastrand::Rng::with_seed(0)),
        });
        Self { simulator, clock, config: Arc::new(config), _folder: folder }
    }

    async fn restart(&self) -> (Engine, Vec<Poller>) {
        let engine = Engine::start(self.config.clone(), self.clock.clone()).await.unwrap();
        let pollers = ["iocs", "victims", "cves"].map(|name| Poller::new(&engine, name).unwrap());
        (engine, pollers.into())
    }

    /// Returns the engine, and the server's time at which each `seq` had been reached.
    async fn live(&self, days: i64, seed: u64) -> (Engine, Vec<(u64, Timestamp)>) {
        let (mut random, start) = (fastrand::Rng::with_seed(seed), self.simulator.world().now());
        let (mut engine, mut pollers) = self.restart().await;
        let (mut heads, mut outage_ends) = (Vec::new(), 0);
        for hour in 0..(days + QUIET_DAYS) * 24 {
            if hour < days * 24 {
                sim::traffic::add_an_hour(&mut self.simulator.world(), &mut random);
                if random.u8(..150) == 0 {
                    outage_ends = hour + random.i64(1..=14);
                }
                if random.u8(..100) == 0 {
                    self.clock.skew_seconds.store(random.i64(-30_000..30_000), Ordering::Relaxed);
                }
            }
            self.simulator.world().faults =
                (hour < outage_ends).then(|| ("/".to_owned(), Fault::Status(503))).into_iter().collect();
            if random.u8(..40) == 0 {
                drop((engine, pollers));
                (engine, pollers) = self.restart().await;
            }
            let end = start + minutes((hour + 1) * 60);
            while self.simulator.world().now() < end {
                let mut wait = Duration::MAX;
                for poller in &mut pollers {
                    wait = wait.min(poller.tick().await.unwrap());
                }
                let head = engine.store.read(|store| store.head()).await.unwrap();
                let mut world = self.simulator.world();
                heads.push((head, world.now()));
                let left = end.duration_since(world.now()).max(SignedDuration::ZERO);
                world.advance(left.min(wait.try_into().unwrap()));
            }
        }
        (engine, heads)
    }
}

/// What the events add up to. It fails on any event that is no real change.
fn replay(events: &[Event]) -> BTreeMap<&str, &Event> {
    let (mut state, mut ids) = (BTreeMap::new(), HashSet::new());
    for event in events {
        assert!(ids.insert(event.id), "{} came twice", event.id);
        let before: Option<&Event> = if event.action == Action::Removed {
            state.remove(&*event.key)
        } else {
            state.insert(&*event.key, event)
        };
        assert_eq!(before.is_none(), event.action == Action::Added, "{} was {}", event.key, event.action);
        assert!(
            event.action != Action::Updated || before.is_some_and(|before| before.entry != event.entry),
            "{} did not change",
            event.key
        );
    }
    state
}

async fn simulate(tier: Tier, switches: Switches, days: i64, seed: u64) {
    let run = Run::new(tier, switches);
    let (engine, heads) = run.live(days, seed).await;
    let collected = Arc::new(Mutex::new(Vec::new()));
    let collector = collected.clone();
    engine
        .store
        .read(move |store| store.each_pending("all", |event| collector.lock().unwrap().push(event)))
        .await
        .unwrap();
    let status = Status::read(&engine.config.setup(), &engine.store).await.unwrap();
    let (events, world) = (collected.lock().unwrap(), run.simulator.world());
    let (state, case) = (replay(&events), format!("{tier:?}, seed {seed}, {switches:?}"));
    assert_eq!((world.budget_refusals, world.rate_refusals, world.pack_balance), (0, 0, 2000), "{case}");

    let window_start = world.clamp(world.hours_ago(720));
    let indicators: BTreeSet<_> =
        state.values().filter_map(|event| Some(event.record().indicator()?.value.as_str())).collect();
    let listed_since = |from| {
        world
            .iocs
            .iter()
            .filter(|ioc| ioc.last_seen >= from)
            .map(|ioc| ioc.value.as_str())
            .collect::<BTreeSet<_>>()
    };
    assert!(
        indicators.is_superset(&listed_since(window_start))
            && indicators.is_subset(&listed_since(window_start - minutes(240))),
        "{case}"
    );
    let ever: HashSet<_> = events.iter().map(|event| event.record().title()).collect();
    assert!(world.iocs.iter().all(|ioc| ever.contains(ioc.value.as_str())), "{case}");

    let missing_victims: Vec<Time> = world
        .victims
        .iter()
        .filter(|victim| !ever.contains(victim.name.as_str()))
        .map(|victim| victim.discovered.into())
        .collect();
    let missing_cves: Vec<Time> = world
        .cves
        .iter()
        .filter(|cve| !ever.contains(cve.id.as_str()))
        .map(|cve| cve.published.into())
        .collect();
    for (name, missing) in [("iocs", &Vec::new()), ("victims", &missing_victims), ("cves", &missing_cves)] {
        let source = &status.sources[name];
        assert_eq!(source.error, None, "{case}");
        let reported: Vec<_> = source
            .gaps
            .iter()
            .map(|recorded| recorded.gap.range)
            .chain(source.backlog.iter().map(|backlog| backlog.range))
            .collect();
        let silent: Vec<_> =
            missing.iter().filter(|time| !reported.iter().any(|range| range.contains(**time))).collect();
        assert!(
            silent.is_empty(),
            "{case}: {name} silently lacks rows of {silent:?}, having reported {reported:?}"
        );
        for gap in source.gaps.iter().map(|recorded| recorded.gap) {
            // One stretch is two gaps if it spans the first poll.
            let stretch = source
                .gaps
                .iter()
                .map(|other| other.gap.range)
                .filter(|other| other.touches(gap.range))
                .fold(gap.range, Range::union);
            assert!(
                missing.iter().any(|time| stretch.contains(*time)),
                "{case}: {name} lacks nothing in the gap from {gap}"
            );
            assert!(tier == Tier::Free, "{case}: {gap}");
            assert!(
                name == "cves" || gap.reason == GapReason::Capped,
                "{case}: {name} left reachable rows in the gap from {gap}"
            );
        }
    }
    assert!(status.sources["victims"].backlog.is_empty(), "{case}");
    assert!(tier == Tier::Free || missing_cves.is_empty(), "{case}");
    for cve in &world.cves {
        let stored = state.get(cve.id.as_str()).and_then(|event| {
            if let Record::Vulnerability(stored) = event.record() { Some(stored) } else { None }
        });
        assert!(!cve.kev || stored.is_some_and(|stored| stored.is_kev()), "{case}: {cve:?}");
        if tier == Tier::Business {
            assert_eq!(
                stored.map(|stored| (stored.score(), stored.is_exploited())),
                Some((cve.v3.or(cve.v4), cve.exploit)),
                "{case}: {cve:?}"
            );
        }
    }

    let first_seen = |kind: Kind, arrived: &dyn Fn(&Record) -> Option<Timestamp>| {
        let added =
            events.iter().filter(|event| event.action == Action::Added && event.record().kind() == kind);
        let delay = |event: &Event| {
            Some(
                heads
                    .get(heads.partition_point(|(head, _)| *head < event.seq))?
                    .1
                    .duration_since(arrived(event.record())?)
                    .as_mins(),
            )
        };
        let mut delays: Vec<i64> = added.filter_map(delay).collect();
        delays.sort_unstable();
        format!("{}/{} min", delays[delays.len() / 2], delays[delays.len() * 95 / 100])
    };
    println!(
        "{tier:?} {:?}: {} credits a day; median/p95 delay: indicators {}, victims {}, CVEs {}; delivered {} of {} CVEs, {} of {} victims",
        switches.order,
        i64::from(world.calls.iter().map(|call| call.cost).sum::<u32>()) / (days + QUIET_DAYS),
        first_seen(Kind::Indicator, &|record| Some(
            world.iocs.iter().find(|ioc| ioc.value == record.title())?.ingested
        )),
        first_seen(Kind::Victim, &|record| Some(
            world.victims.iter().find(|victim| victim.name == record.title())?.ingested
        )),
        first_seen(Kind::Vulnerability, &|record| Some(
            world.cves.iter().find(|cve| cve.id == record.title())?.ingested
        )),
        world.cves.len() - missing_cves.len(),
        world.cves.len(),
        world.victims.len() - missing_victims.len(),
        world.victims.len(),
    );
}

async fn a_month_on(tier: Tier) {
    let days = std::env::var("DAYS").map_or(30, |days| days.parse().unwrap());
    for seed in 0..std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap()) {
        for switches in [Switches::LIKELY, Switches::CONTRARY, Switches::UNSORTED] {
            simulate(tier, switches, days, 2026 + seed).await;
        }
    }
}

#[tokio::test]
async fn nine_days_on_a_free_key() {
    simulate(Tier::Free, Switches::CONTRARY, 9, 2026).await;
}

/// With this seed, rows leave the window while a poll waits for the minute rate.
#[tokio::test]
async fn a_window_that_moves_during_a_poll_hides_no_loss() {
    simulate(Tier::Free, Switches::LIKELY, 12, 2033).await;
}

#[tokio::test]
async fn a_seed_repeats_call_for_call() {
    let mut calls = Vec::new();
    for run in [(); 2].map(|()| Run::new(Tier::Free, Switches::LIKELY)) {
        run.simulator
            .world()
            .next_faults
            .insert("/vulnerabilities".into(), vec![Some(Fault::Status(502)); 7].into());
        run.live(0, 2026).await;
        calls.push(format!("{:?}", run.simulator.world().calls));
    }
    assert!(calls[0] == calls[1] && calls[0].matches("status: 0,").count() >= 7);
}

#[tokio::test]
#[ignore = "takes minutes without --release"]
async fn a_month_on_free() {
    a_month_on(Tier::Free).await;
}

#[tokio::test]
#[ignore = "takes minutes without --release"]
async fn a_month_on_starter() {
    a_month_on(Tier::Starter).await;
}

#[tokio::test]
#[ignore = "takes minutes without --release"]
async fn a_month_on_business() {
    a_month_on(Tier::Business).await;
}
