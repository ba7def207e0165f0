//! The `vulnerabilities` source, which reads `/vulnerabilities`.
//!
//! CVEs arrive late and change after they are published, and no endpoint says which ones changed. A [`walk`] reads one
//! range of publication times, a [`sweep`] reads old rows again, and an [`audit`] counts rows to find late ones.

mod audit;
mod cursor;
mod fetch;
mod poll;
mod sweep;
mod walk;

use std::time::Duration;

use serde::Deserialize;

use self::fetch::{CVES, Query, fetch_page};
use self::walk::{PAGE_SIZE, Walk};
use super::{FREE_PAGE_SIZE, History, Profile, Run, Source};
use crate::api;
use crate::model::{DAY, Kind, Period, Range, Severity};
use crate::schedule::Account;
use crate::settings::Check;
use crate::store::Arrival;

const DEFAULT_INITIAL: Duration = Duration::from_hours(7 * 24);
/// This is used only to estimate the cost of a backfill.
const TYPICAL_CVES_PER_DAY: f64 = 250.0;
/// This is a guess for a query that takes only exploited CVEs, or those of one vendor.
const TYPICAL_NARROW_CVES_PER_DAY: f64 = 10.0;

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Vulnerabilities {
    /// How far back the first poll reaches. Raising it fetches [history](backfill.md).
    #[cfg_attr(test, schemars(extend("default" = Period(DEFAULT_INITIAL))))]
    initial: Option<Period>,
    /// Fetches the details of KEV and unscored CVEs, as credits allow.
    #[cfg_attr(test, schemars(extend("default" = true)))]
    details: Option<bool>,
    /// The endpoint's severity filter.
    #[serde(default)]
    severity: Vec<Severity>,
    /// Asks only for CVEs in KEV.
    #[serde(default)]
    kev_only: bool,
    /// Asks only for CVEs with an exploit.
    #[serde(default)]
    has_exploit: bool,
    /// The endpoint's vendor filter.
    vendor: Option<String>,
    /// The endpoint's product filter.
    product: Option<String>,
}

impl Check for Vulnerabilities {}

impl Vulnerabilities {
    fn query(&self) -> Query {
        Query {
            severity: self.severity.clone(),
            kev_only: self.kev_only,
            has_exploit: self.has_exploit,
            vendor: self.vendor.clone(),
            product: self.product.clone(),
        }
    }

    fn initial(&self) -> Duration {
        self.initial.map_or(DEFAULT_INITIAL, |initial| initial.0)
    }

    fn fetches_details(&self) -> bool {
        self.details.unwrap_or(true)
    }
}

#[async_trait::async_trait]
impl Source for Vulnerabilities {
    fn profile(&self) -> Profile {
        // Every poll makes one call for KEV and one for new CVEs.
        Profile { calls: vec![CVES, CVES], ..Profile::keyed(Kind::Vulnerability, CVES, &["vulns:read"]) }
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        poll::poll(self, run).await
    }

    fn history(&self) -> Option<&dyn History> {
        Some(self)
    }
}

#[async_trait::async_trait]
impl History for Vulnerabilities {
    fn estimate(&self, range: Range, rows_per_day: Option<f64>, account: &Account) -> u32 {
        let page_size = if account.lookback().is_some() { FREE_PAGE_SIZE } else { PAGE_SIZE };
        let is_narrow = self.kev_only || self.has_exploit || self.vendor.is_some() || self.product.is_some();
        let typical = if is_narrow { TYPICAL_NARROW_CVES_PER_DAY } else { TYPICAL_CVES_PER_DAY };
        let rows = range.length().div_duration_f64(DAY) * rows_per_day.unwrap_or(typical);
        let pages = (rows / page_size as f64).ceil().max(1.0) as u32;
        pages * account.cost(CVES)
    }

    async fn backfill(&self, run: &mut Run, range: Range) -> api::Result<()> {
        let mut walk = run.state().await?.unwrap_or_else(|| Walk::new(range));
        let (account, now) = run.account().await?;
        let mut visible = range;
        if let Some(lookback) = account.lookback() {
            // No gap is recorded, because the backfill's summary says what the key's window left out.
            walk.drop_before(now - lookback);
            visible.from = range.from.max(now - lookback);
        }
        while !walk.is_done() {
            let page = fetch_page(run, &walk, self.query().request(run.priority)).await?;
            // The page's rows are stored even if the walk fails on this page.
            let advanced = walk.advance(&page.summary);
            let arrivals = page
                .records
                .into_iter()
                .filter(|record| record.date().is_none_or(|date| range.contains(date)))
                .map(|record| (record, Arrival::Backfilled))
                .collect();
            run.store_records(&walk, arrivals).await?;
            advanced?;
            run.report_progress(1.0 - walk.unread_range().length().div_duration_f64(visible.length()));
        }
        Ok(())
    }
}
