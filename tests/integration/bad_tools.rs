//! Whatever a tool sends gets a clear error, and costs at most that call or that child.

use serde_json::json;
use toolbay::*;

use crate::support::binary::RawClient;
use crate::support::*;

fn run(manager: &Manager, how: &str) -> Call {
    manager.call(
        Request::tool("do", json!({ "how": how }))
            .capabilities(Capabilities::default().with(InputKind::Roots)),
    )
}

#[tokio::test]
async fn these_cost_the_call_and_spare_the_child() {
    let manager = Manager::new(rogue());
    for (how, part) in [
        ("invalid JSON", "unexpected `N` at byte 14"),
        ("not an object", "not a JSON object"),
        ("too deep", "limit of 512 levels"),
        ("past credit", "streamed past its credit"),
        ("chunk without header", "without a header"),
        ("result in a stream", "second result"),
        ("unknown stream kind", "unknown stream kind `9`"),
        ("smuggle in a stream", "the streamed result is broken"),
        ("unknown question", "unknown input method `files/steal`"),
        ("same key twice", "keys must differ"),
        ("too many questions", "limit of 64 inputs"),
        ("ask in vain", "limit of 256 refusals"),
    ] {
        assert_error(&run(&manager, how).error().await, ErrorKind::Protocol, part);
        assert_eq!(run(&manager, "nothing").text().await, "fine");
    }
    assert_eq!(manager.status().failures, 0);
}

#[tokio::test]
async fn these_cost_the_child_which_is_replaced() {
    for (how, part) in [
        ("garbled frame", "sent a garbled frame"),
        ("oversized frame", "over the limit of 16 MiB"),
        ("print to the socket", "it looks like text: `debug: hello\\n`"),
        ("empty entries", "limit of 600000 fields"),
        ("second hello", "sent a second hello"),
        ("close the socket", "closed its connection"),
    ] {
        let manager = Manager::new(rogue());
        assert_error(&run(&manager, how).error().await, ErrorKind::Interrupted, part);
        assert_eq!(run(&manager, "nothing").text().await, "fine");
    }
}

#[tokio::test]
async fn these_cost_nothing() {
    let manager = Manager::new(rogue());
    soon(manager.start()).await.unwrap();
    let mut events = manager.events();
    for (how, expected) in
        [("unknown id", "call 1001: the host never made it"), ("reply twice", "call 2: it had ended already")]
    {
        assert_eq!(run(&manager, how).text().await, "fine");
        let warning =
            event(
                &mut events,
                |event| if let ServerEvent::Warning(text) = event { Some(text) } else { None },
            )
            .await;
        assert!(warning.ends_with(expected), "{warning}");
    }
    let odd = run(&manager, "odd reports").events().await;
    assert!(
        matches!(&odd[..], [CallEvent::Log(log), CallEvent::Reply(_)] if log.text() == "not json"),
        "{odd:?}"
    );
    assert_eq!(run(&manager, "broken text").text().await, "a\u{fffd}b\u{fffd}");
    let fault = run(&manager, "fault").error().await;
    assert_eq!((fault.code(), fault.data().unwrap().as_str()), (Some(42), r#"{"why": 1.0}"#));
    assert_eq!(run(&manager, "answer and exit").text().await, "bye");
}

#[tokio::test]
async fn invalid_definitions_are_left_out_with_reasons() {
    let catalog = soon(Manager::new(rogue()).catalog()).await.unwrap();
    assert_eq!(catalog.tools().len(), 1);
    insta::assert_snapshot!(catalog.problems().join("\n"), @r"
    left out a tool: `do` is defined twice
    left out a tool: `schemaless`: it has no `inputSchema`
    left out a tool: invalid JSON: unexpected `o` at byte 2
    ");
}

#[test]
fn a_stream_cannot_write_messages_of_its_own_to_a_client() {
    let mut client = RawClient::serving(&fixture("rogue"));
    assert!(
        client.call("do", json!({ "how": "smuggle in a stream" })).contains("the streamed result is broken")
    );
    assert_eq!(client.call("do", json!({ "how": "nothing" })), "fine");
}

#[test]
fn a_flood_of_output_holds_up_nothing_though_nobody_reads_the_log() {
    let mut client = RawClient::serving(&fixture("kit"));
    assert_eq!(client.call("flood", json!({ "megabytes": 200 })), "flooded");
    assert!(client.call("crash", json!({})).len() < 8192);
    client.input = None;
    assert_eq!(client.exit_code(), Some(0));
}
