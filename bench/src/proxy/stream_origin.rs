//! An origin for what nginx cannot serve: gRPC, WebSockets, event streams, and uploads that are read
//! to their end. Like the other origin, it echoes the stamp.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use h2::{RecvStream, server::SendResponse};
use http::{HeaderMap, HeaderValue, Request, Response};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_buf, sink},
    net::{TcpSocket, TcpStream},
    sync::Notify,
    task::JoinSet,
    time::{MissedTickBehavior, interval},
};

use super::origin::SMALL_BODY;

pub const MESSAGE: [u8; SMALL_BODY] = [b'x'; SMALL_BODY];
/// The header of a WebSocket text frame that holds [`MESSAGE`], as a server sends it.
pub const FRAME: [u8; 2] = [0x81, SMALL_BODY as u8];
/// The same from a client, which must mask it. A mask of zeros changes nothing.
pub const MASKED_FRAME: [u8; 6] = [0x81, 0x80 | SMALL_BODY as u8, 0, 0, 0, 0];
/// The key of RFC 6455's example, and the answer to it.
pub const SOCKET_KEY: &str = "dGhlIHNhbXBsZSBub25jZQ==";
const SOCKET_ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
const EVENT_PAUSE: Duration = Duration::from_millis(25);
const STAMP: [&str; 2] = ["x-config-generation", "x-config-digest"];

/// Closes the silent streams. Not every proxy does so when their clients leave.
pub static HANG_UP: Notify = Notify::const_new();

/// Listens on a free port until `tasks` is dropped.
pub fn start(tasks: &mut JoinSet<()>) -> Result<SocketAddr> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(crate::free_address())?;
    socket.set_nodelay(true)?;
    let listener = socket.listen(4096)?;
    let address = listener.local_addr()?;
    tasks.spawn(async move {
        // A connection that breaks shows at the client, which fails the run.
        while let Ok((tcp, _)) = listener.accept().await {
            tokio::spawn(serve(tcp));
        }
    });
    Ok(address)
}

/// Reads an HTTP/1 header, in lower case.
pub async fn read_head(from: &mut (impl AsyncBufReadExt + Unpin)) -> Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        anyhow::ensure!(
            from.read_line(&mut head).await? > 0,
            "closed after {head:?}"
        );
    }
    Ok(head.to_ascii_lowercase())
}

fn field<'h>(head: &'h str, name: &str) -> Option<&'h str> {
    head.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

async fn serve(tcp: TcpStream) -> Result<()> {
    let mut start = [0; 3];
    tcp.peek(&mut start).await?;
    if &start != b"PRI" {
        return serve_http1(BufReader::new(tcp)).await;
    }
    let mut connection = h2::server::handshake(tcp).await?;
    while let Some(call) = connection.accept().await {
        let (request, response) = call?;
        tokio::spawn(echo_grpc(request, response));
    }
    Ok(())
}

async fn serve_http1(mut tcp: BufReader<TcpStream>) -> Result<()> {
    loop {
        let head = read_head(&mut tcp).await?;
        let echo = STAMP.map(|name| format!("{name}: {}\r\n", field(&head, name).unwrap_or("0")));
        let respond = |start: &str| format!("HTTP/1.1 {start}\r\n{}\r\n", echo.concat());
        match head.split(' ').nth(1).context("a path")? {
            "/socket" => {
                let start = format!(
                    "101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
                     Sec-WebSocket-Accept: {SOCKET_ACCEPT}"
                );
                tcp.write_all(respond(&start).as_bytes()).await?;
                return echo_frames(tcp).await;
            }
            path @ ("/events" | "/silence") => {
                let start = "200 OK\r\nContent-Type: text/event-stream\r\n\
                             Transfer-Encoding: chunked\r\nX-Accel-Buffering: no";
                tcp.write_all(respond(start).as_bytes()).await?;
                return send_events(tcp, path == "/events").await;
            }
            _ => {
                let length = field(&head, "content-length").map_or(Ok(0), str::parse)?;
                let mut body = BufReader::with_capacity(256 << 10, (&mut tcp).take(length));
                copy_buf(&mut body, &mut sink()).await?;
                let head = respond(&format!("200 OK\r\nContent-Length: {SMALL_BODY}"));
                tcp.write_all(&[head.as_bytes(), &MESSAGE].concat()).await?;
            }
        }
    }
}

async fn echo_frames(mut tcp: BufReader<TcpStream>) -> Result<()> {
    let mut frame = [0; MASKED_FRAME.len() + SMALL_BODY];
    loop {
        tcp.read_exact(&mut frame).await?;
        tcp.write_all(&[&FRAME, &frame[MASKED_FRAME.len()..]].concat())
            .await?;
    }
}

/// Sends one event, and with `goes_on` more at a steady pace.
async fn send_events(mut tcp: BufReader<TcpStream>, goes_on: bool) -> Result<()> {
    let event = [b"data: ", &MESSAGE[..], b"\n\n"].concat();
    let size = format!("{:x}\r\n", event.len());
    let chunk = [size.as_bytes(), &event, b"\r\n"].concat();
    let mut pace = interval(EVENT_PAUSE);
    pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        pace.tick().await;
        tcp.write_all(&chunk).await?;
        if !goes_on {
            HANG_UP.notified().await;
            return Ok(());
        }
    }
}

/// Sends every message back, which serves a unary call and a stream alike.
async fn echo_grpc(request: Request<RecvStream>, mut respond: SendResponse<Bytes>) -> Result<()> {
    let mut response = Response::builder().header("content-type", "application/grpc");
    for name in STAMP {
        response = response.header(name, request.headers().get(name).context(name)?);
    }
    let mut replies = respond.send_response(response.body(())?, false)?;
    let mut messages = request.into_body();
    while let Some(data) = messages.data().await.transpose()? {
        messages.flow_control().release_capacity(data.len())?;
        if !data.is_empty() {
            replies.send_data(data, false)?;
        }
    }
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from(0));
    Ok(replies.send_trailers(trailers)?)
}
