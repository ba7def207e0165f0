//! Takes an operator's request from a form or as JSON, and has the daemon carry it out.

use std::sync::Arc;

use axum::extract::Path;
use axum::extract::rejection::{FormRejection, JsonRejection};
use axum::http::StatusCode;
use axum::{Form, Json};
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::layout::{Layout, MessagePage, Rendered, render};
use super::visitor::{Refusal, Visitor};
use crate::inspect::{is_wide, parse_value};
use crate::model::{Operator, Period};

const MAX_REASON_CHARS: usize = 500;

/// A callback that has the daemon carry out an action.
pub type Perform =
    Arc<dyn Fn(Action, Operator) -> BoxFuture<'static, anyhow::Result<ActionResult>> + Send + Sync>;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ActionKind {
    Allow,
    RemoveAllowance,
    Block,
    RemoveBlock,
    Approve,
    Pause,
    Resume,
    Rollback,
}

pub struct Action {
    pub kind: ActionKind,
    /// A value, or the name of a source or a sink.
    pub target: String,
    /// How long an allowance or a block lasts.
    pub period: Option<Period>,
    /// What was shown of the holds that are approved.
    pub review_token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("What is held has changed, so nothing was approved. Review it again.")]
pub struct HoldChanged;

#[derive(Serialize)]
pub struct ActionResult {
    /// Whether the action has had its whole effect.
    pub succeeded: bool,
    pub notes: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fields {
    target: String,
    reason: String,
    /// A form sends an empty text for no limit.
    duration: Option<String>,
    /// A very wide value needs this.
    #[serde(default)]
    confirm: bool,
    /// An approval is refused if what is held has changed since this token was read.
    review_token: Option<String>,
}

impl ActionKind {
    fn takes_duration(self) -> bool {
        matches!(self, Self::Allow | Self::Block)
    }

    fn takes_value(self) -> bool {
        self.takes_duration() || matches!(self, Self::RemoveAllowance | Self::RemoveBlock)
    }
}

fn bad_request(message: impl ToString) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, message.to_string())
}

fn check(kind: ActionKind, fields: &Fields) -> Result<Action, Refusal> {
    if !(1..=MAX_REASON_CHARS).contains(&fields.reason.trim().chars().count()) {
        return Err(bad_request(format!(
            "Give a reason of up to {MAX_REASON_CHARS} characters, for the audit trail."
        )));
    }
    let period =
        fields.duration.as_deref().filter(|text| !text.is_empty()).map(str::parse::<Period>).transpose();
    let period =
        period.map_err(|_| bad_request("The duration must be a length of time, such as 24h or 7d."))?;
    if period.is_some_and(|period| period.0.is_zero() || !kind.takes_duration()) {
        return Err(bad_request(
            "A duration must be above zero, and only an allowance or a block takes one.",
        ));
    }
    if kind.takes_duration() && is_wide(&parse_value(&fields.target).map_err(bad_request)?) && !fields.confirm
    {
        return Err(bad_request("The value is very wide, so the request must set `confirm`."));
    }
    Ok(Action { kind, target: fields.target.clone(), period, review_token: fields.review_token.clone() })
}

async fn perform(visitor: &Visitor, kind: ActionKind, fields: &Fields) -> Result<ActionResult, Refusal> {
    let action = check(kind, fields)?;
    let by =
        Operator { user: visitor.client.clone(), account: None, reason: Some(fields.reason.trim().into()) };
    // The action goes on in a task of its own, even if the connection closes.
    let performed = tokio::spawn((visitor.state().perform)(action, by)).await.map_err(anyhow::Error::from)?;
    performed.map_err(|error| {
        let status =
            if error.is::<HoldChanged>() { StatusCode::CONFLICT } else { StatusCode::UNPROCESSABLE_ENTITY };
        Refusal::new(status, format!("{error:#}"))
    })
}

pub async fn from_form(
    visitor: Visitor,
    Path(kind): Path<ActionKind>,
    form: Result<Form<Fields>, FormRejection>,
) -> Rendered {
    visitor.require_operator()?;
    let Form(fields) = form.map_err(bad_request)?;
    let ActionResult { succeeded, notes } = perform(&visitor, kind, &fields).await?;
    let layout = Layout::new(if succeeded { "Done" } else { "Done, but not in full" }, &visitor);
    render(&MessagePage {
        layout,
        is_good: succeeded,
        lines: notes,
        value: kind.takes_value().then_some(fields.target),
    })
}

pub async fn from_json(
    visitor: Visitor,
    Path(kind): Path<ActionKind>,
    body: Result<Json<Fields>, JsonRejection>,
) -> Result<Json<ActionResult>, Refusal> {
    visitor.require_operator()?;
    perform(&visitor, kind, &body.map_err(bad_request)?.0).await.map(Json)
}
