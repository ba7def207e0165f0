//! Renders an event as a syslog message, and frames the message for a stream.

use jiff::tz::TimeZone;
use serde::Deserialize;

use super::Syslog;
use crate::format::event::{Level, class};
use crate::format::{escape_with_backslashes, one_line, truncate_chars};
use crate::model::Event;

/// 32473 is the enterprise number that IANA reserves for examples.
const DEFAULT_STRUCTURED_DATA_ID: &str = "iocsync@32473";
const MAX_KEY_LENGTH: usize = 255;
const SEVERITIES_PER_FACILITY: u8 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Rfc5424,
    Rfc3164,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Protocol);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(rename_all = "kebab-case")]
pub enum Framing {
    #[default]
    OctetCounting,
    #[serde(alias = "lf")]
    Newline,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Framing);

impl Framing {
    pub fn frame(self, message: &str) -> String {
        match self {
            Self::OctetCounting => format!("{} {message}", message.len()),
            Self::Newline => format!("{message}\n"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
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

#[cfg(test)]
crate::settings::schema::enum_schema!(Facility);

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

#[cfg(test)]
crate::settings::schema::enum_schema!(Severity);

pub fn render(event: &Event, settings: &Syslog, hostname: &str) -> String {
    let level = Level::of(event);
    let severity = settings.severity.get(&level).copied().unwrap_or(default_severity(level));
    let priority = settings.facility as u8 * SEVERITIES_PER_FACILITY + severity as u8;
    let app_name = settings.app_name.as_deref().unwrap_or("iocsync");
    let body = settings.format.render_for_syslog(event);
    match settings.protocol {
        Protocol::Rfc3164 => {
            let zone = if settings.local_time { TimeZone::system() } else { TimeZone::UTC };
            let time = zone.to_datetime(event.time.timestamp()).strftime("%b %e %H:%M:%S");
            format!("<{priority}>{time} {hostname} {app_name}: {body}")
        }
        Protocol::Rfc5424 => {
            let time = event.time.to_rfc3339_millis();
            let message_id = class(event);
            let data = structured_data(event, settings);
            format!("<{priority}>1 {time} {hostname} {app_name} - {message_id} {data} {body}")
        }
    }
}

fn default_severity(level: Level) -> Severity {
    match level {
        Level::Info | Level::Low => Severity::Info,
        Level::Medium => Severity::Notice,
        Level::High => Severity::Warning,
        Level::Critical => Severity::Critical,
    }
}

fn structured_data(event: &Event, settings: &Syslog) -> String {
    let element = settings.structured_data_id.as_deref().unwrap_or(DEFAULT_STRUCTURED_DATA_ID);
    let Event { id, seq, action, .. } = event;
    let kind = event.record().kind();
    let key = escape_with_backslashes(truncate_chars(&one_line(&event.key), MAX_KEY_LENGTH), "\"]");
    format!("[{element} id=\"{id}\" seq=\"{seq}\" action=\"{action}\" kind=\"{kind}\" key=\"{key}\"]")
}
