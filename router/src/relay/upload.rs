//! Moves a request body upstream, and keeps its start in case it must be sent again.

use std::{
    io,
    rc::Rc,
    task::{Context, Poll},
    time::Instant,
};

use bytes::Bytes;
use http::{header, request::Parts};

use super::{
    Failure, client::ClientSession, quota::Reservation, upstream_session::UpstreamSession,
    worker::Worker,
};

const REPLAY_BYTES: usize = 256 * 1024;
/// A body this short is always kept, so that a crowd of uploads costs other requests no retry.
const SHORT_BYTES: usize = 16 * 1024;

pub struct Upload {
    has_body: bool,
    /// A copy of all that was read. It is given up when it grows too long or the response begins.
    kept: Option<Vec<u8>>,
    /// Counts a long kept body toward the relay's limit on such bodies.
    reservation: Option<Reservation>,
    worker: Rc<Worker>,
    received: u64,
    /// The client has sent its last byte.
    ended: bool,
    /// When it did, if the request has a body.
    ended_at: Option<Instant>,
    backlog: Backlog,
}

#[derive(PartialEq)]
enum Backlog {
    Empty,
    Unsent,
    /// The upstream has stopped reading. It may have answered all the same.
    Closed,
}

impl Upload {
    pub fn new(has_body: bool, worker: Rc<Worker>) -> Self {
        Self {
            has_body,
            kept: Some(Vec::new()),
            reservation: None,
            worker,
            received: 0,
            ended: !has_body,
            ended_at: None,
            backlog: Backlog::Empty,
        }
    }

    pub fn has_body(&self) -> bool {
        self.has_body
    }

    pub fn is_whole(&self) -> bool {
        self.kept.is_some()
    }

    /// Whether `request` has a body that is, or may turn out, too long to be kept for another attempt.
    pub fn may_outgrow_replay(&self, request: &Parts) -> bool {
        let length = request.headers.get(header::CONTENT_LENGTH);
        let length = length.and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
        self.has_body && length.is_none_or(|length| length > REPLAY_BYTES)
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn has_ended(&self) -> bool {
        self.ended
    }

    pub fn ended_at(&self) -> Option<Instant> {
        self.ended_at
    }

    pub fn awaits_client(&self) -> bool {
        !self.ended && self.backlog == Backlog::Empty
    }

    pub fn is_delivered(&self) -> bool {
        self.ended && self.backlog == Backlog::Empty
    }

    /// Begins an attempt by sending the part of the body that earlier attempts have read.
    pub fn replay(&mut self, session: &mut UpstreamSession) -> io::Result<()> {
        self.backlog = Backlog::Unsent;
        if !self.has_body {
            return Ok(());
        }
        let kept = self.kept.as_deref();
        let kept = kept.ok_or_else(|| io::Error::other("the body is too long to send again"))?;
        session.write_body(Bytes::copy_from_slice(kept))?;
        if self.ended {
            session.finish_body()?;
        }
        Ok(())
    }

    /// Gives up the copy, since there will be no other attempt. If the response opens a `tunnel`,
    /// the client starts to send again.
    pub fn commit(&mut self, tunnel: bool) {
        (self.kept, self.reservation) = (None, None);
        self.ended &= !tunnel;
    }

    /// Moves what has arrived, as far as the upstream has room.
    pub fn advance(
        &mut self,
        cx: &mut Context,
        client: &mut ClientSession,
        session: &mut UpstreamSession,
    ) -> Result<(), Failure> {
        if self.backlog != Backlog::Closed && !self.is_delivered() {
            self.backlog = match self.pump(cx, client, session)? {
                Poll::Ready(Ok(())) => Backlog::Empty,
                Poll::Ready(Err(_)) => Backlog::Closed,
                Poll::Pending => Backlog::Unsent,
            };
        }
        Ok(())
    }

    /// Copies from the client to the upstream. The outer error is the client's failure, and the
    /// inner one the upstream's.
    fn pump(
        &mut self,
        cx: &mut Context,
        client: &mut ClientSession,
        session: &mut UpstreamSession,
    ) -> Result<Poll<io::Result<()>>, Failure> {
        while !self.ended {
            match session.output().poll_room(cx) {
                Poll::Ready(Ok(())) => {}
                stopped => return Ok(stopped),
            }
            let written = match self.poll_read(cx, client)? {
                Poll::Ready(Some(data)) => session.write_body(data),
                Poll::Ready(None) => session.finish_body(),
                Poll::Pending => break,
            };
            if written.is_err() {
                return Ok(Poll::Ready(written));
            }
        }
        Ok(session.output().poll_flush(cx))
    }

    fn poll_read(
        &mut self,
        cx: &mut Context,
        client: &mut ClientSession,
    ) -> Poll<Result<Option<Bytes>, Failure>> {
        let read = client.poll_body(cx).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => Failure::BadBody,
            _ => Failure::ClientGone,
        });
        match &read {
            Poll::Ready(Ok(Some(data))) => {
                self.received += data.len() as u64;
                self.keep(data);
            }
            Poll::Ready(Ok(None)) => (self.ended, self.ended_at) = (true, Some(Instant::now())),
            _ => {}
        }
        read
    }

    fn keep(&mut self, data: &[u8]) {
        let Some(kept) = &mut self.kept else { return };
        let length = kept.len() + data.len();
        self.reservation = None;
        if (SHORT_BYTES + 1..=REPLAY_BYTES).contains(&length) {
            self.reservation = self.worker.room_for_replay(length);
        }
        if length <= SHORT_BYTES || self.reservation.is_some() {
            kept.extend_from_slice(data);
        } else {
            self.kept = None;
        }
    }

    /// Reads past a short body that nobody wants, so that the connection can stay open.
    pub fn discard_arrived(&mut self, cx: &mut Context, client: &mut ClientSession) {
        while !self.ended
            && self.is_whole()
            && matches!(self.poll_read(cx, client), Poll::Ready(Ok(_)))
        {}
    }
}
