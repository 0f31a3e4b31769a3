//! Hands the listening sockets to a new binary, over a Unix socket that is its standard input.
//!
//! ```text
//! old ── sockets ──► new     checks its settings
//!     ◄─ Checked ───         old closes its store and saves its table
//!     ── Released ─►         new opens them and starts to accept
//!     ◄─ Serving ───         old drains
//! ```
//!
//! Until the last step the old process serves on, and any failure leaves it in charge.

use std::{
    env,
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    net::TcpListener,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream as StdUnixStream,
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
    process::{Child, Command},
};

const MARKER: &str = "QUORATE_UPGRADE";
const STEP_TIMEOUT: Duration = Duration::from_secs(60);
const ROOM: usize = rustix::cmsg_space!(ScmRights(3));

#[derive(Debug, Clone, Copy)]
pub enum Step {
    Checked = 1,
    Released,
    Serving,
}

/// One end of the socket between the old process and the new one.
pub struct Handover(UnixStream);

impl Handover {
    fn over(stream: StdUnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        UnixStream::from_std(stream).map(Self)
    }

    /// Runs this process's own command line again, and gives the new process `sockets`.
    pub fn begin(sockets: &[&TcpListener]) -> Result<(Self, Child)> {
        let (ours, theirs) = StdUnixStream::pair()?;
        let descriptors: Vec<_> = sockets.iter().map(AsFd::as_fd).collect();
        let mut room = [MaybeUninit::uninit(); ROOM];
        let mut rights = SendAncillaryBuffer::new(&mut room);
        rights.push(SendAncillaryMessage::ScmRights(&descriptors));
        sendmsg(
            &ours,
            &[IoSlice::new(&[0])],
            &mut rights,
            SendFlags::empty(),
        )?;
        // The program is run by the name that started this process, which may be a link that points
        // to the new binary by now.
        let mut arguments = env::args_os();
        let program = arguments.next().context("this process has no name")?;
        let child = Command::new(&program)
            .args(arguments)
            .env(MARKER, "1")
            .stdin(OwnedFd::from(theirs))
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        Ok((Self::over(ours)?, child))
    }

    /// In a process that [`Self::begin`] started, returns the sockets in the order they were given.
    pub fn inherit() -> Result<Option<(Self, Vec<TcpListener>)>> {
        if env::var_os(MARKER).is_none() {
            return Ok(None);
        }
        let stream = StdUnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut room = [MaybeUninit::uninit(); ROOM];
        let mut rights = RecvAncillaryBuffer::new(&mut room);
        let mut byte = [0];
        let data = &mut [IoSliceMut::new(&mut byte)];
        recvmsg(&stream, data, &mut rights, RecvFlags::empty())
            .with_context(|| format!("no process hands over its sockets: unset {MARKER}"))?;
        let mut sockets = Vec::new();
        for message in rights.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                sockets.extend(descriptors.map(TcpListener::from));
            }
        }
        // A copy is closed on exec, which a received descriptor is not.
        let sockets: io::Result<_> = sockets.iter().map(TcpListener::try_clone).collect();
        Ok(Some((Self::over(stream)?, sockets?)))
    }

    pub async fn say(&mut self, step: Step) -> Result<()> {
        let said = self.0.write_u8(step as u8).await;
        said.context("the other process has exited")
    }

    pub async fn expect(&mut self, step: Step) -> Result<()> {
        let heard = tokio::time::timeout(STEP_TIMEOUT, self.0.read_u8()).await;
        let heard = heard.context("the other process did not go on within a minute")?;
        ensure!(
            heard.ok() == Some(step as u8),
            "the other process has exited"
        );
        Ok(())
    }
}
