//! The settings of a list, which is a file of what to block that is rendered whole from the live indicators.

mod apply;
mod choose;
mod contents;
mod draft;
mod freshness;
pub mod nftables;
mod owner;
mod publish;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub use choose::{Choice, ListState};
pub use contents::Difference;
use nftables::Firewall;
pub use publish::Published;
pub(super) use publish::Publisher;
use serde::Deserialize;

use super::PluginInput;
use crate::format::list::{FORMATS, Format, Identity, List, Output, Renderer, Subdomains, check_identifier};
use crate::model::{Direction, Family, Filter, Kind, MINUTE, Observable, Period};
use crate::policy::Selection;
use crate::policy::guard::Share;
use crate::protect;
use crate::settings::{self, FilePath, Group, InvalidKey, Mode, Node, require};
use crate::store::Basis;
use crate::sys::child::Command;

#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct Keys {
    /// The list's [format](blocklists.md#recipes).
    #[cfg_attr(test, schemars(with = "Option<Format>"))]
    #[cfg_attr(test, schemars(extend("default" = FORMATS[0].name)))]
    format: Option<&'static Format>,
    /// The list's file. It is optional if `[server]` serves the list.
    path: Option<FilePath>,
    /// Protection files for this list alone.
    #[serde(default)]
    protect: Vec<FilePath>,
    /// The built-in [groups](blocklists.md#protection) to switch off for this list.
    #[serde(default)]
    disable_protection: Vec<protect::Group>,
    /// The fewest independent reports, where a feed gives a `source_count`.
    min_reports: Option<u32>,
    /// The most entries. The best stay, by confidence, reports, last sighting, then value.
    #[cfg_attr(test, schemars(extend("x-default" = "the device's")))]
    max_entries: Option<NonZeroUsize>,
    /// New files' permissions, in octal. Private or marked data defaults to `0640`.
    mode: Option<Mode>,
    /// New files' group, by name or number.
    group: Option<Group>,
    /// A command that must accept the new file, `{path}`, before it replaces the old.
    validate: Option<Command>,
    /// A command to run after each change, at a daemon's start, and in `once` after a reboot. It is retried until it
    /// succeeds.
    apply: Option<Command>,
    /// A command that [detects drift](enforcement.md#detecting-drift-in-any-list).
    verify: Option<Command>,
    /// The time limit for each command.
    #[cfg_attr(test, schemars(extend("default" = "1m")))]
    timeout: Option<Period>,

    /// Says that a `plain`, `panos` or `fortigate` consumer matches subdomains, so parents of protected names are left
    /// out. For `rpz`, `false` blocks exact names only.
    #[cfg_attr(test, schemars(extend("x-default" = "`false`; `true` for `rpz`")))]
    subdomains: Option<bool>,
    /// The set's name, for `nftables`, `ipset`, `mikrotik` and `suricata`.
    #[cfg_attr(test, schemars(extend("x-default" = "the sink's name, or `renamed_from`")))]
    set: Option<String>,
}

#[derive(Debug)]
pub struct Blocklist {
    name: String,
    pub format: &'static Format,
    pub renderer: Arc<dyn Renderer>,
    identity: Identity,
    pub selection: Selection,
    /// What the list adds to the shared protection, and takes from it.
    pub protection_scope: protect::Scope,
    pub enforcement: Enforcement,
    max_coverage: Option<Share>,
    keys: Keys,
}

/// How a list's file is put in force.
#[derive(Debug)]
pub enum Enforcement {
    /// A device reads the file, perhaps with the help of the user's commands.
    Commands(Commands),
    /// iocsync keeps the addresses in an nftables table of its own.
    Table(Firewall),
}

#[derive(Debug)]
pub struct Commands {
    apply: Option<Command>,
    verify: Option<Command>,
}

#[cfg(test)]
pub(super) fn describe(generator: &mut schemars::SchemaGenerator) -> settings::schema::Table {
    let mut table = settings::schema::Table::of::<Keys>(generator);
    for format in FORMATS {
        table.extend(&(format.describe)(generator));
    }
    table
}

impl Blocklist {
    pub(super) fn parse(mut input: PluginInput<'_>) -> Result<Self, settings::Error> {
        let mut of_renderers = Format::all_keys();
        of_renderers.retain(|key| !["set", "subdomains"].contains(key));
        let renderer_keys = input.keys.take_keys(&of_renderers);
        let parsed = input.keys.clone().parse();
        let mut keys: Keys =
            parsed.map_err(|error| error.with_extra_keys(&input.table.place, &of_renderers))?;
        let commands = Commands { apply: keys.apply.take(), verify: keys.verify.take() };
        Self::new(keys, renderer_keys, Enforcement::Commands(commands), &input)
    }

    fn new(
        keys: Keys,
        renderer_keys: Node,
        enforcement: Enforcement,
        input: &PluginInput<'_>,
    ) -> Result<Self, settings::Error> {
        let PluginInput { name, filter, table, renamed_from, max_coverage, .. } = *input;
        let format = keys.format.unwrap_or(FORMATS[0]);
        let mut types = filter.types().unwrap_or_else(|| format.default_types.unwrap_or(format.types).into());
        types.sort();
        types.dedup();
        let stem = keys.path.as_ref().and_then(|path| path.file_stem());
        let identity = Identity {
            // The firewall's rules refer to the set, so a rename must leave its name alone.
            set: keys.set.clone().unwrap_or_else(|| renamed_from.unwrap_or(name).replace('-', "_")),
            stem: stem.map_or(name.into(), |stem| stem.to_string_lossy().into_owned()),
            generation: 0,
        };
        let list = Self {
            name: name.into(),
            format,
            renderer: (format.renderer)(renderer_keys)?,
            identity,
            selection: Selection {
                types,
                filter: filter.for_list(),
                min_reports: keys.min_reports,
                max_entries: keys.max_entries.map(NonZeroUsize::get),
                directions: Default::default(),
            },
            protection_scope: protect::Scope::new(&keys.protect, &keys.disable_protection),
            enforcement,
            max_coverage,
            keys,
        };
        list.check_keys(table)
            .and_then(|()| list.check_filter(filter))
            .map_err(|invalid| table.locate_error(invalid))?;
        Ok(list)
    }

