//! `iocsync init` writes a starter config and an empty file for each key that it needs.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Exit, Invocation, UsageError};
use crate::settings::HttpUrl;
use crate::source::preset::{Contents, Preset};
use crate::sys::{atomic, host};

const STARTER: &str = include_str!("../../../config/starter.toml");
const GATEWAY: Recipe = Recipe {
    config: include_str!("gateway.toml"),
    presets: &["spamhaus-drop", "spamhaus-drop-v6", "blocklist-de", "cins-army", "et-compromised"],
    first_step: "once    (as root; it loads the table inet iocsync_gateway)",
    blocking_action: "drop",
};
const DNS: Recipe = Recipe {
    config: include_str!("dns.toml"),
    presets: &["cert-polska", "hagezi-tif", "phishing-database"],
    first_step: "run    (it serves the zone rpz.iocsync at 127.0.0.1:5300, for your resolver to fetch)",
    blocking_action: "nxdomain",
};
const SOURCES_PLACEHOLDER: &str = "# The sources go here.\n";
const USUAL_DATABASE: &str = "iptoasn";
const NO_ENTRIES: &str = "entries = []";
const BASE_URL_PLACEHOLDER: &str = "https://intel.example/api/public/v1";
/// These texts must match `starter.toml` exactly, since the flags replace them there.
const KEYED_SOURCES: &str = "[sources.iocs]\ntype = \"iocs\"\n\n[sources.cves]\ntype = \"vulnerabilities\"\n\n[sources.victims]\ntype = \"victims\"\n";
const PUBLIC_IOCS: &str =
    "[sources.public]\ntype = \"public-iocs\"        # needs no key and costs no credits\n";
const PUBLIC_VICTIMS: &str = "[sources.public-victims]\ntype = \"public-victims\"\n";
const API_TABLE: &str = "[api]\nbase_url = \"https://intel.example/api/public/v1\"\nkey_file = \"api.key\"        # or set $IOCSYNC_API_KEY\n\n# Leave `interval` out, and each source's is planned from the key's credits.\n";
const URL_AND_HASH_LISTS: &str = "[sinks.urls]\ntype = \"blocklist\"\npath = \"out/urls.txt\"\nfilter = { types = [\"url\"] }\n\n\
    [sinks.hashes]\ntype = \"blocklist\"\npath = \"out/hashes.txt\"\nfilter = { types = [\"md5\", \"sha1\", \"sha256\"] }\n\n";
const FIRST_EXAMPLE: &str = "# [sinks.siem]";

/// A whole config for one job. No feed in it needs a key or restricts commercial use.
struct Recipe {
    config: &'static str,
    presets: &'static [&'static str],
    first_step: &'static str,
    blocking_action: &'static str,
}

#[derive(clap::Args)]
pub struct Args {
    /// Filter this machine and what it routes with nftables, from free feeds. It only counts at first
    #[arg(long, conflicts_with_all = ["base_url", "dns"])]
    gateway: bool,
    /// Serve a resolver a policy zone, from free feeds. It only counts at first
    #[arg(long, conflicts_with = "base_url")]
    dns: bool,
    /// The API's root, which ends in /api/public/v1
    #[arg(long, value_name = "URL", required_unless_present_any = ["preset", "gateway", "dns"])]
    base_url: Option<String>,
    /// Add this named feed, which needs no API; see `iocsync feeds --presets`. It may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    preset: Vec<String>,
    /// Use only the public feeds, which need no key
    #[arg(long, requires = "base_url")]
    keyless: bool,
    /// Add the public feed, which has 30 days of indicators where a free key sees 7
    #[arg(long, conflicts_with = "keyless", requires = "base_url")]
    free_key: bool,
    /// Replace a config that exists
    #[arg(long)]
    force: bool,
}

/// This blocks.
pub fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    let base_url = args.base_url.as_deref().map(parse_base_url).transpose()?;
    let recipe = args.gateway.then_some(&GATEWAY).or(args.dns.then_some(&DNS));
    let names = recipe.iter().flat_map(|recipe| recipe.presets).copied();
    let mut presets = Vec::new();
    for name in std::collections::BTreeSet::from_iter(names.chain(args.preset.iter().map(String::as_str))) {
        presets.push(Preset::named(name).map_err(|error| UsageError(format!("--preset {name}: {error}")))?);
    }
    let has = |contents| presets.iter().any(|preset| preset.contents == contents);
    if has(Contents::Asns) && !has(Contents::Database) {
        presets.push(Preset::named(USUAL_DATABASE)?);
    }
    let path = invocation.config_path.clone().or_else(crate::config::user_path);
    let path = std::path::absolute(path.context("name the file to write with --config")?)?;
    ensure!(args.force || !path.exists(), "{} exists; replace it with --force", path.display());

    let caller = recipe.and_then(|_| host::ssh_client());
    let text = match recipe {
        Some(recipe) => recipe.config(&presets, caller),
        None => starter_config(&args, base_url.as_ref(), &presets)?,
    };
    atomic::write(&path, text.as_bytes(), atomic::Access::default())?;
    let mut steps = Vec::new();
    let key_file = base_url.map(|_| path.with_file_name("api.key"));
    if let Some(key_file) = &key_file {
        create_key_file(key_file)?;
        steps.extend((!args.keyless).then(|| format!("Put your API key in {}", key_file.display())));
    }
    for preset in presets.iter().filter(|preset| preset.needs_key) {
        let key_file = path.with_file_name(format!("{}.key", preset.name));
        create_key_file(&key_file)?;
        steps.push(format!("Put your key for {} in {}", preset.name, key_file.display()));
    }
    let command = match invocation.config_path {
        Some(_) => format!("iocsync --config {}", path.display()),
        None => "iocsync".into(),
    };
    if key_file.is_some() && !args.keyless {
        steps.push(format!("{command} check --online    (tries the key, and shows the plan)"));
    }
    match recipe {
        Some(Recipe { first_step, blocking_action, .. }) => steps.extend([
            format!("{command} {first_step}"),
            format!(
                "Nothing is blocked yet. When the counts look right, set action = \"{blocking_action}\"."
            ),
        ]),
        None => steps.push(format!("{command} once              (or `run`, to keep going)")),
    }

    let mut lines = vec![format!("Wrote {}. Next:", path.display())];
    lines.extend((1..).zip(steps).map(|(number, step)| format!("  {number}. {step}")));
    lines.extend(match caller {
        Some(address) => Some(format!("Your SSH address, {address}, is protected.")),
        None if args.gateway => {
            Some("You are not on SSH. Put the addresses that you administer from under [protect].".into())
        }
        None if args.dns => None,
        None => Some(format!("The sinks will write to {}.", path.with_file_name("out").display())),
    });
    lines.extend(presets.iter().flat_map(|preset| notes_on(preset)));
    invocation.print(&serde_json::json!({ "config": path, "key_file": key_file }), lines)?;
    Ok(Exit::Success)
}

