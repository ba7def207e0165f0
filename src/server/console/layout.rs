//! What every page shares: the header, the style sheet, the script and the content security policy.

use std::sync::LazyLock;

use askama::Template;
use aws_lc_rs::digest;
use axum::Extension;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::action_form::{ActionForm, new_token};
use super::actions::ActionKind;
use super::refusal::{Refusal, WholePage};
use super::show;
use super::visitor::Visitor;
use crate::sys::text::is_control_or_bidi;

pub type Rendered = Result<Html<String>, Refusal>;

/// What `layout.html` shows around a page.
#[derive(Default)]
pub struct Layout {
    pub title: String,
    /// The path and the query of this page.
    pub page: String,
    /// The text in the search box.
    pub query: String,
    pub name: Option<String>,
    pub sees_people: bool,
    pub is_operator: bool,
    pub sign_in_link: Option<String>,
    /// The one-time token of the page's forms.
    pub once: String,
}

impl Layout {
    pub const STYLE: &str = include_str!("console.css");
    pub const SCRIPT: &str = include_str!("console.js");

    pub fn new(title: &str, visitor: &Visitor) -> Self {
        Self {
            title: title.into(),
            name: visitor.name.clone(),
            sees_people: visitor.sees_people(),
            is_operator: visitor.is_operator(),
            once: new_token(visitor.now),
            ..Self::for_stranger(&visitor.page)
        }
    }

    pub fn for_stranger(page: &str) -> Self {
        let mut parameters =
            url::form_urlencoded::parse(page.split_once('?').unwrap_or_default().1.as_bytes());
        let query = parameters.find(|(name, value)| name == "q" && !value.trim().contains('\n'));
        Self {
            page: page.into(),
            query: query.map(|(_, value)| value.into()).unwrap_or_default(),
            sign_in_link: Some(sign_in_link(page)),
            ..Self::default()
        }
    }

    /// Returns the path and the title of each page that the visitor may open.
    pub fn pages(&self) -> Vec<(&'static str, &'static str)> {
        let mut pages =
            vec![("/", "Overview"), ("/lookup", "Look up"), ("/feeds", "Sources"), ("/outputs", "Sinks")];
        if self.sees_people {
            pages.extend([
                ("/machines", "Machines"),
                ("/sightings", "Sightings"),
                ("/matches", "Watchlist matches"),
                ("/report", "Report"),
                ("/audit", "Audit trail"),
            ]);
        }
        pages
    }

    /// Whether this page is the one with that title, or lies beneath its path.
    pub fn is_within(&self, path: &str, title: &str) -> bool {
        self.title == title || self.page.strip_prefix(path).is_some_and(|rest| rest.starts_with('/'))
    }

    pub fn form(&self, kind: ActionKind, target: &str) -> ActionForm {
        ActionForm::new(kind, target, &self.once)
    }
}

pub fn sign_in_link(next: &str) -> String {
    format!("/sign-in?next={}", show::encoded(next))
}

/// The templates escape markup. This also takes out the characters with which outside text could reorder a line.
pub fn render(page: &impl Template) -> Rendered {
    let html = page.render().map_err(anyhow::Error::from)?;
    Ok(Html(html.replace(|character| character != '\n' && is_control_or_bidi(character), " ")))
}

/// Renders a page that shows a refused form again, with what was typed.
pub fn render_refused(status: StatusCode, page: &impl Template) -> Result<Response, Refusal> {
    Ok((status, Extension(WholePage), render(page)?).into_response())
}

/// The policy allows only our own style sheet, script and forms.
pub static CONTENT_SECURITY_POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
    let hash = |text: &str| BASE64_STANDARD.encode(digest::digest(&digest::SHA256, text.as_bytes()));
    let (style, script) = (hash(Layout::STYLE), hash(Layout::SCRIPT));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    );
    policy.parse().expect("the policy is printable ASCII")
});
