//! Stdio MCP servers of both eras, with the faults that real ones have.

use futures_util::future::join_all;
use serde_json::json;
use toolbay::*;

use crate::support::binary::{RawClient, toolbay, transcript};
use crate::support::mock::*;
use crate::support::*;

const ERAS: [&str; 2] = ["era=handshake", "era=stateless"];

fn raw(result: &str) -> Request {
    Request::tool("raw", json!({ "result": result }))
}

#[tokio::test]
async fn the_era_is_found_whatever_a_server_makes_of_the_other() {
    let manners: [&[&str]; 9] = [
        &["era=handshake"],
        &["era=handshake", "other=exit"],
        &["era=handshake", "other=silent"],
        &["era=handshake", "slow=yes"],
        &["era=stateless"],
        &["era=stateless", "other=exit"],
        &["era=stateless", "slow=yes"],
        &["era=stateless", "slow=yes", "other=silent"],
        &["era=stateless", "slow=yes", "other=exit"],
    ];
    join_all(manners.map(async |options| {
        let manager = Manager::new(mock(options));
        let reply = soon(manager.call(bare("echo")).reply()).await;
        assert_eq!(
            reply.map(|reply| reply.text()).map_err(|error| error.to_string()),
            Ok("{}".into()),
            "{options:?}"
        );
        assert_eq!(manager.status().failures, 0, "{options:?}");
    }))
    .await;
}

#[tokio::test]
async fn lists_are_paged_and_followed_and_lose_only_an_invalid_tool() {
    for era in ERAS {
        let host = host([mock(&[era])]);
        let session = host.session();
        let names = tool_names(&session).await;
        assert_eq!(names.join(" "), "process echo raw large grow hold release ask rounds aside");
        let catalog = host.servers()[0].catalog().await.unwrap();
        assert!(matches!(catalog.problems(), [problem] if problem.contains("invalid")), "{catalog:?}");

        let process = session.call(bare("process")).text().await;
        session.call(bare("grow")).text().await;
        assert_eq!(session.call(bare("grown")).text().await, process);
    }
}

#[tokio::test]
async fn banners_and_log_lines_go_to_the_log() {
    let manager = Manager::new(mock(&["noisy=yes"]));
    let mut events = manager.events();
    assert_eq!(manager.call(bare("echo")).text().await, "{}");
    for part in ["Welcome \u{fffd}", "only a log", "[1, 2]", "{50% \"done", "sent"] {
        event(&mut events, |event| {
            matches!(event, ServerEvent::Output(line) if line.contains(part)).then_some(())
        })
        .await;
    }
}

#[tokio::test]
async fn a_server_that_prints_what_it_receives_is_not_taken_to_have_said_it() {
    let host = host([mock(&["echo=yes"])]);
    let session = willing(&host);
    let held = session.call(bare("hold")).running().await;
    // Its own requests count from 1, and the answers that it prints must not pass for replies to ours.
    for id in 1..10 {
        let mut call =
            session.call(Request::tool("ask", json!({ "method": "elicitation/create", "id": id })));
        answer(&mut call, InputKind::Elicitation, said("yes")).await;
        assert_eq!(parsed(call.text().await), said("yes"));
    }
    session.call(bare("release")).text().await;
    assert_eq!(held.text().await, session.call(bare("process")).text().await);
}

