//! Sends events as syslog messages over UDP, TCP, TLS, RELP or a Unix socket.

mod address;
mod connection;
mod message;
pub(super) mod relp;
mod resend;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;

use self::address::Address;
use self::connection::Connection;
use self::message::{Facility, Framing, Protocol, Severity};
use self::resend::ResendBuffer;
use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport};
use crate::format::event::{self, Format, Level};
use crate::model::{Event, Period};
use crate::settings::{Check, InvalidKey, Size, require};
use crate::sys::net::Tls;

const MAX_HOSTNAME_BYTES: usize = 255;
/// The limit on `app_name` and `structured_data_id`.
const MAX_NAME_BYTES: usize = 32;
/// RFC 5424 requires every receiver to accept messages of this size.
const MIN_MESSAGE_BYTES: usize = 480;
const MAX_DATAGRAM_BYTES: usize = 65_000;
/// RFC 5426 asks receivers to accept datagrams of this size.
const DEFAULT_UDP_MESSAGE_BYTES: usize = 2048;
/// rsyslog splits a message of over 8096 bytes.
const DEFAULT_MESSAGE_BYTES: usize = 8000;
const MAX_BATCH_EVENTS: usize = 1000;
/// With a `rate`, each second's events are spread over this many batches.
const BATCHES_PER_SECOND: usize = 4;

/// The settings of a `syslog` sink.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Syslog {
    /// `udp://`, `tcp://`, `tls://` or `relp://` with a host and port, or `unix:///path`.
    #[cfg_attr(test, schemars(with = "String"))]
    address: Address,
    /// The event format.
    #[serde(default)]
    format: Format,
    /// The header's format.
    #[serde(default)]
    protocol: Protocol,
    /// Gives an RFC 3164 header local time instead of UTC.
    #[serde(default)]
    local_time: bool,
    /// How a stream separates messages.
    #[serde(default)]
    framing: Framing,
    /// The syslog facility.
    #[serde(default)]
    facility: Facility,
    /// Maps event levels to severities, as in `{ high = "error" }`. By default `info` and `low` are info, `medium`
    /// notice, `high` warning and `critical` critical.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "BTreeMap<String, Severity>"))]
    #[cfg_attr(test, schemars(extend("propertyNames" = crate::settings::schema::variants::<Level>())))]
    severity: BTreeMap<Level, Severity>,
    /// The header's host name.
    #[cfg_attr(test, schemars(extend("x-default" = "the machine's")))]
    hostname: Option<String>,
    /// The header's application name.
    #[cfg_attr(test, schemars(extend("default" = "iocsync")))]
    app_name: Option<String>,
    /// The structured data element for id, seq, action, kind and key.
    #[cfg_attr(test, schemars(extend("default" = "iocsync@32473")))]
    structured_data_id: Option<String>,
    /// The largest message. A longer event loses `extra`, then list items, then free text.
    #[cfg_attr(test, schemars(extend("x-default" = format!("{DEFAULT_MESSAGE_BYTES}; UDP {DEFAULT_UDP_MESSAGE_BYTES}"))))]
    max_message: Option<Size>,
    /// The most events a second.
    rate: Option<NonZeroU32>,
    /// Waits for the receiver to close each batch's connection. Turn it off only if the receiver never closes.
    #[cfg_attr(test, schemars(extend("default" = true)))]
    confirm: Option<bool>,
    /// The time limit for each exchange.
    #[cfg_attr(test, schemars(extend("default" = Period(super::time_limit(None)))))]
    timeout: Option<Period>,
    /// The [TLS settings](#tls).
    #[serde(default)]
    tls: Tls,
}

impl Check for Syslog {
    fn check(&self) -> Result<(), InvalidKey> {
        require(
            is_unset_or_word(self.hostname.as_deref(), MAX_HOSTNAME_BYTES),
            "hostname",
            "expected one word in ASCII",
        )?;
        require(
            is_unset_or_word(self.app_name.as_deref(), MAX_NAME_BYTES),
            "app_name",
            "expected one word in ASCII, of up to 32 characters",
        )?;
        require(
            is_unset_or_word(self.structured_data_id.as_deref(), MAX_NAME_BYTES),
            "structured_data_id",
            "expected a name such as \"iocsync@32473\"",
        )?;
        require(
            self.tls == Tls::default() || matches!(self.address, Address::Tls(_)),
            "tls",
            "needs an address that begins with tls://",
        )?;
        require(self.max_message_bytes() >= MIN_MESSAGE_BYTES, "max_message", "cannot be under 480 bytes")?;
        require(
            self.max_message_bytes() <= MAX_DATAGRAM_BYTES || !self.address.may_use_datagrams(),
            "max_message",
            "a datagram cannot hold over 65000 bytes",
        )
    }
}

