//! Classifies API errors by what the caller does next, and parses the bodies of error replies.

use anyhow::anyhow;
use reqwest::StatusCode;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::Key;
use super::auth::Token;
use crate::fetch::Reply;
use crate::model::Time;
use crate::sys::text::printable;

/// Text from the server is cut to these lengths before it goes into a message.
const MAX_MESSAGE_LENGTH: usize = 200;
const MAX_SCOPE_LENGTH: usize = 40;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing is wrong, but the call cannot be afforded before `until`.
    #[error("waiting for credits until {}", .until.to_rfc3339_seconds())]
    Waiting { until: Time },
    /// The server denies the key access, and will do so until the operator acts. The message names the fix.
    #[error("{0}")]
    Denied(String),
    /// The record or the endpoint does not exist, or the record is older than the key's lookback.
    #[error("{0}")]
    Missing(String),
    /// Any other error. A later poll may succeed.
    #[error("{0:#}")]
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl Error {
    /// Builds the error for a reply that will not be retried. `action` is the path or the step that failed.
    pub(super) fn from_reply(action: &str, status: StatusCode, body: &ErrorBody, key: &Key) -> Self {
        let has_explanation = !body.message.is_empty();
        let message = if has_explanation {
            format!("{action}: HTTP {status} ({})", body.message)
        } else {
            format!("{action}: HTTP {status}")
        };
        match status {
            StatusCode::UNAUTHORIZED => {
                Self::Denied(format!("{message}: put a valid key in {}", key.location))
            }
            StatusCode::FORBIDDEN if body.code == "lookback_exceeded" => Self::Missing(message),
            // A 403 without an explanation comes from a proxy in front of the API, and may be temporary.
            StatusCode::FORBIDDEN if has_explanation => {
                Self::Denied(format!("{message}: {}", body.advice_for_403()))
            }
            StatusCode::NOT_FOUND => Self::Missing(format!("{message}: check `api.base_url`")),
            _ if status.is_redirection() => Self::Failed(anyhow!(
                "{message}: redirects are not followed, since the key would go along; set `api.base_url` to the final address"
            )),
            _ => Self::Failed(anyhow!(message)),
        }
    }
}

/// The content of an error reply. The service sends several shapes, and this type covers them all.
#[derive(Debug, Default)]
pub struct ErrorBody {
    pub code: String,
    pub message: String,
    pub required_scope: Option<String>,
    /// The time to wait, in seconds.
    pub retry_after: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorJson {
    error: Option<String>,
    detail: Option<Detail>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Detail {
    Text(String),
    InvalidFields(Vec<InvalidField>),
    Structured {
        error: Option<String>,
        message: Option<String>,
        required_scope: Option<String>,
        retry_after: Option<f64>,
    },
}

/// One entry of a validation error.
#[derive(Deserialize)]
struct InvalidField {
    #[serde(rename = "loc")]
    path: Vec<serde_json::Value>,
    #[serde(rename = "msg")]
    message: String,
}

impl InvalidField {
    fn describe(&self) -> String {
        let name = self.path.last().map(ToString::to_string).unwrap_or_default();
        format!("{name}: {}", self.message)
    }
}

impl ErrorBody {
    /// Parses a reply's body without the credentials, which a server may echo in an error.
    pub fn redacted(reply: &Reply, key: &Key, token: Option<&Token>) -> Self {
        let mut text = reply.body.small_text().replace(key.secret.expose_secret(), "[redacted]");
        if let Some(token) = token {
            text = text.replace(token.secret.expose_secret(), "[redacted]");
        }
        Self::parse(&text)
    }

    pub fn parse(text: &str) -> Self {
        let Ok(json) = serde_json::from_str::<ErrorJson>(text) else {
            let is_html = text.trim_start().starts_with('<');
            let message = if is_html { "" } else { text };
            return Self { message: printable(message, MAX_MESSAGE_LENGTH), ..Self::default() };
        };
        let mut body = Self { code: json.error.unwrap_or_default(), ..Self::default() };
        let message = match json.detail {
            None => body.code.clone(),
            Some(Detail::Text(text)) => text,
            Some(Detail::InvalidFields(fields)) => {
                fields.iter().map(InvalidField::describe).collect::<Vec<_>>().join("; ")
            }
            Some(Detail::Structured { error, message, required_scope, retry_after }) => {
                if let Some(code) = error {
                    body.code = code;
                }
                body.required_scope = required_scope;
                body.retry_after = retry_after;
                message.unwrap_or_else(|| body.code.clone())
            }
        };
        body.message = printable(&message, MAX_MESSAGE_LENGTH);
        body
    }

    pub fn is_daily_budget(&self) -> bool {
        self.code == "daily_budget_exceeded" || self.message.contains("daily_budget_exceeded")
    }

    fn advice_for_403(&self) -> String {
        if matches!(self.code.as_str(), "upgrade_required" | "scope_not_in_tier") {
            "the key's plan does not include this; upgrade it and make a new key, or remove the source".into()
        } else if let Some(scope) = &self.required_scope {
            let scope = printable(scope, MAX_SCOPE_LENGTH);
            format!("make a key with the scope `{scope}`, or remove the source")
        } else {
            "check the key's scopes and plan, or remove the source".into()
        }
    }
}
