//! The raw MCP server among the fixtures, on stdio or on a loopback port.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use toolbay::*;

use super::{CallExt, fixture, soon};

pub(crate) fn mock(options: &[&str]) -> ServerConfig {
    let file = fixture("mcp_mock");
    let argv = [&["python3", file.to_str().unwrap()], options].concat();
    ServerConfig::command("mock", argv).protocol(Protocol::Mcp).prefix("").cwd(file.parent().unwrap())
}

/// A folder with a copy of the mock as `mock.py`, and other files.
pub(crate) fn folder_with_mock(files: &[(&str, &str)]) -> tempfile::TempDir {
    let code = std::fs::read_to_string(fixture("mcp_mock")).unwrap();
    super::folder(&[&[("mock.py", code.as_str())], files].concat())
}

/// A session that answers all kinds of questions.
pub(crate) fn willing(host: &Host) -> Session {
    let all = [InputKind::Sampling, InputKind::Roots, InputKind::Elicitation];
    let all = all.into_iter().fold(Capabilities::default(), Capabilities::with);
    host.session_with(SessionOptions::new().capabilities(all))
}

pub(crate) fn asks(method: &str) -> Request {
    Request::tool("ask", json!({ "method": method }))
}

/// Answers the call's next question, which must be of this kind.
pub(crate) async fn answer(call: &mut Call, kind: InputKind, result: Value) {
    let pause = call.paused().await;
    let [request] = pause.requests() else { panic!("{pause:?}") };
    assert_eq!(request.kind, kind);
    pause.answer(&request.key, result).unwrap();
}

pub(crate) async fn tool_names(session: &Session) -> Vec<String> {
    soon(session.tools()).await.iter().map(|tool| tool.name().to_owned()).collect()
}

pub(crate) fn roots_of(folder: &Path) -> Value {
    json!({ "roots": [{ "uri": format!("file://{}", folder.canonicalize().unwrap().display()) }] })
}

pub(crate) fn parsed(text: String) -> Value {
    serde_json::from_str(&text).unwrap_or_else(|_| panic!("not JSON: {text}"))
}

pub(crate) struct Remote {
    child: Child,
    output: BufReader<ChildStdout>,
    port: String,
}

impl Remote {
    pub(crate) fn start(options: &[&str]) -> Remote {
        let mut command = Command::new("python3");
        command.arg(fixture("mcp_mock")).arg("http=yes").args(options);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap());
        let mut port = String::new();
        output.read_line(&mut port).unwrap();
        Remote { child, output, port: port.trim().to_owned() }
    }

    /// Its URL has secrets in it, as some services' do.
    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}/s3cret/mcp?key=s3cret", self.port)
    }

    pub(crate) fn config(&self) -> ServerConfig {
        ServerConfig::url("remote", self.url()).prefix("")
    }

    /// Returns once the order is carried out.
    pub(crate) fn order(&mut self, order: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{order}").unwrap();
        assert_ne!(self.output.read_line(&mut String::new()).unwrap(), 0);
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
