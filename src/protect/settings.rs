//! The `[protect]` table of the config.

use serde::Deserialize;

use super::Group;
use super::rule::Entry;
use crate::settings::{Check, FilePath, InvalidKey, require};
use crate::sys::text::Encoding;

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Addresses, ranges, names, URLs and hashes to protect.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub entries: Vec<Entry>,
    /// Files of more entries: plain lists, CSV, MISP warninglists or a cloud vendor's JSON.
    pub files: Vec<FilePath>,
    /// The [encoding](feeds.md#encodings) of all protection files, also those of lists.
    #[cfg_attr(test, schemars(extend("default" = "utf-8")))]
    pub encoding: Encoding,
    /// The built-in [groups](blocklists.md#protection) to switch off.
    pub disable: Vec<Group>,
    /// Wider IPv4 ranges are protected.
    pub widest_ipv4_prefix: u8,
    /// Wider IPv6 ranges are protected.
    pub widest_ipv6_prefix: u8,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            files: Vec::new(),
            encoding: Encoding::default(),
            disable: Vec::new(),
            widest_ipv4_prefix: 12,
            widest_ipv6_prefix: 28,
        }
    }
}

impl Check for Settings {
    fn check(&self) -> Result<(), InvalidKey> {
        require(self.widest_ipv4_prefix <= 32, "widest_ipv4_prefix", "the prefix is too long for IPv4")?;
        require(self.widest_ipv6_prefix <= 128, "widest_ipv6_prefix", "the prefix is too long for IPv6")
    }
}
