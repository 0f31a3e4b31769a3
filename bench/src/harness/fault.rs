//! A TCP proxy on loopback whose link can be broken and healed.

use std::{
    io,
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
    task::JoinSet,
};

use super::free_address;

/// A way to break a link. A connection that has lost bytes stays silent for good, even after
/// healing, as one does behind a firewall that forgot it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// Closes every connection, old and new.
    Cut,
    /// Swallows bytes both ways, and closes nothing.
    Blackhole,
    /// Requests arrive; replies are swallowed.
    DropReplies,
    /// Turns into `DropReplies` as a request that contains this text passes.
    DropRepliesAfter(&'static str),
    /// Swallows the replies of the next connection to carry this text, and heals for all others.
    MuteNext(&'static str),
    /// Swallows the next request to carry this text and the rest of its connection, and heals for
    /// all others.
    LoseNext(&'static str),
    /// Closes each connection once it has carried this many more bytes of replies.
    CutAfter(usize),
    /// Keeps bytes back both ways, and delivers them on healing.
    Delay,
    /// Turns into `Delay` just before a request that contains this text would pass.
    DelayAfter(&'static str),
}

pub struct FaultProxy {
    pub address: SocketAddr,
    fault: watch::Sender<Option<Fault>>,
    _task: JoinSet<()>,
}

impl FaultProxy {
    pub async fn start(target: SocketAddr) -> Self {
        assert!(target.ip().is_loopback(), "faults stay on loopback");
        let address = free_address();
        let listener = TcpListener::bind(address).await.expect("a free port");
        let fault = watch::Sender::new(None);
        let mut task = JoinSet::new();
        task.spawn(accept(listener, target, fault.clone()));
        Self {
            address,
            fault,
            _task: task,
        }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn inject(&self, fault: Fault) {
        self.fault.send_replace(Some(fault));
    }

    pub fn heal(&self) {
        self.fault.send_replace(None);
    }

    pub fn fault(&self) -> Option<Fault> {
        *self.fault.borrow()
    }
}

async fn accept(listener: TcpListener, target: SocketAddr, fault: watch::Sender<Option<Fault>>) {
    let mut links = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while links.try_join_next().is_some() {}
        links.spawn(link(client, target, fault.clone()));
    }
}

async fn link(
    mut client: TcpStream,
    target: SocketAddr,
    fault: watch::Sender<Option<Fault>>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let muted = AtomicBool::new(false);
    let both_ways = async {
        tokio::try_join!(
            requests(from_client, to_server, &fault, &muted),
            replies(from_server, to_client, &fault, &muted)
        )
    };
    let mut changes = fault.subscribe();
    tokio::select! {
        biased;
        _ = changes.wait_for(|fault| *fault == Some(Fault::Cut)) => Ok(()),
        outcome = both_ways => outcome.map(drop),
    }
}

async fn requests(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    fault: &watch::Sender<Option<Fault>>,
    muted: &AtomicBool,
) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = from.read(&mut buffer).await?;
        let (bytes, now) = (&buffer[..length], *fault.borrow());
        let holds = |text: &str| {
            bytes
                .windows(text.len())
                .any(|part| part == text.as_bytes())
        };
        match now {
            _ if length == 0 => return to.shutdown().await,
            Some(Fault::Blackhole) => return swallow(from).await,
            Some(Fault::DropRepliesAfter(text)) if holds(text) => {
                fault.send_replace(Some(Fault::DropReplies));
            }
            Some(Fault::MuteNext(text)) if holds(text) => {
                muted.store(true, Ordering::Relaxed);
                fault.send_replace(None);
            }
            Some(Fault::LoseNext(text)) if holds(text) => {
                fault.send_replace(None);
                return swallow(from).await;
            }
            Some(Fault::DelayAfter(text)) if holds(text) => {
                fault.send_replace(Some(Fault::Delay));
            }
            _ => {}
        }
        undelayed(fault).await;
        to.write_all(bytes).await?;
    }
}

async fn replies(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    fault: &watch::Sender<Option<Fault>>,
    muted: &AtomicBool,
) -> io::Result<()> {
    let (mut buffer, mut carried) = (vec![0; 1 << 16], 0);
    loop {
        let length = from.read(&mut buffer).await?;
        undelayed(fault).await;
        let now = muted
            .load(Ordering::Relaxed)
            .then_some(Fault::DropReplies)
            .or(*fault.borrow());
        match now {
            Some(Fault::Blackhole | Fault::DropReplies) => {
                return tokio::io::copy(&mut from, &mut tokio::io::sink())
                    .await
                    .map(drop);
            }
            _ if length == 0 => return to.shutdown().await,
            Some(Fault::CutAfter(limit)) if carried + length >= limit => {
                to.write_all(&buffer[..limit.saturating_sub(carried)])
                    .await?;
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            Some(Fault::CutAfter(_)) => carried += length,
            _ => carried = 0,
        }
        to.write_all(&buffer[..length]).await?;
    }
}

/// Ends the link only when the client gives up on it.
async fn swallow(mut from: ReadHalf<'_>) -> io::Result<()> {
    tokio::io::copy(&mut from, &mut tokio::io::sink()).await?;
    Err(io::ErrorKind::ConnectionAborted.into())
}

async fn undelayed(fault: &watch::Sender<Option<Fault>>) {
    let mut changes = fault.subscribe();
    // The sender is right here, so the channel cannot close.
    let _ = changes.wait_for(|fault| *fault != Some(Fault::Delay)).await;
}