/// Checks a setting that goes into a message's header or structured data without escaping.
fn is_unset_or_word(text: Option<&str>, max_bytes: usize) -> bool {
    text.is_none_or(|text| {
        (1..=max_bytes).contains(&text.len())
            && text.bytes().all(|b| b.is_ascii_graphic() && !b"=]\"".contains(&b))
    })
}

impl Syslog {
    fn max_message_bytes(&self) -> usize {
        match self.max_message {
            Some(Size(bytes)) => bytes as usize,
            None if matches!(self.address, Address::Udp(_)) => DEFAULT_UDP_MESSAGE_BYTES,
            None => DEFAULT_MESSAGE_BYTES,
        }
    }

    fn confirms_by_closing(&self) -> bool {
        self.confirm.unwrap_or(true)
    }
}

impl Plugin for Syslog {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        // In syslog, `-` stands for an unknown value.
        let hostname = self.hostname.clone().or_else(machine_hostname).unwrap_or("-".into());
        let transport = SyslogTransport {
            settings: self,
            hostname,
            connection: None,
            resend: ResendBuffer::default(),
            next_batch_at: None,
        };
        Stream::open(transport, context)
    }

    fn host(&self) -> Option<String> {
        self.address.host().map(Into::into)
    }

    fn why_unconfirmed(&self) -> Option<&'static str> {
        matches!(self.address, Address::Udp(_)).then_some("UDP has no acknowledgements")
    }
}

/// Returns this machine's name, if the name can be used in a message's header.
fn machine_hostname() -> Option<String> {
    let name = nix::unistd::gethostname().ok()?.into_string().ok()?;
    let is_usable = !name.is_empty() && name.bytes().all(|b| b.is_ascii_graphic());
    is_usable.then_some(name)
}

struct SyslogTransport {
    settings: Arc<Syslog>,
    hostname: String,
    connection: Option<Connection>,
    resend: ResendBuffer,
    /// The earliest time at which `rate` allows the next batch.
    next_batch_at: Option<Instant>,
}

impl SyslogTransport {
    async fn wait_for_rate_limit(&mut self, message_count: usize) {
        let Some(rate) = self.settings.rate else { return };
        tokio::time::sleep_until(self.next_batch_at.unwrap_or_else(Instant::now)).await;
        self.next_batch_at = Some(Instant::now() + Duration::from_secs(message_count as u64) / rate.get());
    }

    /// Sends the messages that must be sent again, followed by `messages`.
    async fn transmit(&mut self, messages: &[String]) -> anyhow::Result<()> {
        // The connection is put back only after a success, so a failed or cancelled write is never continued.
        let connection = match self.connection.take().filter(Connection::seems_open) {
            Some(connection) => connection,
            None => Connection::open(&self.settings).await?,
        };
        let messages = [self.resend.pending(), messages].concat();
        self.connection = connection.send(&messages, &self.settings).await?;
        Ok(())
    }
}

#[async_trait::async_trait]
impl Transport for SyslogTransport {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let mut messages = Vec::new();
        let mut receipt = Receipt::default();
        for (index, event) in events.iter().enumerate() {
            let render = |event: &Event| message::render(event, &self.settings, &self.hostname);
            match event::render_within(event, self.settings.max_message_bytes(), render) {
                Some(message) => messages.push(message),
                None => {
                    let reason = "it is longer than `max_message` even without its free text";
                    receipt.refused.push((index, reason.into()));
                }
            }
        }
        self.wait_for_rate_limit(messages.len()).await;
        if let Err(error) = self.transmit(&messages).await {
            self.resend.record_failure();
            return Err(error.into());
        }
        if self.settings.address.is_unacknowledged_stream() {
            self.resend.record_sent(messages);
        }
        Ok(receipt)
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        if !self.connection.as_ref().is_some_and(Connection::is_seen_open) {
            self.connection = Connection::open(&self.settings).await?.send(&[], &self.settings).await?;
        }
        Ok(())
    }

    fn batch_limit(&self) -> usize {
        match self.settings.rate {
            Some(rate) => (rate.get() as usize / BATCHES_PER_SECOND).clamp(1, MAX_BATCH_EVENTS),
            None => MAX_BATCH_EVENTS,
        }
    }
}
