//! Builds a [`Protection`] from the built-in groups, the config and the user's files. Any unreadable line is an
//! error, because a silently smaller allowlist blocks something that it should not.

use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest;
use serde::Deserialize;

use super::rule::{Entry, NOT_AN_ENTRY, Rule};
use super::warninglist::Warninglist;
use super::{ProtectReason, Protection};
use crate::model::{Allowance, Family, Observable};
use crate::parse::lines::{self, Line};
use crate::settings::FilePath;
use crate::sys::text::{self, printable};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub entries: Vec<Entry>,
    pub files: Vec<FilePath>,
    pub disable: Vec<Group>,
    pub widest_ipv4_prefix: u8,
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

const BUILT_IN: [(Group, &str); 7] = [
    (Group::Special, include_str!("builtin/special.txt")),
    (Group::Resolvers, include_str!("builtin/resolvers.txt")),
    (Group::RootServers, include_str!("builtin/root-servers.txt")),
    (Group::Cdn, include_str!("builtin/cdn.txt")),
    (Group::Platforms, include_str!("builtin/platforms.txt")),
    (Group::Services, include_str!("builtin/services.txt")),
    (Group::EmptyFiles, include_str!("builtin/empty-files.txt")),
];

/// `own_hosts` pairs each host with what it is.
pub fn load(settings: &Settings, own_hosts: &[(String, String)]) -> Result<Protection> {
    let on = |group| !settings.disable.contains(&group);
    ensure!(
        settings.widest_ipv4_prefix <= 32 && settings.widest_ipv6_prefix <= 128,
        "a `protect.widest_…_prefix` is too long"
    );
    let mut builder = Builder::new();
    builder.protection.public_suffixes = on(Group::PublicSuffixes);
    builder.protection.widest =
        on(Group::WidePrefixes).then_some((settings.widest_ipv4_prefix, settings.widest_ipv6_prefix));

    for (group, text) in BUILT_IN.into_iter().filter(|(group, _)| on(*group)) {
        lines::each_line(text.as_bytes(), |line| {
            for entry in entries(&line)? {
                let entry = if group == Group::Platforms { entry.exact() } else { entry };
                builder.add(entry, line.note.context("a built-in entry lacks its reason")?, false);
            }
            anyhow::Ok(())
        })?;
    }
    for (host, role) in own_hosts.iter().filter(|_| on(Group::OwnHosts)) {
        if let Ok(host) =
            Observable::parse(Family::Ip, host).or_else(|_| Observable::parse(Family::Domain, host))
        {
            builder.add(Entry::from(host).exact(), role, false);
        }
    }
    for entry in &settings.entries {
        builder.add(entry.clone(), "listed in protect.entries", true);
    }
    settings.files.iter().try_for_each(|path| builder.add_file(path))?;
    Ok(builder.finish())
}

impl Protection {
    /// This reads no file, so an allowance works while a bad edit waits to be mended.
    pub fn with_allowances(self: &Arc<Self>, allowances: &[Allowance]) -> Arc<Self> {
        if allowances.is_empty() {
            return self.clone();
        }
        let mut builder = Builder { protection: Self::clone(self), ..Builder::new() };
        builder.digest.update(self.fingerprint.as_bytes());
        for (value, allowance) in
            allowances.iter().filter_map(|allowance| Some((Observable::from_key(&allowance.key)?, allowance)))
        {
            let reason = allowance
                .reason
                .as_ref()
                .map_or("allowed by hand".into(), |reason| format!("allowed by hand: {reason}"));
            builder.add(value.into(), &reason, true);
        }
        Arc::new(builder.finish())
    }
}

/// A list's own protection, which has nothing built in.
pub fn load_files(files: &[FilePath]) -> Result<Protection> {
    let mut builder = Builder::new();
    files.iter().try_for_each(|path| builder.add_file(path))?;
    Ok(builder.finish())
}

struct Builder {
    protection: Protection,
    digest: digest::Context,
    scratch: String,
}

impl Builder {
    fn new() -> Self {
        Self {
            protection: Protection::default(),
            digest: digest::Context::new(&digest::SHA256),
            scratch: String::new(),
        }
    }

    fn add(&mut self, entry: Entry, reason: &str, by_user: bool) {
        let ground = ProtectReason { reason: printable(reason, 200).into(), by_user };
        for rule in entry.0 {
            self.scratch.clear();
            let _ = write!(self.scratch, "{rule:?}{ground:?}");
            self.digest.update(self.scratch.as_bytes());
            self.protection.add(rule, ground.clone());
        }
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let text = text::read(path)?;
        let listed = format!("listed in {}", path.file_name().unwrap_or_default().display());
        if text.trim_start().starts_with('{') {
            return self.add_warninglist(&text, &listed).with_context(|| path.display().to_string());
        }
        let mut line_at_fault = String::new();
        let read = lines::each_line(text.as_bytes(), |line| {
            let reason = line
                .note
                .filter(|note| !note.is_empty())
                .map_or(listed.clone(), |note| format!("{listed}: {note}"));
            let entries = entries(&line).inspect_err(|_| line_at_fault = format!(":{}", line.number))?;
            entries.into_iter().for_each(|entry| self.add(entry, &reason, true));
            anyhow::Ok(())
        });
        read.with_context(|| format!("{}{line_at_fault}", path.display()))
    }

    fn add_warninglist(&mut self, text: &str, listed: &str) -> Result<()> {
        let list: Warninglist = serde_json::from_str(text).context("not a MISP warninglist")?;
        let reason = list.name.as_ref().map_or(listed.into(), |name| format!("{listed}: {name}"));
        list.entries().try_for_each(|entry| entry.map(|entry| self.add(entry, &reason, true)))
    }

    fn finish(mut self) -> Protection {
        let protection = &mut self.protection;
        protection.addresses = protection.networks.iter().map(|(network, _)| *network).collect();
        // The Public Suffix List is compiled in, so a new release may judge differently.
        let rest = (protection.widest, protection.public_suffixes, env!("CARGO_PKG_VERSION"));
        self.digest.update(format!("{rest:?}").as_bytes());
        protection.fingerprint = hex::encode(self.digest.finish());
        self.protection
    }
}

fn entries(line: &Line<'_>) -> Result<Vec<Entry>> {
    ensure!(!line.values.is_empty(), "the row has no value");
    let mut found = Vec::new();
    let read = |cell: &str| {
        Entry::parse(cell)
            .map(|entry| vec![entry])
            .or_else(|| cell.split_whitespace().map(Entry::parse).collect())
    };
    for cell in &line.values {
        found.extend(read(cell).with_context(|| {
            format!("`{}` is {NOT_AN_ENTRY}; a remark needs a # before it", printable(cell, 80))
        })?);
    }
    found.extend(line.others.iter().filter_map(|cell| read(cell)).flatten());
    let is_netmask = |rule: &Rule| matches!(rule, Rule::Network(network) if network.addr().to_string().starts_with("255."));
    let has_prefix_cell = line.others.iter().any(|cell| cell.starts_with('/'));
    ensure!(
        !has_prefix_cell && !found.iter().skip(1).flat_map(|entry| &entry.0).any(is_netmask),
        "write a range as CIDR, such as 192.0.2.0/24"
    );
    Ok(found)
}
