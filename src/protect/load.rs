//! Builds a [`Protection`] from the built-in groups, the config and the user's files. Any unreadable line is an
//! error, because skipping the line would silently block a value that the user wants protected.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::rule::{Entry, MAX_QUOTED_CHARS, NOT_AN_ENTRY, Rule};
use super::warninglist::Warninglist;
use super::{ProtectReason, Protection, WidestPrefixes};
use crate::model::{Allowance, Family, Observable};
use crate::parse::lines::{self, Line};
use crate::settings::FilePath;
use crate::sys::text::{self, printable};

const MAX_REASON_CHARS: usize = 200;

/// The `[protect]` table of the config.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// These addresses, ranges, names, URLs and hashes are protected.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub entries: Vec<Entry>,
    /// These files hold more entries, as plain lists, CSV or MISP warninglists.
    pub files: Vec<FilePath>,
    /// These built-in [groups](blocklists.md#protection) are switched off.
    pub disable: Vec<Group>,
    /// An IPv4 range that is wider than this prefix is protected.
    pub widest_ipv4_prefix: u8,
    /// An IPv6 range that is wider than this prefix is protected.
    pub widest_ipv6_prefix: u8,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            files: Vec::new(),
            disable: Vec::new(),
            widest_ipv4_prefix: 12,
            widest_ipv6_prefix: 28,
        }
    }
}

impl Settings {
    fn is_enabled(&self, group: Group) -> bool {
        !self.disable.contains(&group)
    }
}

/// A group of built-in protections that the user can disable.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    Special,
    Resolvers,
    RootServers,
    Cdn,
    Platforms,
    Services,
    EmptyFiles,
    PublicSuffixes,
    WidePrefixes,
    OwnHosts,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Group);

const BUILT_IN: [(Group, &str); 7] = [
    (Group::Special, include_str!("builtin/special.txt")),
    (Group::Resolvers, include_str!("builtin/resolvers.txt")),
    (Group::RootServers, include_str!("builtin/root-servers.txt")),
    (Group::Cdn, include_str!("builtin/cdn.txt")),
    (Group::Platforms, include_str!("builtin/platforms.txt")),
    (Group::Services, include_str!("builtin/services.txt")),
    (Group::EmptyFiles, include_str!("builtin/empty-files.txt")),
];

/// Builds the global protection. Each item of `own_hosts` is a host and the role that the host has in the config.
pub fn load(settings: &Settings, own_hosts: &[(String, String)]) -> Result<Protection> {
    ensure!(
        settings.widest_ipv4_prefix <= 32 && settings.widest_ipv6_prefix <= 128,
        "a `protect.widest_…_prefix` is too long"
    );
    let mut builder = Builder::default();
    builder.protection.protects_public_suffixes = settings.is_enabled(Group::PublicSuffixes);
    if settings.is_enabled(Group::WidePrefixes) {
        builder.protection.widest_prefixes =
            Some(WidestPrefixes { ipv4: settings.widest_ipv4_prefix, ipv6: settings.widest_ipv6_prefix });
    }
    builder.add_settings_to_fingerprint();
    for (group, text) in BUILT_IN {
        if settings.is_enabled(group) {
            builder.add_built_in_group(group, text)?;
        }
    }
    if settings.is_enabled(Group::OwnHosts) {
        for (host, role) in own_hosts {
            builder.add_own_host(host, role);
        }
    }
    for entry in &settings.entries {
        builder.add(entry.clone(), "listed in protect.entries", Origin::User);
    }
    for path in &settings.files {
        builder.add_file(path)?;
    }
    Ok(builder.finish())
}

/// Builds a list's own protection, which has no built-in entries.
pub fn load_files(files: &[FilePath]) -> Result<Protection> {
    let mut builder = Builder::default();
    for path in files {
        builder.add_file(path)?;
    }
    Ok(builder.finish())
}

impl Protection {
    /// Returns this protection plus the allowances. No file is read, so an allowance takes effect even while a
    /// protection file is invalid.
    pub fn with_allowances(self: &Arc<Self>, allowances: &[Allowance]) -> Arc<Self> {
        if allowances.is_empty() {
            return self.clone();
        }
        let mut builder = Builder { protection: Self::clone(self) };
        for allowance in allowances {
            let Some(value) = Observable::from_key(&allowance.key) else { continue };
            let reason = match &allowance.reason {
                Some(reason) => format!("allowed by hand: {reason}"),
                None => "allowed by hand".into(),
            };
            builder.add(value.into(), &reason, Origin::User);
        }
        Arc::new(builder.finish())
    }
}

/// Who asked for an entry.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    BuiltIn,
    User,
}

/// Collects rules into a protection.
#[derive(Default)]
struct Builder {
    protection: Protection,
}

