//! The port on which one process of the application listens.

use std::{
    io,
    net::{Ipv4Addr, TcpListener, UdpSocket},
};

use quorate_policies::values::Address;
use quorate_sdk::{Fault, Stage, internals::blocking};

/// A free TCP port that is reserved for one process. Until the application binds it, another agent
/// on the host could pick it too, and would then send its requests to the wrong application. Agents
/// prevent that by holding the UDP port of the same number.
pub struct Port {
    number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub fn claim() -> io::Result<Self> {
        let claim = || {
            let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
            Ok(Self {
                number: address.port(),
                _reservation: UdpSocket::bind(address)?,
            })
        };
        (0..16).fold(claim(), |claimed, _| {
            claimed.or_else(|_: io::Error| claim())
        })
    }

    pub fn address(&self) -> Address {
        Address {
            host: Ipv4Addr::LOCALHOST.to_string(),
            port: self.number,
            tls: false,
            http2: false,
        }
    }
}

/// Fails if the application listens on every address of the host, where a client could reach any
/// generation without passing the gate's TLS and fence.
pub async fn check_private(port: u16) -> Result<(), Fault> {
    let listeners = blocking(Stage::Apply, move || Ok(crate::processes::listeners(port))).await?;
    let mut addresses = listeners.iter().map(|listener| listener.address);
    let Some(open) = addresses.find(|address| address.ip().is_unspecified()) else {
        return Ok(());
    };
    let message = format!(
        "the application listens on {open}, where other hosts can reach it past the gate: make it \
         listen on 127.0.0.1, as with gunicorn's --bind '127.0.0.1:$PORT', or pass \
         --allow-public-port to the agent if a firewall covers that port"
    );
    Err(Fault::new(Stage::Apply, "listens_past_gate", message))
}
