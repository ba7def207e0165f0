//! Learns from the kernel's notifications whether a table may have changed. Reading a large set back takes seconds, and
//! this takes no time while nothing changes.

use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::Result;
use nix::errno::Errno;
use nix::libc::{NFNL_SUBSYS_NFTABLES, NFNLGRP_NFTABLES, NFT_MSG_NEWGEN};
use nix::sys::socket::{
    self, AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, sockopt,
};

const SOCKET_BUFFER_BYTES: usize = 4 << 20;
const MAX_DATAGRAM_BYTES: usize = 64 << 10;
/// The kernel ends each transaction with a message of this type, in a datagram of its own.
const END_OF_TRANSACTION: u16 = (NFNL_SUBSYS_NFTABLES << 8 | NFT_MSG_NEWGEN) as u16;
/// A netlink header has the message's type in these bytes.
const TYPE_FIELD: std::ops::Range<usize> = 4..6;

pub struct Monitor {
    /// The socket never blocks.
    socket: OwnedFd,
    /// The table's name, as it stands in each notification about the table or anything in it.
    name: Vec<u8>,
    /// How many transactions of our own have yet to be seen.
    own_transactions: usize,
}

impl Monitor {
    pub fn open(table: &str) -> Result<Self> {
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let socket =
            socket::socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkNetFilter)?;
        socket::bind(socket.as_raw_fd(), &NetlinkAddr::new(0, 1 << (NFNLGRP_NFTABLES - 1)))?;
        // A container may not do this. A smaller buffer only causes more reads of the table.
        let _ = socket::setsockopt(&socket, sockopt::RcvBufForce, &SOCKET_BUFFER_BYTES);
        Ok(Self { socket, name: [table.as_bytes(), b"\0"].concat(), own_transactions: 0 })
    }

    pub fn expect_own_transaction(&mut self) {
        self.own_transactions += 1;
    }

    /// Whether anyone else may have changed the table since the last call.
    pub fn has_other_changes(&mut self) -> bool {
        let own_transactions = std::mem::take(&mut self.own_transactions);
        let mut transactions = 0;
        let mut names_table = false;
        let mut has_overflowed = false;
        let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
        loop {
            match socket::recv(self.socket.as_raw_fd(), &mut buffer, MsgFlags::empty()) {
                Ok(_) if buffer[TYPE_FIELD] == END_OF_TRANSACTION.to_ne_bytes() => {
                    transactions += usize::from(std::mem::take(&mut names_table));
                }
                Ok(length) => names_table |= memchr::memmem::find(&buffer[..length], &self.name).is_some(),
                Err(Errno::ENOBUFS) => has_overflowed = true,
                Err(Errno::EAGAIN) => {
                    return has_overflowed || names_table || transactions != own_transactions;
                }
                Err(_) => return true,
            }
        }
    }
}
