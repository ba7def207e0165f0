//! `iocsync init` writes a starter config and an empty key file.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Exit, Invocation, UsageError};
use crate::settings::HttpUrl;
use crate::sys::atomic;

const STARTER: &str = include_str!("../../config/starter.toml");
const BASE_URL_PLACEHOLDER: &str = "https://intel.example/api/public/v1";
/// This text must match `starter.toml` exactly, since the flags replace it there.
const KEYED_SOURCES: &str = "[sources.iocs]\ntype = \"iocs\"\n\n[sources.cves]\ntype = \"vulnerabilities\"\n\n[sources.victims]\ntype = \"victims\"\n";
const PUBLIC_IOCS: &str =
    "[sources.public]\ntype = \"public-iocs\"        # needs no key and costs no credits\n";
const PUBLIC_VICTIMS: &str = "[sources.public-victims]\ntype = \"public-victims\"\n";
const OWNER_ONLY: u32 = 0o600;

#[derive(clap::Args)]
pub struct Args {
    /// The API's root, which ends in /api/public/v1
    #[arg(long, value_name = "URL")]
    base_url: String,
    /// Use only the public feeds, which need no key
    #[arg(long)]
    keyless: bool,
    /// Add the public feed, which has 30 days of indicators where a free key sees 7
    #[arg(long, conflicts_with = "keyless")]
    free_key: bool,
    /// Replace a config that exists
    #[arg(long)]
    force: bool,
}

/// This blocks.
pub fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    let base_url = parse_base_url(&args.base_url)?;
    let path = invocation.config_path.clone().or_else(crate::config::user_path);
    let path = std::path::absolute(path.context("name the file to write with --config")?)?;
    ensure!(args.force || !path.exists(), "{} exists; replace it with --force", path.display());

    let text = starter_config(&args, &base_url)?;
    atomic::write(&path, text.as_bytes(), atomic::Access::default())?;
    let key_file = path.with_file_name("api.key");
    // Append mode keeps a key that is already in the file.
    File::options()
        .append(true)
        .create(true)
        .mode(OWNER_ONLY)
        .open(&key_file)
        .with_context(|| format!("cannot create {}", key_file.display()))?;

    let mut lines = vec![format!("Wrote {}. Next:", path.display())];
    for (number, step) in (1..).zip(next_steps(&args, invocation, &path, &key_file)) {
        lines.push(format!("  {number}. {step}"));
    }
    lines.push(format!("The outputs will be in {}.", path.with_file_name("out").display()));
    invocation.print(&serde_json::json!({ "config": path, "key_file": key_file }), lines)?;
    Ok(Exit::Success)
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

fn starter_config(args: &Args, base_url: &HttpUrl) -> Result<String> {
    // A JSON string is also a valid TOML string.
    let quoted_url = serde_json::to_string(base_url.0.as_str().trim_end_matches('/'))?;
    let sources = if args.keyless {
        format!("{PUBLIC_IOCS}\n{PUBLIC_VICTIMS}")
    } else if args.free_key {
        format!("{KEYED_SOURCES}\n{PUBLIC_IOCS}")
    } else {
        KEYED_SOURCES.into()
    };
    Ok(STARTER.replace(&format!("\"{BASE_URL_PLACEHOLDER}\""), &quoted_url).replace(KEYED_SOURCES, &sources))
}

fn next_steps(args: &Args, invocation: &Invocation, config_path: &Path, key_file: &Path) -> Vec<String> {
    let command = match invocation.config_path {
        Some(_) => format!("iocsync --config {}", config_path.display()),
        None => "iocsync".into(),
    };
    let mut steps = Vec::new();
    if !args.keyless {
        steps.push(format!("Put your API key in {}", key_file.display()));
        steps.push(format!("{command} check --online    (tries the key, and shows the plan)"));
    }
    steps.push(format!("{command} once              (or `run`, to keep going)"));
    steps
}