impl Builder {
    fn add_settings_to_fingerprint(&mut self) {
        let Protection { hasher, widest_prefixes, protects_public_suffixes, .. } = &mut self.protection;
        if let Some(WidestPrefixes { ipv4, ipv6 }) = widest_prefixes {
            hasher.add_setting(&format!("widest /{ipv4} /{ipv6}"));
        }
        if *protects_public_suffixes {
            // The Public Suffix List is compiled in, and changes between releases.
            hasher.add_setting(concat!("public suffixes of ", env!("CARGO_PKG_VERSION")));
        }
    }

    fn add(&mut self, entry: Entry, reason: &str, origin: Origin) {
        let reason = ProtectReason {
            reason: printable(reason, MAX_REASON_CHARS).into(),
            by_user: origin == Origin::User,
        };
        for rule in entry.rules {
            self.protection.add(rule, reason.clone());
        }
    }

    fn add_built_in_group(&mut self, group: Group, text: &str) -> Result<()> {
        lines::each_line(text.as_bytes(), |line| {
            for entry in entries_on_line(&line)? {
                // A platform's subdomains belong to its tenants, who may be blocked.
                let entry = if group == Group::Platforms { entry.without_subdomains() } else { entry };
                let reason = line.note.context("a built-in entry lacks its reason")?;
                self.add(entry, reason, Origin::BuiltIn);
            }
            Ok(())
        })
    }

    fn add_own_host(&mut self, host: &str, role: &str) {
        let parsed = Observable::parse(Family::Ip, host).or_else(|_| Observable::parse(Family::Domain, host));
        if let Ok(host) = parsed {
            self.add(Entry::from(host).without_subdomains(), role, Origin::BuiltIn);
        }
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let text = text::read(path)?;
        let listed_in = format!("listed in {}", path.file_name().unwrap_or_default().display());
        if text.trim_start().starts_with('{') {
            return self.add_warninglist(&text, &listed_in).with_context(|| path.display().to_string());
        }
        let mut invalid_line = None;
        let result = lines::each_line(text.as_bytes(), |line| {
            let reason = match line.note {
                Some(note) if !note.is_empty() => format!("{listed_in}: {note}"),
                _ => listed_in.clone(),
            };
            let entries = entries_on_line(&line).inspect_err(|_| invalid_line = Some(line.number))?;
            for entry in entries {
                self.add(entry, &reason, Origin::User);
            }
            anyhow::Ok(())
        });
        result.with_context(|| match invalid_line {
            Some(number) => format!("{}:{number}", path.display()),
            None => path.display().to_string(),
        })
    }

    fn add_warninglist(&mut self, text: &str, listed_in: &str) -> Result<()> {
        let warninglist: Warninglist = serde_json::from_str(text).context("not a MISP warninglist")?;
        let reason = match &warninglist.name {
            Some(name) => format!("{listed_in}: {name}"),
            None => listed_in.into(),
        };
        for entry in warninglist.entries() {
            self.add(entry?, &reason, Origin::User);
        }
        Ok(())
    }

    fn finish(mut self) -> Protection {
        let protection = &mut self.protection;
        protection.addresses = protection.networks.iter().map(|(network, _)| *network).collect();
        protection.fingerprints = protection.hasher.finish();
        self.protection
    }
}

/// Reads the entries on one line. A value cell must be valid, but any other cell may be a remark.
fn entries_on_line(line: &Line<'_>) -> Result<Vec<Entry>> {
    ensure!(!line.values.is_empty(), "the row has no value");
    let mut entries = Vec::new();
    for cell in &line.values {
        let in_cell = entries_in_cell(cell).with_context(|| {
            format!("`{}` is {NOT_AN_ENTRY}; a remark needs a # before it", printable(cell, MAX_QUOTED_CHARS))
        })?;
        entries.extend(in_cell);
    }
    for cell in &line.other_cells {
        if let Some(in_cell) = entries_in_cell(cell) {
            entries.extend(in_cell);
        }
    }
    // `192.0.2.0,/24` and `192.0.2.0 255.255.255.0` would protect one address, not the range that was meant.
    let has_prefix_cell = line.other_cells.iter().any(|cell| cell.starts_with('/'));
    let has_netmask = entries.iter().skip(1).flat_map(|entry| &entry.rules).any(is_netmask);
    ensure!(!has_prefix_cell && !has_netmask, "write a range as CIDR, such as 192.0.2.0/24");
    Ok(entries)
}

/// Reads a cell as one entry, or else as several entries with spaces between them.
fn entries_in_cell(cell: &str) -> Option<Vec<Entry>> {
    match Entry::parse(cell) {
        Some(entry) => Some(vec![entry]),
        None => cell.split_whitespace().map(Entry::parse).collect(),
    }
}

fn is_netmask(rule: &Rule) -> bool {
    matches!(rule, Rule::Network(network) if network.addr().to_string().starts_with("255."))
}
