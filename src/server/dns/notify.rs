//! Tells the resolvers under `notify` when a zone has changed, and repeats that until each has answered (RFC 1996).
//!
//! The config does not say which key a resolver has, or whether it wants a signed NOTIFY. So each key is tried, and
//! then none, and the next notification begins with what was accepted.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RecordType, TSigner};
use tokio::net::UdpSocket;
use tokio::time::Instant;

use super::transfer;
use crate::format::list::ZoneHeader;
use crate::model::Time;
use crate::server::listener::CurrentState;
use crate::sys::locked;

/// The zones' files are looked at this often.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The wait for an answer doubles after each attempt.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const MAX_ATTEMPTS: u32 = 6;

/// The latest notification of each zone to each resolver.
#[derive(Default)]
pub struct Notifier(Mutex<BTreeMap<(Name, SocketAddr), Notification>>);

struct Notification {
    serial: u32,
    id: u16,
    attempts: u32,
    /// The index of the key to sign with. One past the last key means none.
    key: usize,
    refusals: usize,
    /// This is `None` once the resolver has answered, or the attempts are used up.
    next_attempt: Option<Instant>,
}

impl Notifier {
    /// Looking at every zone also keeps each version in the history, even if no resolver is notified.
    pub async fn run(self: Arc<Self>, socket: Arc<UdpSocket>, state: CurrentState) {
        loop {
            let state = state.borrow().clone();
            for zone in state.shared.zones.configured(&state.setup) {
                let Some(version) = zone.current(&state.store).await else { continue };
                for resolver in state.settings.dns.iter().flat_map(|dns| &dns.notify) {
                    let needs_key =
                        state.settings.dns.as_ref().is_some_and(|dns| dns.needs_key(resolver.0.ip()));
                    let keys = if needs_key { state.dns_keys.signers() } else { &[] };
                    if let Some((id, key)) =
                        self.take_turn(&zone.name, resolver.0, version.header.serial, keys.len())
                        && let Err(error) = async {
                            let message =
                                message(id, &zone.name, version.header, keys.get(key), state.clock.now())?;
                            // A resolver accepts a NOTIFY only from its primary's address, which the listening socket has.
                            anyhow::Ok(socket.send_to(&message, resolver.0).await?)
                        }
                        .await
                    {
                        tracing::warn!(sink = zone.list, "cannot notify {}: {error:#}", resolver.0);
                    }
                }
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    /// Returns the id of the message to send and the index of its key, if one is due.
    fn take_turn(&self, zone: &Name, resolver: SocketAddr, serial: u32, keys: usize) -> Option<(u16, usize)> {
        let now = Instant::now();
        let new = |key| Notification {
            serial,
            id: fastrand::u16(..),
            attempts: 0,
            key,
            refusals: 0,
            next_attempt: Some(now),
        };
        let mut notifications = self.notifications();
        let notification = notifications.entry((zone.clone(), resolver)).or_insert_with(|| new(0));
        if notification.serial != serial {
            *notification = new(notification.key);
        }
        notification.next_attempt.take_if(|due| *due <= now)?;
        if notification.refusals > keys {
            tracing::warn!(
                "{resolver} refuses the NOTIFY for {zone}, so it may get the change only at its next refresh"
            );
            return None;
        }
        if notification.attempts == MAX_ATTEMPTS {
            tracing::warn!(
                "{resolver} has not answered the NOTIFY for {zone}, so it may get the change only at its next refresh"
            );
            return None;
        }
        notification.next_attempt = Some(now + FIRST_WAIT * (1 << notification.attempts));
        notification.attempts += 1;
        Some((notification.id, notification.key % (keys + 1)))
    }

    /// Returns whether the datagram is the answer to a notification.
    pub fn take_acknowledgement(&self, datagram: &[u8], peer: IpAddr) -> bool {
        let mut notifications = self.notifications();
        let is_answered = |((_, resolver), notification): &(&(Name, SocketAddr), &mut Notification)| {
            resolver.ip().to_canonical() == peer && datagram.starts_with(&notification.id.to_be_bytes())
        };
        let Some((_, notification)) = notifications.iter_mut().find(is_answered) else {
            return false;
        };
        let Ok(message) = Message::from_vec(datagram) else { return false };
        if message.message_type != MessageType::Response {
            return false;
        }
        if notification.next_attempt.take().is_some() && message.response_code != ResponseCode::NoError {
            notification.key += 1;
            notification.refusals += 1;
            notification.attempts = 0;
            notification.id = fastrand::u16(..);
            notification.next_attempt = Some(Instant::now());
        }
        true
    }

    fn notifications(&self) -> MutexGuard<'_, BTreeMap<(Name, SocketAddr), Notification>> {
        locked(&self.0)
    }
}

fn message(id: u16, zone: &Name, header: ZoneHeader, key: Option<&TSigner>, now: Time) -> Result<Vec<u8>> {
    let mut message = Message::new(id, MessageType::Query, OpCode::Notify);
    message.metadata.authoritative = true;
    message.queries.push(Query::query(zone.clone(), RecordType::SOA));
    message.answers.push(transfer::soa(zone, header)?);
    if let Some(key) = key {
        message.finalize(key, now.seconds().unsigned_abs())?;
    }
    Ok(message.to_vec()?)
}
