//! The lists, with their clamps, hidden caps and ways of spelling a time.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::routes::{Parameters, Reply};
use super::world::{Cve, Ioc, Order, Tier, Victim, World};

type Answer = Result<Value, Reply>;

fn parameter<T: std::str::FromStr>(query: &Parameters, name: &str) -> Result<Option<T>, Reply> {
    let invalid = |_| {
        Reply::json(
            422,
            &json!({"detail": [{"loc": ["query", name], "msg": "invalid value", "type": "value_error"}]}),
        )
    };
    query.get(name).map(|text| text.parse().map_err(invalid)).transpose()
}

/// The service leaves a null field out of a row.
fn without_nulls(mut row: Value) -> Value {
    row.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    row
}

fn spelt(time: Timestamp, format: &str) -> String {
    time.strftime(format).to_string()
}

fn severity(score: f64) -> &'static str {
    [(9.0, "CRITICAL"), (7.0, "HIGH"), (4.0, "MEDIUM")]
        .iter()
        .find(|(least, _)| score >= *least)
        .map_or("LOW", |(_, word)| word)
}

impl World {
    pub(super) fn feed(&self, path: &str, query: &Parameters) -> Answer {
        match path {
            "/iocs/feed" | "/iocs/export" => self.ioc_list(query),
            "/vulnerabilities" => self.cve_list(query).map(|body| self.with_tier(body)),
            "/darkweb/ransomware/victims" => self.victim_list(query).map(|body| self.with_tier(body)),
            "/darkweb/ransomware/victims/facets" => self.facets(query),
            _ => match self.cves.iter().find(|cve| {
                path.strip_prefix("/vulnerabilities/") == Some(&cve.id) && cve.ingested <= self.now()
            }) {
                Some(cve) if cve.published < self.clamp(Timestamp::MIN) => Err(Reply::json(
                    403,
                    &json!({"error": "Forbidden", "detail": {"error": "lookback_exceeded", "lookback_days": 7}}),
                )),
                Some(cve) => Ok(cve_row(cve, true)),
                None => Err(Reply::not_found(path)),
            },
        }
    }

    /// A free key's window is cut to a week, without an error.
    pub fn clamp(&self, from: Timestamp) -> Timestamp {
        if self.tier == Tier::Free { from.max(self.hours_ago(168)) } else { from }
    }

    fn cap(&self, limit: usize) -> usize {
        if self.tier == Tier::Free { limit.min(self.switches.free_cap) } else { limit }
    }

    fn with_tier(&self, mut body: Value) -> Value {
        if self.tier == Tier::Free {
            (body["tier"], body["lookback_days"]) = ("free".into(), 7.into());
        }
        body
    }

    fn is_after(&self, time: Timestamp, bound: Timestamp) -> bool {
        time > bound || time == bound && self.switches.inclusive_bounds
    }

    fn ingested_since(&self, query: &Parameters) -> Result<Timestamp, Reply> {
        Ok(parameter(query, "ingested_since")?
            .filter(|_| self.switches.ingested_since)
            .unwrap_or(Timestamp::MIN))
    }

    fn sort<T>(&self, rows: &mut [&T], key: impl Fn(&T) -> (Timestamp, &str)) {
        rows.sort_by(|a, b| key(a).cmp(&key(b)));
        match self.switches.order {
            Order::OldestFirst => {}
            Order::NewestFirst => rows.reverse(),
            Order::Unsorted => rows.sort_by_cached_key(|row| {
                let mut hasher = DefaultHasher::new();
                key(row).1.hash(&mut hasher);
                hasher.finish()
            }),
        }
    }

    fn ioc_row(&self, ioc: &Ioc) -> Value {
        let seen = self.switches.dated_iocs.then(|| spelt(ioc.last_seen, "%Y-%m-%dT%H:%M:%S%.f+00:00"));
        let mut row = json!({"type": ioc.kind, "value": ioc.value, "confidence": ioc.confidence, "reason": ioc.reason, "first_seen": seen, "last_seen": seen});
        row.as_object_mut().into_iter().for_each(|fields| fields.extend(ioc.more.clone()));
        without_nulls(row)
    }

