//! Decides how to answer one DNS request.

use std::net::IpAddr;

use hickory_proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, RecordType};

use super::transfer::{self, Records, Response};
use super::tsig::Signature;
use crate::server::ServerState;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Udp,
    Tcp,
}

/// Returns `None` for bytes that deserve no reply.
pub fn read_request(bytes: &[u8]) -> Option<Message> {
    Message::from_vec(bytes).ok().filter(|message| message.message_type == MessageType::Query)
}

pub(super) async fn answer(
    state: &ServerState,
    bytes: &[u8],
    peer: IpAddr,
    transport: Transport,
) -> Option<Response> {
    let request = read_request(bytes)?;
    let signature = state.dns_keys.verify(&request, bytes, state.clock.now());
    let records = match authorize(state, signature.as_ref(), peer) {
        Ok(()) => find_records(state, &request, transport).await,
        Err(code) => Err(code),
    };
    if let Ok((list, _)) = &records {
        state.log_fetch(list, signature.as_ref().map(Signature::key_name).as_deref(), peer);
    }
    Some(Response::new(&request, records.map(|(_, records)| records), signature))
}

fn authorize(state: &ServerState, signature: Option<&Signature>, peer: IpAddr) -> Result<(), ResponseCode> {
    let code = match signature {
        Some(signature) if signature.error.is_some() => ResponseCode::NotAuth,
        None if state.settings.dns.as_ref().is_none_or(|dns| dns.needs_key(peer)) => ResponseCode::Refused,
        _ => return Ok(()),
    };
    state.shared.dns_gate.count_refused_key(peer);
    Err(code)
}

/// Returns the name of the list that is asked for, and the records of the answer.
async fn find_records(
    state: &ServerState,
    request: &Message,
    transport: Transport,
) -> Result<(String, Records), ResponseCode> {
    let [query] = &request.queries[..] else { return Err(ResponseCode::FormErr) };
    let is_served = request.op_code == OpCode::Query
        && query.query_class == DNSClass::IN
        && matches!(
            (query.query_type, transport),
            (RecordType::SOA | RecordType::IXFR, _) | (RecordType::AXFR, Transport::Tcp)
        );
    let mut zones = state.shared.zones.configured(&state.setup).into_iter();
    let zone = zones.find(|zone| is_served && zone.name == query.name).ok_or(ResponseCode::Refused)?;
    // A resolver keeps its copy after a failure, but would replace it with an empty zone.
    let version = zone.current(&state.store).await.ok_or(ResponseCode::ServFail)?;

    let client_serial = request.authorities.iter().find_map(|record| match &record.data {
        RData::SOA(soa) => Some(soa.serial),
        _ => None,
    });
    let records = match (query.query_type, client_serial) {
        (RecordType::AXFR, _) => transfer::whole_zone(&zone.name, version),
        (RecordType::IXFR, None) => return Err(ResponseCode::FormErr),
        (RecordType::IXFR, Some(serial)) if transport == Transport::Tcp => {
            transfer::changes_since(serial, &zone.name, version)
        }
        // By UDP, the SOA alone tells a client that is behind to ask again by TCP.
        _ => transfer::soa_alone(&zone.name, &version),
    };
    Ok((zone.list.clone(), records))
}
