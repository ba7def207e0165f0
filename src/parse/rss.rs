//! The items of an RSS feed, each of which is a cluster.

use anyhow::Context;

use crate::model::{Record, Threat, Time};
use crate::sys::sha256;

pub fn rss_items(text: &str) -> anyhow::Result<Vec<Record>> {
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
