//! The shop as a real program, which an agent runs.

use std::{
    env, fs, io,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, Method, Uri},
    response::Response,
    serve::ListenerExt,
};
use futures::{StreamExt, stream};
use rand::{SeedableRng, rngs::StdRng};
use tokio::net::TcpListener;

use crate::verdicts::shop::{Behaviour, Effect, Request};

const DELAY: Duration = Duration::from_millis(10);
/// Marks an answer that one of the generation's own rules shaped.
pub const OWN: &str = "x-own";
pub const USER: &str = "x-user";
pub const DOOMED: &str = "x-doomed";

/// Run the service that `verdicts` rolls releases out to.
#[derive(clap::Args)]
pub struct Shop {
    zone: String,
}

struct Process {
    behaviour: Behaviour,
    zone: String,
    served: AtomicU64,
}

impl Shop {
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> Result<()> {
        let file = Path::new(&env::var("QUORATE_CONFIG_DIR")?).join("shop.json");
        let behaviour: Behaviour = serde_json::from_slice(&fs::read(file)?)?;
        let lifetime = behaviour.lifetime().unwrap_or(Duration::MAX);
        let listener = TcpListener::bind(format!("127.0.0.1:{}", env::var("PORT")?)).await?;
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let process = Process {
            behaviour,
            zone: self.zone,
            served: AtomicU64::new(0),
        };
        let app = Router::new().fallback(answer).with_state(Arc::new(process));
        Ok(tokio::time::timeout(lifetime, axum::serve(listener, app)).await??)
    }
}

async fn answer(
    State(process): State<Arc<Process>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    _body: Bytes,
) -> Response {
    let field = |name| headers.get(name)?.to_str().ok();
    // The agent's own checks carry no user.
    let Some(user) = field(USER).and_then(|user| user.parse().ok()) else {
        return Response::default();
    };
    let request = Request {
        method: method.to_string(),
        path: uri.path().to_owned(),
        user,
        doomed: field(DOOMED)
            .and_then(|share| share.parse().ok())
            .unwrap_or(0.0),
    };
    let served = process.served.fetch_add(1, Ordering::Relaxed) + 1;
    let random = &mut StdRng::seed_from_u64(rand::random());
    let answer = process
        .behaviour
        .answer(&request, &process.zone, served, DELAY, random);
    tokio::time::sleep(answer.delay).await;
    let json = "application/json";
    let piece = || Ok::<_, io::Error>(Bytes::from("{"));
    let (status, media_type, body) = match answer.effect {
        Some(Effect::Status(status)) => (status, json, "{}".into()),
        Some(Effect::Empty) => (200, json, Body::empty()),
        Some(Effect::Html) => (200, "text/html", "<p>Welcome</p>".into()),
        Some(Effect::Reworded) => (200, json, format!("{:?}", [0; 500]).into()),
        // Unwinding ends this connection's task, and no more.
        Some(Effect::Drop) => std::panic::resume_unwind(Box::new(())),
        Some(Effect::Hang) => std::future::pending().await,
        Some(Effect::HangInBody) => {
            let body = stream::iter([piece()]).chain(stream::pending());
            (200, json, Body::from_stream(body))
        }
        _ => (200, json, "{}".into()),
    };
    let response = Response::builder().status(status);
    let response = response
        .header("content-type", media_type)
        .header("location", uri.path());
    let response = response.header(OWN, answer.is_own.to_string());
    response.body(body).expect("a response")
}
