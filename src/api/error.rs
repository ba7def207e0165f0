//! Failures, sorted by what the caller does next.

use serde::Deserialize;

use crate::model::Time;
use crate::sys::text::printable;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing is wrong: there are no credits for this until then.
    #[error("waiting for credits until {}", .until.with_seconds())]
    Waiting { until: Time },
    /// The key was refused, and will be until a person acts. The message names the fix.
    #[error("{0}")]
    Denied(String),
    /// There is no such record or endpoint, or the key cannot see back that far.
    #[error("{0}")]
    Missing(String),
    #[error("{0:#}")]
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

/// What an error reply says, in whichever of its shapes.
#[derive(Debug, Default)]
pub struct Complaint {
    pub code: String,
    pub message: String,
    pub required_scope: Option<String>,
    pub retry_after: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Body {
    error: Option<String>,
    detail: Option<Detail>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Detail {
    Text(String),
    Fields(Vec<Invalid>),
    Rich {
        error: Option<String>,
        message: Option<String>,
        required_scope: Option<String>,
        retry_after: Option<f64>,
    },
}

#[derive(Deserialize)]
struct Invalid {
    loc: Vec<serde_json::Value>,
    msg: String,
}

impl Complaint {
    pub fn read(text: &str) -> Self {
        let Ok(body) = serde_json::from_str::<Body>(text) else {
            let message = if text.trim_start().starts_with('<') { "" } else { text };
            return Self { message: printable(message, 200), ..Self::default() };
        };
        let mut complaint = Self { code: body.error.unwrap_or_default(), ..Self::default() };
        let message = match body.detail {
            None => complaint.code.clone(),
            Some(Detail::Text(text)) => text,
            Some(Detail::Fields(fields)) => {
                let name = |field: &Invalid| field.loc.last().map(ToString::to_string).unwrap_or_default();
                fields
                    .iter()
                    .map(|field| format!("{}: {}", name(field), field.msg))
                    .collect::<Vec<_>>()
                    .join("; ")
            }
            Some(Detail::Rich { error, message, required_scope, retry_after }) => {
                complaint =
                    Self { code: error.unwrap_or(complaint.code), required_scope, retry_after, ..complaint };
                message.unwrap_or_else(|| complaint.code.clone())
            }
        };
        Self { message: printable(&message, 200), ..complaint }
    }

    pub fn is_daily_budget(&self) -> bool {
        self.code == "daily_budget_exceeded" || self.message.contains("daily_budget_exceeded")
    }

    /// What to do about a 403.
    pub fn advice(&self) -> String {
        match (self.code.as_str(), &self.required_scope) {
            ("upgrade_required" | "scope_not_in_tier", _) => {
                "the key's plan does not include this; upgrade it and make a new key, or remove the source"
                    .into()
            }
            (_, Some(scope)) => {
                format!("make a key with the scope `{}`, or remove the source", printable(scope, 40))
            }
            _ => "check the key's scopes and plan, or remove the source".into(),
        }
    }
}