#[tokio::test]
async fn a_bad_result_costs_only_its_own_call() {
    let manager = Manager::new(mock(&[]));
    let held = manager.call(bare("hold")).running().await;

    let broken = manager.call(raw("{\"content\":[{\"type\":\"text\",\"text\":\"a\u{ff}b\\ud800c\"}]}"));
    assert_eq!(broken.text().await, "a\u{fffd}b\u{fffd}c");
    let digits = r#"{"z":123456789012345678901234567890,"a":0.10000000000000000000001,"content":[]}"#;
    assert_eq!(soon(manager.call(raw(digits)).reply()).await.unwrap().json().to_string(), digits);
    assert_error(&manager.call(raw(r#"{"n":NaN}"#)).error().await, ErrorKind::Protocol, "unusable");
    let large = manager.call(Request::tool("large", json!({ "mebibytes": 64 })));
    assert_error(&large.error().await, ErrorKind::TooLarge, "64 MiB");

    manager.call(bare("release")).text().await;
    assert_eq!(held.text().await, manager.call(bare("process")).text().await);
}

#[tokio::test]
async fn a_request_that_cannot_be_read_is_refused_rather_than_left_waiting() {
    let remote = Remote::start(&[]);
    for config in [mock(&[]), remote.config()] {
        let request = Request::tool("ask", json!({ "method": "elicitation/create", "broken": true }));
        let refusal = willing(&host([config])).call(request).text().await;
        assert!(refusal.contains("JSON"), "{refusal}");
    }
}

#[tokio::test]
async fn a_shared_servers_request_is_routed_only_while_one_session_has_calls() {
    let host = host([mock(&[])]);
    let (one, other) = (willing(&host), willing(&host));
    let held = one.call(bare("hold")).running().await;

    let mut own = one.call(asks("sampling/createMessage"));
    answer(&mut own, InputKind::Sampling, said("mine")).await;
    assert_eq!(parsed(own.text().await), said("mine"));

    // It runs beside the held call, rather than after it.
    let refusal = other.call(asks("elicitation/create")).text().await;
    assert!(refusal.contains(r#"share = "session""#), "{refusal}");

    other.call(bare("release")).text().await;
    held.text().await;
    let mut alone = other.call(asks("elicitation/create"));
    answer(&mut alone, InputKind::Elicitation, said("now")).await;
    assert_eq!(parsed(alone.text().await), said("now"));
}

#[tokio::test]
async fn a_cancelled_call_counts_until_the_server_has_shown_that_it_knows() {
    let host = host([mock(&["ignore=ping"])]);
    let (one, other) = (willing(&host), willing(&host));
    let mut earlier = other.call(asks("elicitation/create"));
    let pause = earlier.paused().await;
    let mut held = one.call(bare("hold")).running().await;
    held.cancel();
    assert_eq!(held.error().await.kind(), ErrorKind::Cancelled);

    // The reply to a request from before the cancellation shows nothing.
    pause.answer(&pause.requests()[0].key, said("yes")).unwrap();
    earlier.text().await;
    let refusal = other.call(asks("elicitation/create")).text().await;
    assert!(refusal.contains("several sessions"), "{refusal}");
}

#[tokio::test]
async fn only_a_sessions_own_server_gets_its_roots() {
    let root = folder(&[]);
    let [shared, rooted, private] =
        [mock(&[]), mock(&[]).roots([root.path()]), mock(&[]).share(Share::Session)]
            .map(|config| willing(&host([config])));
    assert_eq!(parsed(shared.call(asks("roots/list")).text().await), json!({ "roots": [] }));
    assert_eq!(parsed(rooted.call(asks("roots/list")).text().await), roots_of(root.path()));

    let mut own = private.call(asks("roots/list"));
    answer(&mut own, InputKind::Roots, said("mine")).await;
    assert_eq!(parsed(own.text().await), said("mine"));
}

#[tokio::test]
async fn a_stateless_servers_rounds_reach_their_own_sessions() {
    let host = host([mock(&["era=stateless"])]);
    let rounds = || Request::tool("rounds", json!({ "methods": ["elicitation/create", "roots/list"] }));
    let (mut one, mut other) = (willing(&host).call(rounds()), willing(&host).call(rounds()));
    answer(&mut one, InputKind::Elicitation, said("a")).await;
    answer(&mut other, InputKind::Elicitation, said("b")).await;
    answer(&mut other, InputKind::Roots, said("c")).await;
    answer(&mut one, InputKind::Roots, said("d")).await;
    assert_eq!(parsed(one.text().await), json!([said("a"), said("d")]));
    assert_eq!(parsed(other.text().await), json!([said("b"), said("c")]));

    assert_eq!(host.session().call(rounds()).error().await.code(), Some(-32021));
    let mut refused = willing(&host).call(rounds());
    refused.paused().await.refuse("next", "busy").unwrap();
    assert_error(&refused.error().await, ErrorKind::Rejected, "busy");
}

#[tokio::test]
async fn configured_roots_bind_a_stateless_server_too() {
    let root = folder(&[]);
    let host = host([mock(&["era=stateless"]).roots([root.path()])]);
    let rounds = Request::tool("rounds", json!({ "methods": ["roots/list", "elicitation/create"] }));
    let mut call = willing(&host).call(rounds);
    answer(&mut call, InputKind::Elicitation, said("yes")).await;
    assert_eq!(parsed(call.text().await), json!([roots_of(root.path()), said("yes")]));
}

#[test]
fn a_command_after_two_dashes_is_served_without_a_prefix() {
    let folder = folder_with_mock(&[]);
    let mut command = toolbay(folder.path(), &["serve", "--", "python3", "mock.py", "era=stateless"]);
    let mut client = RawClient::spawn(&mut command).initialized();
    client.write(
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"n":123456789012345678901234567890}}}"#,
    );
    assert!(client.line().contains("123456789012345678901234567890"));
}

#[test]
fn a_lone_file_that_imports_mcp_is_hosted_as_an_mcp_server() {
    let folder = folder_with_mock(&[
        ("mcp.py", "from mock import serve_stdio\n"),
        ("tool.py", "import mcp\nmcp.serve_stdio()\n"),
    ]);
    let said = transcript(&mut toolbay(folder.path(), &["call", "-q", "tool.py", "echo"]));
    assert_eq!(said, "exit 0\n--- stdout\n{}\n");
}
