//! Shows each sink with its size and state, and what to give the device.

use std::path::PathBuf;

use askama::Template;
use axum::Json;
use serde::Serialize;

use super::actions::ActionKind;
use super::layout::{Layout, Rendered, render};
use super::refusal::Refusal;
use super::show;
use super::visitor::Visitor;
use crate::inspect::{Problem, SinkHealth};
use crate::model::{Subject, Time};
use crate::server::Resource;
use crate::sink::blocklist::Enforcement;
use crate::sink::{self, Output, taxii};

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Sink {
    name: String,

    /// What kind of sink this is, in words.
    description: String,
    /// Where a device fetches the list or the collection.
    url: Option<String>,
    /// The files that a list's own refers to, such as Suricata's datasets.
    companion_urls: Vec<String>,
    /// Whether a device must give a credential for those URLs.
    needs_credential: bool,
    /// The clients whose credentials open them. Only a visitor with a role is told.
    #[serde(skip)]
    readers: Option<Vec<String>>,
    /// The file or folder that the sink writes.
    path: Option<PathBuf>,
    /// The response policy zone that `[server.dns]` serves, and the address that it listens on.
    zone: Option<String>,
    zone_server: Option<String>,
    #[serde(flatten)]
    health: SinkHealth,
    problems: Vec<Problem>,
    /// An approval can give this, to show what was reviewed.
    review_token: Option<String>,
}

#[derive(Template)]
#[template(path = "sinks.html")]
struct SinksPage {
    layout: Layout,
    sinks: Vec<Sink>,
    now: Time,
}

async fn read(visitor: &Visitor) -> anyhow::Result<Vec<Sink>> {
    let mut status = visitor.status().await?;
    let mut sinks = Vec::new();
    for (name, health) in std::mem::take(&mut status.sinks) {
        let Some(sink) = visitor.state().setup.sinks.get(&name) else { continue };
        let list = visitor.state().setup.sinks.list(&name);
        let route = match name.strip_prefix(taxii::PREFIX) {
            Some(collection) => Some(format!("/taxii2/root/collections/{collection}/")),
            None => list.map(|_| format!("/lists/{name}")),
        };
        let url = route.map(|route| visitor.base_url() + &route);
        let companions = list
            .filter(|list| !matches!(list.enforcement, Enforcement::Table(_)))
            .into_iter()
            .flat_map(|list| list.companion_names());
        let resource = name.strip_prefix(taxii::PREFIX).map_or(Resource::List(&name), Resource::Collection);
        let clients = visitor.state().settings.clients.iter();
        let readers = clients.filter(|(_, client)| client.may_read(resource)).map(|(name, _)| name.clone());
        let is_marked = health.list.as_ref().is_some_and(|list| list.counts.marked > 0);
        let served_zone = list.and_then(|list| list.zone()).zip(visitor.state().settings.dns.as_ref());
        let subject = Subject::Sink(name.clone());
        let problems = status.problems_of(&subject);
        sinks.push(Sink {
            description: describe(sink),
            companion_urls: companions.filter_map(|file| Some(format!("{}/{file}", url.as_ref()?))).collect(),
            needs_credential: url.is_some() && (is_marked || !visitor.state().settings.is_open()),
            readers: visitor.sees_people().then(|| readers.collect()),
            url,
            path: sink.path().map(Into::into),
            zone: served_zone.map(|(zone, _)| zone.into()),
            zone_server: served_zone.map(|(_, dns)| dns.listen.to_string()),
            review_token: status
                .review_token(&subject)
                .filter(|_| problems.iter().any(|problem| problem.hold.is_some())),
            problems,
            health,
            name,
        });
    }
    sinks.sort_by_key(|sink| !sink.health.is_list);
    Ok(sinks)
}

fn describe(sink: &sink::Settings) -> String {
    match &sink.output {
        Output::Collection(_) => "TAXII collection".into(),
        Output::Stream(_) => format!("Stream of events ({})", sink.type_name),
        Output::List(list) => match &list.enforcement {
            Enforcement::Table(firewall) => {
                format!(
                    "List, in the nftables table {} ({})",
                    firewall.table,
                    firewall.scope(firewall.direction)
                )
            }
            Enforcement::Commands(_) => format!("List, in the format {}", list.format.name),
        },
    }
}

pub async fn page(visitor: Visitor) -> Rendered {
    render(&SinksPage {
        layout: Layout::new("Sinks", &visitor),
        sinks: read(&visitor).await?,
        now: visitor.now,
    })
}

pub async fn json(visitor: Visitor) -> Result<Json<Vec<Sink>>, Refusal> {
    Ok(Json(read(&visitor).await?))
}
