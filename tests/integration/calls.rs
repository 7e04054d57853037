//! `Manager` used alone: every kind of request, streams, cancellation and deadlines.

use std::os::fd::OwnedFd;

use serde_json::{Value, json};
use toolbay::*;

use crate::support::*;

#[tokio::test]
async fn it_lists_and_serves_tools_resources_prompts_and_completions() {
    let manager = Manager::new(kit("kit"));
    assert_eq!(manager.status().state, ServerState::Idle);
    soon(manager.start()).await.unwrap();
    assert_eq!((manager.status().state, manager.status().pids.len()), (ServerState::Running, 1));

    let catalog = manager.catalog().await.unwrap();
    assert_eq!(catalog.tools()[0].description().unwrap(), "Return the text.");
    assert!(catalog.tool("secret").unwrap().is_hidden() && catalog.tool("resumable").unwrap().is_resumable());
    assert_eq!(catalog.resources()[0].uri(), "kit://motd");
    assert_eq!(catalog.templates()[0].uri_template(), "kit://notes/{name}");
    assert_eq!((catalog.prompts()[0].name(), catalog.instructions()), ("greeting", "Use the kit."));

    let sum = manager.call(Request::tool("add", json!({ "a": 2, "b": 3 }))).reply().await.unwrap();
    assert_eq!(sum.structured().unwrap().decode::<Value>().unwrap(), json!({ "result": 5 }));
    assert!(manager.call(bare("fail")).reply().await.unwrap().is_error());
    assert_eq!(manager.call(Request::resource("kit://notes/a")).text().await, "note a");
    assert_eq!(manager.call(Request::resource("kit://notes/missing")).error().await.code(), Some(-32002));
    assert_eq!(
        manager.call(Request::prompt("greeting", json!({ "name": "Ada" }))).text().await,
        "Greet Ada."
    );
    let completion = manager.call(Request::complete_prompt("greeting", "name", "A")).reply().await.unwrap();
    assert_eq!(completion.json().decode::<Value>().unwrap()["completion"]["values"], json!(["Ada", "Alan"]));
}

#[tokio::test]
async fn what_a_tool_reports_arrives_as_events_in_order() {
    let manager = Manager::new(kit("kit"));
    let mut outside = manager.events();
    let events = manager.call(bare("report")).events().await;
    let [
        CallEvent::Progress(progress),
        CallEvent::Log(log),
        CallEvent::Visibility(change),
        CallEvent::Detached(status),
        CallEvent::Reply(reply),
    ] = &events[..]
    else {
        panic!("{events:#?}")
    };
    assert_eq!((progress.progress, progress.total, &*progress.message), (1.0, Some(2.0), "half"));
    assert_eq!((log.level, log.text()), (LogLevel::Warning, "careful".into()));
    assert_eq!(
        (change, &**status, &*reply.text()),
        (&Visibility::Enable(vec!["secret".into()]), "soon", "reported")
    );

    let mut heard = Vec::new();
    while heard.len() < 3 {
        heard.push(
            event(&mut outside, |event| match event {
                ServerEvent::Log(record) => Some(record.text()),
                ServerEvent::ResourceChanged(text) | ServerEvent::Output(text) => Some(text),
                _ => None,
            })
            .await,
        );
    }
    heard.sort();
    assert_eq!(heard, ["kit://motd", "printed", "to everyone"]);
}

