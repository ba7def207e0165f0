//! A TAXII collection. It has the same objects as a `stix` sink, and the server reads it from the store.
//!
//! Indicators are read from the journal when a client asks. The collection is also a stream sink, which stores the few
//! objects that the journal cannot give; `store/collections.rs` says which.

mod branch;
mod query;
mod versions;

use anyhow::Result;
pub use branch::BranchView;
pub use query::{IdIndex, ObjectQuery, Versions, find_objects, has_object};
use serde::Deserialize;

use self::versions::{Marking, Markings};
use super::{Context, Failure, Receipt, Sink, Stream, Transport};
use crate::format::event::json;
use crate::format::stix::{Object, StixTlp};
use crate::model::{Cause, Event};
use crate::settings::{Check, InvalidKey, require};
use crate::store::{NewObject, SinkWriter};

/// No name in `[sinks]` can hold a colon, so a collection's sink cannot clash with one.
pub const PREFIX: &str = "taxii:";

pub fn sink_name(collection: &str) -> String {
    format!("{PREFIX}{collection}")
}

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Collection {
    /// The objects' TLP marking, unless a record's is stricter. If you set it above `clear`, clients need a credential.
    #[cfg_attr(test, schemars(extend("default" = "amber")))]
    tlp: Option<StixTlp>,
    /// The name of the publishing identity.
    #[cfg_attr(test, schemars(extend("default" = "iocsync")))]
    producer: Option<String>,
    /// This key does nothing. It is known so that `false` gets an error that says what to do.
    #[cfg_attr(test, schemars(skip))]
    valid_until: Option<bool>,
}

impl Collection {
    fn marking(&self) -> Marking {
        Marking { tlp: self.tlp.unwrap_or_default(), producer: self.producer.clone(), has_valid_until: true }
    }

    /// Whether the operator has restricted the whole collection. The default marking only asks clients not to share it.
    pub fn is_restricted(&self) -> bool {
        self.tlp > Some(StixTlp::White)
    }
}

impl Check for Collection {
    fn check(&self) -> Result<(), InvalidKey> {
        require(self.valid_until != Some(false), "valid_until", super::stix::VALID_UNTIL_IS_GONE)
    }
}

impl Collection {
    pub(super) fn open(&self, context: Context) -> Box<dyn Sink> {
        Stream::open(ObjectWriter { marking: self.marking(), context: context.clone() }, context)
    }

    /// Clients see a change before this sink has run, so an edited marking must be stored before the next poll.
    pub fn store_settings(&self, sink: &SinkWriter<'_>, after_seq: u64) -> Result<()> {
        store_marking(sink, self.marking(), after_seq)
    }
}

struct ObjectWriter {
    marking: Marking,
    context: Context,
}

#[async_trait::async_trait]
impl Transport for ObjectWriter {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let is_in_journal = |event: &&Event| event.record().indicator().is_some() && !event.addressed;
        let events: Vec<Event> = events.iter().filter(|event| !is_in_journal(event)).cloned().collect();
        if !events.is_empty() {
            let marking = self.marking.clone();
            self.context.write(move |sink| store_objects(sink, &marking, events)).await?;
        }
        Ok(Receipt::default())
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

/// Notes the marking that later changes get, and stores the producer's identity and the marking's own object.
fn store_marking(sink: &SinkWriter<'_>, marking: Marking, after_seq: u64) -> Result<()> {
    let stored: Option<Markings> = sink.reader().checkpoint()?;
    if stored.as_ref().is_some_and(|stored| stored.current == marking) {
        return Ok(());
    }
    let collection = sink.collection()?;
    let mut missing = Vec::new();
    for object in marking.publisher().preamble() {
        if collection.stored_versions(&object.id)?.is_empty() {
            missing.push(object);
        }
    }
    if stored.is_none() && missing.len() == marking.publisher().preamble().len() {
        // Every other object refers to these, so a new collection begins with them.
        for object in missing.iter().rev() {
            sink.prepend_object(&new_object(object, &json(object)))?;
        }
    } else {
        for object in &missing {
            sink.add_object(&new_object(object, &json(object)))?;
        }
    }
    sink.set_checkpoint(&Markings::after(stored, marking, after_seq))
}

fn store_objects(sink: &SinkWriter<'_>, marking: &Marking, events: Vec<Event>) -> Result<()> {
    let collection = sink.collection()?;
    let markings: Markings = sink.reader().checkpoint()?.unwrap_or_default();
    let (of_indicators, of_reports): (Vec<_>, Vec<_>) =
        events.into_iter().partition(|event| event.record().indicator().is_some());

    for event in of_indicators {
        let Some(value) = event.record().indicator().map(|indicator| indicator.observable()) else {
            continue;
        };
        // Clients can already see any later change, and this event must not come after it.
        if collection.events_of(&value)?.iter().any(|later| later.event.seq > event.seq) {
            continue;
        }
        // Clients may have a version from the store that a restore has replaced.
        let is_restored = event.cause == Some(Cause::Restored);
        let latest =
            versions::of_indicator(&collection, &markings, &value, true)?.pop().filter(|_| !is_restored);
        if let Some(object) = marking.indicator_object(event) {
            store_if_changed(sink, object, latest.as_ref().map(|latest| &latest.object))?;
        }
    }
    for object in marking.publisher().objects(&of_reports) {
        let latest = versions::stored(&collection, &object.id)?.pop();
        store_if_changed(sink, object, latest.as_ref().map(|latest| &latest.object))?;
    }
    Ok(())
}

fn store_if_changed(sink: &SinkWriter<'_>, object: Object, latest: Option<&Object>) -> Result<()> {
    match object.into_next_version(latest) {
        Some(object) => sink.add_object(&new_object(&object, &json(&object))),
        None => Ok(()),
    }
}

fn new_object<'a>(object: &'a Object, json: &'a str) -> NewObject<'a> {
    NewObject {
        kind: &object.kind,
        id: &object.id,
        version: versions::version_of(object),
        // If an indicator's stored version were pruned, an older one in the journal would become its latest again.
        // So it is deleted only together with the indicator.
        is_exempt_from_pruning: object.is_exempt_from_pruning() || object.kind == versions::INDICATOR,
        json,
    }
}
