//! `/vulnerabilities`: CVEs arrive late and change after they are published, and nothing lists what changed.

mod census;
mod pass;
mod sweep;
mod walk;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use self::walk::{Listed, Walk};
use super::run::{Page, bad_reply};
use super::{History, Profile, Run, Source};
use crate::api::{self, Request, wire};
use crate::model::{DAY, Kind, Period, Range, Record, Severity};
use crate::schedule::{Account, Endpoint, Priority};
use crate::settings::Check;
use crate::store::Arrival;
use crate::sys::blocking;

const LIST: Endpoint = Endpoint { path: "/vulnerabilities", cost: 1 };
const DETAIL: Endpoint = Endpoint { path: "/vulnerabilities/{}", cost: 1 };
/// For estimates alone.
const USUAL_PER_DAY: f64 = 250.0;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vulnerabilities {
    initial: Option<Period>,
    details: Option<bool>,
    #[serde(default)]
    severity: Vec<Severity>,
    #[serde(default)]
    kev_only: bool,
    #[serde(default)]
    has_exploit: bool,
    vendor: Option<String>,
    product: Option<String>,
}

impl Check for Vulnerabilities {}

/// The endpoint's filters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Query {
    severity: Vec<Severity>,
    kev_only: bool,
    has_exploit: bool,
    vendor: Option<String>,
    product: Option<String>,
}

impl Query {
    fn request(&self, priority: Priority) -> Request {
        let severity: Vec<_> =
            self.severity.iter().map(|severity| severity.to_string().to_uppercase()).collect();
        Request::new(LIST, priority)
            .with_some("severity", (!severity.is_empty()).then(|| severity.join(",")))
            .with_some("kev_only", self.kev_only.then_some(true))
            .with_some("has_exploit", self.has_exploit.then_some(true))
            .with_some("vendor", self.vendor.as_ref())
            .with_some("product", self.product.as_ref())
    }
}

impl Vulnerabilities {
    fn query(&self) -> Query {
        let Self { severity, kev_only, has_exploit, vendor, product, .. } = self;
        Query {
            severity: severity.clone(),
            kev_only: *kev_only,
            has_exploit: *has_exploit,
            vendor: vendor.clone(),
            product: product.clone(),
        }
    }
}

/// Fetches a walk's next page, without moving the walk.
async fn fetch_page(run: &mut Run, walk: &Walk, request: Request) -> api::Result<(Vec<Record>, Listed)> {
    let Page { records, envelope } = run.page(&walk.request(request), &["cves"], wire::cve).await?;
    let rows = records.iter().map(|record| (record.title().to_owned(), record.date())).collect();
    Ok((records, Listed { rows, skipped: envelope.rows.skipped(), total: envelope.total }))
}

/// A list row filled out with its detail. It comes back as it is if the service has no detail that the key may see.
async fn with_detail(run: &Run, listed: &Record, priority: Priority) -> api::Result<Record> {
    let request = Request::new(DETAIL, priority).of(listed.title());
    let body = match run.api()?.call(&request).await {
        Err(api::Error::Missing(_)) => return Ok(listed.clone()),
        reply => reply?.body,
    };
    let detail = blocking(move || {
        let json = body.document()?;
        anyhow::Ok(wire::cve(serde_json::from_slice(&json).context("it is not a JSON object")?).ok())
    });
    let detail = detail.await.with_context(|| bad_reply(&request.path))?;
    let mut detail =
        detail.filter(|detail| detail.title() == listed.title()).unwrap_or_else(|| listed.clone());
    detail.keep_known(listed);
    Ok(detail)
}

#[async_trait::async_trait]
impl Source for Vulnerabilities {
    fn profile(&self) -> Profile {
        Profile { calls: vec![LIST, LIST], ..Profile::keyed(Kind::Vulnerability, LIST, &["vulns:read"]) }
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        pass::poll(self, run).await
    }

    fn history(&self) -> Option<&dyn History> {
        Some(self)
    }
}

#[async_trait::async_trait]
impl History for Vulnerabilities {
    fn estimate(&self, range: Range, account: &Account) -> u32 {
        let page = if account.lookback().is_some() { 10.0 } else { 100.0 };
        (range.length().div_duration_f64(DAY) * USUAL_PER_DAY / page).ceil() as u32 * account.cost(LIST)
    }

    async fn backfill(&self, run: &mut Run, range: Range) -> api::Result<()> {
        let mut walk = run.state().await?.unwrap_or_else(|| Walk::new(range));
        let (account, now) = run.account().await?;
        // The summary tells what the key's window left out.
        let reach = account.lookback().map(|lookback| now - lookback);
        reach.and_then(|reach| walk.clip(reach));
        let whole = Range::new(range.from.max(reach.unwrap_or_default()), range.to);
        while !walk.is_done() {
            let (records, listed) = fetch_page(run, &walk, self.query().request(run.priority)).await?;
            let absorbed = walk.absorb(&listed);
            let wanted =
                records.into_iter().filter(|record| record.date().is_none_or(|date| range.contains(date)));
            run.store_records(&walk, wanted.map(|record| (record, Arrival::Backfilled)).collect()).await?;
            absorbed?;
            run.report_progress(1.0 - walk.left().range.length().div_duration_f64(whole.length()));
        }
        Ok(())
    }
}
