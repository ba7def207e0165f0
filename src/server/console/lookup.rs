//! Looks up one value or several: whether each is blocked, where, why, and who here has contacted it.

use std::collections::BTreeSet;

use askama::Template;
use axum::extract::Query;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Form, Json};
use serde::{Deserialize, Serialize};

use super::action_form::ActionForm;
use super::actions::ActionKind;
use super::layout::{Layout, render, render_refused};
use super::refusal::Refusal;
use super::show;
use super::visitor::Visitor;
use crate::inspect::{
    Contacts, Explanation, Paste, RegionFacts, ShortAnswer, Verdict, answer_all, parse_value,
};
use crate::model::{Allowance, Block, IndicatorType, Observable, Region, Standing, Subject, Time};

const MAX_VALUES: usize = 50;
const MAX_VALUES_IN_BULK: usize = 10_000;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Search {
    /// Up to 50 values, one on each line.
    #[serde(default, rename = "q")]
    pub text: String,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Values {
    /// Up to 10,000 addresses, ranges, names, URLs or hashes, defanged or not.
    values: Vec<String>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Finding {
    #[serde(flatten)]
    explanation: Explanation,
    /// This is `None` if the visitor may not see it, or if no log has been read.
    #[serde(flatten)]
    contacts: Option<Contacts>,
}

/// The allowances and the blocks that are in force.
#[derive(Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ByHand {
    allowances: Vec<Allowance>,
    blocks: Vec<Block>,
}

#[derive(Default, Template)]
#[template(path = "lookup.html")]
struct LookupPage {
    layout: Layout,
    text: String,
    error: Option<String>,
    findings: Vec<Finding>,
    regions: Vec<RegionFacts>,
    other_lines: Vec<String>,
    by_hand: ByHand,
    has_logs: bool,
    now: Time,
}

impl Finding {
    /// Returns the verdict in words, and its CSS class.
    fn verdict(&self) -> (&'static str, &'static str) {
        let found = &self.explanation;
        match found.verdict {
            Verdict::Blocked => ("Blocked", "bad"),
            Verdict::PartlyBlocked => ("Partly blocked", "warn"),
            Verdict::NotBlocked if found.sinks.values().any(|presence| presence.inside.is_some()) => {
                ("Not blocked as a whole", "warn")
            }
            Verdict::NotBlocked if found.is_listed() && found.protected.is_none() => {
                ("Listed, but not blocked", "warn")
            }
            Verdict::NotBlocked => ("Not blocked", "good"),
            Verdict::Unknown => ("Unknown", "warn"),
            Verdict::Report if found.records.is_empty() && found.related.is_empty() => {
                ("In no report", "plain")
            }
            Verdict::Report => ("Found in reports", "plain"),
            Verdict::Unreadable if self.contacts.is_some() => ("One of our machines", "plain"),
            Verdict::Unreadable => ("Not understood", "plain"),
        }
    }

    /// A report is shown by its title, even if a link gave its key.
    fn title(&self) -> String {
        let found = &self.explanation;
        match found.records.iter().find(|record| record.key == found.value) {
            Some(report) => show::title(&report.entry.record),
            None if found.verdict == Verdict::Report => show::name(&found.value),
            None => show::outside(&found.value),
        }
    }

    fn forms(&self, layout: &Layout) -> Vec<ActionForm> {
        let found = &self.explanation;
        let is_value = found.key.as_deref().and_then(Observable::from_key).is_some();
        let Some(value) = parse_value(&found.value).ok().filter(|_| is_value) else { return Vec::new() };
        let mut forms = vec![layout.form(ActionKind::Allow, &value.value)];
        if let Some(own) = found.allowances.iter().find(|it| it.key == value.key() && it.sink.is_none()) {
            forms = vec![forms.remove(0).replacing(own.until)];
        }
        // An allowance of a URL alone does not unblock its host.
        if value.kind == IndicatorType::Url && found.verdict == Verdict::Blocked {
            forms.push(layout.form(ActionKind::Allow, &value.host().value).labelled("Allow its whole host"));
        }
        forms.extend(
            found.protected.is_none().then(|| block_form(layout, &value.value, &value.key(), &found.blocks)),
        );
        let allowed = BTreeSet::from_iter(found.allowances.iter().map(|allowance| &allowance.key));
        forms.extend(
            allowed
                .into_iter()
                .map(|key| layout.form(ActionKind::RemoveAllowance, key).about(key, &value.key())),
        );
        let blocked = BTreeSet::from_iter(found.blocks.iter().map(|block| &block.key));
        forms.extend(
            blocked.into_iter().map(|key| layout.form(ActionKind::RemoveBlock, key).about(key, &value.key())),
        );
        forms
    }
}

fn block_form(layout: &Layout, target: &str, key: &str, blocks: &[Block]) -> ActionForm {
    let form = layout.form(ActionKind::Block, target);
    match blocks.iter().find(|block| block.key == key && block.sink.is_none()) {
        Some(own) => form.replacing(own.until),
        None => form,
    }
}

fn region_forms(layout: &Layout, region: &RegionFacts) -> Vec<ActionForm> {
    let key = region.blocks.first().map_or("", |block| &block.key);
    let mut forms =
        Vec::from_iter(region.example.map(|_| block_form(layout, &region.value, key, &region.blocks)));
    forms.extend((!region.blocks.is_empty()).then(|| layout.form(ActionKind::RemoveBlock, key)));
    forms
}

async fn read_paste(visitor: &Visitor, text: String) -> anyhow::Result<Paste> {
    let read = visitor.state().store.read(move |store| {
        Ok(Paste::read(&text, MAX_VALUES + 1, &|text| {
            Explanation::is_on_record(store, text).unwrap_or(false)
        }))
    });
    read.await
}

async fn find_all(visitor: &Visitor, values: Vec<String>) -> Result<Vec<Finding>, Refusal> {
    if values.len() > MAX_VALUES {
        return Err(Refusal::bad_request(format!(
            "Look up at most {MAX_VALUES} values at a time. A program can POST up to 10,000 to `/api/v1/lookup`."
        )));
    }
    let state = visitor.state();
    let _turn = state.shared.lookup_turn.lock().await;
    let (setup, protection, clearance) =
        (state.setup.clone(), state.protection.current(), visitor.clearance.clone());
    let (sees_people, now) = (visitor.sees_people(), visitor.now);
    let read = state.store.read(move |store| {
        let explanations = Explanation::read_all(&setup, store, &protection, &values, &clearance, now)?;
        let with_contacts = |explanation| Finding {
            contacts: sees_people.then(|| Contacts::read_if_possible(&setup, &explanation)).flatten(),
            explanation,
        };
        Ok(Vec::from_iter(explanations.into_iter().map(with_contacts)))
    });
    let findings = read.await?;
    require_clearance(visitor, findings.iter().any(|finding| finding.explanation.is_marked()))?;
    Ok(findings)
}

fn require_clearance(visitor: &Visitor, is_marked: bool) -> Result<(), Refusal> {
    if is_marked && !visitor.clearance.sees_marked {
        Err(visitor.state().access.needs_credential().into())
    } else {
        Ok(())
    }
}

pub async fn render_search(visitor: &Visitor, Search { text }: Search) -> Result<Response, Refusal> {
    let text = text.replace("\r\n", "\n");
    let Paste { mut values, other_lines } = read_paste(visitor, text.clone()).await?;
    let (setup, now) = (visitor.state().setup.clone(), visitor.now);
    let mut page = LookupPage {
        layout: Layout::new("Look up", visitor),
        has_logs: !setup.logs.is_empty(),
        text,
        other_lines,
        now,
        ..LookupPage::default()
    };
    let region = |value: &str| Region::parse(value)?.ok();
    let regions = Vec::from_iter(values.iter().filter_map(|value| region(value)));
    let is_too_long = values.len() > MAX_VALUES;
    values.retain(|value| is_too_long || region(value).is_none());
    match find_all(visitor, values).await {
        Ok(findings) => page.findings = findings,
        Err(Refusal { status: StatusCode::BAD_REQUEST, message, .. }) => {
            return render_refused(StatusCode::BAD_REQUEST, &LookupPage { error: Some(message), ..page });
        }
        Err(refusal) => return Err(refusal),
    }
    let read = visitor.state().store.read(move |store| {
        regions.into_iter().map(|region| RegionFacts::read(&setup, store, region, now)).collect()
    });
    page.regions = read.await?;
    if page.text.trim().is_empty() {
        page.by_hand = read_by_hand(visitor).await?;
    }
    Ok(render(&page)?.into_response())
}

pub async fn page(visitor: Visitor, Form(search): Form<Search>) -> Result<Response, Refusal> {
    render_search(&visitor, search).await
}

pub async fn json(visitor: Visitor, Query(search): Query<Search>) -> Result<Json<Vec<Finding>>, Refusal> {
    if search.text.trim().is_empty() {
        return Err(Refusal::bad_request("Give the values in the parameter `q`."));
    }
    // A program gets an answer for every line.
    let Paste { values, other_lines } = read_paste(&visitor, search.text.clone()).await?;
    let mut values = [values, other_lines].concat();
    values.sort_by_cached_key(|value| search.text.find(value));
    Ok(Json(find_all(&visitor, values).await?))
}

pub async fn bulk_json(
    visitor: Visitor,
    body: Result<Json<Values>, JsonRejection>,
) -> Result<Json<Vec<ShortAnswer>>, Refusal> {
    let Json(Values { values }) = body.map_err(Refusal::bad_request)?;
    if values.len() > MAX_VALUES_IN_BULK {
        return Err(Refusal::bad_request(format!("Look up at most {MAX_VALUES_IN_BULK} values at a time.")));
    }
    let state = visitor.state();
    let _turn = state.shared.lookup_turn.lock().await;
    let (setup, protection, now) = (state.setup.clone(), state.protection.current(), visitor.now);
    let answers = state.store.read(move |store| answer_all(&setup, store, &protection, values, now)).await?;
    require_clearance(&visitor, answers.iter().any(|answer| answer.may_be_marked))?;
    Ok(Json(answers))
}

async fn read_by_hand(visitor: &Visitor) -> anyhow::Result<ByHand> {
    let (now, clearance) = (visitor.now, visitor.clearance.clone());
    let read = visitor.state().store.read(move |store| {
        let (mut allowances, mut blocks) =
            (store.allowances().in_force_anywhere(now)?, store.blocks().in_force(now)?);
        let mut withheld = BTreeSet::new();
        for key in allowances.iter().map(|it| &it.key).chain(blocks.iter().map(|it| &it.key)) {
            let Some(value) = Observable::from_key(key) else { continue };
            let entry = store.indicators().get(&value)?.and_then(|state| state.into_entry(value));
            withheld.extend(entry.filter(|entry| !clearance.permits_entry(entry)).map(|_| key.clone()));
        }
        allowances.retain(|allowance| !withheld.contains(&allowance.key));
        blocks.retain(|block| !withheld.contains(&block.key));
        Ok(ByHand { allowances, blocks })
    });
    read.await
}

pub async fn by_hand_json(visitor: Visitor) -> Result<Json<ByHand>, Refusal> {
    Ok(Json(read_by_hand(&visitor).await?))
}
