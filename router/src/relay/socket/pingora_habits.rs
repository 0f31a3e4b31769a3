//! The three habits of pingora's HTTP/1 sessions that the relay relies on, and that pingora does
//! not promise. Its version is pinned exactly, and each habit has a test here that fails if an
//! update changes it.
//!
//! 1. A session writes a header in one piece, which ends with the blank line.
//! 2. A session's write waits for nothing but its socket.
//! 3. A session's read that is dropped while it waits loses no data.

use std::{
    io,
    pin::pin,
    task::{Context, Poll, Waker},
};

use bytes::BytesMut;

/// Whether `written` may be a header, which must then stay in the buffer for [`extend_header`].
pub(super) fn ends_like_header(written: &[u8]) -> bool {
    written.ends_with(b"\r\n\r\n")
}

/// Lets `add` put more lines into the header that a session has just written to `unsent`. That
/// spares each message a header map of its own.
pub(super) fn extend_header(
    unsent: &mut BytesMut,
    add: impl FnOnce(&mut BytesMut),
) -> io::Result<()> {
    if !ends_like_header(unsent) {
        return Err(io::Error::other("the session wrote no header"));
    }
    unsent.truncate(unsent.len() - 2);
    add(unsent);
    unsent.extend_from_slice(b"\r\n");
    Ok(())
}

/// Completes a session's write, which never has to wait for a [`super::BufferedSocket`].
pub fn at_once<T>(write: impl Future<Output = pingora_core::Result<T>>) -> io::Result<T> {
    match pin!(write).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result.map_err(io::Error::other),
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
    }
}

