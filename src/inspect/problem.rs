//! A problem is something that needs the operator. It says how long it has lasted, what stays in force, and what to do.

use serde::{Deserialize, Serialize};

use crate::model::{Extra, Health, HealthState, Period, ProblemKind, Time};
use crate::store::SuspectedRename;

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
pub struct Problem {
    pub kind: ProblemKind,
    /// What has the problem, such as `source drop`. Some problems are the whole install's.
    pub subject: Option<String>,
    pub text: String,
    /// When it began, by this machine's clock. That is not known until the daemon or `once` has seen it.
    pub since: Option<Time>,
    /// What stays in force while the problem lasts.
    pub meanwhile: String,
    pub action: String,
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

    /// `target` is how `approve` names the source or sink.
    pub(super) fn renamed(rename: &SuspectedRename, target: &str) -> Self {
        let old_name = &rename.old_name;
        Self::new(ProblemKind::Renamed, format!("it has the settings that `{old_name}` had, so it seems to be renamed"))
            .meanwhile("it waits, and its outputs stay as they are; after `guard.hold` it starts afresh")
            .action(format!(
                "add `renamed_from = \"{old_name}\"` to keep the state, or run `iocsync approve {target}` to start afresh"
            ))
    }

    /// Returns those of the problems that `subject` has.
    pub fn about(problems: &[Self], subject: &str) -> Vec<Self> {
        problems.iter().filter(|problem| problem.subject.as_deref() == Some(subject)).cloned().collect()
    }

    /// Returns a digest of those problems that `approve` ends, if there are any. It changes when a hold grows.
    pub fn review_token(problems: &[Self]) -> Option<String> {
        use ProblemKind::{Frozen, Gap, Held, Renamed, UnfinishedBackfill};
        let approvable = problems
            .iter()
            .filter(|problem| matches!(problem.kind, Held | Renamed | Gap | Frozen | UnfinishedBackfill));
        let titles: String = approvable.map(Self::title).collect();
        (!titles.is_empty()).then(|| format!("{:.16}", crate::sys::sha256(titles.as_bytes())))
    }

    /// Returns the key of the problem's events.
    pub fn key(&self) -> String {
        format!("health:{}:{}", self.kind, self.subject.as_deref().unwrap_or("iocsync").replace(' ', ":"))
    }

    /// Whether the problem makes `once` fail. The others are no fault of the run.
    pub fn fails_a_run(&self) -> bool {
        use ProblemKind::{CreditsUsedUp, Frozen, UnfinishedBackfill, Waiting};
        !matches!(self.kind, Waiting | UnfinishedBackfill | CreditsUsedUp | Frozen)
    }

    /// Whether the problem usually ends by itself within minutes.
    pub fn is_usually_brief(&self) -> bool {
        matches!(self.kind, ProblemKind::Waiting | ProblemKind::UnfinishedBackfill)
    }

    /// Whether the problem's line ends in its action. An error's line ends in the error.
    pub fn shows_action(&self) -> bool {
        !matches!(self.kind, ProblemKind::Failing | ProblemKind::InvalidConfig | ProblemKind::NoStore)
    }

    /// Returns the sentences that follow the problem's line.
    pub fn advice(&self, now: Time) -> String {
        let mut advice = match self.since {
            Some(_) => format!("It began {}. ", super::relative_time(self.since, now)),
            None => String::new(),
        };
        advice += &format!("Meanwhile, {}.", self.meanwhile);
        if !self.shows_action() {
            advice += &format!(" To do: {}.", self.action);
        }
        advice
    }

    pub fn to_health(&self, since: Time) -> Health {
        Health {
            state: HealthState::Began,
            problem: Some(self.kind),
            subject: self.subject.clone(),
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
