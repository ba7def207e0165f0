//! Checks an operator's request, and has the daemon carry it out once.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use axum::extract::rejection::JsonRejection;
use axum::http::StatusCode;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::refusal::Refusal;
use super::visitor::{Visitor, require_own_origin};
use crate::inspect::{is_wide, parse_value};
use crate::model::{Operator, Period, Region, Time};
use crate::server::ServerState;
use crate::sys::sha256;

const MAX_REASON_CHARS: usize = 500;

/// A callback that has the daemon carry out an action.
pub type Perform =
    Arc<dyn Fn(Action, Operator) -> BoxFuture<'static, anyhow::Result<ActionResult>> + Send + Sync>;

/// Requests with the same key take turns, so that a double click waits for the first one's result.
#[derive(Default)]
pub struct Turns([tokio::sync::Mutex<()>; 32]);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ActionKind {
    Allow,
    RemoveAllowance,
    Block,
    RemoveBlock,
    Approve,
    Pause,
    Resume,
    Rollback,
    Suspend,
}

pub struct Action {
    pub kind: ActionKind,
    /// A value, or the name of a source or a sink.
    pub target: String,
    pub period: Option<Period>,
    /// What was shown of the holds that are approved, or of the change that is rolled back.
    pub review_token: Option<String>,
    /// The operator's own address.
    pub peer: IpAddr,
}

#[derive(Debug, thiserror::Error)]
#[error("What you reviewed has changed, so nothing was approved or undone. Review it again.")]
pub struct ReviewOutdated;

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ActionResult {
    /// This is false if a list has not taken the change. A failing stream sink is only noted, since its events wait.
    pub succeeded: bool,
    pub notes: Vec<String>,
}

/// What a receipt keeps of an action.
#[derive(Serialize, Deserialize)]
pub struct Performed {
    pub kind: ActionKind,
    pub target: String,
    pub time: Time,
    pub result: ActionResult,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Action"))]
#[serde(deny_unknown_fields)]
pub struct Fields {
    /// A value, a country such as `country:KP`, a network such as `AS64496`, or the name of a source or a sink. Write
    /// `sink:NAME` if a source has the same name.
    pub target: String,
    /// The reason, for the audit trail, in at most 500 characters.
    pub reason: String,
    /// How long an allowance, a block or a suspension lasts, such as `24h`. Without this, the first two last until they
    /// are removed.
    pub duration: Option<String>,
    /// A very wide range, a public suffix, a country or a network needs this to be true.
    #[serde(default)]
    pub confirm: bool,
    /// The token of what was reviewed, for an approval or a rollback. If that has changed since, the reply is 409.
    pub review_token: Option<String>,
}

impl ActionKind {
    pub fn takes_duration(self) -> bool {
        matches!(self, Self::Allow | Self::Block | Self::Suspend)
    }

    pub fn takes_value(self) -> bool {
        matches!(self, Self::Allow | Self::Block | Self::RemoveAllowance | Self::RemoveBlock)
    }

