//! The form of an action, the page that shows what the action would do, and the page of its result.
//!
//! Each form has a token that works once, and is answered with a redirect. So a reload or a double click repeats nothing.

use askama::Template;
use axum::Form;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::actions::{ActionKind, Fields, Performed, perform, receipt_id};
use super::layout::{Layout, Rendered, render, render_refused};
use super::refusal::Refusal;
use super::visitor::{Visitor, require_own_origin};
use super::{show, sources};
use crate::inspect::Problem;
use crate::model::{Subject, Time};
use crate::server::HttpError;
use crate::store::{RECEIPTS_KEPT, RollbackPlan};

const OF_VALUES: [(&str, &str); 5] = [
    ("1h", "1 hour"),
    ("24h", "24 hours"),
    ("7d", "7 days"),
    ("30d", "30 days"),
    ("", "Until it is removed"),
];
const OF_SUSPENSIONS: [(&str, &str); 4] =
    [("5m", "5 minutes"), ("1h", "1 hour"), ("4h", "4 hours"), ("24h", "24 hours")];

#[derive(Template)]
#[template(path = "action_form.html")]
pub struct ActionForm {
    kind: ActionKind,
    label: &'static str,
    fields: Fields,
    once: String,
    note: Option<String>,
    is_folded: bool,
}

impl ActionForm {
    /// The form is folded away until it is wanted.
    pub fn new(kind: ActionKind, target: &str, once: &str) -> Self {
        let label = match kind {
            ActionKind::Allow => "Allow",
            ActionKind::RemoveAllowance => "Remove the allowance",
            ActionKind::Block => "Block",
            ActionKind::RemoveBlock => "Remove the block",
            ActionKind::Approve => "Approve",
            ActionKind::Pause => "Pause",
            ActionKind::Resume => "Resume",
            ActionKind::Rollback => "Roll back",
            ActionKind::Suspend => "Suspend",
        };
        let duration = Some(if kind == ActionKind::Suspend { "5m" } else { "24h" }.into());
        let fields = Fields { target: target.into(), duration, ..Fields::default() };
        let note = (kind == ActionKind::Suspend).then(|| "The list blocks nothing meanwhile.".into());
        Self { kind, label, fields, once: once.into(), note, is_folded: true }
    }

    pub fn labelled(self, label: &'static str) -> Self {
        Self { label, ..self }
    }

    /// Names what the form acts on, if that is not the value that the page is about.
    pub fn about(self, key: &str, page_key: &str) -> Self {
        let note =
            (key != page_key).then(|| format!("This is for all of {}.", show::outside(&show::value_of(key))));
        Self { note, ..self }
    }

    pub fn reviewed(mut self, token: &str) -> Self {
        self.fields.review_token = Some(token.into());
        self
    }

    /// The value has an allowance or a block already, which ends at `until`.
    pub fn replacing(mut self, until: Option<Time>) -> Self {
        let (label, noun) = match self.kind {
            ActionKind::Allow => ("Change the allowance", "allowance"),
            _ => ("Change the block", "block"),
        };
        let end = until.map_or("it is removed".into(), Time::to_rfc3339_seconds);
        self.fields.duration.take_if(|_| until.is_none());
        Self {
            label,
            note: Some(format!("This replaces the present {noun}, which lasts until {end}.")),
            ..self
        }
    }

    fn durations(&self) -> &'static [(&'static str, &'static str)] {
        if self.kind == ActionKind::Suspend { &OF_SUSPENSIONS } else { &OF_VALUES }
    }

    fn needs_confirming(&self) -> bool {
        self.kind.needs_confirming(&self.fields.target).unwrap_or(false)
    }
}

/// Returns a token for the forms of one page. It begins with its time, since it must not outlast its receipt.
pub fn new_token(now: Time) -> String {
    format!("{}.{}", now.seconds(), uuid::Uuid::new_v4().simple())
}

fn is_fresh(token: &str, now: Time) -> bool {
    let seconds = token.split_once('.').and_then(|(seconds, _)| seconds.parse::<u32>().ok());
    seconds.is_some_and(|seconds| now.since(Time::from_seconds(seconds.into())) < RECEIPTS_KEPT / 2)
}

#[derive(Template)]
#[template(path = "action.html")]
struct ActionPage {
    layout: Layout,
    /// This is `None` if there is nothing to do.
    form: Option<ActionForm>,
    message: Option<String>,
    /// The page of what is acted on.
    back: String,
    /// What an approval would end.
    problems: Vec<Problem>,
    plan: Option<RollbackPlan>,
    now: Time,
}

