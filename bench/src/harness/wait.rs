//! Waiting for a condition, never for a fixed time.

use std::{fmt::Debug, net::SocketAddr, time::Duration};

use tokio::{net::TcpStream, time::Instant};

/// How long a wait may last. That is enough for a loaded machine, and only a failing test uses it
/// up.
pub const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// Repeats `attempt` until it succeeds. Panics with `what` and the last error if it never does.
pub async fn eventually<T, E: Debug>(
    what: &str,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(5);
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(last) => assert!(
                Instant::now() < deadline,
                "gave up waiting for {what}; last seen: {last:#?}"
            ),
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// Waits for `condition` to hold.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(()).ok_or(false)).await;
}

/// Waits until `address` accepts connections.
pub async fn listening(address: SocketAddr) {
    let what = format!("a listener on {address}");
    eventually(&what, async || TcpStream::connect(address).await).await;
}