#[tokio::test]
async fn middleware_is_listed_by_priority_and_gives_verdicts() {
    let manager = Manager::new(kit("kit").env("GUARD", "echo"));
    let catalog = soon(manager.catalog()).await.unwrap();
    assert_eq!(
        catalog.middleware().iter().map(|hook| &*hook.name).collect::<Vec<_>>(),
        ["early", "outer", "late", "inner"]
    );

    let before = |text| manager.intercept(Intercept::before("late", "echo", json!({ "text": text })));
    assert_eq!(before("").await.unwrap(), Verdict::Pass);
    assert_eq!(before("reject").await.unwrap(), Verdict::Reject("not that".into()));
    assert_eq!(before("a").await.unwrap(), Verdict::Arguments(json!({ "text": "a late" }).into()));
    let reply = manager.call(Request::tool("echo", json!({ "text": "a" }))).reply().await.unwrap();
    let verdict = manager.intercept(Intercept::after("outer", "echo", json!({}), reply)).await.unwrap();
    assert!(matches!(&verdict, Verdict::Result(reply) if reply.text() == "outer(a)"), "{verdict:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_calls_overlap_in_one_process() {
    let manager = Manager::new(kit("kit"));
    let process = manager.call(bare("process")).text().await;
    let calls: Vec<Call> = (0..50).map(|_| manager.call(bare("meet"))).collect();
    for call in calls {
        assert_eq!(call.text().await, process);
    }
}

#[tokio::test]
async fn an_unread_stream_holds_back_its_tool_and_no_other_call() {
    const BLOCKS: usize = 1024;
    let manager = Manager::new(kit("kit"));
    let mut call = manager.call(Request::tool("blocks", json!({ "count": BLOCKS })));
    assert!(
        matches!(soon(call.next()).await, Some(CallEvent::Stream(header)) if header.kind == StreamKind::Binary)
    );
    for _ in 0..200 {
        let produced: usize = manager.call(bare("blocks_produced")).text().await.parse().unwrap();
        assert!(produced <= 48, "{produced} blocks of 64 KiB are waiting");
    }

    let mut received = Vec::new();
    let end = loop {
        match soon(call.next()).await.unwrap() {
            CallEvent::Chunk(chunk) => received.extend_from_slice(&chunk),
            other => break other,
        }
    };
    assert!(matches!(end, CallEvent::End(StreamEnd { is_error: false, .. })), "{end:?}");
    assert_eq!(received.len(), BLOCKS << 16);
    assert!(
        received.chunks(1 << 16).enumerate().all(|(number, block)| block == [(number % 251) as u8; 1 << 16])
    );
}

#[tokio::test]
async fn a_stream_ends_with_its_status() {
    let manager = Manager::new(kit("kit"));
    let words = |then| manager.call(Request::tool("words", json!({ "then": then })));
    assert_eq!(words("end").text().await, "one two");
    let failed = words("fail").reply().await.unwrap();
    assert_eq!((failed.is_error(), &*failed.text()), (true, "one \nlost count"));
    assert_error(&words("crash").error().await, ErrorKind::Interrupted, "status 3");
}

#[tokio::test]
async fn large_arguments_and_results_travel_as_streams() {
    let manager = Manager::new(kit("kit"));
    let text = "é\"".repeat(2 << 20);
    let events = manager.call(Request::tool("echo", json!({ "text": text }))).events().await;
    assert!(matches!(&events[0], CallEvent::Stream(header) if header.kind == StreamKind::Json));
    assert!(manager.call(Request::tool("echo", json!({ "text": text }))).text().await == text);
}

#[tokio::test]
async fn results_past_a_limit_fail_alone_and_name_it() {
    let blocks = |count| Request::tool("blocks", json!({ "count": count }));
    let manager = Manager::new(kit("kit").max_result(128 << 10));
    assert!(soon(manager.call(blocks(2)).reply()).await.is_ok());
    assert_error(&manager.call(blocks(3)).error().await, ErrorKind::TooLarge, "limit of 128 KiB");
    assert_error(
        &manager.call(Request::tool("echo", json!({ "text": "x".repeat(129 << 10) }))).error().await,
        ErrorKind::TooLarge,
        "`max_result`",
    );
    assert_eq!(manager.status().failures, 0);
    assert_error(
        &Manager::new(kit("kit")).call(blocks(1025)).error().await,
        ErrorKind::TooLarge,
        "limit of 64 MiB",
    );
}

#[tokio::test]
async fn cancelling_dropping_and_timing_out_all_reach_the_tool() {
    for way in ["cancel", "drop", "timeout"] {
        let manager = Manager::new(kit("kit"));
        let mut call = manager
            .call(bare("hold").timeout(if way == "timeout" { ms(1000) } else { PATIENCE }))
            .running()
            .await;
        match way {
            "cancel" => {
                call.cancel();
                assert_eq!(call.error().await.kind(), ErrorKind::Cancelled);
            }
            "timeout" => assert_error(&call.error().await, ErrorKind::TimedOut, "`hold` timed out after 1s"),
            _ => drop(call),
        }
        manager.call(bare("await_cancellation")).text().await;
    }
}

#[tokio::test]
async fn calls_queue_for_the_tools_concurrency_but_intercepts_do_not() {
    let manager = Manager::new(kit("kit").env("CONCURRENCY", "1").env("GUARD", "echo"));
    let held = manager.call(bare("hold")).running().await;
    assert_error(
        &manager.call(bare("release").timeout(ms(50))).error().await,
        ErrorKind::TimedOut,
        "it never ran",
    );
    assert_eq!(
        soon(manager.intercept(Intercept::before("early", "echo", json!({})))).await.unwrap(),
        Verdict::Pass
    );

    let queued: Vec<Call> = (0..4095).map(|_| manager.call(bare("process"))).collect();
    assert_error(&manager.call(bare("process")).error().await, ErrorKind::Overloaded, "4096 calls");
    drop(held);
    for call in queued {
        call.text().await;
    }
}

#[tokio::test]
async fn unread_logs_are_dropped_and_counted() {
    let manager = Manager::new(kit("kit"));
    let call = manager.call(Request::tool("chatter", json!({ "count": 10_000 })));
    manager.call(bare("await_release")).text().await;
    let logs: Vec<String> = call
        .events()
        .await
        .iter()
        .filter_map(|event| match event {
            CallEvent::Log(record) => Some(record.text()),
            _ => None,
        })
        .collect();
    let kept = logs.len() - 1;
    assert!(kept < 4000, "{kept} KB of logs were held");
    assert!(logs[kept].starts_with(&format!("dropped {} ", 10_000 - kept)), "{}", logs[kept]);
}

#[tokio::test]
async fn it_runs_over_an_existing_connection_until_that_ends() {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    let mut tool = std::process::Command::new("python3")
        .arg(fixture("rogue"))
        .stdin(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    ours.set_nonblocking(true).unwrap();
    let manager =
        Manager::over(tokio::net::UnixStream::from_std(ours).unwrap(), ServerConfig::named("given"));
    let run = |how| manager.call(Request::tool("do", json!({ "how": how })));

    assert_eq!(run("nothing").text().await, "fine");
    assert_error(&manager.reload().await.unwrap_err(), ErrorKind::Config, "cannot be reloaded");
    let unanswered = run("never answer");
    assert_eq!(run("answer and exit").text().await, "bye");
    assert_error(&unanswered.error().await, ErrorKind::Interrupted, "closed its connection");
    assert_error(&run("nothing").error().await, ErrorKind::Unavailable, "is stopped");
    assert!(tool.wait().unwrap().success());
}
