//! MCP on stdio at the level of lines: what passes unchanged, what is refused, and how a connection ends.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::binary::*;
use crate::support::*;

const INITIALIZE: &str =
    r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2024-11-05"}}"#;

#[test]
fn digits_key_order_and_unknown_members_pass_unchanged() {
    let mut client = RawClient::serving(&fixture("rogue"));
    let arguments = r#"{"how": "mirror", "z": 0.10, "a": 123456789012345678901234567890, "s": "\u00e9"}"#;
    client.write(format!(r#"{{"jsonrpc":"2.0","id":1.50,"method":"tools/call","params":{{"name":"do","arguments":{arguments}}}}}"#));
    assert_eq!(
        client.line(),
        format!(
            r#"{{"jsonrpc":"2.0","id":1.50,"result":{{"z": 1.10, "content": [], "arguments": {arguments}}}}}"#
        )
    );
    client.send(2, "tools/list", json!({}));
    assert!(client.line().contains(r#"{"name":"do","inputSchema":{"type": "object"},"x-vendor":1.50}"#));
}

#[test]
fn each_malformed_line_gets_its_error_and_the_next_is_served() {
    let mut client = RawClient::serving(&fixture("kit"));
    let call =
        |params: &str| format!(r#"{{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{params}}}"#);
    let huge =
        format!(r#"{{"params":{{"a":"{}"}},"method":"ping","id":7,"jsonrpc":"2.0"}}"#, "x".repeat(16 << 20));
    for (line, id, code, part) in [
        ("hello".to_owned(), Value::Null, -32700, "unexpected `h`"),
        ("\0\u{1}".to_owned(), Value::Null, -32700, "unexpected `\\x00`"),
        ("[]".to_owned(), Value::Null, -32600, "batches"),
        ("[".repeat(100_000), Value::Null, -32700, "limit of 512 levels"),
        (r#"{"jsonrpc":"2.0","id":7}"#.to_owned(), json!(7), -32600, "`method`"),
        (r#"{"jsonrpc":"2.0","id":7,"method":"nope"}"#.to_owned(), json!(7), -32601, "`nope`"),
        (call(r#"{"name":"add","arguments":{"a":NaN}}"#), json!(7), -32700, "unexpected `N`"),
        (call("[]"), json!(7), -32600, "`params`"),
        (call("{}"), json!(7), -32602, "`name`"),
        (call(r#"{"name":"echo","arguments":"text"}"#), json!(7), -32602, "`arguments`"),
        (call(r#"{"name":"echo","name":"crash"}"#), json!(7), -32602, "`name` appears twice"),
        (call(r#"{"name":"ecko"}"#), json!(7), -32602, "did you mean `echo`?"),
        (huge, json!(7), -32600, "limit of 16 MiB"),
    ] {
        client.write(line);
        let reply = client.read();
        assert_eq!((&reply["id"], &reply["error"]["code"]), (&id, &json!(code)), "{reply}");
        assert!(reply["error"]["message"].as_str().unwrap().contains(part), "{reply}");
    }
    client.write(r#"{"jsonrpc":"2.0","id":"stray","result":{}}"#);
    client.write(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":[]}}"#);
    client.write(call(r#"{"name":"echo","arguments":{"text":"a","text":"b"}}"#));
    assert!(text_of(&client.read()).ends_with("the key `text` appears twice in one object"));
    client.write(b"{\"jsonrpc\":\"2.0\",\"id\":7,\"method\":\"tools/call\",\"params\":{\"name\":\"echo\",\"arguments\":{\"text\":\"\xff\\ud800\"}}}\r");
    assert_eq!(text_of(&client.read()), "\u{fffd}\u{fffd}");
}

#[test]
fn an_id_in_use_is_refused_and_a_cancelled_request_is_never_answered() {
    let mut client = RawClient::serving(&fixture("kit"));
    client.start(1, "hold", json!({}));
    assert_eq!(client.read()["method"], "notifications/progress");
    client.start(1, "crash", json!({}));
    assert!(client.read()["error"]["message"].as_str().unwrap().contains("the id 1 is in use"));
    client.write(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}"#);
    assert_eq!(
        client.ask("tools/call", json!({ "name": "await_cancellation" }))["result"]["content"],
        json!([])
    );
}

#[test]
fn a_broken_answer_reaches_the_tool_and_a_pointless_question_is_withdrawn() {
    let mut client = RawClient::serving(&fixture("kit"));
    client.start(1, "interview", json!({}));
    let question = client.read();
    client.write(format!(r#"{{"jsonrpc":"2.0","id":{},"result":{{"roots":oops}}}}"#, question["id"]));
    assert!(text_of(&client.read()).contains("| -32700 invalid JSON"));

    client.start(2, "interview", json!({}));
    let question = client.read();
    client.write(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":2}}"#);
    assert_eq!(
        client.read(),
        json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": question["id"] } })
    );
}

#[test]
fn requests_past_the_limit_are_refused_and_cancellations_still_get_through() {
    let mut client = RawClient::serving(&fixture("kit"));
    for id in 0..1025 {
        client.send(id, "tools/call", json!({ "name": "await_release" }));
    }
    let refusal = client.read();
    assert_eq!(refusal["id"], 1024);
    assert!(refusal["error"]["message"].as_str().unwrap().contains("the limit is 1024"));
    client.write(r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1023}}"#);
    assert!((0..1000).any(|_| client.ask("ping", json!({}))["result"] == json!({})));
}

#[test]
fn a_client_that_writes_far_ahead_of_its_reading_is_slowed_and_loses_nothing() {
    const CALLS: usize = 5000;
    let mut client = RawClient::serving(&fixture("kit"));
    let mut input = client.input.take().unwrap();
    let writer = std::thread::spawn(move || {
        for id in 0..CALLS {
            let params = json!({ "name": "echo", "arguments": { "text": format!("{id:02000}") } });
            writeln!(
                input,
                "{}",
                json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params })
                    .to_string()
                    .as_str()
            )
            .unwrap();
        }
        input
    });
    let mut ids: Vec<usize> = (0..CALLS)
        .map(|_| client.read())
        .map(|reply| {
            assert_eq!(reply["id"], text_of(&reply).parse::<usize>().unwrap());
            text_of(&reply).parse().unwrap()
        })
        .collect();
    ids.sort_unstable();
    assert!(ids.into_iter().eq(0..CALLS));
    writer.join().unwrap();
}

#[test]
fn calls_cut_short_by_a_signal_get_an_error() {
    let project = folder(&[(
        "toolbay.toml",
        &format!("[servers.kit]\nrun = {:?}\nstop_timeout = '1ms'", fixture("kit")),
    )]);
    let mut client = RawClient::serving(project.path());
    client.start(1, "kit__hold", json!({}));
    client.read();
    signal(client.child.id(), Signal::SIGTERM);
    assert!(text_of(&client.read()).contains("was stopped during the call"));
    assert_eq!(client.exit_code(), Some(0));
}

#[test]
fn a_full_spool_fails_the_call_alone() {
    let mut command = toolbay(&in_repo("tests"), &["serve", fixture("kit").to_str().unwrap()]);
    let temp = folder(&[]);
    let mut client = RawClient::spawn(command.env("TMPDIR", temp.path())).initialized();
    let spooled = client.ask("tools/call", json!({ "name": "blocks", "arguments": { "count": 384 } }));
    assert_eq!(spooled["result"]["content"][0]["resource"]["blob"].as_str().unwrap().len(), 32 << 20);
    temp.close().unwrap();
    assert!(client.call("blocks", json!({ "count": 384 })).starts_with("cannot spool the result"));
    assert_eq!(client.call("add", json!({ "a": 1 })), "2");
}

#[test]
fn standard_streams_may_be_files() {
    let call =
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"add","arguments":{"a":1}}}"#;
    let early = r#"{"jsonrpc":"2.0","id":"early","method":"tools/list"}"#;
    let project = folder(&[("in", &format!("{early}\n{INITIALIZE}\n{call}"))]);
    let mut command = toolbay(project.path(), &["serve", fixture("kit").to_str().unwrap()]);
    command
        .stdin(File::open(project.path().join("in")).unwrap())
        .stdout(File::create(project.path().join("out")).unwrap());
    assert_eq!(transcript(&mut command), "exit 0\n");
    let output = fs::read_to_string(project.path().join("out")).unwrap();
    for part in ["send `initialize` first", r#""protocolVersion":"2024-11-05""#, r#""text":"2""#] {
        assert!(output.contains(part), "{output}");
    }
}

#[test]
fn standard_streams_may_be_a_socket_which_is_left_as_it_was_found() {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    ours.set_read_timeout(Some(PATIENCE)).unwrap();
    let end = || OwnedFd::from(theirs.try_clone().unwrap());
    let child = toolbay(&in_repo("tests"), &["serve", fixture("kit").to_str().unwrap()])
        .stdin(end())
        .stdout(end())
        .spawn()
        .unwrap();
    writeln!(ours, "{INITIALIZE}").unwrap();
    assert!(BufReader::new(&ours).lines().next().unwrap().unwrap().contains("serverInfo"));
    ours.shutdown(std::net::Shutdown::Write).unwrap();
    assert!(finish(child).status.success());
    assert!(!OFlag::from_bits_retain(fcntl(&theirs, FcntlArg::F_GETFL).unwrap()).contains(OFlag::O_NONBLOCK));
}
