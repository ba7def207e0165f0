//! A report as it is shown, and as one HTML file that can be mailed.

use std::fmt::Write as _;

use anyhow::Result;
use askama::Template;

use super::Report;
use super::sections::{self, Section};

#[derive(Template)]
#[template(path = "report.html")]
pub struct ReportPage {
    pub title: String,
    /// Each figure, with its label.
    pub headline: Vec<(String, &'static str)>,
    pub sections: Vec<Section>,
    pub credits: Vec<&'static str>,
}

impl ReportPage {
    /// The length of the longest bar.
    pub const BAR_PIXELS: u64 = 110;

    pub fn of(report: &Report) -> Self {
        Self {
            title: sections::title(report),
            headline: sections::headline(report),
            sections: sections::all(report),
            credits: report.credits.clone(),
        }
    }

    pub fn html(&self) -> Result<String> {
        Ok(fit_for_mail(&self.render()?))
    }
}

/// `mail` may name no character set, and a mail server breaks a line of more than 998 bytes anywhere.
fn fit_for_mail(html: &str) -> String {
    const LONG_LINE_BYTES: usize = 900;
    let mut ascii = String::new();
    let mut line_start = 0;
    let mut is_in_entity = false;
    for character in html.chars() {
        // Only text makes a line so long, and a comment shows as nothing in it.
        if ascii.len() - line_start > LONG_LINE_BYTES && !is_in_entity && !is_in_tag(&ascii) {
            ascii.push_str("<!--\n-->");
            line_start = ascii.len();
        }
        is_in_entity = character == '&' || is_in_entity && character != ';';
        let _ = match character {
            _ if character.is_ascii() => ascii.write_char(character),
            _ => write!(ascii, "&#{};", u32::from(character)),
        };
        if character == '\n' {
            line_start = ascii.len();
        }
    }
    ascii
}

fn is_in_tag(html: &str) -> bool {
    html.rfind(['<', '>']).is_some_and(|last| html[last..].starts_with('<'))
}
