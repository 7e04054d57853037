//! The host's end of a socket, with a server on the other.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use prost::Message;
use serde_json::Value;

use crate::wire::host_frame::Body as Out;
use crate::wire::tool_frame::Body as In;
use crate::{Server, connection, wire};

pub(super) struct Host {
    socket: UnixStream,
    call: u64,
}

impl Host {
    pub(super) fn start(server: &Server) -> Host {
        let ((socket, theirs), server) = (UnixStream::pair().unwrap(), server.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        std::thread::spawn(move || runtime.block_on(connection::serve(server, theirs)));
        socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let mut host = Host { socket, call: 0 };
        let limits = wire::Limits { stream_window_bytes: 4, max_open_inputs: 2, ..Default::default() };
        host.send(Out::Hello(wire::HostHello { versions: vec![1], features: vec![], limits: Some(limits) }));
        assert!(matches!(host.next(), In::Hello(_)));
        host
    }

    /// Sends a frame for the latest call.
    pub(super) fn send(&mut self, body: Out) {
        let frame = wire::HostFrame { call: self.call, body: Some(body) }.encode_to_vec();
        self.socket.write_all(&[&(frame.len() as u32).to_be_bytes(), &*frame].concat()).unwrap();
    }

    pub(super) fn next(&mut self) -> In {
        let mut length = [0; 4];
        self.socket.read_exact(&mut length).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.socket.read_exact(&mut frame).unwrap();
        wire::ToolFrame::decode(&*frame).unwrap().body.unwrap()
    }

    /// Opens a call, and returns its first frame.
    pub(super) fn begin(&mut self, method: wire::Method, name: &str, arguments: &str) -> In {
        self.call += 1;
        let (name, arguments) = (name.to_owned(), arguments.to_owned().into());
        self.send(Out::Request(wire::Request {
            method: method.into(),
            name,
            arguments,
            ..Default::default()
        }));
        self.next()
    }

    pub(super) fn result(&mut self, method: wire::Method, name: &str, arguments: &str) -> Value {
        match self.begin(method, name, arguments) {
            In::Result(json) => serde_json::from_slice(&json).unwrap(),
            other => panic!("expected a result, got {other:?}"),
        }
    }
}
