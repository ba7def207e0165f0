//! Tells the resolvers under `notify` when a zone has changed, and repeats that until each has answered (RFC 1996).

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{Name, RecordType};
use tokio::net::UdpSocket;
use tokio::time::Instant;

use super::transfer;
use crate::format::list::ZoneHeader;
use crate::server::listener::CurrentState;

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
                    if let Some(id) = self.take_turn(&zone.name, resolver.0, version.header.serial)
                        && let Err(error) = send(&socket, resolver.0, id, &zone.name, version.header).await
                    {
                        tracing::warn!(sink = zone.list, "cannot notify {}: {error:#}", resolver.0);
                    }
                }
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }

    /// Returns the id of the message to send, if one is due.
    fn take_turn(&self, zone: &Name, resolver: SocketAddr, serial: u32) -> Option<u16> {
        let now = Instant::now();
        let new = || Notification { serial, id: fastrand::u16(..), attempts: 0, next_attempt: Some(now) };
        let mut notifications = self.notifications();
        let notification = notifications.entry((zone.clone(), resolver)).or_insert_with(new);
        if notification.serial != serial {
            *notification = new();
        }
        notification.next_attempt.take_if(|due| *due <= now)?;
        if notification.attempts == MAX_ATTEMPTS {
            tracing::warn!(
                "{resolver} has not answered the NOTIFY for {zone}, so it may get the change only at its next refresh"
            );
            return None;
        }
        notification.next_attempt = Some(now + FIRST_WAIT * (1 << notification.attempts));
        notification.attempts += 1;
        Some(notification.id)
    }

    /// Returns whether the datagram is the answer to a notification.
    pub fn take_acknowledgement(&self, datagram: &[u8], peer: IpAddr) -> bool {
        let mut notifications = self.notifications();
        let is_answered = |((_, resolver), notification): &(&(Name, SocketAddr), &mut Notification)| {
            resolver.ip().to_canonical() == peer && datagram.starts_with(&notification.id.to_be_bytes())
        };
        let Some(((zone, resolver), notification)) = notifications.iter_mut().find(is_answered) else {
            return false;
        };
        let Ok(message) = Message::from_vec(datagram) else { return false };
        if message.message_type != MessageType::Response {
            return false;
        }
        if notification.next_attempt.take().is_some() && message.response_code != ResponseCode::NoError {
            tracing::warn!("{resolver} did not accept the NOTIFY for {zone}: {}", message.response_code);
        }
        true
    }

    fn notifications(&self) -> MutexGuard<'_, BTreeMap<(Name, SocketAddr), Notification>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A resolver accepts a NOTIFY only from the address of its primary, so it is sent from the listening socket.
async fn send(
    socket: &UdpSocket,
    resolver: SocketAddr,
    id: u16,
    zone: &Name,
    header: ZoneHeader,
) -> Result<()> {
    let mut message = Message::new(id, MessageType::Query, OpCode::Notify);
    message.metadata.authoritative = true;
    message.queries.push(Query::query(zone.clone(), RecordType::SOA));
    message.answers.push(transfer::soa(zone, header)?);
    socket.send_to(&message.to_vec()?, resolver).await?;
    Ok(())
}
