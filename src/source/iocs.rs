//! The source for `/iocs/feed`. The feed is a rolling window that does not say what it has dropped, so each poll fetches
//! all of it and compares.

use serde::Deserialize;

use std::sync::Arc;

use super::feed::{Cursor, Feed, Reading};
use super::run::bad_reply;
use super::snapshot::{ListingDefaults, Parser, ReadFeed};
use super::{History, Profile, Run, Source};
use crate::api::{self, Request};
use crate::model::{
    Confidence, DAY, Family, HOUR, IndicatorType, Kind, Listing, Period, Range, Standing, Tlp,
};
use crate::parse;
use crate::policy::absence::Scope;
use crate::schedule::{Account, Endpoint};
use crate::settings::{Check, InvalidKey, require};

const FEED: Endpoint = Endpoint { path: "/iocs/feed", cost: 3 };
const EXPORT: Endpoint = Endpoint { path: "/iocs/export", cost: 3 };

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Iocs {
    /// The indicator types to take.
    #[serde(default)]
    #[cfg_attr(test, schemars(extend("x-default" = "all")))]
    types: Types,
    /// The rows to take. A grade includes the better ones.
    #[serde(default)]
    confidence: Grades,
    /// How far back the feed reaches; at least an hour.
    #[cfg_attr(test, schemars(extend("default" = "30d")))]
    window: Option<Period>,
    /// The categories to take, if the server offers `category`.
    #[serde(default)]
    categories: Vec<String>,
    /// Adds `cluster:ID` tags.
    #[serde(default)]
    enrich: bool,
    /// Adds tags from `threat_score:50+` to `threat_score:90+`.
    #[serde(default)]
    threat_score: bool,
    /// Adds tags such as `malware:NAME`.
    #[serde(default)]
    related_entities: bool,
    /// The [marking](events.md#tlp) for unmarked indicators.
    tlp: Option<Tlp>,
    /// How long an indicator stays after leaving the window.
    #[serde(default)]
    retain: Period,
    /// How long a [hold](blocklists.md#guards) lasts.
    #[cfg_attr(test, schemars(extend("x-default" = "`guard.hold`")))]
    hold: Option<Period>,
    /// Holds the additions of a poll, after the first, that adds more.
    max_added: Option<u64>,
}

/// Indicator types, among which `ip` and `hash` stand for several.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Types(pub Vec<IndicatorType>);

#[cfg(test)]
crate::settings::schema::value_schema!(Types, crate::settings::schema::types_and_families());

impl TryFrom<Vec<String>> for Types {
    type Error = crate::settings::Error;

    fn try_from(names: Vec<String>) -> Result<Self, Self::Error> {
        let all = <IndicatorType as strum::VariantArray>::VARIANTS;
        let mut types = Vec::new();
        for name in &names {
            let named = |kind: &&IndicatorType| {
                name == "all" || <&str>::from(*kind) == name || <&str>::from(kind.family()) == name
            };
            let before = types.len();
            types.extend(all.iter().filter(named));
            if types.len() == before {
                let valid: Vec<&str> = all.iter().map(Into::into).chain(["ip", "hash"]).collect();
                return Err(crate::settings::Error::unknown("value", name, &valid));
            }
        }
        types.sort();
        types.dedup();
        Ok(Self(types))
    }
}

/// Which rows to take. A grade means that grade or better.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(rename_all = "lowercase")]
enum Grades {
    #[default]
    Confirmed,
    All,
    High,
    Medium,
    Low,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Grades);

impl Grades {
    /// Nobody knows whether the service takes `medium` to include `high`, so a wider set is asked for and narrowed here.
    fn parameter_and_minimum(self) -> (&'static str, Option<Confidence>) {
        match self {
            Self::Confirmed => ("confirmed", None),
            Self::All => ("all", None),
            Self::High => ("high", Some(Confidence::High)),
            Self::Medium => ("confirmed", Some(Confidence::Medium)),
            Self::Low => ("all", Some(Confidence::Low)),
        }
    }
}

impl Check for Iocs {
    fn check(&self) -> Result<(), InvalidKey> {
        require(self.window.is_none_or(|window| window.0 >= HOUR), "window", "cannot be under an hour")
    }
}

impl Iocs {
    fn window_hours(&self) -> u32 {
        self.window.map_or(DAY * 30, |window| window.0).as_secs().div_ceil(3600) as u32
    }

