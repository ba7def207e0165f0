//! Finds the evidence that a sink's destination has what iocsync gave it. Everything here blocks.

use anyhow::Result;

use super::{Evidence, Setup, State};
use crate::model::{DAY, Time};
use crate::sink::Plugin;
use crate::sink::blocklist::nftables::Reading;
use crate::sink::blocklist::{Blocklist, Enforcement, Published};
use crate::store::{Reader, SinkStatus, lock};
use crate::sys::text::count;

/// A list's files follow its checkpoint within this many seconds.
const PUBLISHING_SECONDS: u64 = 10;

/// Whether a daemon or a command is at work on the outputs.
pub fn is_running(setup: &Setup) -> bool {
    lock::holder(&setup.state_dir).is_some()
}

/// Returns the evidence for doubting that a list is in force, if there is any.
pub fn against_enforcement(
    name: &str,
    list: &Blocklist,
    published: Option<&Published>,
    has_error: bool,
    setup: &Setup,
    now: Time,
) -> Option<Evidence> {
    of_enforcement(name, list, published?, has_error, setup)
        .filter(|evidence| evidence.state(now) != State::Ok)
}

/// Returns the evidence that a list is in force, if it is iocsync that puts it in force.
pub fn of_enforcement(
    name: &str,
    list: &Blocklist,
    published: &Published,
    has_error: bool,
    setup: &Setup,
) -> Option<Evidence> {
    if !list.is_checked_by_iocsync() {
        return None;
    }
    let not_in_force = |what| Evidence::bad(State::NotInForce, what);
    let is_table = matches!(list.enforcement, Enforcement::Table(_));
    Some(match setup.tables.get(name) {
        Some(Reading::AsPublished) => Evidence::good("read back from the kernel", None),
        Some(Reading::Suspended) => not_in_force("its table lets every packet pass"),
        Some(Reading::Absent) => not_in_force("its table is not in the kernel"),
        Some(Reading::OtherRules) => not_in_force("the rules of its table have been changed"),
        Some(Reading::OtherSettings) => not_in_force("its table still has the rules of an earlier config"),
        Some(Reading::OtherElements(_)) => not_in_force("its table differs from the list"),
        Some(Reading::FailsVerify) => not_in_force("its `verify` fails"),
        Some(Reading::Forbidden) => Evidence::unseen("this user cannot read the firewall"),
        None if published.is_applied_in_this_boot() && is_table => {
            Evidence::good("read back from the kernel in this boot", None)
        }
        None if published.is_applied_in_this_boot() => {
            Evidence::good("applied or verified in this boot", None)
        }
        None if has_error => not_in_force("it could not be applied"),
        None if is_running(setup) => Evidence::unseen("it is being applied"),
        None if published.was_applied() => not_in_force("it has not been applied since the machine started"),
        None => not_in_force("it has not been applied"),
    })
}

pub fn of_list(
    name: &str,
    list: &Blocklist,
    published: &Published,
    store: &Reader<'_>,
    setup: &Setup,
    now: Time,
) -> Result<Evidence> {
    let enforcement = of_enforcement(name, list, published, false, setup);
    if let Some(evidence) = enforcement.clone().filter(|evidence| evidence.state(now).is_down()) {
        return Ok(evidence);
    }
    let is_running = is_running(setup);
    Ok(match list.has_published_files(&setup.state_dir, published, store) {
        Err(_) => Evidence::unseen("this user cannot read its file"),
        Ok(false) if is_running && now.since(published.time).as_secs() < PUBLISHING_SECONDS => {
            Evidence::unseen("it is being written")
        }
        Ok(false) => Evidence::bad(State::NotInForce, "its file has been deleted or changed"),
        Ok(true) if !is_running && list.is_behind_store(published, store)? => {
            Evidence::bad(State::Behind, "it lacks the store's last changes, and nothing is running")
        }
        Ok(true) => enforcement.unwrap_or_else(|| Evidence::good("its file is in place", None)),
    })
}

/// `lag` is how many changes the sink has yet to look at.
pub fn of_stream(
    name: &str,
    plugin: &dyn Plugin,
    status: &SinkStatus,
    lag: u64,
    store: &Reader<'_>,
    setup: &Setup,
) -> Result<Evidence> {
    if lag > 0
        && !is_running(setup)
        && store.sink(name).next_batch(1)?.is_some_and(|batch| !batch.events.is_empty())
    {
        return Ok(Evidence::bad(
            State::Behind,
            format!("{} behind, and nothing is running", count(lag, "change")),
        ));
    }
    let evidence = match (plugin.why_unconfirmed(), status.last_success.max(status.last_probe)) {
        (Some(why), _) => Evidence::unseen(why),
        (None, None) => Evidence::unseen("it has not been tried yet"),
        (None, last) if last == status.last_success => Evidence::good("took events", last),
        (None, last) => Evidence::good("answered a probe", last),
    };
    // A daemon probes every few minutes, and a timer at least daily.
    Ok(evidence.lasting(DAY, State::Unconfirmed))
}
