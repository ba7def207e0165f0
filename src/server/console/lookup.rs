//! Looks up one value or several: whether each is blocked, where, why, and who here has contacted it.

use askama::Template;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::{Form, Json};
use serde::{Deserialize, Serialize};

use super::layout::{Layout, Rendered, render};
use super::show;
use super::visitor::{Refusal, Visitor};
use crate::inspect::{Contacts, Explanation, Question, Verdict, describe_listing, is_wide, parse_value};
use crate::model::{Observable, Standing, Time};
use crate::sys::blocking;

const MAX_VALUES: usize = 50;

#[derive(Deserialize)]
pub struct Search {
    #[serde(default, rename = "q")]
    pub text: String,
}

#[derive(Serialize)]
pub struct Finding {
    #[serde(flatten)]
    explanation: Explanation,
    /// This is `None` if the visitor may not see it, or if no log has been read.
    #[serde(flatten)]
    contacts: Option<Contacts>,
}

#[derive(Template)]
#[template(path = "lookup.html")]
struct LookupPage {
    layout: Layout,
    text: String,
    findings: Vec<Finding>,
    has_logs: bool,
    now: Time,
}

impl Finding {
    /// Returns the verdict in words, and its CSS class.
    fn verdict(&self) -> (&'static str, &'static str) {
        match self.explanation.verdict {
            Verdict::Blocked => ("Blocked", "bad"),
            Verdict::PartlyBlocked => ("Partly blocked", "warn"),
            Verdict::NotBlocked => ("Not blocked", "good"),
            Verdict::Unknown => ("Unknown", "warn"),
            Verdict::Report => ("Found in reports", "plain"),
            Verdict::Unreadable => ("Not understood", "plain"),
        }
    }

    /// Returns the value, if it can be allowed or blocked.
    fn value(&self) -> Option<Observable> {
        self.explanation
            .key
            .as_deref()
            .and_then(Observable::from_key)
            .and(parse_value(&self.explanation.value).ok())
    }
}

/// Splits pasted text into the things to look up. A line stays whole unless it is a row of values, since a victim's name
/// has spaces and a URL may have commas.
fn split_values(text: &str) -> Vec<&str> {
    let mut values = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let by_spaces = Vec::from_iter(line.split_whitespace());
        let by_commas = Vec::from_iter(line.split([',', ';', ' ', '\t']).filter(|part| !part.is_empty()));
        let is_row =
            |parts: &Vec<&str>| parts.len() > 1 && parts.iter().all(|part| Question::parse(part).is_some());
        let splits = [Some(by_commas).filter(|_| !line.contains("://")), Some(by_spaces)];
        values.extend(splits.into_iter().flatten().find(is_row).unwrap_or(vec![line]));
        if values.len() > MAX_VALUES {
            break;
        }
    }
    values
}

async fn find_all(visitor: &Visitor, text: &str) -> Result<Vec<Finding>, Refusal> {
    let values = split_values(text);
    if values.len() > MAX_VALUES {
        return Err(Refusal::new(
            StatusCode::BAD_REQUEST,
            format!("Look up at most {MAX_VALUES} values at a time."),
        ));
    }
    let state = visitor.state();
    let mut findings = Vec::new();
    for value in values {
        let explanation =
            Explanation::read(&state.setup, &state.store, state.protection.current(), value, visitor.now)
                .await?;
        let (state_dir, sees_people) = (state.setup.state_dir.clone(), visitor.sees_people());
        let finding = blocking(move || {
            let contacts =
                if sees_people { Contacts::read_if_possible(&state_dir, &explanation) } else { None };
            Finding { explanation, contacts }
        });
        findings.push(finding.await);
    }
    Ok(findings)
}

pub async fn render_search(visitor: &Visitor, Search { text }: Search) -> Rendered {
    let findings = find_all(visitor, &text).await?;
    let query = if text.trim().contains('\n') { String::new() } else { text.clone() };
    let layout = Layout { query, ..Layout::new("Look up", visitor) };
    render(&LookupPage {
        layout,
        text,
        findings,
        has_logs: !visitor.state().setup.logs.is_empty(),
        now: visitor.now,
    })
}

pub async fn page(visitor: Visitor, Form(search): Form<Search>) -> Rendered {
    render_search(&visitor, search).await
}

pub async fn json(visitor: Visitor, Query(search): Query<Search>) -> Result<Json<Vec<Finding>>, Refusal> {
    Ok(Json(find_all(&visitor, &search.text).await?))
}

#[cfg(test)]
#[test]
fn only_a_row_of_values_is_split() {
    let text = "Acme Steel, Inc.\r\n192.0.2.1, 192.0.2.2;bad[.]example\n\nhttps://a.example/x,b.example\nhttps://a.example/ b.example";
    let expected = [
        "Acme Steel, Inc.",
        "192.0.2.1",
        "192.0.2.2",
        "bad[.]example",
        "https://a.example/x,b.example",
        "https://a.example/",
        "b.example",
    ];
    assert_eq!(split_values(text), expected);
}