    fn ioc_list(&self, query: &Parameters) -> Answer {
        let asked: i64 = parameter(query, "hours")?.unwrap_or(720);
        let applied = if self.tier == Tier::Free { asked.min(168) } else { asked };
        let (grade, family) = (
            query.get("confidence").map_or("confirmed", String::as_str),
            query.get("types").map_or("all", String::as_str),
        );
        let graded = |ioc: &Ioc| match grade {
            "all" => true,
            "confirmed" => !["false_positive", "pending"].contains(&ioc.confidence.as_str()),
            exactly => ioc.confidence == exactly,
        };
        let typed = |ioc: &Ioc| {
            family == "all"
                || ioc.kind.starts_with(family)
                || family == "hash" && (ioc.kind == "md5" || ioc.kind.starts_with("sha"))
        };
        let from = self.hours_ago(applied);
        let mut rows: Vec<_> =
            self.iocs.iter().filter(|ioc| ioc.last_seen >= from && graded(ioc) && typed(ioc)).collect();
        self.sort(&mut rows, |ioc| (ioc.last_seen, &ioc.value));
        let rows: Vec<_> = rows.into_iter().map(|ioc| self.ioc_row(ioc)).collect();
        Ok(
            json!({"count": rows.len(), "iocs": rows, "confidence_filter": grade, "hours": if self.switches.echoes_request { asked } else { applied }}),
        )
    }

    pub(super) fn public_iocs(&self) -> Value {
        let listed = |ioc: &&Ioc| {
            ioc.last_seen >= self.hours_ago(720)
                && ioc.confidence == "high"
                && ["ipv4", "ipv6", "domain"].contains(&ioc.kind.as_str())
        };
        let rows: Vec<_> = self.iocs.iter().filter(listed).map(|ioc| self.ioc_row(ioc)).collect();
        json!({"feed": "public-iocs", "version": 1, "generated_at": self.now(), "count": rows.len(), "iocs": rows})
    }

    fn cve_list(&self, query: &Parameters) -> Answer {
        let (now, days) = (self.now(), parameter(query, "days")?.unwrap_or(30));
        let after = self.clamp(parameter(query, "published_after")?.unwrap_or(self.hours_ago(days * 24)));
        let before = parameter(query, "published_before")?.unwrap_or(Timestamp::MAX);
        let (kev_only, exploited) = (
            parameter(query, "kev_only")?.unwrap_or(false),
            parameter(query, "has_exploit")?.unwrap_or(false),
        );
        let (since, severities, vendor) =
            (self.ingested_since(query)?, query.get("severity"), query.get("vendor"));
        let wanted = |cve: &&Cve| {
            (since..=now).contains(&cve.ingested)
                && self.is_after(cve.published, after)
                && self.is_after(before, cve.published)
                && (cve.kev || !kev_only)
                && (cve.exploit || !exploited)
                && severities.is_none_or(|words| cve.v3.is_some_and(|score| words.contains(severity(score))))
                && vendor.is_none_or(|vendor| cve.vendor.as_ref() == Some(vendor))
        };
        let mut rows: Vec<_> = self.cves.iter().filter(wanted).collect();
        self.sort(&mut rows, |cve| (cve.published, &cve.id));
        let (page, limit): (usize, usize) =
            (parameter(query, "page")?.unwrap_or(1), parameter(query, "limit")?.unwrap_or(50));
        let size = self.cap(limit.clamp(1, 100));
        let cves: Vec<_> = rows
            .iter()
            .skip(page.saturating_sub(1) * size)
            .take(size)
            .map(|cve| cve_row(cve, false))
            .collect();
        let echoed = if self.switches.echoes_request { limit.max(1) } else { size };
        Ok(
            json!({"cves": cves, "total": rows.len(), "page": page, "limit": echoed, "pages": rows.len().div_ceil(echoed), "days": days}),
        )
    }

    fn victims_of_days(&self, days: i64) -> impl Iterator<Item = &Victim> {
        let (from, now) = (self.clamp(self.hours_ago(days * 24)), self.now());
        self.victims.iter().filter(move |victim| victim.discovered >= from && victim.ingested <= now)
    }

