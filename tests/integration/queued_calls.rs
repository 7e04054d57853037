//! A call is held to the rules of the moment when it runs, and keeps the middleware that it needs to finish.

use serde_json::json;
use toolbay::*;

use crate::support::*;

fn one_at_a_time() -> ServerConfig {
    kit("kit").prefix("").env("CONCURRENCY", "1")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tool_that_disables_itself_runs_once_however_many_calls_queue() {
    let session = host([one_at_a_time()]).session();
    let calls: Vec<Call> = (0..8).map(|_| session.call(bare("once"))).collect();
    let mut ran = 0;
    for call in calls {
        match soon(call.reply()).await {
            Ok(_) => ran += 1,
            Err(error) => assert_error(&error, ErrorKind::NotFound, "not enabled"),
        }
    }
    assert_eq!(ran, 1);
}

#[tokio::test]
async fn a_queued_call_meets_the_middleware_and_exclusions_of_the_version_that_runs_it() {
    let host = host([one_at_a_time()]);
    let session = host.session();
    let _held = session.call(bare("hold")).running().await;
    let (guarded, excluded) =
        (session.call(Request::tool("echo", json!({ "text": "x" }))), session.call(bare("process")));

    let stricter = one_at_a_time().env("GUARD", "echo").exclude(["process"]);
    soon(host.reconfigure(HostConfig::new().server(stricter))).await.unwrap();
    assert_eq!(guarded.text().await, "outer(inner(x early late))");
    assert_error(&excluded.error().await, ErrorKind::NotFound, "no tool `process`");
}

#[tokio::test]
async fn a_running_call_keeps_its_after_middleware_through_a_reload_and_a_shutdown() {
    let host = host([kit("kit").prefix("").env("GUARD", "fragile").stop_timeout(PATIENCE)]);
    let session =
        host.session_with(SessionOptions::new().capabilities(Capabilities::default().with(InputKind::Roots)));
    let finish = async |pause: Pause, call: Call| {
        pause.answer("second", said("b")).unwrap();
        assert_eq!(call.text().await, "outer(inner(a b))");
    };

    let mut call = session.call(bare("fragile").answer("first", said("a")));
    let pause = call.paused().await;
    let renamed = kit("kit").prefix("").env("GUARD", "fragile").env("MARK", "2").stop_timeout(PATIENCE);
    soon(host.reconfigure(HostConfig::new().server(renamed))).await.unwrap();
    finish(pause, call).await;

    soon(host.reconfigure(HostConfig::new().server(kit("kit").prefix("").env("GUARD", "fragile"))))
        .await
        .unwrap();
    let mut call = session.call(bare("fragile").answer("first", said("a")));
    let pause = call.paused().await;
    let meanwhile = async {
        while host.servers()[0].status().state != ServerState::Stopped {
            tokio::task::yield_now().await;
        }
        finish(pause, call).await;
    };
    soon(async { tokio::join!(host.shutdown(), meanwhile) }).await;
}