impl ActionPage {
    async fn read(visitor: &Visitor, mut form: ActionForm) -> Result<Self, Refusal> {
        let (kind, target) = (form.kind, form.fields.target.clone());
        let shown = show::value_of(&target);
        let title = if kind.takes_value() {
            format!("{}: {}", form.label, show::outside(&shown))
        } else {
            format!("{}: {shown}", form.label)
        };
        let layout = Layout::new(&title, visitor);
        (form.once, form.is_folded) = (layout.once.clone(), false);
        let back = page_of_target(visitor, kind, &target);
        let mut page = Self {
            layout,
            form: None,
            message: None,
            back,
            problems: Vec::new(),
            plan: None,
            now: visitor.now,
        };
        match kind {
            ActionKind::Approve => {
                let (status, subject) = (visitor.status().await?, subject_of(visitor, &target));
                page.problems = status.approvable(&subject).cloned().collect();
                page.form = status.review_token(&subject).map(|token| form.reviewed(&token));
                page.message = page.form.is_none().then(|| "Nothing of it is held.".into());
            }
            ActionKind::Rollback => match sources::plan_rollback(visitor, target).await {
                Ok(plan) if plan.is_empty() => {
                    page.message = Some("Its last change has been undone already.".into())
                }
                Ok(plan) => (page.form, page.plan) = (Some(form.reviewed(&plan.review_token)), Some(plan)),
                Err(refusal) => page.message = Some(refusal.message),
            },
            _ => page.form = Some(form),
        }
        Ok(page)
    }
}

fn subject_of(visitor: &Visitor, target: &str) -> Subject {
    match target.strip_prefix("sink:") {
        Some(name) => Subject::Sink(name.into()),
        None if target == Subject::PROTECT => Subject::Protection,
        None if visitor.state().setup.sinks.contains_key(target)
            && !visitor.state().setup.sources.contains_key(target) =>
        {
            Subject::Sink(target.into())
        }
        None => Subject::Source(target.into()),
    }
}

fn page_of_target(visitor: &Visitor, kind: ActionKind, target: &str) -> String {
    if kind.takes_value() { show::lookup_link(target) } else { show::link_to(&subject_of(visitor, target)) }
}

#[derive(Deserialize)]
pub struct Target {
    target: String,
}

pub async fn page(
    visitor: Visitor,
    Path(kind): Path<ActionKind>,
    Query(Target { target }): Query<Target>,
) -> Rendered {
    visitor.require_operator()?;
    render(&ActionPage::read(&visitor, ActionForm::new(kind, &target, "")).await?)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Submission {
    once: String,
    target: String,
    reason: String,
    duration: Option<String>,
    confirm: bool,
    review_token: Option<String>,
}

pub async fn submit(
    visitor: Visitor,
    Path(kind): Path<ActionKind>,
    Form(form): Form<Submission>,
) -> Result<Response, Refusal> {
    require_own_origin(&visitor.request)?;
    visitor.require_operator()?;
    let Submission { once, target, reason, duration, confirm, review_token } = form;
    let id = receipt_id(&visitor, &format!("{once} {kind} {target}"));
    let fields = Fields { target, reason, duration, confirm, review_token };
    let performed = if is_fresh(&once, visitor.now) {
        perform(&visitor, kind, &fields, Some(id.clone())).await
    } else {
        Err(Refusal::bad_request(
            "That form was too old, so nothing was changed. Check this one, and send it again.",
        ))
    };
    let Err(refusal) = performed else {
        return Ok(Redirect::to(&format!("/actions/done/{id}")).into_response());
    };
    let page = ActionPage::read(&visitor, ActionForm { fields, ..ActionForm::new(kind, "", "") }).await?;
    render_refused(refusal.status, &ActionPage { message: Some(refusal.message), ..page })
}

#[derive(Template)]
#[template(path = "action_result.html")]
struct ResultPage {
    layout: Layout,
    performed: Performed,
    back: String,
    now: Time,
}

pub async fn result_page(visitor: Visitor, Path(id): Path<String>) -> Rendered {
    visitor.require_operator()?;
    let receipt = visitor.state().store.read(move |store| store.receipt::<Performed>(&id)).await?;
    let performed = receipt.and_then(|receipt| receipt.result).ok_or(HttpError::new(
        StatusCode::NOT_FOUND,
        "this result is no longer kept; the audit trail has the action",
    ))?;
    let title = if performed.result.succeeded { "Done" } else { "Done, but not in full" };
    let back = page_of_target(&visitor, performed.kind, &performed.target);
    render(&ResultPage { layout: Layout::new(title, &visitor), performed, back, now: visitor.now })
}
