//! Times out a request body that stalls or trickles, so that it cannot hold a connection for ever.

use std::{io, time::Duration};

use axum::body::Body;
use futures::{StreamExt, stream};
use quorate_api::{Code, Problem};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

/// How long the registry waits for a client that sends nothing.
const PATIENCE: Duration = Duration::from_secs(10);
/// Each byte gives this much of the patience back, so a client must keep up 1,000 bytes a second.
const PER_BYTE: Duration = Duration::from_millis(1);

/// Passes `body` on. If its client is too slow, the body fails and `timed_out` fires. Only time
/// spent waiting for the client counts, so a slow store never times an upload out.
pub fn paced(body: Body, timed_out: CancellationToken) -> Body {
    let start = (body.into_data_stream(), PATIENCE, timed_out);
    Body::from_stream(stream::try_unfold(
        start,
        |(mut chunks, patience, timed_out)| async move {
            let began = Instant::now();
            let Ok(next) = timeout(patience, chunks.next()).await else {
                timed_out.cancel();
                return Err(io::Error::from(io::ErrorKind::TimedOut));
            };
            let chunk = next.transpose().map_err(io::Error::other)?;
            Ok(chunk.map(|chunk| {
                let earned = PER_BYTE * u32::try_from(chunk.len()).unwrap_or(u32::MAX);
                let patience = patience.saturating_sub(began.elapsed()) + earned;
                (chunk, (chunks, patience.min(PATIENCE), timed_out))
            }))
        },
    ))
}

pub fn too_slow() -> Problem {
    let detail = "the request's body stalled for 10 s, or came at under 1 kB a second: try again";
    Problem::new(Code::TimedOut, detail)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether a body of 100 chunks of `bytes`, with `pause` before each, arrives whole.
    async fn arrives(bytes: usize, pause: Duration) -> bool {
        let chunks = stream::iter(0..100).then(move |_| async move {
            tokio::time::sleep(pause).await;
            Ok::<_, io::Error>(vec![0; bytes])
        });
        let timed_out = CancellationToken::new();
        let body = paced(Body::from_stream(chunks), timed_out.clone());
        let read = axum::body::to_bytes(body, usize::MAX).await;
        assert_eq!(read.is_err(), timed_out.is_cancelled());
        read.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_link_gets_through_and_a_trickle_or_a_stall_does_not() {
        assert!(arrives(10_000, Duration::from_secs(9)).await);
        assert!(!arrives(1, Duration::from_secs(1)).await);
        assert!(!arrives(1 << 20, Duration::from_secs(11)).await);
    }
}
