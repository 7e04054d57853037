//! A tool's requests for sampling, roots and input, answered by the embedder.

use serde_json::json;
use toolbay::*;

use crate::support::*;

fn asking(tool: &str) -> Request {
    let all = [InputKind::Sampling, InputKind::Roots, InputKind::Elicitation];
    bare(tool).capabilities(all.into_iter().fold(Capabilities::default(), Capabilities::with))
}

#[tokio::test]
async fn a_batch_is_answered_request_by_request() {
    let manager = Manager::new(kit("kit"));
    let mut call = manager.call(asking("interview"));
    let pause = call.paused().await;
    let asked: Vec<_> = pause.requests().iter().map(|request| (&*request.key, request.kind)).collect();
    assert_eq!(
        asked,
        [("model", InputKind::Sampling), ("roots", InputKind::Roots), ("user", InputKind::Elicitation)]
    );

    assert_eq!(pause.answer("other", said("")).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(pause.answer("model", json!("bare")).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(pause.answer("model", said(&"x".repeat(16 << 20))).unwrap_err().kind(), ErrorKind::TooLarge);
    pause.answer("model", said("hello")).unwrap();
    pause.answer("model", said("hello")).unwrap();
    assert_error(
        &pause.answer("model", said("other")).unwrap_err(),
        ErrorKind::AlreadyAnswered,
        "answered already",
    );
    pause.refuse("user", "busy").unwrap();
    pause.answer("roots", said("here")).unwrap();
    soon(pause.closed()).await;
    assert_eq!(call.text().await, "hello | here | -1 busy");
}

#[tokio::test]
async fn a_caller_is_asked_only_what_it_declared_and_does_not_know_already() {
    let manager = Manager::new(kit("kit"));
    let request = bare("interview")
        .capabilities(Capabilities::default().with(InputKind::Roots))
        .answer("user", said("known"));
    let mut call = manager.call(request);
    let pause = call.paused().await;
    assert_eq!(pause.requests().len(), 1);
    drop(pause);
    assert_eq!(
        call.text().await,
        "-32021 the caller does not support sampling | -1 the caller did not answer | known"
    );
}

#[tokio::test]
async fn a_paused_call_takes_no_slot_and_none_of_its_time() {
    let manager = Manager::new(kit("kit").env("CONCURRENCY", "1").timeout(ms(1500)));
    let mut call = manager.call(asking("fragile").answer("first", said("a")));
    let pause = call.paused().await;
    // This one begins later, runs in the freed slot, and uses up a whole timeout.
    assert_eq!(manager.call(bare("hold")).running().await.error().await.kind(), ErrorKind::TimedOut);
    pause.answer("second", said("b")).unwrap();
    assert_eq!(call.text().await, "a b");
}

#[tokio::test]
async fn a_pause_expires() {
    let manager = Manager::new(kit("kit").input_timeout(ms(50)));
    let mut call = manager.call(asking("fragile"));
    let pause = call.paused().await;
    assert_error(&call.error().await, ErrorKind::Expired, "`input_timeout`");
    assert_eq!(pause.answer("first", said("late")).unwrap_err().kind(), ErrorKind::Expired);
}

/// Answers the first question, crashes the process during the second, and returns the call's idempotency key.
async fn crash_between_questions(manager: &Manager, call: &mut Call) -> String {
    call.paused().await.answer("first", said("a")).unwrap();
    let key = logged(call).await;
    let pause = call.paused().await;
    manager.call(bare("crash")).error().await;
    soon(pause.closed()).await;
    key
}

async fn logged(call: &mut Call) -> String {
    match soon(call.next()).await {
        Some(CallEvent::Log(record)) => record.text(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn only_resumable_and_listed_tools_run_again_with_their_key_and_answers() {
    for (tool, config) in [("resumable", kit("kit")), ("fragile", kit("kit").retry(["frag*"]))] {
        let manager = Manager::new(config);
        let mut call = manager.call(asking(tool));
        let key = crash_between_questions(&manager, &mut call).await;
        assert_eq!(logged(&mut call).await, key);
        call.paused().await.answer("second", said("b")).unwrap();
        assert_eq!(call.text().await, "a b");
    }

    let manager = Manager::new(kit("kit"));
    let mut call = manager.call(asking("fragile"));
    crash_between_questions(&manager, &mut call).await;
    assert_error(&call.error().await, ErrorKind::Interrupted, "outcome is unknown");
}

#[tokio::test]
async fn running_again_has_an_end_and_never_repeats_a_stream() {
    let manager = Manager::new(kit("kit").retry(["*"]));
    assert_eq!(manager.call(bare("crash")).error().await.kind(), ErrorKind::Interrupted);
    manager.call(bare("process")).text().await;
    assert_eq!(manager.status().failures, 3);
    assert_eq!(
        manager.call(Request::tool("words", json!({ "then": "crash" }))).error().await.kind(),
        ErrorKind::Interrupted
    );
    manager.call(bare("process")).text().await;
    assert_eq!(manager.status().failures, 4);
}

#[tokio::test]
async fn a_call_that_cannot_run_again_still_says_that_it_ran() {
    let manager = Manager::new(kit("kit").retry(["crash"]).restart_limit(0));
    assert_error(&manager.call(bare("crash")).error().await, ErrorKind::Interrupted, "outcome is unknown");
}
