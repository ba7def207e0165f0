//! Defines the `[logs.NAME]` tables of the config.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use serde::Deserialize;

use crate::model::{DAY, Period};
use crate::parse::log::Fields;
use crate::settings::{Check, FilePath, InvalidKey, Network, Size, require};
use crate::sys::text::Encoding;

const DEFAULT_MAX_BYTES: u64 = 128_000_000;

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// A glob or a folder of files to follow.
    pub path: Option<FilePath>,
    /// Receives syslog instead, as in `udp://127.0.0.1:5514` or `tcp://127.0.0.1:5514`.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub listen: Option<Endpoint>,
    /// Follows the systemd journal instead.
    #[serde(default)]
    pub journal: bool,
    /// The [site](logs.md#machines-and-sites) of the log's machines.
    pub site: Option<String>,
    /// The DHCP leases that name the machines, from dnsmasq, ISC dhcpd or Kea.
    #[cfg_attr(test, schemars(extend("x-default" = "those programs' own files, for a log without a `site`")))]
    pub leases: Option<FilePath>,
    /// The log's [unusual field names](logs.md#other-fields).
    #[serde(default)]
    pub fields: Fields,
    /// The log's [encoding](feeds.md#encodings), which cannot be UTF-16.
    #[serde(default)]
    pub encoding: Encoding,
    /// The ranges that may send syslog.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    #[cfg_attr(test, schemars(extend("x-default" = "loopback")))]
    allow_from: Vec<Network>,
    /// How long a contact is [kept](logs.md#what-is-stored-about-people). `0s` keeps none.
    #[cfg_attr(test, schemars(extend("default" = "30d")))]
    remember: Option<Period>,
    /// What this log adds to the room for contacts.
    #[cfg_attr(test, schemars(extend("default" = "128MB")))]
    max_size: Option<Size>,
    /// The table's former name, whose file positions and contacts are kept.
    pub renamed_from: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Endpoint {
    Udp(SocketAddr),
    Tcp(SocketAddr),
}

impl TryFrom<String> for Endpoint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let endpoint = match text.split_once("://") {
            Some(("udp", address)) => address.parse().ok().map(Self::Udp),
            Some(("tcp", address)) => address.parse().ok().map(Self::Tcp),
            _ => None,
        };
        endpoint.ok_or("expected udp:// or tcp://, an address and a port, such as udp://127.0.0.1:5514")
    }
}

impl Check for Settings {
    fn check(&self) -> Result<(), InvalidKey> {
        let inputs = [self.path.is_some(), self.listen.is_some(), self.journal];
        require(
            inputs.into_iter().filter(|is_set| *is_set).count() == 1,
            "path",
            "a log needs either `path` or `listen`, or `journal = true`",
        )?;
        let is_name = |site: &String| {
            !site.is_empty()
                && site.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        require(self.site.iter().all(is_name), "site", "may have only letters, digits, `-`, `_` and `.`")?;
        require(
            self.encoding.is_ascii_compatible(),
            "encoding",
            "such a log cannot be followed; `iocsync match` reads it",
        )?;
        if let Some(path) = &self.path {
            require(!path.is_stdout(), "path", "must name files; `iocsync match` reads standard input")?;
            let is_valid = glob::Pattern::new(&path.to_string_lossy()).is_ok();
            require(is_valid, "path", "is not a valid glob")?;
        }
        match self.listen {
            Some(Endpoint::Udp(address) | Endpoint::Tcp(address)) => require(
                address.ip().is_loopback() || !self.allow_from.is_empty(),
                "listen",
                "is not a loopback address, so `allow_from` must name the senders",
            ),
            None => require(self.allow_from.is_empty(), "allow_from", "is for a log with `listen`"),
        }
    }
}

impl Settings {
    pub fn remember(&self) -> Duration {
        self.remember.map_or(DAY * 30, |period| period.0)
    }

    pub fn max_bytes(&self) -> u64 {
        self.max_size.map_or(DEFAULT_MAX_BYTES, |size| size.0)
    }

    /// Whether the log would read a file at this path.
    pub fn follows(&self, file: &Path) -> bool {
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let pattern = self.path.as_ref().and_then(|path| glob::Pattern::new(&path.to_string_lossy()).ok());
        pattern.is_some_and(|pattern| pattern.matches_path_with(file, options))
            || self.path.as_ref().is_some_and(|folder| file.starts_with(&**folder))
    }

    /// Fails if the log has files, and none can be found or one cannot be read. This blocks.
    pub fn check_files(&self) -> anyhow::Result<()> {
        if self.journal {
            return super::journal::command().find();
        }
        let Some(pattern) = &self.path else { return Ok(()) };
        let files = super::rotation::matching_files(pattern)?;
        anyhow::ensure!(!files.is_empty(), "no file matches {}", pattern.display());
        for path in files {
            std::fs::File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        }
        Ok(())
    }

    pub fn allows(&self, sender: IpAddr) -> bool {
        let sender = sender.to_canonical();
        match &self.allow_from[..] {
            [] => sender.is_loopback(),
            ranges => ranges.iter().any(|range| range.0.contains(&sender)),
        }
    }
}
