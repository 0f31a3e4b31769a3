//! Clients for the workloads that wrk and h2load cannot drive. Each checks every answer, and goes on
//! until it is dropped.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use h2::{RecvStream, client::SendRequest};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::oneshot,
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;

use super::{
    origin::{Origin, SMALL_BODY},
    stream_origin::{FRAME, MASKED_FRAME, MESSAGE, SOCKET_KEY, read_head},
    workload::Workload,
};

const HOST: &str = "shop-0.example.com";
const STREAMS_PER_CONNECTION: u32 = 8;
/// How long a client may take over its first answer.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Clients {
    tasks: JoinSet<Result<Infallible>>,
    answers: Arc<AtomicU64>,
}

struct Client {
    address: SocketAddr,
    path: &'static str,
    user: u32,
    answers: Arc<AtomicU64>,
    first_answer: Option<oneshot::Sender<()>>,
}

impl Clients {
    /// Returns once every client has had an answer.
    pub async fn start(workload: Workload, address: SocketAddr, origin: &Origin) -> Result<Self> {
        let (mut tasks, answers) = (JoinSet::new(), Arc::<AtomicU64>::default());
        let (mut first_answers, mut http2) = (Vec::new(), None);
        for user in 0..workload.connections() {
            let (first_answer, answered) = oneshot::channel();
            let client = Client {
                address,
                path: workload.resource().0,
                user,
                answers: answers.clone(),
                first_answer: Some(first_answer),
            };
            if workload.is_grpc() && user % STREAMS_PER_CONNECTION == 0 {
                let (sender, connection) = h2::client::handshake(client.connect().await?).await?;
                tasks.spawn(async { bail!("the connection ended: {:?}", connection.await) });
                http2 = Some(sender);
            }
            match (workload, http2.clone()) {
                (_, Some(http2)) => tasks.spawn(client.call(http2, workload == Workload::Grpc)),
                (Workload::Websocket, _) => tasks.spawn(client.chat()),
                (Workload::Handshake, _) => tasks.spawn(client.reconnect(origin.trust.clone())),
                (Workload::Idle, _) => tasks.spawn(client.rest()),
                _ => tasks.spawn(client.listen()),
            };
            first_answers.push(answered);
            // A few at a time, so that no listener's backlog overflows.
            if first_answers.len() == 64 || user + 1 == workload.connections() {
                let answered = futures::future::try_join_all(first_answers.drain(..));
                if timeout(PATIENCE, answered).await?.is_err() {
                    tasks.join_next().await.context("a client has ended")???;
                }
            }
        }
        Ok(Self { tasks, answers })
    }

    /// Returns how many answers come in `time`, or the error of a client that fails.
    pub async fn count(&mut self, time: Duration) -> Result<u64> {
        let before = self.answers.load(Relaxed);
        tokio::select! {
            Some(ended) = self.tasks.join_next() => match ended?? {},
            () = sleep(time) => Ok(self.answers.load(Relaxed) - before),
        }
    }
}

impl Client {
    fn answered(&mut self) {
        self.answers.fetch_add(1, Relaxed);
        self.first_answer.take().map(|first| first.send(()));
    }

    async fn connect(&self) -> Result<TcpStream> {
        let tcp = TcpStream::connect(self.address).await?;
        tcp.set_nodelay(true)?;
        // Thousands of closed connections would otherwise use up the ports.
        tcp.set_zero_linger()?;
        Ok(tcp)
    }

    /// Sends a GET with further header `lines`, and reads the response up to its body.
    async fn get<S>(&self, stream: S, lines: &str, status: u16) -> Result<BufReader<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let (Self { path, user, .. }, mut stream) = (self, BufReader::with_capacity(1024, stream));
        let request = format!(
            "GET {path} HTTP/1.1\r\nHost: {HOST}\r\nX-Canary-Key: user-{user}\r\n{lines}\r\n"
        );
        stream.write_all(request.as_bytes()).await?;
        let head = read_head(&mut stream).await?;
        ensure!(head.starts_with(&format!("http/1.1 {status} ")), "{head}");
        Ok(stream)
    }

    async fn expect(&mut self, from: &mut (impl AsyncRead + Unpin), bytes: &[u8]) -> Result<()> {
        let mut read = vec![0; bytes.len()];
        from.read_exact(&mut read).await?;
        ensure!(read == bytes, "a wrong answer: {}", read.escape_ascii());
        self.answered();
        Ok(())
    }

    async fn rest(mut self) -> Result<Infallible> {
        let mut tcp = self.get(self.connect().await?, "", 200).await?;
        self.expect(&mut tcp, &MESSAGE).await?;
        bail!("an idle connection got {:?}", tcp.fill_buf().await)
    }

    async fn reconnect(mut self, trust: TlsConnector) -> Result<Infallible> {
        loop {
            let tls = trust.connect("localhost".try_into()?, self.connect().await?);
            let mut tls = self.get(tls.await?, "Connection: close\r\n", 200).await?;
            self.expect(&mut tls, &MESSAGE).await?;
        }
    }

    async fn chat(mut self) -> Result<Infallible> {
        let lines = format!(
            "Connection: Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {SOCKET_KEY}\r\n"
        );
        let mut tcp = self.get(self.connect().await?, &lines, 101).await?;
        let [sent, echo] = [&MASKED_FRAME[..], &FRAME].map(|head| [head, &MESSAGE].concat());
        loop {
            tcp.write_all(&sent).await?;
            self.expect(&mut tcp, &echo).await?;
        }
    }

    async fn listen(mut self) -> Result<Infallible> {
        let mut lines = self.get(self.connect().await?, "", 200).await?.lines();
        loop {
            let line = lines.next_line().await?.context("the stream ended")?;
            if line.as_bytes().strip_prefix(b"data: ") == Some(&MESSAGE) {
                self.answered();
            }
        }
    }

    /// Makes one gRPC call after another if they are `unary`, and otherwise one that never ends.
    async fn call(mut self, mut http2: SendRequest<Bytes>, unary: bool) -> Result<Infallible> {
        let message = Bytes::from([&[0, 0, 0, 0, SMALL_BODY as u8], &MESSAGE[..]].concat());
        let request = http::Request::post(format!("http://{HOST}{}", self.path))
            .header("content-type", "application/grpc")
            .header("te", "trailers")
            .header("x-canary-key", format!("user-{}", self.user))
            .body(())?;
        loop {
            http2 = http2.ready().await?;
            let (response, mut messages) = http2.send_request(request.clone(), false)?;
            messages.send_data(message.clone(), unary)?;
            let mut replies = response.await?.into_body();
            loop {
                let reply = receive(&mut replies, message.len()).await?;
                ensure!(reply == message, "a wrong reply: {}", reply.escape_ascii());
                self.answered();
                if unary {
                    break;
                }
                messages.send_data(message.clone(), false)?;
            }
            let trailers = replies.trailers().await?.context("no trailers")?;
            ensure!(trailers["grpc-status"] == "0", "{trailers:?}");
        }
    }
}

async fn receive(stream: &mut RecvStream, length: usize) -> Result<Vec<u8>> {
    let mut received = Vec::with_capacity(length);
    while received.len() < length {
        let data = stream.data().await.context("the call ended")??;
        stream.flow_control().release_capacity(data.len())?;
        received.extend_from_slice(&data);
    }
    Ok(received)
}
