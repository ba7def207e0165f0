//! A list of what to block, rendered whole from the live records.

mod publish;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
pub use publish::Published;
use serde::Deserialize;

use super::{Context, Plugin, Sink};
use crate::format::list::{FORMATS, Format, List, Options, Output, Subdomains};
use crate::model::{DAY, Family, Filter, IndicatorType, Kind, Period, normalise_name};
use crate::policy::{Counts, Policy};
use crate::protect::Protection;
use crate::settings::{self, FilePath, Group, InvalidKey, Mode, Node, require};
use crate::store::Reader;
use crate::sys::child::Command;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    format: Option<&'static Format>,
    path: Option<FilePath>,
    #[serde(default)]
    protect: Vec<FilePath>,
    min_reports: Option<u32>,
    max_entries: Option<NonZeroUsize>,
    mode: Option<Mode>,
    group: Option<Group>,
    validate: Option<Command>,
    apply: Option<Command>,
    timeout: Option<Period>,

    subdomains: Option<bool>,
    set: Option<String>,
    table: Option<String>,
    zone: Option<String>,
    first_sid: Option<u32>,
    expire_after: Option<Period>,
}

#[derive(Debug)]
pub struct Blocklist {
    pub format: &'static Format,
    pub protect: Vec<FilePath>,
    options: Options,
    types: Vec<IndicatorType>,
    filter: Filter,
    keys: Keys,
    /// Its own protection as last read, which stays in force while an edit is bad.
    own: Mutex<Option<Arc<Protection>>>,
}

impl Blocklist {
    /// `table` is the sink's whole table, for the places of its keys.
    pub fn parse(name: &str, node: Node, filter: &Filter, table: &Node) -> Result<Self, settings::Error> {
        let keys: Keys = node.parse()?;
        let format = keys.format.unwrap_or(FORMATS[0]);
        let mut types = filter.types().unwrap_or_else(|| format.usual_types.unwrap_or(format.types).into());
        types.sort();
        types.dedup();
        let stem = keys
            .path
            .as_ref()
            .and_then(|path| path.file_stem())
            .map_or(name.into(), |stem| stem.to_string_lossy().into_owned());
        let options = Options {
            set: keys.set.clone().unwrap_or_else(|| name.replace('-', "_")),
            table: keys.table.clone().unwrap_or("iocsync".into()),
            zone: keys.zone.as_deref().map_or(Some("rpz.iocsync".into()), normalise_name).unwrap_or_default(),
            first_sid: keys.first_sid.unwrap_or(1_900_000),
            expire_after: keys.expire_after.map_or(DAY * 7, |period| period.0),
            stem,
            generation: 0,
        };
        let list = Self {
            format,
            protect: keys.protect.clone(),
            options,
            types,
            filter: filter.for_list(),
            keys,
            own: Mutex::default(),
        };
        list.check(filter).map_err(|InvalidKey(key, message)| table.place_of(key).error(message))?;
        Ok(list)
    }

    fn check(&self, filter: &Filter) -> Result<(), InvalidKey> {
        let Self { format, keys, options, types, .. } = self;
        let given = [
            ("subdomains", keys.subdomains.is_some()),
            ("set", keys.set.is_some()),
            ("table", keys.table.is_some()),
            ("zone", keys.zone.is_some()),
            ("first_sid", keys.first_sid.is_some()),
            ("expire_after", keys.expire_after.is_some()),
        ];
        for (key, given) in given {
            require(
                !given || format.keys.contains(&key),
                key,
                format!("the format `{}` does not take it", format.name),
            )?;
        }
        let identifier = |name: &str| {
            name.len() <= 24
                && name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        };
        const IDENTIFIER: &str = "a name of up to 24 letters, digits and `_`, beginning with a letter";
        require(
            identifier(&options.set) || !format.keys.contains(&"set"),
            "set",
            format!("`set` must be {IDENTIFIER}"),
        )?;
        require(identifier(&options.table), "table", format!("expected {IDENTIFIER}"))?;
        require(
            (1..=180).contains(&options.zone.len()),
            "zone",
            "expected a DNS name of up to 180 characters",
        )?;
        require(options.expire_after.as_secs() > 0, "expire_after", "cannot be under a second")?;
        let plain_stem = options.stem.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
        require(
            plain_stem || format.name != "suricata",
            "path",
            "the file's name goes in rules, so it takes only letters, digits, `-`, `_` and `.`",
        )?;
        require(
            keys.path.as_ref().is_none_or(|path| !path.is_stdout()),
            "path",
            "a list cannot go to stdout; use `iocsync export`",
        )?;

        require(
            filter.can_admit(Kind::Indicator),
            "filter",
            "admits no indicators, so the list would always be empty",
        )?;
        require(
            !filter.tests_events(),
            "filter",
            "a list has no events, so it cannot test `actions` or `backfill`",
        )?;
        let holds: Vec<&str> = format.types.iter().map(Into::into).collect();
        let held = !types.is_empty() && types.iter().all(|kind| format.types.contains(kind));
        require(
            held,
            "filter",
            format!("the format `{}` holds only these types: {}", format.name, holds.join(", ")),
        )?;
        let uniform = types.len() == 1 || types.iter().all(|kind| kind.family() == Family::Ip);
        require(
            uniform || !format.one_type,
            "filter",
            format!("a `{}` list holds addresses or one other type; make a sink for each", format.name),
        )
    }

    /// `protections` are everyone's and this list's own.
    pub fn policy<'a>(&'a self, protections: [&'a Protection; 2]) -> Policy<'a> {
        Policy {
            format: self.format,
            options: &self.options,
            types: self.types.clone(),
            filter: self.filter.clone(),
            subdomains: if self.keys.subdomains == Some(true) {
                Subdomains::Always
            } else {
                self.format.subdomains
            },
            min_reports: self.keys.min_reports,
            max_entries: self.keys.max_entries.map(NonZeroUsize::get),
            protections,
        }
    }

    /// This blocks, and reads the list's own protection files.
    pub fn select(&self, store: &Reader<'_>, protection: &Protection) -> Result<(List, Counts)> {
        let mut last = self.own.lock().unwrap_or_else(PoisonError::into_inner);
        let own = crate::protect::load_files(&self.protect)
            .map(Arc::new)
            .or_else(|error| last.clone().ok_or(error))?;
        let own = last.insert(own).clone();
        self.policy([protection, &own])
            .select(&|kind, visit| store.each_live(Some(kind), |_, entry, _| visit(entry)))
    }

    pub fn render(&self, list: &List, generation: u32) -> Output {
        let mut output = Output::default();
        (self.format.render)(list, &Options { generation, ..self.options.clone() }, &mut output);
        output
    }

    /// Where it is published: its `path`, or the state folder if it is only served.
    pub fn path(&self, name: &str, state_dir: &Path) -> std::path::PathBuf {
        self.keys.path.as_ref().map_or_else(|| state_dir.join("lists").join(name), |path| path.0.clone())
    }
}

impl Plugin for Blocklist {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        Box::new(publish::Publisher::new(self, context))
    }

    fn output(&self) -> Option<&Path> {
        self.keys.path.as_deref()
    }

    fn as_list(&self) -> Option<&Blocklist> {
        Some(self)
    }
}
