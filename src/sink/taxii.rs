//! A TAXII collection is a stream sink that writes the `stix` sink's objects into the store, for the server to read.

use std::sync::Arc;

use serde::Deserialize;

use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport};
use crate::format::event::json;
use crate::format::stix::{Publisher, Tlp};
use crate::model::Event;
use crate::settings::Check;

/// No name in `[sinks]` can hold a colon.
pub const PREFIX: &str = "taxii:";

pub fn sink_name(collection: &str) -> String {
    format!("{PREFIX}{collection}")
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Collection {
    #[serde(default)]
    tlp: Tlp,
    producer: Option<String>,
}

impl Check for Collection {}

impl Plugin for Collection {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        Stream::open(
            Filler {
                publisher: Publisher::new(self.producer.as_deref(), self.tlp),
                context: context.clone(),
            },
            context,
        )
    }
}

struct Filler {
    publisher: Publisher,
    context: Context,
}

#[async_trait::async_trait]
impl Transport for Filler {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let (sink, objects) = (
            self.context.name.clone(),
            [self.publisher.preamble().into(), self.publisher.objects(events)].concat(),
        );
        let stored = self.context.store.write(move |tx| {
            for object in objects {
                let earlier = tx
                    .latest_object(&sink, &object.id)?
                    .map(|json| serde_json::from_str(&json))
                    .transpose()?;
                let Some(object) = object.succeeding(earlier.as_ref()) else { continue };
                let version = object.modified.unwrap_or(object.created).0;
                tx.add_object(
                    &sink,
                    (&object.kind, &object.id),
                    version,
                    object.is_lasting(),
                    &json(&object),
                )?;
            }
            Ok(Receipt::default())
        });
        Ok(stored.await?)
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}
