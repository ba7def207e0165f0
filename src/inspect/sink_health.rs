//! Reads the health of one sink: its lag, its refused events, its published list and the clients that fetch the list.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::{ClientHealth, Evidence, HoldSummary, Problem, Setup, State, relative_time, sink_evidence};
use crate::model::{DAY, HOUR, ProblemKind, Time};
use crate::policy::Counts;
use crate::policy::guard::Suspicion;
use crate::policy::hold::Hold;
use crate::sink::blocklist::Published;
use crate::sink::blocklist::nftables::{Firewall, PacketTotals};
use crate::sink::{self, Output};
use crate::store::{Pause, Reader, SinkStatus, Suspension};
use crate::sys::text::count;

/// Lag is a problem once changes have waited this long without a successful delivery.
const STALLED_AFTER: Duration = HOUR;

/// A repair is mentioned for this long.
const REPAIR_SHOWN_FOR: Duration = DAY;

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SinkHealth {
    #[serde(rename = "type")]
    pub kind: String,
    pub state: State,
    pub evidence: Evidence,
    /// The number of changes in the journal that the sink has not processed yet.
    pub lag: u64,
    /// The time of the oldest unprocessed change.
    pub lag_since: Option<Time>,
    pub refused: u64,
    #[serde(flatten)]
    pub status: SinkStatus,
    pub pause: Option<Pause>,
    /// This is set from `suspend` until the list is known to be back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspension: Option<Suspension>,
    pub hold: Option<HoldSummary>,
    /// The sources that a list waits for before it is first published.
    pub waiting_for: Vec<String>,
    /// The sources with `protects` that it waits for, until `approve` ends that.
    pub waiting_for_protection: Vec<String>,
    pub list: Option<ListSummary>,
    /// The packets that an `nftables` sink has matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packets: Option<PacketTotals>,
    /// The clients that fetch this list or collection from the server.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clients: Vec<ClientHealth>,
    #[serde(skip)]
    pub is_list: bool,
    #[serde(skip)]
    pub is_collection: bool,
    #[serde(skip)]
    firewall: Option<Firewall>,
    #[serde(skip)]
    missing_interfaces: Vec<String>,
    #[serde(skip)]
    stored_hold: Option<Hold>,
    /// Whether it is a list that has sources, and has not been published.
    #[serde(skip)]
    is_waiting: bool,
    /// How commands name the sink.
    #[serde(skip)]
    pub target: String,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ListSummary {
    pub generation: u32,
    pub changed: Time,
    #[serde(flatten)]
    pub counts: Counts,
}

impl From<Published> for ListSummary {
    fn from(published: Published) -> Self {
        Self {
            generation: published.generation,
            changed: published.time,
            counts: Counts { cut_from: None, by_family: Default::default(), ..published.counts },
        }
    }
}

impl SinkHealth {
    /// Returns `None` for a sink that the store has not registered yet.
    pub(super) fn read(
        store: &Reader<'_>,
        name: &str,
        settings: &sink::Settings,
        setup: &Setup,
        now: Time,
    ) -> Result<Option<Self>> {
        let Some(stored) = store.sink(name).get()? else { return Ok(None) };
        let retries = store.sink(name).retry_count()?;
        let mut lag = match stored.position {
            Some(position) => store.journal().lag(position)?,
            None => Default::default(),
        };
        lag.changes += retries;
        let is_list = stored.position.is_none() && settings.type_name.is_list();
        let published = setup.sinks.list(name).map(|list| list.published(store)).transpose()?.flatten();
        let hold = store.sink(name).hold()?;
        let control = store.sink(name).control()?;
        let sources = setup.sources_of.get(name).filter(|_| is_list && published.is_none());
        let mut waiting_for = Vec::new();
        for source in sources.into_iter().flatten() {
            if store.source(source).status()?.last_success.is_none() {
                waiting_for.push(source.clone());
            }
        }
        let mut waiting_for_protection = Vec::new();
        for source in setup.sources.keys().filter(|_| sources.is_some()) {
            if store.source(source).control()?.progress().is_some_and(|progress| progress.is_awaited()) {
                waiting_for_protection.push(source.clone());
            }
        }
        let firewall = setup.sinks.firewall(name);
        let status = &stored.status;
        let waiting_since =
            lag.since.map(|since| status.last_success.map_or(since, |success| success.max(since)));
        let evidence = match (&status.error, &settings.output, &published) {
            (Some(error), ..) => Evidence::bad(State::Failing, error),
            _ if waiting_since.is_some_and(|since| now.since(since) > STALLED_AFTER) => {
                let oldest = relative_time(lag.since, now);
                Evidence::bad(
                    State::Stale,
                    format!("{} behind, the oldest from {oldest}", count(lag.changes, "change")),
                )
            }
            (None, Output::List(list), Some(published)) => {
                sink_evidence::of_list(name, list, published, store, setup, now)?
            }
            (None, Output::List(_), None) => Evidence::unseen("it has not been published"),
            (None, Output::Stream(plugin), _) => {
                sink_evidence::of_stream(name, &**plugin, status, lag.changes, store, setup)?
            }
            (None, Output::Collection(_), _) if sink_evidence::is_running(setup) => {
                Evidence::good("it is served from the store", None)
            }
            (None, Output::Collection(_), _) => Evidence::unseen("no daemon serves it"),
        };
        let clients = store.fetches().of_list(name)?.into_iter();
        let clients = clients
            .map(|fetch| ClientHealth::read(fetch, published.as_ref(), store, now))
            .collect::<Result<_>>()?;
        let health = Self {
            state: evidence.state(now),
            evidence,
            is_list,
            is_collection: matches!(settings.output, Output::Collection(_)),
            firewall: firewall.cloned(),
            missing_interfaces: firewall.map(Firewall::missing_interfaces).unwrap_or_default(),
            packets: firewall.map(|firewall| firewall.counters(&setup.state_dir).totals),
            waiting_for_protection,
            // The kernel ends the suspension of a table by itself.
            suspension: control.suspension.filter(|it| now < it.until || firewall.is_none()),
            pause: control.pause,
            hold: HoldSummary::of(hold.as_ref()),
            stored_hold: hold,
            waiting_for,
            is_waiting: sources.is_some_and(|sources| !sources.is_empty()),
            target: if setup.sources.contains_key(name) { format!("sink:{name}") } else { name.into() },
            kind: stored.type_name,
            lag: lag.changes,
            lag_since: lag.since,
            refused: store.sink(name).refused_count()? - retries,
            status: stored.status,
            list: published.map(ListSummary::from),
            clients,
        };
        Ok(Some(Self { state: health.most_telling_state(), ..health }))
    }

    /// Returns the state that the evidence gives, unless there is more to say than that.
    fn most_telling_state(&self) -> State {
        match self.state {
            _ if self.suspension.is_some() && self.status.error.is_none() => State::Suspended,
            _ if self.pause.is_some() => State::Paused,
            State::Failing | State::NotInForce => self.state,
            _ if self.hold.is_some() => State::Holding,
            _ if self.is_waiting || self.stored_hold.is_some() => State::Waiting,
            state => state,
        }
    }

    /// Describes the content of a list, or the lag of a stream sink.
    pub fn summary(&self) -> String {
        match &self.list {
            Some(list) => list.counts.to_string(),
            None if self.is_list => "not published yet".into(),
            None if self.is_collection && self.clients.is_empty() => "no client has asked for it yet".into(),
            None if self.is_collection => format!("fetched by {}", count(self.clients.len(), "client")),
            None if self.lag == 0 => "up to date".into(),
            None => format!("{} behind", count(self.lag, "change")),
        }
    }

    pub(super) fn problems(&self, name: &str, now: Time) -> Vec<Problem> {
        let target = &self.target;
        let mut problems = Vec::from_iter(self.delivery_problem(now));
        if let Some(hold) = &self.stored_hold {
            let mut problem = Problem::held(hold, target);
            if problem.kind == ProblemKind::Held {
                let kept =
                    if self.is_list { "the list stays as it was" } else { "the sink keeps its old filter" };
                let end = if hold.reason.ends_with_time() { "undo the edit" } else { "remove the cause" };
                problem = problem.meanwhile(&format!("{kept}, until you approve or {end}"));
                problem.ends.take_if(|_| self.is_list && self.pause.is_some());
            }
            problems.push(problem);
        }
        let silent = Vec::from_iter(self.clients.iter().filter(|client| client.state == State::Silent));
        if let Some(last) = silent.iter().map(|client| client.fetch.last).max() {
            let names = Vec::from_iter(silent.iter().map(|client| client.fetch.client.as_str())).join(", ");
            let text = format!("{names} stopped fetching it {}", relative_time(Some(last), now));
            let problem = Problem::new(ProblemKind::MissedFetches, text)
                .meanwhile("a client keeps what it last fetched");
            problems.push(problem.action(format!(
                "check the client and the way to it, or forget it with `iocsync approve {target}`"
            )));
        }
        if self.refused > 0 {
            let refused = count(self.refused, "refused event");
            let problem = Problem::new(ProblemKind::RefusedEvents, format!("{refused} set aside"))
                .meanwhile("the other events are delivered")
                .action(format!("see `iocsync replay {name} --refused --list`"));
            problems.push(problem);
        }
        if let Some(cut) = self.list.as_ref().map(|list| list.counts.regions_cut).filter(|cut| *cut > 0) {
            let problem = Problem::new(
                ProblemKind::NotInForce,
                format!("it has no room for {} of its countries and networks", count(cut, "range")),
            );
            problems.push(
                problem
                    .meanwhile("it has its indicators and the widest ranges")
                    .action("choose fewer, or raise `max_entries`"),
            );
        }
        problems
    }

    fn delivery_problem(&self, now: Time) -> Option<Problem> {
        const EVENTS_WAIT: &str = "its events wait in the journal, and none is lost";
        const OLD_LIST_STAYS: &str = "the device keeps the last list that it was given";
        if let Some(error) = &self.status.error {
            let (meanwhile, action) = if self.firewall.is_some() {
                ("the firewall may not have the list", "check that iocsync may run `nft`; it keeps trying")
            } else if self.is_list {
                (OLD_LIST_STAYS, "check the list's path and its commands; iocsync keeps trying")
            } else if self.status.denied {
                (EVENTS_WAIT, "correct the sink's credentials")
            } else {
                (EVENTS_WAIT, "check the receiver with `iocsync check --online`; iocsync keeps trying")
            };
            let problem = Problem::new(ProblemKind::Failing, error).since(self.status.failing_since);
            return Some(problem.meanwhile(meanwhile).action(action));
        }
        const RUN: &str = "start the daemon, or run `iocsync once`";
        if let Some(Suspension { since, until, by }) = &self.suspension {
            let who = by.user.as_ref().map(|user| format!(" by {user}")).unwrap_or_default();
            let end = until.to_rfc3339_seconds();
            let problem = if now < *until {
                Problem::new(ProblemKind::Suspended, format!("suspended{who} until {end}"))
                    .action(format!("wait, or end it with `iocsync resume {}`", self.target))
            } else {
                Problem::new(
                    ProblemKind::Suspended,
                    format!("its suspension ended at {end}, and it has not been put back"),
                )
                .action(RUN)
            };
            return Some(problem.since(*since).meanwhile("it blocks nothing"));
        }
        let (state, what) = (self.evidence.state(now), &self.evidence.what);
        // A list that is held for another install's sake has that install's file.
        let is_shared =
            self.stored_hold.as_ref().is_some_and(|hold| matches!(hold.reason, Suspicion::SharedPath { .. }));
        if state == State::NotInForce && !is_shared {
            let problem =
                Problem::new(ProblemKind::NotInForce, what).meanwhile("what it lists may not be blocked");
            return Some(problem.action(format!("{RUN}; a running daemon puts it back within seconds")));
        }
        if self.pause.is_some() || self.stored_hold.as_ref().and_then(Hold::old_name).is_some() {
            return None;
        }
        if state == State::Behind {
            let meanwhile = if self.is_list { OLD_LIST_STAYS } else { EVENTS_WAIT };
            return Some(Problem::new(ProblemKind::Waiting, what).meanwhile(meanwhile).action(RUN));
        }
        if state == State::Stale {
            let problem = Problem::new(ProblemKind::Stale, what).since(self.lag_since);
            return Some(problem.meanwhile(EVENTS_WAIT).action("is the daemon or its timer running?"));
        }
        if !self.is_waiting || self.hold.is_some() {
            return None;
        }
        let problem = if let Some(first) = self.waiting_for_protection.first() {
            let sources = self.waiting_for_protection.join(", ");
            Problem::new(
                ProblemKind::Waiting,
                format!("not published yet, since it waits for the protection of {sources}"),
            )
            .action(format!("get that source to sync, or publish without it with `iocsync approve {first}`"))
        } else if self.waiting_for.is_empty() {
            Problem::new(ProblemKind::Waiting, "not published yet")
                .action("run `iocsync once`; a new store that has nothing for a list leaves its old file until you delete that")
        } else {
            let sources = self.waiting_for.join(", ");
            Problem::new(
                ProblemKind::Waiting,
                format!("not published yet, since it waits for a first sync of {sources}"),
            )
            .action("get that source to sync, or take it out of the config")
        };
        Some(problem.meanwhile("any older file stays in force"))
    }

    pub fn notes(&self, now: Time) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(repair) =
            self.status.repair.as_ref().filter(|repair| now.since(repair.time) < REPAIR_SHOWN_FOR)
        {
            let when = relative_time(Some(repair.time), now);
            notes.push(format!("iocsync put the list back in force {when}, because {}", repair.cause));
        }
        if let Some(PacketTotals { inbound, outbound }) = self.packets {
            let verb = if self.firewall.as_ref().is_some_and(Firewall::only_counts) {
                "blocks nothing, and has counted"
            } else {
                "has blocked"
            };
            notes.push(format!("the firewall {verb} {inbound} inbound and {outbound} outbound packets"));
        }
        notes.extend(
            self.missing_interfaces
                .iter()
                .map(|name| format!("`interfaces` names {name}, which this machine does not have now")),
        );
        for ClientHealth { fetch, .. } in &self.clients {
            notes.extend(fetch.remark.iter().map(|remark| format!("{} {remark}", fetch.client)));
        }
        notes
    }
}
