//! Writes STIX 2.1 files: either a folder of objects that `stix2.FileSystemSource` reads, or a bundle for each batch.

mod folder;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::folder::Folder;
use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport, stream};
use crate::format::stix::{self, Bundle, Publisher, StixTlp};
use crate::model::{DAY, Event, Period, Standing, Time};
use crate::settings::{self, Check, FilePath, Group, InvalidKey, Mode, require};
use crate::sys::blocking;

const DEFAULT_KEEP_VERSIONS: usize = 3;
const DEFAULT_KEEP: Duration = DAY.saturating_mul(180);
/// Batches are smaller in the `objects` layout, because each object is a file that must be synced.
const OBJECTS_BATCH_EVENTS: usize = 1000;
const BUNDLES_BATCH_EVENTS: usize = 1000;
pub(super) const VALID_UNTIL_IS_GONE: &str = "can no longer be false; delete the key";

/// The settings of a `stix` sink.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Stix {
    /// The folder to write in.
    path: FilePath,
    /// A file for each object, or for each batch.
    #[serde(default)]
    layout: Layout,
    /// The objects' TLP marking, unless a record's is stricter.
    #[serde(default)]
    tlp: StixTlp,
    /// The name of the publishing identity.
    #[cfg_attr(test, schemars(extend("default" = "iocsync")))]
    producer: Option<String>,
    /// This key does nothing. It is known so that `false` gets an error that says what to do.
    #[cfg_attr(test, schemars(skip))]
    valid_until: Option<bool>,
    /// The versions to keep of each object.
    #[cfg_attr(test, schemars(extend("default" = DEFAULT_KEEP_VERSIONS)))]
    keep_versions: Option<NonZeroUsize>,
    /// How long unchanged bundles and objects stay, other than active indicators.
    #[cfg_attr(test, schemars(extend("default" = Period(DEFAULT_KEEP))))]
    keep: Option<Period>,
    /// New files' permissions, in octal. Private or marked data defaults to `0640`.
    mode: Option<Mode>,
    /// New files' group, by name or number.
    group: Option<Group>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(rename_all = "lowercase")]
enum Layout {
    #[default]
    Objects,
    Bundles,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Layout);

impl Check for Stix {
    fn check(&self) -> Result<(), InvalidKey> {
        require(self.valid_until != Some(false), "valid_until", VALID_UNTIL_IS_GONE)
    }
}

