//! What `allow` and `block` share: looking at the lists' files for the result, and describing how long it lasts.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use crate::config::Config;
use crate::inspect::{Question, search_list};
use crate::model::{Observable, Period, Time, format_duration};
use crate::policy::enforced::Search;
use crate::store::Store;

/// Returns a text such as ` for 24h`, or nothing.
pub fn for_how_long(period: Option<Period>) -> String {
    period.map(|period| format!(" for {}", format_duration(period.0))).unwrap_or_default()
}

pub fn describe_scope(sink: Option<&str>) -> String {
    sink.map(|sink| format!(" in {sink}")).unwrap_or_default()
}

pub fn describe_until(until: Option<Time>) -> String {
    until.map_or("until removed".into(), |until| format!("until {}", until.to_rfc3339_seconds()))
}

/// `noun` is `allowance` or `block`.
pub fn describe_replaced(noun: &str, until: Option<Time>, reason: Option<&str>) -> String {
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    format!("This replaces its earlier {noun}, which was to last {}{reason}.", describe_until(until))
}

/// Searches the files of each list that can have the value, or anything in it or around it.
pub async fn search_lists(
    config: &Arc<Config>,
    store: &Store,
    value: &Observable,
) -> Result<BTreeMap<String, Result<Search>>> {
    let setup = config.setup();
    let question = Question::about(value.clone());
    let read = store.read(move |store| {
        let mut searches = BTreeMap::new();
        for (name, list) in setup.sinks.lists().filter(|(_, list)| !list.only_counts()) {
            if list.may_bear_on(&question.value, store.sink(name).control()?.basis.as_ref()) {
                searches.insert(
                    name.clone(),
                    search_list(list, &setup, store, std::slice::from_ref(&question))
                        .map(|mut all| all.remove(0)),
                );
            }
        }
        Ok(searches)
    });
    read.await
}