    /// Fails if the target should be a value, and is none.
    pub fn needs_confirming(self, target: &str) -> Result<bool, Refusal> {
        match (self, Region::parse(target)) {
            (Self::Block, Some(region)) => region.map(|_| true).map_err(Refusal::bad_request),
            (Self::Allow | Self::Block, _) => {
                Ok(is_wide(&parse_value(target).map_err(Refusal::bad_request)?))
            }
            _ => Ok(false),
        }
    }
}

fn check(kind: ActionKind, fields: &Fields, peer: IpAddr) -> Result<Action, Refusal> {
    let require =
        |holds: bool, message: &str| if holds { Ok(()) } else { Err(Refusal::bad_request(message)) };
    require(
        (1..=MAX_REASON_CHARS).contains(&fields.reason.trim().chars().count()),
        &format!("Give a reason of up to {MAX_REASON_CHARS} characters, for the audit trail."),
    )?;
    // A form sends an empty text for no limit.
    let period =
        fields.duration.as_deref().filter(|text| !text.is_empty()).map(str::parse::<Period>).transpose();
    let period = period
        .map_err(|_| Refusal::bad_request("The duration must be a length of time, such as 24h or 7d."))?;
    require(
        period.is_none_or(|period| !period.0.is_zero() && kind.takes_duration()),
        "A duration must be above zero, and only an allowance, a block or a suspension takes one.",
    )?;
    require(period.is_some() || kind != ActionKind::Suspend, "A suspension needs a duration.")?;
    require(
        !kind.needs_confirming(&fields.target)? || fields.confirm,
        "The value is very wide, so the request must set `confirm`.",
    )?;
    Ok(Action {
        kind,
        target: fields.target.clone(),
        period,
        review_token: fields.review_token.clone(),
        peer,
    })
}

/// Returns the id of the receipt for a key that this visitor has chosen.
pub fn receipt_id(visitor: &Visitor, key: &str) -> String {
    sha256(serde_json::json!([visitor.name, key]).to_string().as_bytes())
}

/// A request that repeats the `receipt` of an earlier one gets that one's result.
pub async fn perform(
    visitor: &Visitor,
    kind: ActionKind,
    fields: &Fields,
    receipt: Option<String>,
) -> Result<ActionResult, Refusal> {
    let action = check(kind, fields, visitor.request.peer)?;
    let by =
        Operator { user: visitor.name.clone(), account: None, reason: Some(fields.reason.trim().into()) };
    let (state, request) =
        (visitor.request.state.clone(), sha256(serde_json::json!([kind, fields]).to_string().as_bytes()));
    // The action goes on in a task of its own, even if the connection closes.
    let task = tokio::spawn(async move {
        match receipt {
            Some(id) => perform_once(&state, action, by, id, request).await,
            None => ask_daemon(&state, action, by).await,
        }
    });
    task.await.map_err(anyhow::Error::from)?
}

async fn perform_once(
    state: &ServerState,
    action: Action,
    by: Operator,
    id: String,
    request: String,
) -> Result<ActionResult, Refusal> {
    let turns = &state.shared.action_turns.0;
    let _turn = turns[xxh3_64(id.as_bytes()) as usize % turns.len()].lock().await;
    let (key, time) = (id.clone(), state.clock.now());
    let opened = state.store.write(move |tx| match tx.receipt::<Performed>(&key)? {
        Some(earlier) => Ok(Some((earlier.request == request, earlier.result))),
        None => tx.open_receipt(&key, &request, time).map(|()| None),
    });
    if let Some((is_same, earlier)) = opened.await? {
        return match earlier {
            Some(earlier) if is_same => Ok(earlier.result),
            Some(_) => Err(Refusal::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "This form or key has been used already, for another request, so nothing was changed.",
            )),
            None => Err(Refusal::new(
                StatusCode::CONFLICT,
                "The daemon stopped during this request. The audit trail shows whether it was carried out.",
            )),
        };
    }
    let (kind, target) = (action.kind, action.target.clone());
    let performed =
        ask_daemon(state, action, by).await.map(|result| Performed { kind, target, time, result });
    let closed =
        state.store.write(move |tx| tx.close_receipt(&id, performed.as_ref().ok()).map(|()| performed));
    Ok(closed.await??.result)
}

async fn ask_daemon(state: &ServerState, action: Action, by: Operator) -> Result<ActionResult, Refusal> {
    (state.perform)(action, by).await.map_err(|error| {
        let status = if error.is::<ReviewOutdated>() {
            StatusCode::CONFLICT
        } else {
            StatusCode::UNPROCESSABLE_ENTITY
        };
        Refusal::new(status, format!("{error:#}"))
    })
}

pub async fn from_json(
    visitor: Visitor,
    Path(kind): Path<ActionKind>,
    body: Result<Json<Fields>, JsonRejection>,
) -> Result<Json<ActionResult>, Refusal> {
    require_own_origin(&visitor.request)?;
    visitor.require_operator()?;
    let Json(fields) = body.map_err(Refusal::bad_request)?;
    let key = visitor.request.headers.get("idempotency-key").filter(|key| !key.is_empty());
    let receipt = key.map(|key| receipt_id(&visitor, &String::from_utf8_lossy(key.as_bytes())));
    perform(&visitor, kind, &fields, receipt).await.map(Json)
}
