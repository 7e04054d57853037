//! `toolbay serve --http`, and a client that can send any header.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Child;
use std::sync::{Mutex, mpsc};

use serde_json::{Value, json};

use super::PATIENCE;
use super::binary::toolbay;

pub(crate) struct Served {
    pub(crate) child: Child,
    pub(crate) address: String,
    log: Mutex<mpsc::Receiver<String>>,
}

impl Served {
    pub(crate) fn start(folder: &Path, args: &[&str]) -> Served {
        let mut child = toolbay(folder, &[&["serve", "--http", "0"], args].concat()).spawn().unwrap();
        let log = BufReader::new(child.stderr.take().unwrap());
        let ((sender, addresses), (logger, lines)) = (mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || {
            for line in log.lines().map_while(Result::ok) {
                match line.split_once("Serving MCP at http://") {
                    Some((_, url)) => _ = sender.send(url.trim_end_matches("/mcp").to_owned()),
                    None if line.starts_with("The HTTP API") => {}
                    None => eprintln!("{line}"),
                }
                _ = logger.send(line);
            }
        });
        Served {
            child,
            address: addresses.recv_timeout(PATIENCE).expect("toolbay does not listen"),
            log: lines.into(),
        }
    }

    /// The next line of its stderr that has `part` in it.
    pub(crate) fn await_log(&self, part: &str) -> String {
        let log = self.log.lock().unwrap();
        std::iter::from_fn(|| log.recv_timeout(PATIENCE).ok())
            .find(|line| line.contains(part))
            .expect("it was not logged")
    }

    pub(crate) fn client(&self) -> WebClient {
        WebClient::of(&self.address)
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Clone)]
pub(crate) struct WebClient {
    address: String,
    headers: Vec<(String, String)>,
}

impl WebClient {
    pub(crate) fn of(address: &str) -> WebClient {
        let client = WebClient { address: address.to_owned(), headers: Vec::new() };
        client.with("Host", address).with("Content-Type", "application/json")
    }

    pub(crate) fn with(&self, name: &str, value: &str) -> WebClient {
        let mut client = self.clone();
        client.headers.retain(|(other, _)| other != name);
        client.headers.push((name.to_owned(), value.to_owned()));
        client
    }

    pub(crate) fn bearing(&self, token: &str) -> WebClient {
        self.with("Authorization", &format!("Bearer {}", token.trim()))
    }

    pub(crate) fn send(&self, method_and_path: &str, body: &str) -> Response {
        self.try_send(method_and_path, body).unwrap()
    }

    /// In HTTP/1.0, so that a body is simply what comes before the end.
    pub(crate) fn begin(&self, method_and_path: &str, body: &str) -> io::Result<TcpStream> {
        let mut socket = TcpStream::connect(&self.address)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("{method_and_path} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        socket.write_all((head + body).as_bytes()).map(|()| socket)
    }

    pub(crate) fn try_send(&self, method_and_path: &str, body: &str) -> io::Result<Response> {
        let mut body = BufReader::new(self.begin(method_and_path, body)?);
        let lines = (&mut body).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
        let head = lines.collect::<io::Result<Vec<_>>>()?;
        let status = head
            .first()
            .and_then(|line| line.get(9..12)?.parse().ok())
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(Response { status, head, body, last_id: String::new() })
    }

    pub(crate) fn post(&self, method: &str, params: Value) -> Response {
        self.send(
            "POST /mcp",
            &json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string(),
        )
    }

    pub(crate) fn initialize(&self) -> Response {
        self.post("initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {} }))
    }

    /// The client of a new handshake-era session.
    pub(crate) fn session(&self) -> WebClient {
        self.with("Mcp-Session-Id", self.initialize().header("mcp-session-id").expect("no session"))
    }

    pub(crate) fn call(&self, tool: &str, arguments: Value) -> Value {
        self.post("tools/call", json!({ "name": tool, "arguments": arguments })).reply()
    }

    pub(crate) fn stateless(&self, method: &str, params: Value) -> Value {
        self.stateless_with(json!({ "sampling": {}, "roots": {}, "elicitation": {} }), method, params)
    }

    pub(crate) fn stateless_with(&self, capabilities: Value, method: &str, mut params: Value) -> Value {
        params["_meta"] = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": capabilities,
        });
        let client = self.with("MCP-Protocol-Version", "2026-07-28").with("Mcp-Method", method);
        client
            .with("Mcp-Name", params["name"].as_str().or(params["taskId"].as_str()).unwrap_or_default())
            .post(method, params)
            .reply()
    }
}

pub(crate) struct Response {
    pub(crate) status: u16,
    /// The latest id in an event stream.
    pub(crate) last_id: String,
    head: Vec<String>,
    body: BufReader<TcpStream>,
}

impl Response {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    /// The next message of an event stream.
    pub(crate) fn event(&mut self) -> Option<Value> {
        let mut lines = (&mut self.body).lines().map(Result::unwrap);
        lines.find_map(|line| {
            line.strip_prefix("id: ").inspect(|&id| self.last_id = id.to_owned());
            Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap())
        })
    }

    pub(crate) fn text(self) -> String {
        io::read_to_string(self.body).unwrap()
    }

    /// With the status; `None` if the body is cut short.
    pub(crate) fn try_json(self) -> Option<(u16, Value)> {
        Some((self.status, serde_json::from_reader(self.body).ok()?))
    }

    /// The last message, whether or not the body is an event stream.
    pub(crate) fn reply(mut self) -> Value {
        if self.head.iter().any(|line| line.ends_with("text/event-stream")) {
            return std::iter::from_fn(|| self.event()).last().expect("no message");
        }
        serde_json::from_str(&self.text()).unwrap()
    }
}
