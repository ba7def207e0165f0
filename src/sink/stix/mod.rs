//! STIX 2.1 files: a folder of objects that `stix2.FileSystemSource` reads, or a bundle for each batch.

mod folder;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::folder::Folder;
use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport, stream};
use crate::format::stix::{Bundle, Publisher, Tlp};
use crate::model::{DAY, Event, Observable, Period, Time};
use crate::settings::{self, Check, FilePath, Group, Mode};
use crate::store::Standing;
use crate::sys::blocking;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stix {
    path: FilePath,
    #[serde(default)]
    layout: Layout,
    #[serde(default)]
    tlp: Tlp,
    producer: Option<String>,
    keep_versions: Option<NonZeroUsize>,
    keep: Option<Period>,
    mode: Option<Mode>,
    group: Option<Group>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Layout {
    #[default]
    Objects,
    Bundles,
}

impl Check for Stix {}

impl Plugin for Stix {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        let access = settings::access(self.mode, self.group);
        let folder = Folder {
            path: self.path.0.clone(),
            access,
            keep_versions: self.keep_versions.map_or(3, NonZeroUsize::get),
        };
        let publisher = Publisher::new(self.producer.as_deref(), self.tlp);
        Stream::open(Writer { settings: self, folder, publisher, context: context.clone() }, context)
    }

    fn output(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct State {
    swept: bool,
    pruned: Time,
}

struct Writer {
    settings: Arc<Stix>,
    folder: Folder,
    publisher: Publisher,
    context: Context,
}

#[async_trait::async_trait]
impl Transport for Writer {
    /// The producer's identity and the marking are missing from a folder that was emptied, moved or marked anew.
    async fn prepare(&mut self) -> Result<(), Failure> {
        let (folder, preamble) = (self.folder.clone(), self.publisher.preamble());
        if !self.keeps_state() || blocking(move || preamble.iter().all(|object| folder.has(object))).await {
            return Ok(());
        }
        let (folder, preamble) = (self.folder.clone(), self.publisher.preamble());
        let created = folder.clone();
        blocking(move || created.create()).await?;
        if self.context.checkpoint::<State>().await?.is_some() {
            stream::reload(&self.context, &format!("what was in {}", folder.path.display())).await?;
        }
        blocking(move || folder.put(preamble.into())).await?;
        Ok(self.context.set_checkpoint(State::default()).await?)
    }

    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let (folder, objects) = (self.folder.clone(), self.publisher.objects(events));
        match (self.settings.layout, events.first()) {
            (Layout::Bundles, Some(first)) => {
                // A batch that is sent again replaces its own file.
                let name = format!("bundle-{:012}-{}.json", first.seq, first.id);
                let bundle = Bundle::new(first.id, [self.publisher.preamble().into(), objects].concat());
                blocking(move || folder.write(&folder.path.join(name), &bundle)).await?;
            }
            _ => blocking(move || folder.put(objects)).await?,
        }
        Ok(Receipt::default())
    }

    async fn tidy(&mut self) -> Result<(), Failure> {
        let (now, mut state) =
            (self.context.store.clock().now(), self.context.checkpoint::<State>().await?.unwrap_or_default());
        if self.keeps_state() && !state.swept && self.context.may_sweep().await? {
            self.end_leftovers(now).await?;
            state.swept = true;
            self.context.set_checkpoint(state).await?;
        }
        if now.floor(DAY) != state.pruned {
            let confirmed = self.context.store.read(move |store| Ok(store.account()?.confirmed(now))).await?;
            let (folder, old) =
                (self.folder.clone(), confirmed - self.settings.keep.map_or(DAY * 180, |keep| keep.0));
            let producer = self.publisher.identity().id;
            blocking(move || folder.prune(old, &producer)).await?;
            self.context.set_checkpoint(State { pruned: now.floor(DAY), ..state }).await?;
        }
        Ok(())
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        super::probe_writable(&self.settings.path).await
    }

    fn batch_limit(&self) -> usize {
        if self.keeps_state() { 200 } else { 1000 }
    }

    fn keeps_state(&self) -> bool {
        self.settings.layout == Layout::Objects
    }
}

impl Writer {
    /// Ends the indicators that a lost store left active, and that this one does not have.
    async fn end_leftovers(&self, now: Time) -> anyhow::Result<()> {
        let (folder, filter, producer) =
            (self.folder.clone(), self.context.filter.clone(), self.publisher.identity().id);
        let ended = self.context.store.read(move |store| {
            folder.each_latest(Some("indicator"), &producer, |object| {
                let key = object.name.as_deref().and_then(Observable::detect).map(|value| value.key());
                let Some(key) = key.filter(|key| {
                    object.is_active_indicator() && crate::format::stix::id("indicator", key) == object.id
                }) else {
                    return Ok(());
                };
                let live = store
                    .indicator(&key)?
                    .filter(|row| row.standing == Standing::Live)
                    .map(|row| row.into_entry())
                    .transpose()?;
                if live.is_some_and(|entry| filter.admits(&entry)) {
                    Ok(())
                } else {
                    folder.put(vec![object.ended(now).modified_at(now)])
                }
            })
        });
        ended.await
    }
}
