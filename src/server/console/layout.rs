//! What every page shares: the header, the style sheet, the script and the content security policy.

use std::sync::LazyLock;

use askama::Template;
use aws_lc_rs::digest;
use axum::http::HeaderValue;
use axum::response::Html;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::visitor::{Refusal, Visitor};
use crate::sys::text::is_control_or_bidi;

pub type Rendered = Result<Html<String>, Refusal>;

/// What `layout.html` shows around a page.
#[derive(Default)]
pub struct Layout {
    pub title: &'static str,
    /// The text in the search box.
    pub query: String,
    pub client: Option<String>,
    pub sees_people: bool,
    pub is_operator: bool,
    pub can_sign_in: bool,
}

impl Layout {
    pub const STYLE: &str = include_str!("console.css");
    pub const REFRESH_SCRIPT: &str = include_str!("refresh.js");

    pub fn new(title: &'static str, visitor: &Visitor) -> Self {
        Self {
            title,
            query: String::new(),
            client: visitor.client.clone(),
            sees_people: visitor.sees_people(),
            is_operator: visitor.is_operator(),
            can_sign_in: visitor.can_sign_in(),
        }
    }

    /// Returns the path and the title of each page that the visitor may open.
    pub fn pages(&self) -> Vec<(&'static str, &'static str)> {
        let mut pages =
            vec![("/", "Overview"), ("/lookup", "Look up"), ("/feeds", "Feeds"), ("/outputs", "Outputs")];
        if self.sees_people {
            pages.extend([
                ("/sightings", "Sightings"),
                ("/matches", "Watchlist matches"),
                ("/audit", "Audit trail"),
            ]);
        }
        pages
    }
}

/// The templates escape markup. This also takes out the characters with which outside text could reorder a line.
pub fn render(page: &impl Template) -> Rendered {
    let html = page.render().map_err(anyhow::Error::from)?;
    Ok(Html(html.replace(|character| character != '\n' && is_control_or_bidi(character), " ")))
}

/// The policy allows only our own style sheet, script and forms.
pub static CONTENT_SECURITY_POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
    let hash = |text: &str| BASE64_STANDARD.encode(digest::digest(&digest::SHA256, text.as_bytes()));
    let (style, script) = (hash(Layout::STYLE), hash(Layout::REFRESH_SCRIPT));
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    );
    policy.parse().expect("the policy is printable ASCII")
});

/// A page that says how a request ended.
#[derive(Template)]
#[template(path = "message.html")]
pub struct MessagePage {
    pub layout: Layout,
    pub is_good: bool,
    pub lines: Vec<String>,
    /// The value that the page offers to look up.
    pub value: Option<String>,
}

pub fn refusal_page(refusal: &Refusal) -> String {
    let layout = Layout { title: "That did not work", ..Layout::default() };
    let page = MessagePage { layout, is_good: false, lines: vec![refusal.message.clone()], value: None };
    render(&page).map(|html| html.0).unwrap_or_default()
}