impl Plugin for Stix {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        let access = settings::access(self.mode, self.group, false);
        let folder = Folder {
            path: self.path.0.clone(),
            access,
            keep_versions: self.keep_versions.map_or(DEFAULT_KEEP_VERSIONS, NonZeroUsize::get),
        };
        let publisher = Publisher::new(self.producer.as_deref(), self.tlp);
        Stream::open(StixTransport { settings: self, folder, publisher, context: context.clone() }, context)
    }

    fn output(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Checkpoint {
    /// Whether the indicators that a lost database left active have been ended.
    #[serde(rename = "swept")]
    stale_indicators_ended: bool,
    /// The day on which old files were last removed.
    #[serde(rename = "pruned")]
    pruned_on: Time,
}

struct StixTransport {
    settings: Arc<Stix>,
    folder: Folder,
    publisher: Publisher,
    context: Context,
}

#[async_trait::async_trait]
impl Transport for StixTransport {
    /// Sets up a folder that lacks the producer's identity or the marking. That is so when the folder is new, has been
    /// emptied or moved, or when `tlp` or `producer` has changed.
    async fn prepare(&mut self) -> Result<(), Failure> {
        if !self.keeps_state() || self.folder_has_preamble().await {
            return Ok(());
        }
        self.with_folder(Folder::create).await?;
        let has_written_before = self.context.checkpoint::<Checkpoint>().await?.is_some();
        if has_written_before {
            stream::reload(&self.context, &format!("what was in {}", self.folder.path.display())).await?;
        }
        let preamble = self.publisher.preamble();
        self.with_folder(move |folder| folder.write_objects(preamble.into())).await?;
        Ok(self.context.set_checkpoint(Checkpoint::default()).await?)
    }

    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let is_private = events.iter().any(|event| event.entry.is_private());
        self.folder.access = settings::access(self.settings.mode, self.settings.group, is_private);
        let objects = self.publisher.objects(events);
        if self.settings.layout == Layout::Bundles
            && let Some(first) = events.first()
        {
            // The name depends only on the first event, so a batch that is sent again replaces its own file.
            let file = self.folder.path.join(format!("bundle-{:012}-{}.json", first.seq, first.id));
            let bundle = Bundle::new(first.id, [self.publisher.preamble().into(), objects].concat());
            self.with_folder(move |folder| folder.write_json(&file, &bundle)).await?;
        } else {
            self.with_folder(move |folder| folder.write_objects(objects)).await?;
        }
        Ok(Receipt::default())
    }

    async fn on_caught_up(&mut self) -> Result<(), Failure> {
        let now = self.context.clock.now();
        let mut checkpoint: Checkpoint = self.context.checkpoint().await?.unwrap_or_default();
        if self.keeps_state() && !checkpoint.stale_indicators_ended && self.context.may_sweep().await? {
            self.end_stale_indicators(now).await?;
            checkpoint.stale_indicators_ended = true;
            self.context.set_checkpoint(checkpoint).await?;
        }
        let today = now.floor(DAY);
        if checkpoint.pruned_on != today {
            self.prune(now).await?;
            checkpoint.pruned_on = today;
            self.context.set_checkpoint(checkpoint).await?;
        }
        Ok(())
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        super::probe_writable(&self.settings.path).await
    }

    fn batch_limit(&self) -> usize {
        match self.settings.layout {
            Layout::Objects => OBJECTS_BATCH_EVENTS,
            Layout::Bundles => BUNDLES_BATCH_EVENTS,
        }
    }

    fn keeps_state(&self) -> bool {
        self.settings.layout == Layout::Objects
    }
}

impl StixTransport {
    /// Runs blocking work on the folder, off the async runtime.
    async fn with_folder<T: Send + 'static>(&self, work: impl FnOnce(&Folder) -> T + Send + 'static) -> T {
        let folder = self.folder.clone();
        blocking(move || work(&folder)).await
    }

    async fn folder_has_preamble(&self) -> bool {
        let preamble = self.publisher.preamble();
        self.with_folder(move |folder| preamble.iter().all(|object| folder.contains(object))).await
    }

    /// Removes the files that are older than `keep`.
    async fn prune(&self, now: Time) -> anyhow::Result<()> {
        let confirmed = self
            .context
            .store
            .read(move |store| Ok(store.ledger().account()?.capped_by_last_reply(now)))
            .await?;
        let cutoff = confirmed - self.settings.keep.map_or(DEFAULT_KEEP, |keep| keep.0);
        let producer_id = self.publisher.identity().id;
        self.with_folder(move |folder| folder.prune(cutoff, &producer_id)).await
    }

    /// Ends the indicators that a lost database left active, unless the current database has them live for this sink.
    async fn end_stale_indicators(&self, now: Time) -> anyhow::Result<()> {
        // What a lost database wrote may have been private.
        let folder = Folder {
            access: settings::access(self.settings.mode, self.settings.group, true),
            ..self.folder.clone()
        };
        let filter = self.context.filter.clone();
        let producer_id = self.publisher.identity().id;
        let ended = self.context.store.read(move |store| {
            folder.each_latest(Some("indicator"), &producer_id, |object| {
                let Some(value) = stix::indicator_value(&object).filter(|_| object.is_active_indicator())
                else {
                    return Ok(());
                };
                let state = store.indicators().get(&value)?.filter(|state| state.standing == Standing::Live);
                let live = state.and_then(|state| state.into_entry(value));
                if live.is_some_and(|entry| filter.admits(&entry)) {
                    return Ok(());
                }
                folder.write_objects(vec![object.ended(now).modified_at(now)])
            })
        });
        ended.await
    }
}
