//! Runs the real `toolbay` binary.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::processes::Watched;
use super::{PATIENCE, in_repo};

fn unique() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Each command gets a state folder of its own, and so no cached catalogs.
pub(crate) fn toolbay(folder: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_toolbay"));
    command.args(args).current_dir(folder).env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"));
    command.env("XDG_STATE_HOME", Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("state/{}", unique())));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit status and both streams, with the folder and the checkout masked.
pub(crate) fn transcript(command: &mut Command) -> String {
    let folder = command.get_current_dir().unwrap().display().to_string();
    let output = finish(command.spawn().unwrap());
    let mut text = format!("exit {}\n", output.status.code().unwrap());
    for (name, bytes) in [("stdout", output.stdout), ("stderr", output.stderr)] {
        if !bytes.is_empty() {
            text += &format!("--- {name}\n{}\n", String::from_utf8_lossy(&bytes).trim_end());
        }
    }
    text.replace(&folder, "[DIR]").replace(in_repo("").to_str().unwrap(), "[REPO]/")
}

pub(crate) fn finish(child: Child) -> std::process::Output {
    let (done, output) = mpsc::channel();
    let pid = child.id();
    std::thread::spawn(move || done.send(child.wait_with_output().unwrap()));
    output.recv_timeout(PATIENCE).unwrap_or_else(|_| {
        signal(pid, Signal::SIGKILL);
        panic!("toolbay did not exit");
    })
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.cast_signed()), signal).unwrap();
}

/// An MCP client that writes and reads raw lines. Nobody reads the host's stderr, as with many real ones.
pub(crate) struct RawClient {
    pub(crate) child: Child,
    pub(crate) input: Option<ChildStdin>,
    lines: mpsc::Receiver<String>,
}

impl RawClient {
    pub(crate) fn spawn(command: &mut Command) -> RawClient {
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        // No buffer, so that a test that stops reading is seen to.
        let (sender, lines) = mpsc::sync_channel(0);
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        RawClient { input: child.stdin.take(), child, lines }
    }

    pub(crate) fn serving(source: &Path) -> RawClient {
        RawClient::spawn(&mut toolbay(&in_repo("tests"), &["serve", source.to_str().unwrap()])).initialized()
    }

    pub(crate) fn initialized(mut self) -> RawClient {
        let params = json!({ "protocolVersion": "2025-11-25", "capabilities": { "roots": {} } });
        assert_eq!(self.ask("initialize", params)["result"]["protocolVersion"], "2025-11-25");
        self
    }

    pub(crate) fn write(&mut self, line: impl AsRef<[u8]>) {
        self.input.as_mut().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
    }

    pub(crate) fn send(&mut self, id: impl Into<Value>, method: &str, params: Value) {
        self.write(
            json!({ "jsonrpc": "2.0", "id": id.into(), "method": method, "params": params }).to_string(),
        );
    }

    /// Starts a call that reports progress.
    pub(crate) fn start(&mut self, id: impl Into<Value>, tool: &str, arguments: Value) {
        self.send(
            id,
            "tools/call",
            json!({ "name": tool, "arguments": arguments, "_meta": { "progressToken": 0 } }),
        );
    }

    /// The next line, other than a notice that a list changed.
    pub(crate) fn line(&mut self) -> String {
        loop {
            let line = self.lines.recv_timeout(PATIENCE).expect("no line from toolbay");
            if !line.contains("/list_changed\"") {
                return line;
            }
        }
    }

    pub(crate) fn read(&mut self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }

    pub(crate) fn ask(&mut self, method: &str, params: Value) -> Value {
        self.send("ask", method, params);
        let reply = self.read();
        assert_eq!(reply["id"], "ask", "{reply}");
        reply
    }

    pub(crate) fn call(&mut self, tool: &str, arguments: Value) -> String {
        text_of(&self.ask("tools/call", json!({ "name": tool, "arguments": arguments })))
    }

    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        Watched::new(self.child.id()).unwrap().wait();
        self.child.wait().unwrap().code()
    }
}

impl Drop for RawClient {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) fn text_of(reply: &Value) -> String {
    reply["result"]["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {reply}")).to_owned()
}
