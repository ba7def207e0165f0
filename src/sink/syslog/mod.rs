//! Syslog over UDP, TCP, TLS, RELP and the unix socket.

mod link;
mod message;
mod recent;
pub(super) mod relp;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use self::link::{Address, Link};
use self::message::{Facility, Framing, Protocol, Severity};
use self::recent::Recent;
use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport};
use crate::format::event::{self, Format, Level};
use crate::model::{Event, Period};
use crate::settings::{Check, InvalidKey, Size, require};
use crate::sys::net::Tls;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Syslog {
    address: Address,
    #[serde(default)]
    format: Format,
    #[serde(default)]
    protocol: Protocol,
    #[serde(default)]
    framing: Framing,
    #[serde(default)]
    facility: Facility,
    #[serde(default)]
    severity: BTreeMap<Level, Severity>,
    hostname: Option<String>,
    app_name: Option<String>,
    structured_data_id: Option<String>,
    max_message: Option<Size>,
    /// Events a second.
    rate: Option<NonZeroU32>,
    confirm: Option<bool>,
    timeout: Option<Period>,
    #[serde(default)]
    tls: Tls,
}

impl Check for Syslog {
    fn check(&self) -> Result<(), InvalidKey> {
        let word = |text: &Option<String>, longest| {
            text.as_ref().is_none_or(|text| {
                (1..=longest).contains(&text.len())
                    && text.bytes().all(|b| b.is_ascii_graphic() && !b"=]\"".contains(&b))
            })
        };
        require(word(&self.hostname, 255), "hostname", "expected one word in ASCII")?;
        require(word(&self.app_name, 32), "app_name", "expected one word in ASCII, of up to 32 characters")?;
        require(
            word(&self.structured_data_id, 32),
            "structured_data_id",
            "expected a name such as \"iocsync@32473\"",
        )?;
        require(
            self.tls == Tls::default() || matches!(self.address, Address::Tls(_)),
            "tls",
            "needs an address that begins with tls://",
        )?;
        require(self.max_message() >= 480, "max_message", "cannot be under 480 bytes")?;
        require(
            self.max_message() <= 65_000 || !self.address.is_datagram(),
            "max_message",
            "a datagram cannot hold over 65000 bytes",
        )
    }
}

impl Syslog {
    /// rsyslog splits a message of over 8096 bytes, and RFC 5426 asks receivers to take datagrams of 2048.
    fn max_message(&self) -> usize {
        self.max_message
            .map_or(if matches!(self.address, Address::Udp(_)) { 2048 } else { 8000 }, |size| size.0 as usize)
    }
}

impl Plugin for Syslog {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        let machine = || {
            nix::unistd::gethostname()
                .ok()?
                .into_string()
                .ok()
                .filter(|name| name.bytes().all(|b| b.is_ascii_graphic()))
        };
        let hostname =
            self.hostname.clone().or_else(machine).filter(|name| !name.is_empty()).unwrap_or("-".into());
        Stream::open(
            Sender { settings: self, hostname, link: None, recent: Recent::default(), not_before: None },
            context,
        )
    }

    fn host(&self) -> Option<String> {
        self.address.host().map(Into::into)
    }
}

struct Sender {
    settings: Arc<Syslog>,
    hostname: String,
    link: Option<Link>,
    recent: Recent,
    /// When the rate allows the next batch.
    not_before: Option<tokio::time::Instant>,
}

impl Sender {
    async fn transmit(&mut self, messages: &[String]) -> anyhow::Result<()> {
        // A link is put back only after a success, so a failure or a cancelled step leaves none half used.
        let link = match self.link.take().filter(Link::seems_open) {
            Some(link) => link,
            None => Link::connect(&self.settings).await?,
        };
        self.link = link.send(&[&self.recent.owed, messages].concat(), &self.settings).await?;
        Ok(())
    }
}

#[async_trait::async_trait]
impl Transport for Sender {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let (mut messages, mut receipt) = (Vec::new(), Receipt::default());
        for (index, event) in events.iter().enumerate() {
            match event::fit(event, self.settings.max_message(), |event| {
                message::render(event, &self.settings, &self.hostname)
            }) {
                Some(message) => messages.push(message),
                None => receipt
                    .refused
                    .push((index, "it is longer than `max_message` even without its free text".into())),
            }
        }
        if let Some(rate) = self.settings.rate {
            tokio::time::sleep_until(self.not_before.unwrap_or_else(tokio::time::Instant::now)).await;
            self.not_before =
                Some(tokio::time::Instant::now() + Duration::from_secs(messages.len() as u64) / rate.get());
        }
        let sent = self.transmit(&messages).await;
        self.recent.note(
            sent.is_ok().then_some(messages).filter(|_| self.settings.address.is_unacknowledged_stream()),
        );
        Ok(sent.map(|()| receipt)?)
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        Link::connect(&self.settings).await?.send(&[], &self.settings).await?;
        Ok(())
    }

    /// A rate is kept in quarters of a second.
    fn batch_limit(&self) -> usize {
        self.settings.rate.map_or(1000, |rate| (rate.get() as usize / 4).clamp(1, 1000))
    }
}
