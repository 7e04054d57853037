//! The webhook hears of each receipt, whatever fails on the way.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use super::*;

/// Replies with each of `statuses` in turn, and passes on each request's head and body.
fn hook(statuses: &'static [u16]) -> (String, mpsc::Receiver<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/secret-path", listener.local_addr().unwrap());
    let (sender, posts) = mpsc::channel();
    std::thread::spawn(move || {
        for (status, socket) in statuses.iter().zip(listener.incoming()) {
            let mut socket = BufReader::new(socket.unwrap());
            let head: Vec<_> =
                (&mut socket).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let mut body = vec![
                0;
                head.iter()
                    .find_map(|line| line.strip_prefix("content-length: "))
                    .unwrap()
                    .parse()
                    .unwrap()
            ];
            socket.read_exact(&mut body).unwrap();
            write!(socket.get_mut(), "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                .unwrap();
            sender.send((head.join("\n"), serde_json::from_slice(&body).unwrap())).unwrap();
        }
    });
    (url, posts)
}

#[test]
fn a_receipt_is_posted_until_it_is_taken_even_by_the_next_host() {
    let (url, posts) = hook(&[500, 200, 200]);
    let bank =
        Bank::new(&format!("webhook = {{ url = \"{url}\", headers.X-Key = \"k\" }}"), r#"approve = ["pay"]"#);
    let mut host = bank.serve();
    let call = host.api("agent").call("1", "pay", json!({ "to": "ada" }));
    let (head, body) = posts.recv_timeout(PATIENCE).unwrap();
    assert!(head.starts_with("POST /secret-path ") && head.contains("x-key: k"), "{head}");
    assert_eq!(body, call["pending"]);
    assert!(!host.await_log("the webhook did not take").contains("secret-path"));
    binary::signal(host.child.id(), nix::sys::signal::Signal::SIGTERM);
    host.child.wait().unwrap();

    let host = bank.serve();
    assert_eq!(posts.recv_timeout(PATIENCE).unwrap().1, call["pending"]);
    let question = host.api("agent").call("2", "interview", json!({}));
    assert_eq!(posts.recv_timeout(PATIENCE).unwrap().1, question["pending"]);
}

#[test]
fn a_call_from_the_command_line_is_announced_before_it_exits() {
    let (url, posts) = hook(&[204]);
    let bank = Bank::new(&format!("webhook = \"{url}\""), r#"approve = ["pay"]"#);
    assert!(bank.run(&["call", "pay", "to=ada"]).starts_with("exit 3"));
    assert_eq!(posts.recv_timeout(PATIENCE).unwrap().1["arguments"], json!({ "to": "ada" }));
}

#[test]
fn a_receipt_that_an_answer_on_the_command_line_leads_to_is_announced() {
    let (url, posts) = hook(&[200, 200]);
    let bank = Bank::new(&format!("webhook = \"{url}\""), "");
    let host = bank.serve();
    host.api("agent").post(
        "sessions",
        json!({ "id": "s", "tools": [{ "name": "t", "parameters": {}, "approve": true }] }),
    );
    host.api("agent").call("1", "t", json!({}));
    bank.run(&["approve", posts.recv_timeout(PATIENCE).unwrap().1["id"].as_str().unwrap()]);
    assert_eq!(posts.recv_timeout(PATIENCE).unwrap().1["kind"], "result");
}
