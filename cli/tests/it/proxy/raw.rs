//! HTTP/1 by hand, for both ends, so that a test decides every byte. It blocks, so tests that use
//! it run on a runtime with worker threads.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use quorate_bench::PATIENCE;
use serde_json::Value;

/// What a fence answers to a router's ping.
const PING_REFUSAL: &str =
    "HTTP/1.1 421 Misdirected\r\nX-Config-Refused: not_held\r\nContent-Length: 0\r\n\r\n";

#[derive(Debug, Clone, Default)]
pub struct Message {
    /// The start line and the fields, as they came.
    pub head: String,
    pub body: String,
}

impl Message {
    /// A response's status, or a request's target.
    pub fn subject(&self) -> &str {
        self.head.split(' ').nth(1).unwrap_or_default()
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        let fields = self
            .head
            .lines()
            .skip(1)
            .filter_map(|line| line.split_once(':'));
        let named = fields.filter(|(own, _)| own.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value.trim()).collect()
    }

    /// The only field of that name.
    pub fn field(&self, name: &str) -> Option<&str> {
        let all = self.all(name);
        assert!(all.len() < 2, "{name} is repeated in {}", self.head);
        all.first().copied()
    }

    /// The request that a [`Origin::mirror`] saw.
    pub fn mirrored(&self) -> Self {
        let (head, body) = self.body.split_once("\r\n\r\n").expect(&self.body);
        Self {
            head: head.to_owned(),
            body: body.to_owned(),
        }
    }

    /// Asserts that this is the named refusal, in full form, and returns its body.
    #[track_caller]
    pub fn refused(&self, status: &str, code: &str) -> Value {
        let problem: Value = serde_json::from_str(&self.body).unwrap_or_default();
        assert_eq!(
            (self.subject(), problem["code"].as_str()),
            (status, Some(code)),
            "{self:?}"
        );
        assert_eq!(self.field("content-type"), Some("application/problem+json"));
        assert_eq!(self.field("cache-control"), Some("no-store"));
        assert_eq!(self.field("retry-after").is_some(), status == "503");
        assert!(self.field("x-request-id").is_some() && self.field("proxy-status").is_some());
        problem
    }

    /// The lines by which an honest fence would answer this request's stamp.
    pub fn echo(&self) -> String {
        let line = |name| Some(format!("{name}: {}\r\n", self.field(name)?));
        let names = [
            "x-config-generation",
            "x-config-digest",
            "x-config-instance",
        ];
        names.into_iter().filter_map(line).collect()
    }
}

pub struct Link(pub BufReader<TcpStream>);

impl Link {
    fn over(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn connect(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    /// False if the other end has gone.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.0.get_mut().write_all(bytes.as_ref()).is_ok()
    }

    pub fn send_chunk(&mut self, data: &str) -> bool {
        self.send(format!("{:x}\r\n{data}\r\n", data.len()))
    }

    pub fn close(&mut self) {
        let _ = self.0.get_ref().shutdown(Shutdown::Both);
    }

    /// None if the connection ends first.
    pub fn head(&mut self) -> Option<Message> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            self.0
                .read_until(b'\n', &mut head)
                .ok()
                .filter(|count| *count > 0)?;
        }
        let (head, body) = (String::from_utf8_lossy(&head).into_owned(), String::new());
        Some(Message { head, body })
    }

    pub fn exactly(&mut self, count: usize) -> io::Result<String> {
        let mut bytes = vec![0; count];
        self.0.read_exact(&mut bytes)?;
        String::from_utf8(bytes).map_err(io::Error::other)
    }

    /// Empty at the end of the body.
    pub fn chunk(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let size = usize::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
        Ok(self.exactly(size + 2)?[..size].to_owned())
    }

    /// An error if it is cut short.
    pub fn body(&mut self, of: &Message) -> io::Result<String> {
        let mut body = String::new();
        if let Some(length) = of.field("content-length") {
            return self.exactly(length.parse().unwrap());
        } else if of.field("transfer-encoding").is_some() {
            while let Some(chunk) = Some(self.chunk()?).filter(|chunk| !chunk.is_empty()) {
                body += &chunk;
            }
        } else if of.head.starts_with("HTTP/") {
            self.0.read_to_string(&mut body)?;
        }
        Ok(body)
    }

    #[track_caller]
    pub fn response(&mut self) -> Message {
        let mut response = self.head().expect("a response");
        response.body = self.body(&response).expect("a whole body");
        response
    }

    #[track_caller]
    pub fn ask(&mut self, request: &str) -> Message {
        self.send(request);
        self.response()
    }

    #[track_caller]
    pub fn get(&mut self, path: &str, lines: &str) -> Message {
        self.ask(&format!("GET {path} HTTP/1.1\r\nHost: shop\r\n{lines}\r\n"))
    }

    /// Waits for the other end to close, and asserts that it sends nothing first.
    #[track_caller]
    pub fn assert_closed(&mut self) {
        match self.0.read(&mut [0]) {
            Ok(count) => assert_eq!(count, 0, "more bytes came"),
            Err(error) => assert_eq!(error.kind(), io::ErrorKind::ConnectionReset),
        }
    }

    /// Sends a response header with the echo.
    pub fn begin(&mut self, request: &Message, status: &str, lines: &str) -> bool {
        self.send(format!(
            "HTTP/1.1 {status}\r\n{}{lines}\r\n",
            request.echo()
        ))
    }

    pub fn answer(&mut self, request: &Message, status: &str, lines: &str, body: &str) {
        self.begin(
            request,
            status,
            &format!("{lines}Content-Length: {}\r\n", body.len()),
        );
        self.send(body);
    }

    /// Reads the request's body, and answers with all that it saw.
    pub fn mirror(&mut self, request: &Message) {
        match self.body(request) {
            Ok(body) => self.answer(request, "200 OK", "", &format!("{}{body}", request.head)),
            Err(_) => self.close(),
        }
    }
}

/// A server that does with each request what a test tells it to, and refuses pings as a fence does.
pub struct Origin {
    pub address: SocketAddr,
    seen: Arc<Mutex<Vec<Message>>>,
    listener: TcpListener,
}

impl Origin {
    pub fn mirror() -> Self {
        Self::start(|request, link| link.mirror(request))
    }

    pub fn start(serve: impl Fn(&Message, &mut Link) + Send + Sync + 'static) -> Self {
        Self::at(quorate_bench::free_address(), serve)
    }

    pub fn at(
        address: SocketAddr,
        serve: impl Fn(&Message, &mut Link) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(address).unwrap();
        let origin = Self {
            address: listener.local_addr().unwrap(),
            seen: Arc::default(),
            listener: listener.try_clone().unwrap(),
        };
        let (serve, seen) = (Arc::new(serve), origin.seen.clone());
        thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                let (serve, seen, mut link) = (serve.clone(), seen.clone(), Link::over(stream));
                thread::spawn(move || {
                    while let Some(request) = link.head() {
                        seen.lock().unwrap().push(request.clone());
                        match request.subject() {
                            "/.quorate/ping" => drop(link.send(PING_REFUSAL)),
                            _ => serve(&request, &mut link),
                        }
                    }
                });
            }
        });
        origin
    }

    /// How many requests for `target` have arrived.
    pub fn saw(&self, target: &str) -> usize {
        let seen = self.seen.lock().unwrap();
        seen.iter()
            .filter(|request| request.subject() == target)
            .count()
    }
}

impl Drop for Origin {
    /// Ends the accept loop. Open connections last until their other ends close.
    fn drop(&mut self) {
        let _ = socket2::SockRef::from(&self.listener).shutdown(Shutdown::Both);
    }
}
