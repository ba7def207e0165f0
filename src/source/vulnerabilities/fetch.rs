//! Calls the CVE endpoints.

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::walk::{PageSummary, RowSummary, Walk};
use crate::api::{self, Request, wire};
use crate::model::{Record, Severity};
use crate::schedule::{Endpoint, Priority};
use crate::source::Run;
use crate::source::run::{Page, bad_reply};
use crate::sys::blocking;

pub const CVES: Endpoint = Endpoint { path: "/vulnerabilities", cost: 1 };
const DETAIL: Endpoint = Endpoint { path: "/vulnerabilities/{}", cost: 1 };

/// The endpoint's filters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Query {
    pub severity: Vec<Severity>,
    pub kev_only: bool,
    pub has_exploit: bool,
    pub vendor: Option<String>,
    pub product: Option<String>,
}

impl Query {
    pub fn request(&self, priority: Priority) -> Request {
        let severities: Vec<_> =
            self.severity.iter().map(|severity| severity.to_string().to_uppercase()).collect();
        Request::new(CVES, priority)
            .with_some("severity", (!severities.is_empty()).then(|| severities.join(",")))
            .with_some("kev_only", self.kev_only.then_some(true))
            .with_some("has_exploit", self.has_exploit.then_some(true))
            .with_some("vendor", self.vendor.as_ref())
            .with_some("product", self.product.as_ref())
    }
}

pub struct CvePage {
    pub records: Vec<Record>,
    pub summary: PageSummary,
}

/// Fetches a walk's next page, without advancing the walk.
pub async fn fetch_page(run: &mut Run, walk: &Walk, request: Request) -> api::Result<CvePage> {
    let Page { records, envelope } = run.page(&walk.next_request(request), &["cves"], wire::cve).await?;
    let rows = records
        .iter()
        .map(|record| RowSummary { id: record.title().to_owned(), published: record.date() })
        .collect();
    let summary = PageSummary { rows, skipped: envelope.rows.skipped(), total: envelope.total };
    Ok(CvePage { records, summary })
}

/// Fetches a CVE's detail and merges `cve` into it. Returns `cve` unchanged if there is no detail that the key may see.
pub async fn fetch_detail(run: &Run, cve: &Record, priority: Priority) -> api::Result<Record> {
    let request = Request::new(DETAIL, priority).of(cve.title());
    let body = match run.api()?.call(&request).await {
        Err(api::Error::Missing(_)) => return Ok(cve.clone()),
        reply => reply?.body,
    };
    let parse = blocking(move || {
        let json = body.document()?;
        let row = serde_json::from_slice(&json).context("it is not a JSON object")?;
        anyhow::Ok(wire::cve(row).ok())
    });
    let mut detail = match parse.await.with_context(|| bad_reply(&request.path))? {
        Some(detail) if detail.title() == cve.title() => detail,
        _ => cve.clone(),
    };
    detail.fill_missing_from(cve);
    Ok(detail)
}
