//! A syslog message and its frame.

use serde::Deserialize;

use super::Syslog;
use crate::format::event::{Level, class};
use crate::format::{backslashed, shorten};
use crate::model::Event;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Rfc5424,
    Rfc3164,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Framing {
    #[default]
    OctetCounting,
    #[serde(alias = "lf")]
    Newline,
}

impl Framing {
    pub fn frame(self, message: &str) -> String {
        match self {
            Self::OctetCounting => format!("{} {message}", message.len()),
            Self::Newline => format!("{message}\n"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Facility {
    User = 1,
    Daemon = 3,
    Auth = 4,
    Syslog = 5,
    Authpriv = 10,
    #[default]
    Local0 = 16,
    Local1,
    Local2,
    Local3,
    Local4,
    Local5,
    Local6,
    Local7,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Emergency,
    Alert,
    Critical,
    Error,
    Warning,
    Notice,
    Info,
    Debug,
}

pub fn render(event: &Event, settings: &Syslog, hostname: &str) -> String {
    let level = Level::of(event);
    let severity = settings.severity.get(&level).copied().unwrap_or(match level {
        Level::Info | Level::Low => Severity::Info,
        Level::Medium => Severity::Notice,
        Level::High => Severity::Warning,
        Level::Critical => Severity::Critical,
    });
    let priority = settings.facility as u8 * 8 + severity as u8;
    let (app, body) =
        (settings.app_name.as_deref().unwrap_or("iocsync"), settings.format.render_for_syslog(event));
    if settings.protocol == Protocol::Rfc3164 {
        return format!(
            "<{priority}>{} {hostname} {app}: {body}",
            event.time.timestamp().strftime("%b %e %H:%M:%S")
        );
    }
    // 32473 is the enterprise number that IANA keeps for examples.
    let element = settings.structured_data_id.as_deref().unwrap_or("iocsync@32473");
    let key = backslashed(shorten(&event.key, 255), "\"]");
    let Event { id, seq, action, .. } = event;
    let data = format!(
        "[{element} id=\"{id}\" seq=\"{seq}\" action=\"{action}\" kind=\"{}\" key=\"{key}\"]",
        event.record().kind()
    );
    format!("<{priority}>1 {} {hostname} {app} - {} {data} {body}", event.time.with_millis(), class(event))
}
