//! Backpressure. Writes to either side never wait, so the relay asks here before it reads more.

use std::{
    io,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::SendStream;

use super::socket::BufferedSocket;

/// An HTTP/2 stream may be written this much before the relay looks at the peer's window again. The
/// look costs more than a small message does.
const UNCHECKED_BYTES: usize = 8 * 1024;
/// What h2 needs to queue a frame, beyond its data.
const FRAME_BYTES: usize = 256;

/// Where the writes to one side of a request go.
pub enum Output<'a> {
    Socket(&'a BufferedSocket),
    Stream(&'a mut Http2Body),
}

impl Output<'_> {
    /// Ready when one more piece of body may be written.
    pub fn poll_room(self, cx: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Socket(socket) => socket.poll_room(cx),
            Self::Stream(body) => body.poll_room(cx),
        }
    }

    /// Ready when all that was written has left. An HTTP/2 connection flushes by itself.
    pub fn poll_flush(self, cx: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Self::Socket(socket) => socket.poll_flush(cx),
            Self::Stream(_) => Poll::Ready(Ok(())),
        }
    }
}

/// The body that the relay sends on an HTTP/2 stream.
#[derive(Default)]
pub struct Http2Body {
    /// Absent until the header is written.
    pub stream: Option<SendStream<Bytes>>,
    /// How much was sent since the peer's window was last seen to have room.
    unchecked: usize,
}

impl Http2Body {
    pub fn started(&mut self) -> io::Result<&mut SendStream<Bytes>> {
        let stream = self.stream.as_mut();
        stream.ok_or(io::ErrorKind::NotConnected.into())
    }

    pub fn send(&mut self, data: Bytes, last: bool) -> io::Result<()> {
        self.unchecked += FRAME_BYTES + data.len();
        let sent = self.started()?.send_data(data, last);
        sent.map_err(io::Error::other)
    }

    /// Ready once the peer's window has room beyond what is buffered. It asks only after writes,
    /// because h2 wakes the task whenever it grants room: asking on every poll would never rest.
    fn poll_room(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.unchecked >= UNCHECKED_BYTES {
            let stream = self.started()?;
            stream.reserve_capacity(1);
            while stream.capacity() == 0 {
                let granted = ready!(stream.poll_capacity(cx)).ok_or(io::ErrorKind::BrokenPipe)?;
                granted.map_err(io::Error::other)?;
            }
            // A silent stream must not sit on a share of the connection's window.
            stream.reserve_capacity(0);
            self.unchecked = 0;
        }
        Poll::Ready(Ok(()))
    }
}