    fn check_keys(&self, table: &Node) -> Result<(), InvalidKey> {
        let Self { format, identity, .. } = self;
        // An `nftables` sink has its own keys, one of which is named as a format's is.
        if let Enforcement::Commands(_) = self.enforcement {
            for key in Format::all_keys().into_iter().filter(|key| !format.keys.contains(key)) {
                require(
                    table.clone().take(key).is_none(),
                    key,
                    format!("the format `{}` does not take it", format.name),
                )?;
            }
        }
        if format.keys.contains(&"set") {
            check_identifier("set", &identity.set)?;
        }
        self.renderer.check(identity)?;
        let is_stdout = self.keys.path.as_ref().is_some_and(FilePath::is_stdout);
        require(!is_stdout, "path", "a list cannot go to stdout; use `iocsync export`")
    }

    fn check_filter(&self, filter: &Filter) -> Result<(), InvalidKey> {
        let Self { format, selection: Selection { types, .. }, .. } = self;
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

        require(
            format.can_hold_types(types),
            "filter",
            format!("a `{}` list holds addresses or one other type; make a sink for each", format.name),
        )
    }

    /// Whether iocsync puts the list in force, by a command or in its own table.
    pub fn is_applied_by_iocsync(&self) -> bool {
        !matches!(self.enforcement, Enforcement::Commands(Commands { apply: None, .. }))
    }

    /// Whether iocsync can tell that the list is in force.
    pub fn is_checked_by_iocsync(&self) -> bool {
        !matches!(self.enforcement, Enforcement::Commands(Commands { apply: None, verify: None }))
    }

    /// Returns the filter that admits what the list takes, whatever its format can hold.
    pub fn typed_filter(&self) -> Filter {
        self.selection.filter.clone().with_default_types(&self.selection.types)
    }

    /// Whether the list's types let it hold the value, or anything in it or around it. While an edit is held, its
    /// files have the types of its basis.
    pub fn may_bear_on(&self, value: &Observable, basis: Option<&Basis>) -> bool {
        let earlier_types = basis.iter().flat_map(|basis| &basis.settings.selection.types);
        self.selection.types.iter().chain(earlier_types).any(|kind| {
            match (value.kind.family(), kind.family()) {
                (Family::Url, Family::Ip | Family::Domain)
                | (Family::Domain, Family::Url | Family::Email)
                | (Family::Ip, Family::Url) => true,
                (asked, listed) => asked == listed,
            }
        })
    }

    /// Whether the list's consumer blocks a value that the list has. A look-up list has protected values too.
    pub fn can_block(&self, is_protected: bool) -> bool {
        !(self.only_counts() || self.format.is_lookup && is_protected)
    }

    /// Returns the connections that the list stops.
    pub fn direction(&self) -> Direction {
        match &self.enforcement {
            Enforcement::Table(firewall) => firewall.direction,
            Enforcement::Commands(_) => self.format.direction,
        }
    }

    pub fn holds_addresses(&self) -> bool {
        self.selection.types.iter().any(|kind| kind.family() == Family::Ip)
    }

    /// Whether the list is a firewall or a zone on trial, which blocks nothing.
    pub fn only_counts(&self) -> bool {
        matches!(&self.enforcement, Enforcement::Table(firewall) if firewall.only_counts())
            || self.renderer.only_counts()
    }

    /// Whether the list's file is to be empty, because it is suspended. A table keeps its elements, and lets packets pass.
    fn is_emptied(&self, list_state: &ListState) -> bool {
        matches!(self.enforcement, Enforcement::Commands(_))
            && list_state.control.suspended_until(list_state.now).is_some()
    }

    /// Returns the name of the response policy zone, if the list is one.
    pub fn zone(&self) -> Option<&str> {
        self.renderer.zone()
    }

    fn time_limit(&self) -> Duration {
        self.keys.timeout.map_or(MINUTE, |timeout| timeout.0)
    }

    /// Says how the consumer treats the subdomains of a listed name.
    fn subdomains(&self) -> Subdomains {
        match (self.keys.subdomains, self.format.subdomains) {
            (Some(false), _) => Subdomains::NotMatched,
            (Some(true), Subdomains::NotMatched) => Subdomains::Always,
            (_, usual) => usual,
        }
    }

    /// Describes the set that the list fills in a firewall, if its format has one.
    pub fn firewall_set(&self) -> Option<String> {
        self.renderer.firewall_set(&self.identity)
    }

    pub fn render(&self, list: &List, generation: u32) -> Output<'static> {
        self.render_to(Output::default(), list, generation)
    }

    fn render_to<'a>(&self, mut output: Output<'a>, list: &List, generation: u32) -> Output<'a> {
        self.renderer.render(list, &Identity { generation, ..self.identity.clone() }, &mut output);
        output.flush();
        output
    }

    pub(super) fn configured_path(&self) -> Option<&Path> {
        self.keys.path.as_deref()
    }

    /// Returns where the list is published: at its `path`, or in the state folder if it is only served.
    pub fn path(&self, state_dir: &Path) -> std::path::PathBuf {
        self.keys
            .path
            .as_ref()
            .map_or_else(|| state_dir.join("lists").join(&self.name), |path| path.0.clone())
    }
}
