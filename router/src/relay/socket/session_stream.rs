//! Implements, for a buffered socket, the traits that pingora's sessions need of a stream.

use std::{
    fmt, io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use async_trait::async_trait;
use pingora_core::protocols::{
    self, GetProxyDigest, GetSocketDigest, GetTimingDigest, SocketDigest, TimingDigest,
    raw_connect::ProxyDigest,
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::BufferedSocket;

pub struct SessionStream<const GATHERS: bool>(pub BufferedSocket);

impl<const GATHERS: bool> AsyncRead for SessionStream<GATHERS> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        buf: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let mut state = self.0.0.lock();
        let before = buf.filled().len();
        if state.ahead.is_empty() {
            match ready!(Pin::new(&mut state.transport).poll_read(cx, buf)) {
                // Many servers close TLS without notice; HTTP framing still catches a cut body.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                read => read?,
            }
        } else {
            let count = state.ahead.len().min(buf.remaining());
            let rest = state.ahead[count..].into();
            buf.put_slice(&std::mem::replace(&mut state.ahead, rest)[..count]);
        }
        state.received = state.received.wrapping_add(buf.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl<const GATHERS: bool> AsyncWrite for SessionStream<GATHERS> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        let mut state = self.0.0.lock();
        if GATHERS {
            state.gather(cx, data);
            return Poll::Ready(Ok(data.len()));
        }
        Pin::new(&mut state.transport).poll_write(cx, data)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if GATHERS {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.0.0.lock().transport).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if GATHERS {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.0.0.lock().transport).poll_shutdown(cx)
    }
}

impl<const GATHERS: bool> fmt::Debug for SessionStream<GATHERS> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("SessionStream")
    }
}

#[async_trait]
impl<const GATHERS: bool> protocols::Shutdown for SessionStream<GATHERS> {
    async fn shutdown(&mut self) {}
}

impl<const GATHERS: bool> protocols::UniqueID for SessionStream<GATHERS> {
    fn id(&self) -> protocols::UniqueIDType {
        0
    }
}

impl<const GATHERS: bool> protocols::Ssl for SessionStream<GATHERS> {}

impl<const GATHERS: bool> protocols::Peek for SessionStream<GATHERS> {}

impl<const GATHERS: bool> protocols::GetTransportState for SessionStream<GATHERS> {
    fn get_transport_state(&self) -> Option<protocols::TransportState> {
        None
    }
}

impl<const GATHERS: bool> GetTimingDigest for SessionStream<GATHERS> {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl<const GATHERS: bool> GetProxyDigest for SessionStream<GATHERS> {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl<const GATHERS: bool> GetSocketDigest for SessionStream<GATHERS> {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        None
    }
}
