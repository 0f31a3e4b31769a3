//! An HTTP/2 connection: a task for each stream, until the connection is idle or drained.

use std::{pin::pin, rc::Rc};

use pingora_core::protocols::http::v2::server::{default_h2_options, handshake};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Call, Handler,
    client::ClientSession,
    connection::{Connection, DRAIN_IDLE, boxed, overloaded},
    http2_stream::Http2Stream,
    socket::BufferedSocket,
    timer::Timer,
};

const STREAMS: u32 = 256;
/// A connection is closed at this many malformed requests in its life, as pingora closes it.
const MALFORMED_STREAMS: usize = 32;
const STREAM_WINDOW: u32 = 256 * 1024;
const CONNECTION_WINDOW: u32 = 16 * STREAM_WINDOW;

impl<H: Handler> Connection<H> {
    pub(super) async fn serve_http2(self: Rc<Self>, socket: BufferedSocket) {
        let limits = self.worker.limits();
        let mut options = default_h2_options();
        options
            .max_concurrent_streams(STREAMS)
            .max_header_list_size(limits.header_bytes.try_into().unwrap_or(u32::MAX))
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let handshake = handshake(socket.direct(), Some(options));
        let Ok(Ok(mut connection)) = timeout(limits.header_time.duration(), handshake).await else {
            return;
        };
        let mut malformed = 0;
        let pace = |hurried| {
            if hurried {
                DRAIN_IDLE
            } else {
                limits.idle_time.duration() / 4
            }
        };
        let mut tick = pin!(sleep(pace(self.surplus)));
        let (mut closing, mut busy_at) = (false, Instant::now());
        loop {
            tokio::select! {
                biased;
                accepted = connection.accept() => {
                    let Some(Ok((request, response))) = accepted else { return };
                    match Http2Stream::accept(request, response) {
                        Some(stream) => self.clone().spawn_stream(stream),
                        None => malformed += 1,
                    }
                    if malformed == MALFORMED_STREAMS {
                        return;
                    }
                    busy_at = Instant::now();
                }
                () = self.worker.draining(), if !closing => {
                    connection.graceful_shutdown();
                    (closing, busy_at) = (true, Instant::now());
                    tick.set(sleep(DRAIN_IDLE));
                }
                () = &mut tick => {
                    // Each stream's task holds a reference, so a second one means that a request is
                    // in progress.
                    if Rc::strong_count(&self) > 1 {
                        busy_at = Instant::now();
                    }
                    let idle = busy_at.elapsed() >= limits.idle_time.duration();
                    let done = busy_at.elapsed() >= DRAIN_IDLE && !connection.has_streams();
                    if closing && (idle || done) {
                        return;
                    } else if !closing && (idle || self.surplus) {
                        connection.graceful_shutdown();
                        (closing, busy_at) = (true, Instant::now());
                    }
                    tick.set(sleep(pace(closing)));
                }
            }
        }
    }

    fn spawn_stream(self: Rc<Self>, stream: Http2Stream) {
        tokio::task::spawn_local(async move {
            let client = ClientSession::Http2(stream);
            let (peer, worker) = (self.peer.clone(), self.worker.clone());
            let mut call = Call::new(client, Timer::default(), peer, worker);
            match self.worker.room_for_stream() {
                // Boxed, because spawning copies the task's future several times.
                Some(_room) => boxed(|| self.dispatch(&mut call)).await,
                None => {
                    self.turn_away(&mut call, &overloaded("too_many_streams"))
                        .await
                }
            }
            if let (ClientSession::Http2(stream), false) = (&mut call.client, call.complete) {
                stream.reset();
            }
        });
    }
}
