//! `iocsync check`

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::{Exit, Invocation, require_key, table};
use crate::api::{self, Api};
use crate::config::Config;
use crate::daemon::{Engine, load_protection};
use crate::model::human;
use crate::schedule::{Account, DailyLimit, Plan};
use crate::settings;
use crate::source;
use crate::sys::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// Also try the key and the sinks, and print the plan. This costs no credits and sends no events
    #[arg(long)]
    online: bool,
}

#[derive(Default, Serialize)]
struct Findings {
    problems: Vec<String>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    service_status: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<KeyFindings>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    plan: BTreeMap<String, Planned>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    sinks: BTreeMap<String, bool>,
}

#[derive(Serialize)]
struct KeyFindings {
    tier: Option<String>,
    daily_credits: Option<u32>,
    available: Option<u32>,
    pack_balance: Option<u32>,
    calls_per_minute: Option<u32>,
    lookback_days: Option<u64>,
}

#[derive(Serialize)]
struct Planned {
    interval_seconds: u64,
    credits_per_day: f64,
}

pub async fn run(args: Args, call: &Invocation) -> Result<Exit> {
    let config = call.config().await?;
    load_protection(&config).await?;
    require_key(&config).await?;
    let mut findings = Findings::default();
    let sinks = config.sinks.iter().flat_map(|(name, sink)| {
        sink.plugin.secrets().into_iter().map(move |secret| (format!("sinks.{name}"), secret))
    });
    let server =
        config.server.iter().flat_map(|server| server.secrets()).map(|secret| ("server".into(), secret));
    for (table, secret) in sinks.chain(server).collect::<Vec<_>>() {
        match (secret.read().await, secret) {
            // Only the service is handed its credentials.
            (Err(error), settings::Secret::Credential(_)) => {
                findings.warnings.push(format!("{table}: {error:#}"))
            }
            (result, _) => drop(result.map_err(|error| settings::Error::new(format!("{table}: {error:#}")))?),
        }
    }
    if let Some(server) = config.server.clone() {
        crate::sys::blocking(move || crate::server::check_certificate(&server))
            .await
            .map_err(settings::Error::new)?;
    }
    if config.sinks.is_empty() {
        findings.warnings.push("no sink is configured, so records only go into the store".into());
    }

    let subject =
        config.location.path.as_ref().map_or("The config".into(), |path| path.display().to_string());
    let mut lines = vec![format!(
        "{subject} is valid: {}, {}.",
        count(config.sources.len(), "source"),
        count(config.sinks.len() - config.collections().count(), "sink")
    )];
    if args.online {
        lines.extend(go_online(&config, call, &mut findings).await?);
    }
    lines.extend(findings.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(findings.problems.iter().map(|problem| format!("problem: {problem}")));
    call.report(&findings, lines)?;
    Ok(Exit::success_if(findings.problems.is_empty()))
}

async fn go_online(config: &Arc<Config>, call: &Invocation, findings: &mut Findings) -> Result<Vec<String>> {
    let (store, _scratch) = call.store_or_scratch(config).await?;
    let engine = Engine::assemble(config.clone(), &store, &store).await?;
    let mut lines = Vec::new();
    if let Some(api) = engine
        .api
        .as_ref()
        .filter(|_| config.sources.values().any(|source| !source.plugin.profile().calls.is_empty()))
    {
        match try_key(api).await {
            Ok(()) => {
                let (account, credits) = api.account_and_credits().await?;
                lines.push(describe_key(config, &account, &credits.plan, credits.available, findings));
                lines.extend(describe_plan(&credits.plan, findings));
            }
            Err(api::Error::Waiting { until }) => {
                findings.warnings.push(format!("the key cannot be used until {}", until.with_seconds()))
            }
            Err(error) => findings.problems.push(error.to_string()),
        }
    }
    if let Some(api) = &engine.api {
        match api.ask_site(api.settings().site_url("/api/status"), false).await {
            Ok(status) => {
                lines.push(format!("The service's status: {}", findings.service_status.insert(status)))
            }
            Err(error) => findings.warnings.push(format!("the service's status is unknown: {error:#}")),
        }
    }
    for name in config.sinks.keys() {
        let probed = engine.worker(name, false)?.probe().await;
        findings.sinks.insert(name.clone(), probed.is_ok());
        match probed {
            Ok(()) => lines.push(format!("Sink {name} is reachable.")),
            Err(failure) => findings.problems.push(format!("sink {name}: {failure}")),
        }
    }
    Ok(lines)
}

async fn try_key(api: &Api) -> api::Result<()> {
    api.refresh().await?;
    // `refresh` overlooks a failure, since polling can do without it. Here it is the point.
    api.call(&api::Request::new(api::ME, crate::schedule::Priority::Due)).await.map(drop)
}

fn describe_key(
    config: &Config,
    account: &Account,
    plan: &Plan,
    available: Option<u32>,
    findings: &mut Findings,
) -> String {
    for (name, source) in &config.sources {
        let granted = |scope: &&str| {
            account.scopes.as_ref().is_none_or(|scopes| scopes.iter().any(|granted| granted == scope))
        };
        let lacking = source.plugin.profile().scopes.into_iter().filter(|scope| !granted(scope));
        findings
            .problems
            .extend(lacking.map(|scope| format!("source {name}: the key lacks the scope `{scope}`")));
    }
    let has = |wanted| config.sources.values().any(|source| source.type_name == wanted);
    if account.lookback().is_some() && has(source::Type::Iocs) && !has(source::Type::PublicIocs) {
        findings.warnings.push("this key sees only part of the 30 days that the public feed has; add a source with type = \"public-iocs\"".into());
    }
    let key = findings.key.insert(KeyFindings {
        tier: account.tier.clone(),
        daily_credits: if let DailyLimit::Daily(credits) = plan.allowance { Some(credits) } else { None },
        available,
        pack_balance: account.pack_balance,
        calls_per_minute: account.rate(),
        lookback_days: account.lookback().map(|lookback| lookback.as_secs() / 86_400),
    });
    let facts = [
        key.tier.as_ref().map(|tier| format!("tier {tier}")),
        Some(key.daily_credits.map_or("no daily limit".into(), |credits| {
            format!("{credits} credits a day, {} left", available.unwrap_or(credits))
        })),
        key.pack_balance.filter(|balance| *balance > 0).map(|balance| format!("{balance} in packs")),
        key.lookback_days.map(|days| format!("sees {days} days back")),
    ];
    format!("The key works: {}.", facts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

fn describe_plan(plan: &Plan, findings: &mut Findings) -> Vec<String> {
    let mut rows = Vec::new();
    for (name, slot) in &plan.slots {
        findings.warnings.extend(slot.warning().map(|warning| format!("source {name}: {warning}")));
        findings.plan.insert(
            name.clone(),
            Planned {
                interval_seconds: slot.interval.as_secs(),
                credits_per_day: slot.daily_credits().round(),
            },
        );
        rows.push([
            format!("  {name}"),
            format!("every {}", human(slot.interval)),
            format!("{:.0} credits a day", slot.daily_credits()),
        ]);
    }
    let heading = format!(
        "The plan costs {:.0} credits a day; what is left goes to backlogs and rechecks.",
        plan.daily_credits()
    );
    [heading].into_iter().chain(table(rows)).collect()
}
