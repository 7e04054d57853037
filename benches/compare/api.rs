//! A blocking client of the HTTP API, on one connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use crate::Result;

pub(crate) struct Api {
    socket: BufReader<TcpStream>,
    token: String,
}

impl Api {
    pub(crate) fn connect(address: &str, token: &str) -> Result<Api> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        Ok(Api { socket: BufReader::new(socket), token: token.trim().to_owned() })
    }

    /// A null body makes it a GET. Any status but 200 is an error.
    pub(crate) fn send(&mut self, path: &str, body: &Value) -> Result<Value> {
        let (method, body) = if body.is_null() { ("GET", String::new()) } else { ("POST", body.to_string()) };
        let request = format!(
            "{method} /v1/{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            self.token,
            body.len()
        );
        self.socket.get_mut().write_all(request.as_bytes())?;
        let head: Vec<_> =
            (&mut self.socket).lines().map_while(|line| line.ok().filter(|line| !line.is_empty())).collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).ok_or("no reply")?;
        let mut reply = vec![0; length.parse()?];
        self.socket.read_exact(&mut reply)?;
        if !head[0].contains(" 200 ") {
            return Err(format!("{}: {}", head[0], String::from_utf8_lossy(&reply)).into());
        }
        Ok(serde_json::from_slice(&reply)?)
    }
}
