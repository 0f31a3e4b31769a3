//! The socket under a pingora session.
//!
//! An HTTP/1 session cannot read while it writes, so two full buffers would deadlock a request that
//! streams both ways. A socket therefore takes every write at once and leaves flushing, and so
//! backpressure, to the relay. That also puts a small message into one packet.

mod pingora_habits;
mod session_stream;

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, BytesMut};
use nix::libc;
use parking_lot::Mutex;
use pingora_core::protocols::Stream;
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::TlsStream;
use tokio_util::either::Either;

pub use self::pingora_habits::{at_once, poll_once};
use self::{
    pingora_habits::{ends_like_header, extend_header},
    session_stream::SessionStream,
};
use super::quota::Reservation;

/// Smaller writes are gathered; larger ones go straight to the socket.
const GATHER: usize = 16 * 1024;
const READ_AHEAD: usize = 8 * 1024;

pub type Transport = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// A socket that the relay and a pingora session share. The lock exists only because pingora
/// demands `Sync`: both handles stay with one task, so it is never contended.
#[derive(Clone)]
pub struct BufferedSocket(Arc<Mutex<State>>);

struct State {
    transport: Transport,
    /// Bytes that the relay has read to see what the peer does, and that no session has seen yet.
    ahead: BytesMut,
    unsent: BytesMut,
    /// Something was written since the last complete flush.
    dirty: bool,
    /// The kernel holds back the end of the last write, to fill a packet with the next, until a flush.
    is_corked: bool,
    received: usize,
    /// Counts a connection to an upstream in the budget of descriptors until it closes.
    _descriptor: Option<Reservation>,
}

impl BufferedSocket {
    pub fn new(transport: Transport, ahead: BytesMut, descriptor: Option<Reservation>) -> Self {
        Self(Arc::new(Mutex::new(State {
            transport,
            ahead,
            unsent: BytesMut::new(),
            dirty: false,
            is_corked: false,
            received: 0,
            _descriptor: descriptor,
        })))
    }

    /// Returns a stream for an HTTP/1 session. Its writes are buffered until the relay flushes
    /// them.
    pub fn gathering(&self) -> Stream {
        Box::new(SessionStream::<true>(self.clone()))
    }

    /// Returns an unbuffered stream for an HTTP/2 connection, which buffers and flushes by itself.
    pub fn direct(self) -> Stream {
        Box::new(SessionStream::<false>(self))
    }

    /// Bytes that the session has read since the last call.
    pub fn take_received(&self) -> usize {
        std::mem::take(&mut self.0.lock().received)
    }

    /// Ready with true once the peer has sent something that no session has read, and with false
    /// once it has closed the connection. It holds no buffer while it waits.
    pub fn poll_ahead(&self, cx: &mut Context) -> Poll<bool> {
        let state = &mut *self.0.lock();
        if state.ahead.is_empty() {
            let mut space = [MaybeUninit::uninit(); READ_AHEAD];
            let mut read = ReadBuf::uninit(&mut space);
            // An error ends the connection as a close does, and leaves nothing read.
            let _ = ready!(Pin::new(&mut state.transport).poll_read(cx, &mut read));
            state.ahead = read.filled().into();
        }
        Poll::Ready(!state.ahead.is_empty())
    }

    pub fn take_ahead(&self) -> BytesMut {
        std::mem::take(&mut self.0.lock().ahead)
    }

    /// Lets `write` put a message header, then `add` more lines before its closing blank line.
    pub fn head(
        &self,
        write: impl FnOnce() -> io::Result<()>,
        add: impl FnOnce(&mut BytesMut),
    ) -> io::Result<()> {
        write()?;
        extend_header(&mut self.0.lock().unsent, add)
    }

    /// Ready while little is waiting to be sent.
    pub fn poll_room(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        let mut state = self.0.lock();
        if state.unsent.len() < GATHER {
            return Poll::Ready(Ok(()));
        }
        state.poll_flush(cx)
    }

    pub fn poll_flush(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.0.lock().poll_flush(cx)
    }

    /// Whether an idle connection is still open and silent. With `thorough` it asks the kernel, and
    /// otherwise it goes by what the runtime has noticed.
    pub fn is_quiet(&self, thorough: bool) -> bool {
        let transport = &mut self.0.lock().transport;
        let mut byte = [MaybeUninit::uninit()];
        let cx = &mut Context::from_waker(Waker::noop());
        let read = Pin::new(&mut *transport).poll_read(cx, &mut ReadBuf::uninit(&mut byte));
        read.is_pending() && !(thorough && SockRef::from(tcp(transport)).peek(&mut byte).is_ok())
    }

    /// Makes the close a reset, so that a cut body without framing cannot pass for a whole one.
    pub fn reset_on_close(&self) {
        let _ = tcp(&self.0.lock().transport).set_zero_linger();
    }
}

fn tcp(transport: &Transport) -> &TcpStream {
    match transport {
        Either::Left(plain) => plain,
        Either::Right(tls) => tls.get_ref().0,
    }
}

impl State {
    fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        if !self.dirty {
            return Poll::Ready(Ok(()));
        }
        if std::mem::take(&mut self.is_corked) && self.unsent.is_empty() {
            // Setting this option sends what was held back, as any further write would.
            tcp(&self.transport).set_nodelay(true)?;
        }
        let large = self.unsent.capacity() > GATHER;
        while !self.unsent.is_empty() {
            match ready!(Pin::new(&mut self.transport).poll_write(cx, &self.unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                sent if sent == self.unsent.len() => self.unsent.clear(),
                sent => self.unsent.advance(sent),
            }
        }
        if large {
            self.unsent = BytesMut::new();
        }
        ready!(Pin::new(&mut self.transport).poll_flush(cx))?;
        self.dirty = false;
        Poll::Ready(Ok(()))
    }

    /// Takes all of `data`, and sends at once what is large. An error is left for the next flush to
    /// report.
    fn gather(&mut self, cx: &mut Context, mut data: &[u8]) {
        self.dirty = true;
        if data.len() >= GATHER && !ends_like_header(data) {
            let both = [IoSlice::new(&self.unsent), IoSlice::new(data)];
            let written = match &mut self.transport {
                // A session reads 32 KiB at most, which is half of a packet on loopback.
                Either::Left(plain) => {
                    self.is_corked = true;
                    let flags = libc::MSG_MORE | libc::MSG_NOSIGNAL;
                    let send = || SockRef::from(&*plain).send_vectored_with_flags(&both, flags);
                    Poll::Ready(plain.try_io(Interest::WRITABLE, send))
                }
                transport => Pin::new(transport).poll_write_vectored(cx, &both),
            };
            if let Poll::Ready(Ok(sent)) = written {
                let older = sent.min(self.unsent.len());
                self.unsent.advance(older);
                data = &data[sent - older..];
            }
        }
        self.unsent.extend_from_slice(data);
    }
}