    fn feed(&self) -> Feed {
        let scope = Scope {
            types: self.types.0.clone(),
            min_confidence: self.confidence.parameter_and_minimum().1,
            window_hours: Some(self.window_hours()),
            selector: self.categories.join(",") + &self.tlp.map(Tlp::tag).unwrap_or_default(),
        };
        Feed {
            scope,
            is_limited_by_key: true,
            defaults: self.tlp.map(ListingDefaults::with_marking),
            retain: self.retain.0,
            hold: self.hold.map(|hold| hold.0),
            max_added: self.max_added,
            local_file: None,
            subdomains: None,
        }
    }

    fn request(&self, endpoint: Endpoint, run: &Run, hours: u64) -> Request {
        let mut families: Vec<Family> = self.types.0.iter().map(|kind| kind.family()).collect();
        families.dedup();
        let types = match families[..] {
            [family @ (Family::Ip | Family::Domain | Family::Hash | Family::Email)] => family.into(),
            _ => "all",
        };
        let request = Request { is_feed: true, ..Request::new(endpoint, run.priority) };
        let request = request.with("format", "json").with("types", types).with("hours", hours);
        let categories = (!self.categories.is_empty()).then(|| self.categories.join(","));
        request
            .with("confidence", self.confidence.parameter_and_minimum().0)
            .with_some("category", categories)
            .with_some("enrich", self.wants_context().then_some(true))
            .with_some("threat_score", self.threat_score.then_some(true))
            .with_some("related_entities", self.related_entities.then_some(true))
    }

    fn wants_context(&self) -> bool {
        self.enrich || self.threat_score || self.related_entities
    }

    /// The export gives no actors or malware. The feed does, and reaches as far back.
    fn history_endpoint(&self) -> Endpoint {
        if self.wants_context() { FEED } else { EXPORT }
    }
}

pub fn parser() -> Parser {
    Arc::new(|body, visitor| parse::read_iocs(body.reader()?, visitor))
}

#[async_trait::async_trait]
impl Source for Iocs {
    fn profile(&self) -> Profile {
        Profile { weight: 5.0, ..Profile::keyed(Kind::Indicator, FEED, &["iocs:read"]) }
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        // A server without the parameter would ignore it, and send everything.
        if !self.categories.is_empty() && !run.account().await?.0.supports_parameter(FEED, "category") {
            return Err(api::Error::Denied(
                "this server's feed has no `category` filter: remove `categories`".into(),
            ));
        }
        let feed = self.feed();
        let cursor = Cursor::read(run).await?;
        let request = Request {
            validators: feed.validators(cursor.as_ref(), run.clock.now()),
            ..self.request(FEED, run, self.window_hours().into())
        };
        let reply = run.api()?.call(&request).await?;
        feed.apply(run, cursor, reply, FEED.path, parser()).await
    }

    fn history(&self) -> Option<&dyn History> {
        Some(self)
    }
}

#[async_trait::async_trait]
impl History for Iocs {
    fn estimate(&self, _: Range, _: Option<f64>, account: &Account) -> u32 {
        account.cost(self.history_endpoint())
    }

    async fn backfill(&self, run: &mut Run, range: Range) -> api::Result<()> {
        let (_, now) = run.account().await?;
        let hours = now.since(range.from).as_secs().div_ceil(3600).max(1);
        let reply = run.api()?.call(&self.request(self.history_endpoint(), run, hours)).await?;
        let read = self.feed().read(run, Arc::new(reply.body), parser(), Reading::EveryRow).await;
        let ReadFeed { snapshot, mut envelope, .. } =
            read.map_err(|error| error.context(bad_reply(self.history_endpoint().path)))?;
        run.note(&mut envelope, None).await?;

        let (account, _) = run.account().await?;
        let window = HOUR * self.window_hours();
        let live_from = now - account.lookback().map_or(window, |lookback| lookback.min(window));
        let protection = run.protection.clone();
        let committed = run.commit(move |source| {
            // Once a source has been polled, only its polls say what is live, so that the guard sees every addition.
            let was_polled = source.reader().cursor::<Cursor>()?.is_some();
            source.backfill(snapshot, &protection.current(), |listing| {
                let is_live = !was_polled && listing.last_seen > Some(live_from);
                let standing = if is_live { Standing::Live } else { Standing::Historical };
                may_lie_in(listing, range).then_some(standing)
            })
        });
        Ok(committed.await?)
    }
}

/// Whether a listing was seen within `range`, or has no date.
fn may_lie_in(listing: &Listing, range: Range) -> bool {
    let Some(last_seen) = listing.last_seen else { return true };
    Range::new(listing.first_seen.unwrap_or(last_seen), last_seen).touches(range)
}
