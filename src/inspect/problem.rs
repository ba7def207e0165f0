//! A problem is something that needs the operator. It says how long it has lasted, what stays in force, and what to do.

use serde::{Deserialize, Serialize};

use crate::model::{Extra, Health, HealthState, Period, ProblemKind, Subject, Time};
use crate::policy::hold::{HeldChange, Hold};
use crate::sys::sha256;

const MIN_GROUP: usize = 3;
const MAX_NAMES_SHOWN: usize = 5;

/// The `[health]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct HealthSettings {
    /// The sinks that take `health` events get a heartbeat this often, so that their silence can raise an alert.
    #[cfg_attr(test, schemars(extend("x-default" = "off")))]
    pub heartbeat: Option<Period>,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Problem {
    pub kind: ProblemKind,
    /// What has the problem, such as `source drop`. Some problems are the whole install's.
    pub subject: Option<Subject>,
    pub text: String,
    /// When it began, by this machine's clock. That is not known until the daemon or `once` has seen it.
    pub since: Option<Time>,
    /// What stays in force while the problem lasts.
    pub meanwhile: String,
    pub action: String,
    /// When time will confirm a held change, if it can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ends: Option<Time>,
    /// Some held changes of each kind and type.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sample: Vec<HeldChange>,
    #[serde(skip)]
    pub hold: Option<Hold>,
    /// The problems that this one stands for, because they have one cause.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Problem>,
}

/// A hold, as the status of a source or a sink shows it.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct HoldSummary {
    pub since: Time,
    pub removals: u64,
    pub additions: u64,
    pub regrades: u64,
    pub summary: String,
    pub reason: String,
    /// Whether only `approve`, or the end of the cause, ends the hold.
    pub needs_approval: bool,
}

impl HoldSummary {
    /// A suspected rename holds no change.
    pub(super) fn of(hold: Option<&Hold>) -> Option<Self> {
        let Hold { since, proposal, reason, .. } = hold.filter(|hold| hold.old_name().is_none())?;
        Some(Self {
            since: *since,
            removals: proposal.removals,
            additions: proposal.additions,
            regrades: proposal.regrades,
            summary: proposal.to_string(),
            reason: reason.to_string(),
            needs_approval: !reason.ends_with_time(),
        })
    }
}

impl Problem {
    /// `place` names the file and the line.
    pub(super) fn undecodable(place: &str) -> Self {
        Self::new(ProblemKind::Undecodable, format!("{place}: a byte cannot be decoded"))
            .meanwhile("such rows are left out, and the others work")
            .action("set `encoding` to the file's own, such as \"windows-1252\"")
    }

    pub fn new(kind: ProblemKind, text: impl Into<String>) -> Self {
        Self {
            kind,
            subject: None,
            text: text.into(),
            since: None,
            meanwhile: String::new(),
            action: String::new(),
            ends: None,
            sample: Vec::new(),
            hold: None,
            parts: Vec::new(),
        }
    }

    pub(super) fn since(self, since: impl Into<Option<Time>>) -> Self {
        Self { since: since.into(), ..self }
    }

    pub(super) fn meanwhile(self, meanwhile: &str) -> Self {
        Self { meanwhile: meanwhile.into(), ..self }
    }

    pub(super) fn action(self, action: impl Into<String>) -> Self {
        Self { action: action.into(), ..self }
    }

    /// `target` is how `approve` names the subject.
    pub(super) fn held(hold: &Hold, target: &str) -> Self {
        let problem = match hold.old_name() {
        Some(old_name) => Self::new(ProblemKind::Renamed, hold.reason.to_string()).action(format!(
            "add `renamed_from = \"{old_name}\"` to keep the state, or run `iocsync approve {target}` to start afresh"
        )).meanwhile("it waits, and nothing that it gave is changed"),
        None => Self::new(ProblemKind::Held, format!("held, because {}", hold.reason))
            .action(format!("review with `iocsync approve {target} --dry-run`")),
    };
        let (since, ends, sample) = (Some(hold.since), hold.ends, hold.proposal.sample.clone());
        Self { subject: Some(hold.subject.clone()), since, ends, sample, hold: Some(hold.clone()), ..problem }
    }

    /// Whether `approve` ends the problem.
    pub fn is_approvable(&self) -> bool {
        use ProblemKind::{Frozen, Gap, Held, MissedFetches, Renamed, UnfinishedBackfill};
        matches!(self.kind, Held | Renamed | Gap | Frozen | UnfinishedBackfill | MissedFetches)
    }

    /// Says whether and when a hold ends without the operator.
    pub fn describe_end(&self) -> Option<String> {
        let hold = self.hold.as_ref()?;
        if hold.approved {
            return Some("It is approved, and ends when its source or sink next runs.".into());
        }
        let Some(ends) = self.ends.map(Time::to_rfc3339_seconds) else {
            let end = if hold.reason.ends_with_time() {
                "Time can end it, once its source or sink runs again."
            } else {
                "Time alone will not end it."
            };
            return Some(end.into());
        };
        Some(match (hold.old_name(), hold.is_poll()) {
            (Some(_), _) => format!("It starts afresh by itself at {ends}."),
            (None, true) => format!(
                "It is applied by itself in the first poll after {ends}, once three polls have shown it."
            ),
            (None, false) => format!("It is applied by itself at {ends}."),
        })
    }

