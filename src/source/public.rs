//! The service's keyless feeds of indicators and victims: thirty days of each, at no credits.

use serde::Deserialize;

use super::feed::{Cursor, Feed, Parser, Scope};
use super::{Profile, Run, Source, keyless};
use crate::api::{self, wire};
use crate::fetch::Validators;
use crate::model::{DAY, Gap, GapReason, Kind, Period, Range, Time};
use crate::parse;
use crate::settings::Check;
use crate::store::Arrival;

const DAYS: u32 = 30;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublicIocs {
    #[serde(default)]
    feed: Which,
    #[serde(default)]
    retain: Period,
    hold: Option<Period>,
    max_added: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Which {
    /// Domains and addresses.
    #[default]
    Network,
    Hashes,
    Crypto,
}

impl Check for PublicIocs {}

#[async_trait::async_trait]
impl Source for PublicIocs {
    fn profile(&self) -> Profile {
        Profile::keyless(Kind::Indicator)
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let path = match self.feed {
            Which::Network => "/api/iocs/public/feed.json",
            Which::Hashes => "/api/iocs/public/hashes.csv",
            Which::Crypto => "/api/iocs/public/crypto.csv",
        };
        let scope = Scope { window_hours: Some(DAYS * 24), selector: path.into(), ..Scope::default() };
        let feed = Feed {
            scope,
            retain: self.retain.0,
            hold: self.hold.map(|hold| hold.0),
            max_added: self.max_added,
        };
        let (cursor, (_, now)) = (run.state::<Cursor>().await?, run.account().await?);
        let reply =
            keyless::fetch(run, keyless::site_url(run, path)?, &feed.validators(cursor.as_ref())).await?;
        let csv: Parser = Box::new(move |body, visit| {
            let mut heading = [0; 11];
            let is_csv = std::io::Read::read_exact(&mut body.reader()?, &mut heading).is_ok()
                && heading == *b"type,value,";
            anyhow::ensure!(is_csv, "it is not the feed's CSV");
            parse::read_list(body.reader()?, now, visit)
        });
        feed.apply(
            run,
            cursor,
            reply,
            path,
            false,
            if path.ends_with("json") { super::iocs::parser() } else { csv },
        )
        .await
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublicVictims {}

impl Check for PublicVictims {}

#[async_trait::async_trait]
impl Source for PublicVictims {
    fn profile(&self) -> Profile {
        Profile::keyless(Kind::Victim)
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        const PATH: &str = "/api/darkweb/public/victims.json";
        let mut url = keyless::site_url(run, PATH)?;
        url.set_query(Some(&format!("days={DAYS}")));
        let reply = keyless::fetch(run, url, &Validators::default()).await?;
        let (page, (_, now)) =
            (run.read_page(reply.body, PATH, &["victims"], wire::victim).await?, run.account().await?);
        if let Some(range) = run
            .state::<Time>()
            .await?
            .map(|last| Range::new(last, now - DAY * DAYS))
            .filter(|range| !range.is_empty())
        {
            run.gap(Gap { range, reason: GapReason::Outage, rows: None });
        }
        Ok(run
            .store_records(&now, page.records.into_iter().map(|record| (record, Arrival::Listed)).collect())
            .await?)
    }
}
