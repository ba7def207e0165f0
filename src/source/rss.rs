//! The service's keyless RSS feed of its ten latest clusters.

use anyhow::Context;
use serde::Deserialize;

use super::run::bad_reply;
use super::{Profile, Run, Source, keyless};
use crate::api::{self, Validators};
use crate::config::Check;
use crate::model::{Gap, GapReason, Kind, Range, Record, Threat, Time};
use crate::store::Arrival;
use crate::sys::sha256;

const PATH: &str = "/feed.xml";
const ITEMS: usize = 10;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rss {}

impl Check for Rss {}

#[async_trait::async_trait]
impl Source for Rss {
    fn profile(&self) -> Profile {
        Profile::keyless(Kind::Threat)
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let reply = keyless::fetch(run, keyless::site_url(run, PATH)?, &Validators::default()).await?;
        let text = keyless::text(reply.body).await?;
        let records = crate::sys::blocking(move || items(&text)).await.with_context(|| bad_reply(PATH))?;
        let dates = || records.iter().filter_map(Record::date);
        // A full feed with nothing as old as the last poll's newest item may have dropped some between.
        if let Some((known, oldest)) = run
            .state::<Time>()
            .await?
            .zip(dates().min())
            .filter(|(known, oldest)| oldest > known && records.len() >= ITEMS)
        {
            run.gap(Gap { range: Range::new(known, oldest), reason: GapReason::Capped, rows: None });
        }
        run.newest = dates().max();
        let newest = run.newest;
        Ok(run
            .store_records(
                &newest.unwrap_or(Time::MAX),
                records.into_iter().map(|record| (record, Arrival::Listed)).collect(),
            )
            .await?)
    }
}

fn items(text: &str) -> anyhow::Result<Vec<Record>> {
    // The parser recurses, and a feed nests only a few elements deep.
    let mut depths = text.split('<').skip(1).scan(0_i32, |depth, tag| {
        let opens = tag.starts_with(char::is_alphabetic)
            && !tag.split('>').next().is_some_and(|tag| tag.ends_with('/'));
        *depth += i32::from(opens) - i32::from(tag.starts_with('/'));
        Some(*depth)
    });
    anyhow::ensure!(depths.all(|depth| depth < 200), "it nests more than 200 elements deep");
    let document = roxmltree::Document::parse(text.trim_start()).context("it is not XML")?;
    anyhow::ensure!(document.root_element().has_tag_name("rss"), "it is not RSS");
    let item = |item: roxmltree::Node<'_, '_>| {
        let texts = |name: &'static str| {
            item.children()
                .filter(move |child| child.tag_name().name() == name)
                .filter_map(|child| Some(child.text()?.trim().to_owned()))
        };
        let address = texts("guid").chain(texts("link")).collect::<Vec<_>>().join(" ");
        // With its UUID, a cluster is the same record as through the keyed list.
        let uuid = address
            .split([' ', '/', ':', '?', '='])
            .find_map(|part| uuid::Uuid::try_parse(part).ok())
            .map(|uuid| uuid.to_string());
        Some(Record::Threat(Box::new(Threat {
            cluster_id: uuid.or_else(|| {
                Some(sha256(address.split(' ').next().filter(|id| !id.is_empty())?.as_bytes())[..20].into())
            })?,
            title: texts("title").next(),
            summary: texts("description").next(),
            threat_score: texts("score")
                .chain(texts("threat_score"))
                .find_map(|score| score.parse().ok().filter(|score: &f64| score.is_finite())),
            date_range_latest: texts("pubDate").find_map(|date| Time::from_http_date(&date)),
            extra: [("link", texts("link").next()), ("category", texts("category").next())]
                .into_iter()
                .filter_map(|(name, text)| Some((name.into(), text?.into())))
                .collect(),
            ..Threat::default()
        })))
    };
    Ok(document.descendants().filter(|node| node.has_tag_name("item")).filter_map(item).collect())
}
