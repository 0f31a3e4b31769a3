//! Loopback ports that nobody else will take before their owner binds them.
//!
//! They lie below the kernel's ephemeral range, so no outgoing connection gets one. A process
//! claims a block of them by listening on its first port, which keeps parallel runs apart.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    ops::Range,
};

use parking_lot::Mutex;
use tokio::net::TcpSocket;

const PORTS: Range<u16> = 12_000..32_000;
const BLOCK: u16 = 100;

struct Claims {
    markers: Vec<TcpListener>,
    unused: Range<u16>,
}

static CLAIMS: Mutex<Claims> = Mutex::new(Claims {
    markers: Vec::new(),
    unused: 0..0,
});

/// An address that is never handed out again while this process lives.
pub fn free_address() -> SocketAddr {
    let mut claims = CLAIMS.lock();
    loop {
        if let Some(address) = claims.unused.by_ref().map(loopback).find(is_free) {
            return address;
        }
        let claim = |port| Some((port, TcpListener::bind(loopback(port)).ok()?));
        let block = PORTS.step_by(BLOCK.into()).find_map(claim);
        let (first, marker) = block.expect("a free block of ports");
        claims.markers.push(marker);
        claims.unused = first + 1..first + BLOCK;
    }
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Tries to bind the address. It does not listen, so a copy of the socket in a child that is just
/// being forked cannot block the port's owner.
fn is_free(address: &SocketAddr) -> bool {
    let socket = TcpSocket::new_v4().expect("a socket");
    socket.set_reuseaddr(true).expect("SO_REUSEADDR");
    socket.bind(*address).is_ok()
}