    fn victim_list(&self, query: &Parameters) -> Answer {
        let (since, ingested) =
            (parameter(query, "since")?.unwrap_or(Timestamp::MIN), self.ingested_since(query)?);
        let is =
            |name: &str, value: Option<&String>| query.get(name).is_none_or(|wanted| Some(wanted) == value);
        let wanted = |victim: &&Victim| {
            self.is_after(victim.discovered, since)
                && victim.ingested >= ingested
                && is("group", Some(&victim.group))
                && is("sector", Some(&victim.sector))
                && is("country", victim.country.as_ref())
        };
        let mut rows: Vec<_> =
            self.victims_of_days(parameter(query, "days")?.unwrap_or(30).min(90)).filter(wanted).collect();
        rows.sort_by_key(|victim| std::cmp::Reverse((victim.discovered, &victim.id)));
        rows.truncate(self.cap(parameter(query, "limit")?.unwrap_or(100).min(500)));
        self.sort(&mut rows, |victim| (victim.discovered, &victim.id));
        let row = |victim: &&Victim| {
            let Victim { id, name, group, country, sector, description, delisted, .. } = victim;
            let discovered = spelt(victim.discovered, "%Y-%m-%d %H:%M:%S%.6f+00:00");
            without_nulls(
                json!({"id": id, "group": group, "name": name, "discovered": discovered, "country": country, "sector": sector,
                "description": description, "first_party": false, "delisted": delisted}),
            )
        };
        Ok(json!({"count": rows.len(), "victims": rows.iter().map(row).collect::<Vec<_>>()}))
    }

    pub(super) fn public_victims(&self) -> Value {
        let row = |victim: &Victim| {
            json!({"group": victim.group, "victim": victim.name, "country": victim.country, "sector": null,
                "discovered": spelt(victim.discovered, "%Y-%m-%dT%H:%M:%S%.6f+00:00"), "status": if victim.delisted { "delisted" } else { "listed" }})
        };
        let rows: Vec<_> =
            self.victims.iter().filter(|victim| victim.discovered >= self.hours_ago(720)).map(row).collect();
        json!({"window_days": 30, "count": rows.len(), "victims": rows})
    }

    fn facets(&self, query: &Parameters) -> Answer {
        let days = parameter(query, "days")?.unwrap_or(365);
        let counts = |field: fn(&Victim) -> Option<&String>| {
            let mut counts: BTreeMap<&String, u32> = BTreeMap::new();
            self.victims_of_days(days)
                .filter_map(field)
                .for_each(|value| *counts.entry(value).or_default() += 1);
            counts
                .into_iter()
                .map(|(value, count)| json!({"value": value, "count": count}))
                .collect::<Vec<_>>()
        };
        Ok(
            json!({"groups": counts(|v| Some(&v.group)), "sectors": counts(|v| Some(&v.sector)), "countries": counts(|v| v.country.as_ref())}),
        )
    }

    /// `/threats`, `/feed`, `/alerts` and the like. Like the real `/threats`, they give no total.
    pub(super) fn offset_list(&self, path: &str, query: &Parameters) -> Answer {
        let (offset, limit): (usize, usize) =
            (parameter(query, "offset")?.unwrap_or(0), parameter(query, "limit")?.unwrap_or(50));
        let (since, customer) = (
            parameter(query, "since")?.unwrap_or(Timestamp::MIN),
            parameter::<u64>(query, "mssp_customer_id")?,
        );
        let date = |row: &Value| {
            ["date_range_latest", "triggered_at"].iter().find_map(|name| row[name].as_str()?.parse().ok())
        };
        let wanted = |row: &&Value| {
            date(row).is_none_or(|date| self.is_after(date, self.clamp(since)))
                && row["mssp_customer_id"].as_u64() == customer
        };
        let rows: Vec<_> =
            self.lists[path].iter().rev().filter(wanted).skip(offset).take(self.cap(limit)).collect();
        let field = if path == "/feed" { "items" } else { path.rsplit('/').next().unwrap_or_default() };
        Ok(self.with_tier(json!({field: rows, "count": rows.len(), "limit": limit, "offset": offset})))
    }
}

fn cve_row(cve: &Cve, detailed: bool) -> Value {
    let zoneless = |time| spelt(time, "%Y-%m-%dT%H:%M:%S%.6f");
    let mut row = json!({
        "cve_id": cve.id, "description": cve.description, "cvss_v3_score": cve.v3, "cvss_v3_severity": cve.v3.map(severity),
        "affected_vendors": cve.vendor.as_ref().map(|vendor| [vendor]), "in_kev": cve.kev, "has_exploit": cve.exploit,
        "epss_score": cve.epss, "published_date": zoneless(cve.published), "last_modified": zoneless(cve.modified),
    });
    if detailed {
        row["cvss_v4_score"] = json!(cve.v4.map(|score| score.to_string()));
        row["cvss_v4_severity"] = json!(cve.v4.map(severity));
        row["kev_added_date"] = json!(cve.kev.then(|| spelt(cve.modified, "%Y-%m-%d")));
        row["ransomware_use"] = json!("Unknown");
        row["reference_urls"] =
            json!([{"url": "https://vendor.example/advisory", "tags": [], "source": "vendor"}]);
    }
    without_nulls(row)
}
