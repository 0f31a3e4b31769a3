//! Backpressure. Writes to either side never wait, so the relay asks here before it reads more.

use std::{
    io,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::SendStream;

use super::socket::BufferedSocket;

pub enum Output<'a> {
    Socket(&'a BufferedSocket),
    /// Empty until the header is written.
    Stream(&'a mut Option<SendStream<Bytes>>),
}

impl Output<'_> {
    pub fn poll_room(self, cx: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Socket(socket) => socket.poll_room(cx),
            Self::Stream(body) => poll_window(started(body)?, cx),
        }
    }

    /// An HTTP/2 connection flushes by itself.
    pub fn poll_flush(self, cx: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Socket(socket) => socket.poll_flush(cx),
            Self::Stream(_) => Poll::Ready(Ok(())),
        }
    }
}

pub fn started(body: &mut Option<SendStream<Bytes>>) -> io::Result<&mut SendStream<Bytes>> {
    body.as_mut().ok_or(io::ErrorKind::NotConnected.into())
}

/// Ready once the peer's window has room beyond what is buffered.
fn poll_window(stream: &mut SendStream<Bytes>, cx: &mut Context) -> Poll<io::Result<()>> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        let granted = ready!(stream.poll_capacity(cx)).ok_or(io::ErrorKind::BrokenPipe)?;
        granted.map_err(io::Error::other)?;
    }
    // A silent stream must not sit on a share of the connection's window.
    stream.reserve_capacity(0);
    Poll::Ready(Ok(()))
}
