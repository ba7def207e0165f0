//! Nothing is well because no fault is known. Each source, sink, client and log has evidence, and its state follows
//! from that evidence and its age. The verdict, `explain`, the console, the metrics and health events all read it.

use std::time::Duration;

use serde::Serialize;

use super::relative_time;
use crate::model::Time;

/// What was last seen of something, and when.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Evidence {
    pub what: String,
    pub time: Option<Time>,
    #[serde(skip)]
    sign: Sign,
}

#[derive(Clone, Copy, Debug)]
enum Sign {
    /// It worked. If that is not seen again within `lasts`, the state becomes `then`.
    Good {
        lasts: Duration,
        then: State,
    },
    Bad(State),
    Unseen,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, serde_with::SerializeDisplay)]
#[cfg_attr(test, derive(strum::VariantArray))]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Ok,
    /// It cannot be seen whether it works. That is no problem.
    Unconfirmed,
    Failing,
    Stale,
    Silent,
    Behind,
    #[strum(to_string = "not in force")]
    NotInForce,
    #[strum(to_string = "not understood")]
    NotUnderstood,
    /// No output takes any of a source's entries.
    Unused,
    Frozen,
    Parked,
    Suspended,
    Paused,
    Holding,
    Waiting,
    #[strum(to_string = "waiting for credits")]
    WaitingForCredits,
    #[strum(to_string = "not polled yet")]
    NotPolledYet,
    #[strum(to_string = "no line yet")]
    NoLineYet,
    #[strum(to_string = "on trial")]
    OnTrial,
    Unconfigured,
}

#[cfg(test)]
crate::settings::schema::value_schema!(
    State,
    crate::settings::schema::choices(<State as strum::VariantArray>::VARIANTS)
);

impl State {
    /// Whether it has been seen not to work, or has not been seen to work for too long.
    pub fn is_down(self) -> bool {
        use State::{Failing, NotInForce, NotUnderstood, Parked, Silent, Stale};
        matches!(self, Failing | Stale | Silent | NotInForce | NotUnderstood | Parked)
    }
}

impl Evidence {
    pub(super) fn good(what: &str, time: impl Into<Option<Time>>) -> Self {
        Self {
            what: what.into(),
            time: time.into(),
            sign: Sign::Good { lasts: Duration::MAX, then: State::Ok },
        }
    }

    pub(super) fn bad(state: State, what: impl Into<String>) -> Self {
        Self { what: what.into(), time: None, sign: Sign::Bad(state) }
    }

    pub(super) fn unseen(why: &str) -> Self {
        Self { what: why.into(), time: None, sign: Sign::Unseen }
    }

    /// Has good evidence give way to the state `then`, once it is older than `lasts`.
    pub(super) fn lasting(self, lasts: Duration, then: State) -> Self {
        match self.sign {
            Sign::Good { .. } => Self { sign: Sign::Good { lasts, then }, ..self },
            Sign::Bad(_) | Sign::Unseen => self,
        }
    }

    /// Only this function says [`State::Ok`].
    pub fn state(&self, now: Time) -> State {
        match self.sign {
            Sign::Good { lasts, then } if self.time.is_some_and(|time| now.since(time) > lasts) => then,
            Sign::Good { .. } => State::Ok,
            Sign::Bad(state) => state,
            Sign::Unseen => State::Unconfirmed,
        }
    }

    pub fn describe(&self, now: Time) -> String {
        match self.time {
            Some(_) => format!("{} {}", self.what, relative_time(self.time, now)),
            None => self.what.clone(),
        }
    }
}

#[cfg(test)]
#[test]
fn only_good_evidence_that_is_fresh_is_ok() {
    use crate::model::HOUR;
    let then = Time::from_seconds(1_800_000_000);
    let states = |evidence: Evidence| {
        let evidence = evidence.lasting(HOUR, State::Stale);
        [evidence.state(then + HOUR), evidence.state(then + HOUR * 2)]
    };
    assert_eq!(states(Evidence::good("polled", then)), [State::Ok, State::Stale]);
    assert_eq!(states(Evidence::bad(State::Failing, "refused")), [State::Failing; 2]);
    assert_eq!(states(Evidence::unseen("UDP")), [State::Unconfirmed; 2]);
}
