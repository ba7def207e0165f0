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
pub use publish::Published;
use serde::Deserialize;

use super::{Context, Plugin, PluginInput, Sink};
use crate::format::list::{FORMATS, Format, List, Options, Output, RpzAction, Subdomains};
use crate::model::{DAY, Family, Filter, IndicatorType, Kind, MINUTE, Observable, Period, normalise_name};
use crate::policy::Selection;
use crate::policy::guard::Share;
use crate::protect::{self, Groups};
use crate::settings::{self, FilePath, Group, InvalidKey, Mode, require};
use crate::sys::child::Command;

#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct Keys {
    /// The list is written in this [format](blocklists.md).
    #[cfg_attr(test, schemars(with = "Option<Format>"))]
    #[cfg_attr(test, schemars(extend("default" = FORMATS[0].name)))]
    format: Option<&'static Format>,
    /// The list is written to this file. The key may be left out if `[server]` serves the list.
    path: Option<FilePath>,
    /// These protection files apply to this list alone.
    #[serde(default)]
    protect: Vec<FilePath>,
    /// These built-in [groups](blocklists.md#protection) are switched off for this list alone.
    #[serde(default)]
    disable_protection: Vec<protect::Group>,
    /// An indicator needs this many independent reports, where a feed gives a number.
    min_reports: Option<u32>,
    /// The list holds at most this many entries, and keeps the best by confidence, reports, last sighting, then value.
    #[cfg_attr(test, schemars(extend("x-default" = "the device's")))]
    max_entries: Option<NonZeroUsize>,
    /// New files get these permissions, in octal.
    mode: Option<Mode>,
    /// New files belong to this group, given by name or number.
    group: Option<Group>,
    /// This command must accept the new file, `{path}`, before that file replaces the old one.
    validate: Option<Command>,
    /// This command runs after each change, at a daemon's start, and in `once` after a reboot. It is retried until it
    /// succeeds.
    apply: Option<Command>,
    /// This command runs about every ten seconds, and in `once`. If it fails, the device has drifted, and `apply` runs again.
    verify: Option<Command>,
    /// Each command may take this long.
    #[cfg_attr(test, schemars(extend("default" = "1m")))]
    timeout: Option<Period>,

    /// The consumer matches subdomains, so parents of protected names are left out. This is for `plain`, `panos` and
    /// `fortigate`. For `rpz`, `false` blocks exact names only.
    #[cfg_attr(test, schemars(extend("x-default" = "`false`; `true` for `rpz`")))]
    subdomains: Option<bool>,
    /// An empty `plain` list gets one harmless entry, for a device that ignores an empty list.
    #[cfg_attr(test, schemars(extend("default" = false)))]
    placeholder: Option<bool>,
    /// This names the set, for `nftables`, `ipset`, `mikrotik` and `suricata`.
    #[cfg_attr(test, schemars(extend("x-default" = "the sink's name, or `renamed_from`")))]
    set: Option<String>,
    /// This names the table, for `nftables`.
    #[cfg_attr(test, schemars(extend("default" = "iocsync")))]
    table: Option<String>,
    /// The `nftables` script declares its table and its sets. Set this to `false` if your own ruleset declares them.
    #[cfg_attr(test, schemars(extend("default" = true)))]
    declare_sets: Option<bool>,
    /// This names the zone, for `rpz`. Names that are too long for the zone are skipped.
    #[cfg_attr(test, schemars(extend("default" = "rpz.iocsync")))]
    zone: Option<String>,
    /// The resolver answers a blocked query in this way, for `rpz`.
    #[cfg_attr(test, schemars(extend("default" = "nxdomain")))]
    action: Option<RpzAction>,
    /// The resolver answers a blocked query with an alias for this name, such as a warning page, for `rpz`.
    redirect_to: Option<String>,
    /// Clients may cache a blocked answer for this long, for `rpz`.
    #[cfg_attr(test, schemars(extend("default" = "5m")))]
    ttl: Option<Period>,
    /// Rule ids start at this number, for `suricata`.
    #[cfg_attr(test, schemars(extend("default" = 1_900_000)))]
    first_sid: Option<u32>,
    /// Each entry times out after this long, for `mikrotik`. RouterOS allows at most 248 days.
    #[cfg_attr(test, schemars(extend("default" = "7d")))]
    expire_after: Option<Period>,
    /// For `csv`: add the columns `report_title`, `report_url` and `tlp`.
    #[cfg_attr(test, schemars(extend("default" = false)))]
    context: Option<bool>,
}

#[derive(Debug)]
pub struct Blocklist {
    name: String,
    pub format: &'static Format,
    pub protect: Vec<FilePath>,
    options: Options,
    /// This is set for an `nftables` sink.
    pub firewall: Option<nftables::Firewall>,
    pub selection: Selection,
    disabled_groups: Groups,
    max_coverage: Option<Share>,
    keys: Keys,
}

impl Blocklist {
    pub(super) fn parse(input: PluginInput<'_>) -> Result<Self, settings::Error> {
        Self::new(input.keys.clone().parse()?, &input)
    }

