//! Finds the outputs whose marked indicators the server withholds, because it asks for no credential.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::model::Filter;
use crate::sink::{self, Output};
use crate::store::Reader;
use crate::sys::text::count;

/// Returns a warning for each list or collection that has such indicators. The caller knows that the server asks for no
/// credential. This blocks.
pub fn restricted_outputs(
    sinks: &BTreeMap<String, sink::Settings>,
    store: &Reader<'_>,
) -> Result<Vec<String>> {
    let served_filter = |sink: &sink::Settings| match &sink.output {
        Output::List(list) => Some(sink.filter.for_list().with_default_types(&list.selection.types)),
        Output::Collection(_) => Some(sink.filter.clone()),
        Output::Stream(_) => None,
    };
    let served: Vec<(&String, Filter)> =
        sinks.iter().filter_map(|(name, sink)| Some((name, served_filter(sink)?))).collect();
    let mut found = BTreeMap::new();
    store.indicators().each_marked(&mut |entry| {
        let Some(tlp) = entry.record.tlp().filter(|tlp| tlp.is_restricted()) else { return };
        for (name, _) in served.iter().filter(|(_, filter)| filter.admits(entry)) {
            let (number, strictest) = found.entry(name).or_insert((0u64, tlp));
            (*number, *strictest) = (*number + 1, tlp.max(*strictest));
        }
    })?;
    let describe = |(name, (number, strictest))| {
        format!(
            "sink {name} has {} marked up to {}, which an HTTP client without a credential is not served; add a client under `[server.clients]`",
            count(number, "indicator"),
            format!("TLP:{strictest}").to_uppercase()
        )
    };
    Ok(found.into_iter().map(describe).collect())
}