impl Recipe {
    fn config(&self, presets: &[&Preset], caller: Option<std::net::IpAddr>) -> String {
        let tables = preset_tables(presets).join("\n");
        let entries = caller
            .map(|address| format!("entries = [\"{address}\"]    # the SSH client that ran `iocsync init`"));
        self.config
            .replace(SOURCES_PLACEHOLDER, &tables)
            .replace(NO_ENTRIES, entries.as_deref().unwrap_or(NO_ENTRIES))
    }
}

fn create_key_file(path: &Path) -> Result<()> {
    // Append mode keeps a key that is already in the file.
    let opened = File::options().append(true).create(true).mode(atomic::OWNER_ONLY).open(path);
    opened.map(drop).with_context(|| format!("cannot create {}", path.display()))
}

fn notes_on(preset: &Preset) -> Vec<String> {
    let Preset { name, terms, .. } = preset;
    let limit = if preset.restricts_commercial_use { ", which restrict commercial use," } else { "" };
    let mut notes = vec![format!("The terms of {name}{limit} are at {terms}")];
    if preset.confidence == Some(crate::model::Confidence::Low) {
        notes.push(format!("The rows of {name} are of low confidence. To block them, set confidence = \"medium\" in its table."));
    }
    notes
}

fn parse_base_url(text: &str) -> Result<HttpUrl> {
    let url =
        HttpUrl::try_from(text.to_owned()).map_err(|message| UsageError(format!("--base-url: {message}")))?;
    ensure!(
        !url.is_unencrypted_remote(),
        UsageError("--base-url: plain http would expose the key; use https".into())
    );
    ensure!(
        url.0.username().is_empty() && url.0.query().is_none(),
        UsageError("--base-url takes no user name or query".into())
    );
    Ok(url)
}

fn starter_config(args: &Args, base_url: Option<&HttpUrl>, presets: &[&Preset]) -> Result<String> {
    let mut tables: Vec<String> = match base_url {
        None => Vec::new(),
        Some(_) if args.keyless => vec![PUBLIC_IOCS.into(), PUBLIC_VICTIMS.into()],
        Some(_) if args.free_key => vec![KEYED_SOURCES.into(), PUBLIC_IOCS.into()],
        Some(_) => vec![KEYED_SOURCES.into()],
    };
    tables.extend(preset_tables(presets));
    let mut text = STARTER.replace(KEYED_SOURCES, &tables.join("\n"));
    // Several feeds have only URLs or hashes.
    if presets.iter().any(|preset| preset.tags == ["direction:outbound"]) {
        text = text.replace(FIRST_EXAMPLE, &format!("{URL_AND_HASH_LISTS}{FIRST_EXAMPLE}"));
    }
    let Some(base_url) = base_url else { return Ok(text.replace(API_TABLE, "")) };
    // A JSON string is also a valid TOML string.
    let quoted_url = serde_json::to_string(base_url.0.as_str().trim_end_matches('/'))?;
    Ok(text.replace(&format!("\"{BASE_URL_PLACEHOLDER}\""), &quoted_url))
}

fn preset_tables(presets: &[&Preset]) -> Vec<String> {
    let (databases, feeds): (Vec<&Preset>, Vec<_>) =
        presets.iter().partition(|preset| preset.contents == Contents::Database);
    let names = Vec::from_iter(databases.iter().map(|preset| &preset.name));
    let networks = (!names.is_empty()).then(|| format!("[networks]\npreset = {names:?}\n"));
    feeds.into_iter().map(source_table).chain(networks).collect()
}

fn source_table(Preset { name, description, terms, needs_key, contents, .. }: &Preset) -> String {
    let kind = if *contents == Contents::Asns { "networks" } else { "list" };
    let key = if *needs_key { format!("key = {{ file = \"{name}.key\" }}\n") } else { String::new() };
    format!(
        "# {description}. Its terms: {terms}\n[sources.{name}]\ntype = \"{kind}\"\npreset = \"{name}\"\n{key}"
    )
}