    fn new(keys: Keys, input: &PluginInput<'_>) -> Result<Self, settings::Error> {
        let PluginInput { name, filter, table, renamed_from, max_coverage, .. } = *input;
        let format = keys.format.unwrap_or(FORMATS[0]);
        let mut types = filter.types().unwrap_or_else(|| format.default_types.unwrap_or(format.types).into());
        types.sort();
        types.dedup();
        let stem = keys
            .path
            .as_ref()
            .and_then(|path| path.file_stem())
            .map_or(name.into(), |stem| stem.to_string_lossy().into_owned());
        let options = Options {
            // The firewall's rules refer to the set, so a rename must leave its name alone.
            set: keys.set.clone().unwrap_or_else(|| renamed_from.unwrap_or(name).replace('-', "_")),
            table: keys.table.clone().unwrap_or("iocsync".into()),
            zone: keys.zone.as_deref().map_or(Some("rpz.iocsync".into()), normalise_name).unwrap_or_default(),
            declare_sets: keys.declare_sets.unwrap_or(true),
            rpz_target: match keys.redirect_to.as_deref().and_then(normalise_name) {
                Some(name) => name + ".",
                None => keys.action.unwrap_or_default().target().into(),
            },
            ttl: keys.ttl.map_or(MINUTE * 5, |period| period.0),
            placeholder: keys.placeholder.unwrap_or(false),
            first_sid: keys.first_sid.unwrap_or(1_900_000),
            expire_after: keys.expire_after.map_or(DAY * 7, |period| period.0),
            context: keys.context.unwrap_or(false),
            stem,
            generation: 0,
        };
        let list = Self {
            format,
            protect: keys.protect.clone(),
            options,
            firewall: None,
            name: name.into(),
            selection: Selection {
                types,
                filter: filter.for_list(),
                min_reports: keys.min_reports,
                max_entries: keys.max_entries.map(NonZeroUsize::get),
            },
            disabled_groups: Groups::of(&keys.disable_protection),
            max_coverage,
            keys,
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
            ("placeholder", keys.placeholder.is_some()),
            ("declare_sets", keys.declare_sets.is_some()),
            ("action", keys.action.is_some()),
            ("redirect_to", keys.redirect_to.is_some()),
            ("ttl", keys.ttl.is_some()),
            ("first_sid", keys.first_sid.is_some()),
            ("expire_after", keys.expire_after.is_some()),
            ("context", keys.context.is_some()),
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
        if let Some(target) = &keys.redirect_to {
            require(keys.action.is_none(), "redirect_to", "cannot be combined with `action`")?;
            let is_host = Observable::detect(target).is_some_and(|value| value.kind == IndicatorType::Domain);
            require(is_host, "redirect_to", "expected a host name, such as blocked.example.org")?;
        }
        require(options.ttl <= DAY * 7, "ttl", "cannot be over 7d")?;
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
        let uniform = types.len() == 1 || types.iter().all(|kind| kind.family() == Family::Ip);
        require(
            uniform || !format.single_type,
            "filter",
            format!("a `{}` list holds addresses or one other type; make a sink for each", format.name),
        )
    }

    /// Whether iocsync puts the list in force, by a command or in its own table.
    pub fn is_applied_by_iocsync(&self) -> bool {
        self.keys.apply.is_some() || self.firewall.is_some()
    }

    pub fn has_verify_command(&self) -> bool {
        self.keys.verify.is_some()
    }

    /// Whether the list's types let it hold the value, or anything in it or around it.
    pub fn may_bear_on(&self, value: &Observable) -> bool {
        self.selection.types.iter().any(|kind| match (value.kind.family(), kind.family()) {
            (Family::Url, Family::Ip | Family::Domain) | (Family::Domain, Family::Url | Family::Email) => {
                true
            }
            (asked, listed) => asked == listed,
        })
    }

    pub fn holds_addresses(&self) -> bool {
        self.selection.types.iter().any(|kind| kind.family() == Family::Ip)
    }

    /// Whether the list is a firewall on trial, which blocks nothing.
    pub fn only_counts(&self) -> bool {
        self.firewall.as_ref().is_some_and(nftables::Firewall::only_counts)
    }

    /// Returns the name of the response policy zone, if the list is one.
    pub fn zone(&self) -> Option<&str> {
        (self.format.name == "rpz").then_some(&self.options.zone)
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
        let Options { set, table, .. } = &self.options;
        match self.format.name {
            "nftables" => Some(format!("the nftables sets {set}_v4 and {set}_v6 in the table inet {table}")),
            "ipset" => Some(format!("the ipset sets {set}_v4 and {set}_v6")),
            "mikrotik" => Some(format!("the RouterOS address list {set}")),
            _ => None,
        }
    }

    pub fn render(&self, list: &List, generation: u32) -> Output<'static> {
        self.render_to(Output::default(), list, generation)
    }

    fn render_to<'a>(&self, mut output: Output<'a>, list: &List, generation: u32) -> Output<'a> {
        (self.format.render)(list, &Options { generation, ..self.options.clone() }, &mut output);
        output.flush();
        output
    }

    /// Returns where the list is published: at its `path`, or in the state folder if it is only served.
    pub fn path(&self, state_dir: &Path) -> std::path::PathBuf {
        self.keys
            .path
            .as_ref()
            .map_or_else(|| state_dir.join("lists").join(&self.name), |path| path.0.clone())
    }
}

impl Plugin for Blocklist {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        Box::new(publish::Publisher::new(self, context))
    }

    fn output(&self) -> Option<&Path> {
        self.keys.path.as_deref()
    }

    fn host(&self) -> Option<String> {
        self.keys.redirect_to.as_deref().and_then(normalise_name)
    }

    fn as_list(&self) -> Option<&Blocklist> {
        Some(self)
    }
}