    /// Makes one problem of those of several sources that have one cause, such as an outage of the network.
    pub(super) fn group(problems: Vec<Self>) -> Vec<Self> {
        use ProblemKind::{Expired, Expiring, Failing, Stale, Waiting};
        let mut groups: Vec<Vec<Self>> = Vec::new();
        for problem in problems {
            let may_share = matches!(problem.kind, Failing | Expiring | Expired | Stale | Waiting);
            let is_of_source = |problem: &Self| matches!(problem.subject, Some(Subject::Source(_)));
            let shares = |group: &&mut Vec<Self>| {
                is_of_source(&group[0])
                    && (group[0].kind, group[0].cause()) == (problem.kind, problem.cause())
            };
            match groups.iter_mut().find(shares).filter(|_| may_share && is_of_source(&problem)) {
                Some(group) => group.push(problem),
                None => groups.push(vec![problem]),
            }
        }
        let merge =
            |group: Vec<Self>| if group.len() < MIN_GROUP { group } else { vec![Self::of_group(group)] };
        groups.into_iter().flat_map(merge).collect()
    }

    fn of_group(parts: Vec<Self>) -> Self {
        let first = parts[0].clone();
        let names = Vec::from_iter(parts.iter().filter_map(|part| Some(part.subject.as_ref()?.target())));
        let more = if names.len() > MAX_NAMES_SHOWN { " and more" } else { "" };
        let shown = names[..names.len().min(MAX_NAMES_SHOWN)].join(", ");
        let text =
            format!("{} sources ({shown}{more}) have one problem, such as {}", parts.len(), first.title());
        let since = parts.iter().filter_map(|part| part.since).min();
        Self { subject: None, text, since, parts, ..first }
    }

    /// An error ends in its cause, after the name of the server. The other problems have one cause for each kind.
    fn cause(&self) -> &str {
        if self.shows_action() { "" } else { self.text.rsplit(": ").next().unwrap_or_default() }
    }

    /// Returns the problems that this one stands for, or else itself.
    pub fn each_part(&self) -> impl Iterator<Item = &Self> {
        self.parts.iter().chain(self.parts.is_empty().then_some(self))
    }

    /// Returns the key of the problem's events.
    pub fn key(&self) -> String {
        let subject = match (&self.subject, self.parts.first()) {
            (Some(subject), _) => subject.to_string(),
            (None, Some(part)) => format!("sources:{:.8}", sha256(part.cause().as_bytes())),
            (None, None) => "iocsync".into(),
        };
        format!("health:{}:{}", self.kind, subject.replace(' ', ":"))
    }

    /// Whether the problem makes `once` fail. The others are no fault of the run.
    pub fn fails_a_run(&self) -> bool {
        use ProblemKind::{
            CreditsUsedUp, Frozen, MissedFetches, OwnAddressListed, Silent, StoreReverted,
            UnfinishedBackfill, Unused, Waiting,
        };
        !matches!(
            self.kind,
            Waiting
                | UnfinishedBackfill
                | CreditsUsedUp
                | Frozen
                | OwnAddressListed
                | MissedFetches
                | Silent
                | Unused
                | StoreReverted
        )
    }

    /// Whether the problem usually ends by itself within minutes.
    pub fn is_usually_brief(&self) -> bool {
        matches!(self.kind, ProblemKind::Waiting | ProblemKind::UnfinishedBackfill)
    }

    /// Whether the problem's line ends in its action. An error's line ends in the error.
    pub fn shows_action(&self) -> bool {
        use ProblemKind::{Expired, Expiring, Failing, InvalidConfig, NoStore, StoreDamaged};
        !matches!(self.kind, Failing | Expiring | Expired | InvalidConfig | NoStore | StoreDamaged)
    }

    /// Returns the sentences that follow the problem's line.
    pub fn advice(&self, now: Time) -> String {
        let mut advice = match self.since {
            Some(_) => format!("It began {}. ", super::relative_time(self.since, now)),
            None => String::new(),
        };
        advice += &format!("Meanwhile, {}.", self.meanwhile);
        if let Some(end) = self.describe_end() {
            advice += &format!(" {end}");
        }
        if !self.shows_action() {
            advice += &format!(" To do: {}.", self.action);
        }
        advice
    }

    pub fn to_health(&self, since: Time) -> Health {
        Health {
            state: HealthState::Began,
            problem: Some(self.kind),
            subject: self.subject.as_ref().map(ToString::to_string),
            title: self.title(),
            description: Some(format!("Meanwhile, {}. To do: {}.", self.meanwhile, self.action)),
            since,
            extra: Extra::new(),
        }
    }

    pub fn title(&self) -> String {
        match &self.subject {
            Some(subject) => format!("{subject}: {}", self.text),
            None => self.text.clone(),
        }
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.title())?;
        if self.shows_action() {
            write!(f, "; {}", self.action)?;
        }
        Ok(())
    }
}
