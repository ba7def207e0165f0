//! Reads the kernel's routing tables.

use std::net::IpAddr;
use std::os::fd::AsRawFd;

use anyhow::Result;
use netlink_packet_core::{NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteVia};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage};
use nix::sys::socket::{self, MsgFlags, SockFlag, SockProtocol, SockType};

/// A router may have a million routes. Its few next hops are among the first.
const MAX_ROUTES: usize = 10_000;
/// The kernel sends at most this much at once.
const MAX_DATAGRAM_BYTES: usize = 32 << 10;

/// Returns the next hops in every table, with each one of a multipath route. This blocks.
pub fn next_hops() -> Result<Vec<IpAddr>> {
    let routes = [routes(AddressFamily::Inet)?, routes(AddressFamily::Inet6)?];
    Ok(routes.iter().flatten().flat_map(|route| &route.attributes).flat_map(gateways).collect())
}

fn gateways(attribute: &RouteAttribute) -> Vec<IpAddr> {
    match attribute {
        RouteAttribute::Gateway(RouteAddress::Inet(address))
        | RouteAttribute::Via(RouteVia::Inet(address)) => {
            vec![(*address).into()]
        }
        RouteAttribute::Gateway(RouteAddress::Inet6(address))
        | RouteAttribute::Via(RouteVia::Inet6(address)) => {
            vec![(*address).into()]
        }
        RouteAttribute::MultiPath(hops) => {
            hops.iter().flat_map(|hop| &hop.attributes).flat_map(gateways).collect()
        }
        _ => Vec::new(),
    }
}

fn routes(family: AddressFamily) -> Result<Vec<RouteMessage>> {
    let kernel = socket::socket(
        socket::AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )?;
    let mut query = RouteMessage::default();
    query.header.address_family = family;
    let mut request = NetlinkMessage::from(RouteNetlinkMessage::GetRoute(query));
    request.header.flags = NLM_F_REQUEST | NLM_F_DUMP;
    request.finalize();
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    request.serialize(&mut buffer[..request.buffer_len()]);
    socket::send(kernel.as_raw_fd(), &buffer[..request.buffer_len()], MsgFlags::empty())?;

    let mut routes = Vec::new();
    while routes.len() < MAX_ROUTES {
        let length = socket::recv(kernel.as_raw_fd(), &mut buffer, MsgFlags::empty())?;
        let mut rest = &buffer[..length];
        while let Some(header) = rest.first_chunk() {
            let (message, after) = rest.split_at((u32::from_ne_bytes(*header) as usize).clamp(4, rest.len()));
            rest = after;
            match NetlinkMessage::deserialize(message).map(|message| message.payload) {
                Ok(NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewRoute(route))) => routes.push(route),
                Ok(NetlinkPayload::Done(_) | NetlinkPayload::Error(_)) => return Ok(routes),
                // A route of a kind that is unknown here must not hide the others.
                _ => {}
            }
        }
    }
    Ok(routes)
}
