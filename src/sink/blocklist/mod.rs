//! The settings of a list, which is a file of what to block that is rendered whole from the live indicators.

mod draft;
mod freshness;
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
    /// The list's own protection as it was last read. It stays in force while an edit of its files is invalid.
    last_own_protection: Mutex<Option<Arc<Protection>>>,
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
            last_own_protection: Mutex::default(),
        };
        list.check_keys()
            .and_then(|()| list.check_filter(filter))
            .map_err(|invalid| table.locate_error(invalid))?;
        Ok(list)
    }

    fn check_keys(&self) -> Result<(), InvalidKey> {
        let Self { format, keys, options, .. } = self;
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
        )
    }

    fn check_filter(&self, filter: &Filter) -> Result<(), InvalidKey> {
        let Self { format, types, .. } = self;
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
        let type_names: Vec<&str> = format.types.iter().map(Into::into).collect();
        let holds_every_type = !types.is_empty() && types.iter().all(|kind| format.types.contains(kind));
        require(
            holds_every_type,
            "filter",
            format!("the format `{}` holds only these types: {}", format.name, type_names.join(", ")),
        )?;
        let uniform = types.len() == 1 || types.iter().all(|kind| kind.family() == Family::Ip);
        require(
            uniform || !format.one_type,
            "filter",
            format!("a `{}` list holds addresses or one other type; make a sink for each", format.name),
        )
    }

    pub fn policy<'a>(
        &'a self,
        shared_protection: &'a Protection,
        own_protection: &'a Protection,
    ) -> Policy<'a> {
        let matches_subdomains = self.keys.subdomains == Some(true);
        Policy {
            format: self.format,
            options: &self.options,
            types: &self.types,
            filter: &self.filter,
            subdomains: if matches_subdomains { Subdomains::Always } else { self.format.subdomains },
            min_reports: self.keys.min_reports,
            max_entries: self.keys.max_entries.map(NonZeroUsize::get),
            shared_protection,
            own_protection,
        }
    }

    /// Reads the list's own protection files. If they have become invalid, it returns what they last held. This blocks.
    fn own_protection(&self) -> Result<Arc<Protection>> {
        let mut last = self.last_own_protection.lock().unwrap_or_else(PoisonError::into_inner);
        match crate::protect::load_files(&self.protect) {
            Ok(protection) => Ok(last.insert(Arc::new(protection)).clone()),
            Err(error) => last.clone().ok_or(error),
        }
    }

    /// Returns what belongs in the list now. This blocks.
    pub fn select(&self, store: &Reader<'_>, shared_protection: &Protection) -> Result<(List, Counts)> {
        let own_protection = self.own_protection()?;
        let policy = self.policy(shared_protection, &own_protection);
        policy.select(&|kind, detail, visit| store.indicators().each_live(kind, detail, visit))
    }

    pub fn render(&self, list: &List, generation: u32) -> Output {
        let mut output = Output::default();
        (self.format.render)(list, &Options { generation, ..self.options.clone() }, &mut output);
        output
    }

    /// Returns where the list is published: at its `path`, or in the state folder if it is only served.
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
