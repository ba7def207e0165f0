//! `iocsync explain`

use anyhow::{Context, Result};

use super::{Exit, Invocation, table};
use crate::daemon::Engine;
use crate::inspect::Explanation;

#[derive(clap::Args)]
pub struct Args {
    /// An address, range, name, URL or hash, defanged or not; a CVE id; or part of a victim's name
    value: String,
    /// Add the service's own reverse lookup, which sends it the value
    #[arg(long)]
    online: bool,
}

#[derive(serde::Serialize)]
struct Answer {
    #[serde(flatten)]
    explanation: Explanation,
    #[serde(skip_serializing_if = "Option::is_none")]
    lookup: Option<serde_json::Value>,
}

pub async fn run(args: Args, call: &Invocation) -> Result<Exit> {
    let config = call.config().await?;
    let (store, _scratch) = call.store_or_scratch(&config).await?;
    let engine = Engine::assemble(config.clone(), &store, &store).await?;
    engine.protect().await?;
    let explanation = Explanation::read(&config.setup(), &store, &args.value).await?;

    let mut lines = vec![explanation.key.clone().unwrap_or(explanation.value.clone())];
    lines.extend(explanation.story().iter().map(|line| format!("  {line}")));
    lines.extend([String::new(), "Sinks".into()]);
    let sinks = explanation.sinks.iter().map(|(name, presence)| {
        [format!("  {name}"), if presence.present { "yes" } else { "no" }.into(), presence.detail.clone()]
    });
    lines.extend(table(sinks));
    let mut lookup = None;
    if args.online {
        let api = engine.api.context("--online needs an `[api]` table")?;
        let mut url = api.settings().auth_url("/api/iocs/lookup");
        url.query_pairs_mut().append_pair("value", &explanation.value);
        let answer = lookup.insert(api.ask_site(url, true).await?);
        lines.extend([String::new(), "The service says".into()]);
        lines.extend(serde_json::to_string_pretty(answer)?.lines().map(|line| format!("  {line}")));
    }
    call.report(&Answer { explanation, lookup }, lines)?;
    Ok(Exit::Success)
}
