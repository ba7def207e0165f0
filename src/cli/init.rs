//! `iocsync init`

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Context, Result, ensure};

use super::{Exit, Invocation, Usage};
use crate::settings::HttpUrl;
use crate::sys::atomic;

const STARTER: &str = include_str!("../../config/starter.toml");
const PLACEHOLDER: &str = "https://intel.example/api/public/v1";
/// As it stands in the starter.
const KEYED: &str = "[sources.iocs]\ntype = \"iocs\"\n\n[sources.cves]\ntype = \"vulnerabilities\"\n\n[sources.victims]\ntype = \"victims\"\n";
const PUBLIC_IOCS: &str =
    "[sources.public]\ntype = \"public-iocs\"        # needs no key and costs no credits\n";
const PUBLIC_VICTIMS: &str = "[sources.public-victims]\ntype = \"public-victims\"\n";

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
pub fn run(args: Args, call: &Invocation) -> Result<Exit> {
    let url = HttpUrl::try_from(args.base_url).map_err(|message| Usage(format!("--base-url: {message}")))?;
    ensure!(!url.is_exposed(), Usage("--base-url: plain http would expose the key; use https".into()));
    ensure!(
        url.0.username().is_empty() && url.0.query().is_none(),
        Usage("--base-url takes no user name or query".into())
    );
    let path = std::path::absolute(
        call.path
            .clone()
            .or_else(crate::config::user_path)
            .context("name the file to write with --config")?,
    )?;
    ensure!(args.force || !path.exists(), "{} exists; replace it with --force", path.display());

    let base_url = serde_json::to_string(url.0.as_str().trim_end_matches('/'))?;
    let sources = match (args.keyless, args.free_key) {
        (true, _) => format!("{PUBLIC_IOCS}\n{PUBLIC_VICTIMS}"),
        (_, true) => format!("{KEYED}\n{PUBLIC_IOCS}"),
        _ => KEYED.into(),
    };
    let text = STARTER.replace(&format!("\"{PLACEHOLDER}\""), &base_url).replace(KEYED, &sources);
    atomic::write(&path, text.as_bytes(), atomic::Access::default())?;
    let key_file = path.with_file_name("api.key");
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&key_file)
        .with_context(|| format!("cannot create {}", key_file.display()))?;

    let iocsync =
        if call.path.is_some() { format!("iocsync --config {}", path.display()) } else { "iocsync".into() };
    let keyed_steps = [
        format!("Put your API key in {}", key_file.display()),
        format!("{iocsync} check --online    (tries the key, and shows the plan)"),
    ];
    let steps = keyed_steps
        .into_iter()
        .filter(|_| !args.keyless)
        .chain([format!("{iocsync} once              (or `run`, to keep going)")]);
    let mut lines = vec![format!("Wrote {}. Next:", path.display())];
    lines.extend((1..).zip(steps).map(|(number, step)| format!("  {number}. {step}")));
    lines.push(format!("The outputs will be in {}.", path.with_file_name("out").display()));
    call.report(&serde_json::json!({ "config": path, "key_file": key_file }), lines)?;
    Ok(Exit::Success)
}
