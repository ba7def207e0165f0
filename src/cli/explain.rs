//! `iocsync explain` tells which sources list a value, and why each sink does or does not have it.

use anyhow::{Context, Result, ensure};

use super::{Exit, Invocation, table};
use crate::api::Api;
use crate::daemon::{Engine, protection};
use crate::inspect::{Contacts, Explanation, RegionFacts, Verdict};
use crate::model::{Clearance, Region};
use crate::settings::UsageError;
use crate::store::Store;
use crate::sys::blocking;

#[derive(clap::Args)]
pub struct Args {
    /// An address, range, name, URL or hash, defanged or not; one of your machines; a CVE id; or part of a victim's name
    value: String,
    /// Add the service's own reverse lookup, which sends it the value
    #[arg(long)]
    online: bool,
}

#[derive(serde::Serialize)]
struct JsonOutput {
    #[serde(flatten)]
    explanation: Explanation,
    #[serde(flatten)]
    contacts: Option<Contacts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lookup: Option<serde_json::Value>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    let store = &Store::existing_or_copy(&config.state_dir).await?;
    let now = invocation.clock.now();
    if let Some(region) = Region::parse(&args.value) {
        let (region, setup) = (region.map_err(|message| UsageError(message.into()))?, config.setup());
        let facts = store.read(move |store| RegionFacts::read(&setup, store, region, now)).await?;
        invocation.print(&facts, facts.describe())?;
        return Ok(Exit::Success);
    }
    let protection = protection::in_force(&config, store, now).await?;
    let (setup, texts) = (config.setup_with_tables(now).await, [args.value]);
    let read = store
        .read(move |store| Explanation::read_all(&setup, store, &protection, &texts, &Clearance::ALL, now));
    let explanation = read.await?.remove(0);

    let setup = config.setup();
    let (contacts, explanation) =
        blocking(move || (Contacts::read_if_possible(&setup, &explanation), explanation)).await;

    // A machine's bare name is no value, and is readable all the same.
    let names_machine = explanation.verdict == Verdict::Unreadable && contacts.is_some();
    let mut lines = if names_machine {
        vec![format!("{} is a machine in the logs.", explanation.value)]
    } else {
        describe(&explanation)
    };
    if let Some(contacts) = &contacts {
        lines.push(String::new());
        lines.push("Contacts from here".into());
        lines.extend(contacts.describe().iter().map(|line| format!("  {line}")));
    }
    let mut lookup = None;
    if args.online {
        ensure!(config.error_in_files.is_none(), "--online needs a valid config");
        let engine = Engine::assemble(config.clone(), store, store, &invocation.clock).await?;
        let api = engine.api.context("--online needs an `[api]` table")?;
        let reply = look_up_online(&api, &explanation.value).await?;
        lines.push(String::new());
        lines.push("The service says".into());
        lines.extend(serde_json::to_string_pretty(&reply)?.lines().map(|line| format!("  {line}")));
        lookup = Some(reply);
    }
    invocation.print(&JsonOutput { explanation, contacts, lookup }, lines)?;
    Ok(Exit::Success)
}

fn describe(explanation: &Explanation) -> Vec<String> {
    let mut lines = vec![explanation.headline()];
    if explanation.verdict == Verdict::Unreadable {
        return lines;
    }
    if !explanation.sinks.is_empty() {
        lines.push(String::new());
        lines.push("Sinks".into());
    }
    let rows = explanation.sinks.iter().map(|(name, presence)| {
        let present = if presence.present { "yes" } else { "no" };
        [format!("  {name}"), present.into(), presence.detail.clone()]
    });
    lines.extend(table(rows));
    lines.push(String::new());
    lines.push(explanation.key.as_ref().unwrap_or(&explanation.value).clone());
    lines.extend(explanation.describe().iter().map(|line| format!("  {line}")));
    lines
}

async fn look_up_online(api: &Api, value: &str) -> Result<serde_json::Value> {
    let mut url = api.settings().auth_url("/api/iocs/lookup");
    url.query_pairs_mut().append_pair("value", value);
    api.fetch_site_json(url, true).await
}