/// Polls a session's read and drops it, so that the session is free to write in the meantime.
pub fn poll_once<T>(cx: &mut Context, read: impl Future<Output = T>) -> Poll<T> {
    pin!(read).poll(cx)
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, io::Write, net};

    use pingora_core::protocols::http::v1::{client, server};
    use pingora_http::{RequestHeader, ResponseHeader};

    use super::*;
    use crate::relay::socket::{BufferedSocket, Transport};

    const POST: &str = "POST / HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n";
    const CHUNKS: &str = "3\r\none\r\n3;x\r\ntwo\r\n0\r\nX-Sum: 6\r\n\r\n";

    /// A socket, and its other end, which reads nothing.
    fn pair() -> (BufferedSocket, net::TcpStream) {
        let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
        let near = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let far = listener.accept().unwrap().0;
        near.set_nonblocking(true).unwrap();
        far.set_nodelay(true).unwrap();
        let transport = Transport::Left(tokio::net::TcpStream::from_std(near).unwrap());
        (BufferedSocket::new(transport, BytesMut::new(), None), far)
    }

    async fn serving() -> (server::HttpSession, BufferedSocket, net::TcpStream) {
        let (socket, mut far) = pair();
        far.write_all(POST.as_bytes()).unwrap();
        let mut session = server::HttpSession::new(socket.gathering());
        session.set_read_timeout(None);
        session.set_close_on_response_before_downstream_finish(false);
        session.read_request().await.unwrap();
        (session, socket, far)
    }

    fn request(path: &str) -> Box<RequestHeader> {
        let mut head = RequestHeader::build("POST", path.as_bytes(), None).unwrap();
        head.insert_header("Transfer-Encoding", "chunked").unwrap();
        Box::new(head)
    }

    fn response() -> Box<ResponseHeader> {
        let mut head = ResponseHeader::build(200, None).unwrap();
        head.insert_header("Transfer-Encoding", "chunked").unwrap();
        Box::new(head)
    }

    /// Sends `text` a byte at a time. After each byte, `read` is polled until it has to wait or
    /// returns true for the end. Every poll makes a new future and drops it.
    async fn drip(
        text: &str,
        (socket, far): (&BufferedSocket, &mut net::TcpStream),
        mut read: impl FnMut(&mut Context) -> Poll<bool>,
    ) {
        for (sent, byte) in (1..).zip(text.bytes()) {
            socket.take_received();
            far.write_all(&[byte]).unwrap();
            let has_ended = poll_fn(|cx| {
                loop {
                    match read(cx) {
                        Poll::Ready(false) => {}
                        Poll::Ready(true) => return Poll::Ready(true),
                        Poll::Pending if socket.take_received() > 0 => return Poll::Ready(false),
                        Poll::Pending => return Poll::Pending,
                    }
                }
            });
            assert_eq!(has_ended.await, sent == text.len(), "after {sent} bytes");
        }
    }

    #[tokio::test]
    async fn a_header_is_written_whole_and_ends_with_its_blank_line() {
        let add = |out: &mut BytesMut| out.extend_from_slice(b"X-Added: 1\r\n");
        let assert_extended = |socket: &BufferedSocket, start: &str| {
            let text = String::from_utf8(socket.0.lock().unsent.to_vec()).unwrap();
            assert!(text.starts_with(start), "{text}");
            assert!(text.ends_with("\r\nX-Added: 1\r\n\r\n"), "{text}");
            assert_eq!(text.matches("\r\n\r\n").count(), 1, "{text}");
        };
        let (mut session, socket, _far) = serving().await;
        let write = || at_once(session.write_response_header(response()));
        socket.head(write, add).unwrap();
        assert_extended(&socket, "HTTP/1.1 200 OK\r\n");

        for path in ["/".to_owned(), "/long".repeat(8000)] {
            let (socket, _far) = pair();
            let mut session = client::HttpSession::new(socket.gathering());
            let write = || at_once(session.write_request_header(request(&path))).map(drop);
            socket.head(write, add).unwrap();
            assert_extended(&socket, &format!("POST {path} HTTP/1.1\r\n"));
        }
    }

    #[tokio::test]
    async fn no_write_waits_even_when_the_peer_reads_nothing() {
        let megabyte = vec![b'x'; 1 << 20];
        let (mut server, to_client, _client) = serving().await;
        let (to_server, _server) = pair();
        let mut client = client::HttpSession::new(to_server.gathering());
        at_once(server.write_response_header(response())).unwrap();
        at_once(client.write_request_header(request("/"))).unwrap();
        for _ in 0..32 {
            at_once(server.write_body(&megabyte)).unwrap();
            at_once(client.write_body(&megabyte)).unwrap();
        }
        at_once(server.finish_body()).unwrap();
        at_once(client.finish_body()).unwrap();
        for socket in [to_client, to_server] {
            assert!(socket.0.lock().unsent.ends_with(b"x\r\n0\r\n\r\n"));
        }
    }

    #[tokio::test]
    async fn a_read_that_is_dropped_after_any_byte_loses_nothing() {
        let mut body = Vec::new();
        let (mut session, socket, mut far) = serving().await;
        drip(CHUNKS, (&socket, &mut far), |cx| {
            poll_once(cx, session.read_body_bytes()).map(|data| {
                let data = data.unwrap();
                body.extend(data.iter().flatten());
                data.is_none()
            })
        })
        .await;
        assert_eq!(std::mem::take(&mut body), b"onetwo");

        let (socket, mut far) = pair();
        let mut session = client::HttpSession::new(socket.gathering());
        at_once(session.write_request_header(request("/"))).unwrap();
        let head = "HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n";
        drip(head, (&socket, &mut far), |cx| {
            poll_once(cx, session.read_response()).map(|size| size.unwrap() == head.len())
        })
        .await;
        assert_eq!(session.resp_header().unwrap().status, 201);
        drip(CHUNKS, (&socket, &mut far), |cx| {
            poll_once(cx, session.read_body_ref()).map(|data| {
                let data = data.unwrap();
                body.extend_from_slice(data.unwrap_or_default());
                data.is_none()
            })
        })
        .await;
        assert_eq!(body, b"onetwo");
    }
}
