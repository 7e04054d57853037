//! The same through `Session`.

use toolbay::*;

use super::*;

fn embed(bank: &Bank) -> Host {
    Host::new(HostConfig::load(bank.path()).unwrap().state_dir(bank.path().join("state"))).unwrap()
}

fn operator(host: &Host) -> Session {
    host.session_with(SessionOptions::new().principal("ops").operator())
}

fn pay(to: &str) -> Request {
    Request::tool("pay", json!({ "to": to }))
}

#[tokio::test]
async fn dropping_a_recorded_call_leaves_it_and_cancelling_ends_it() {
    let bank = Bank::plain();
    let host = embed(&bank);
    let session = host.session();
    let (mut kept, mut cancelled) = (session.call(pay("ada").id("kept")), session.call(pay("ada")));
    let (pause, withdrawn) = (kept.paused().await, cancelled.paused().await);
    assert_eq!((pause.kind(), pause.requests().len()), (PauseKind::Approval, 0));
    let receipt = pause.receipts()[0].clone();
    assert_eq!(
        session.answer(&receipt.id, Decision::approve()).await.unwrap_err().kind(),
        ErrorKind::NotAllowed
    );
    cancelled.cancel();
    assert_eq!(cancelled.error().await.kind(), ErrorKind::Cancelled);
    soon(withdrawn.closed()).await;
    drop((kept, pause, session));
    drop(host);

    let host = embed(&bank);
    assert_eq!(operator(&host).pending(None).await.unwrap().receipts, std::slice::from_ref(&receipt));
    let mut call = host.session().follow("kept");
    let pause = call.paused().await;
    host.shutdown().await;
    assert_error(&call.error().await, ErrorKind::Unavailable, "stays in the ledger");
    soon(pause.closed()).await;

    let host = embed(&bank);
    operator(&host).answer(&receipt.id, Decision::approve()).await.unwrap();
    assert_eq!(host.session().call(pay("ada").id("kept")).text().await, "paid ada, approved by ops");
    assert_eq!(host.session().record("kept").await.unwrap().state, CallState::Completed);
}

#[tokio::test]
async fn a_recorded_call_streams_like_any_other() {
    let bank = Bank::plain();
    let host = embed(&bank);
    let events = host.session().call(bare("story").id("1")).events().await;
    let [
        CallEvent::Recorded(_),
        CallEvent::Progress(_),
        CallEvent::Stream(_),
        chunks @ ..,
        CallEvent::End(_),
    ] = &events[..]
    else {
        panic!("{events:?}");
    };
    let text = chunks
        .iter()
        .flat_map(|chunk| if let CallEvent::Chunk(bytes) = chunk { bytes.to_vec() } else { vec![] });
    assert_eq!(text.collect::<Vec<_>>(), b"once upon a time");
    assert_eq!(host.session().call(bare("story").id("1")).text().await, "once upon a time");
}

#[tokio::test]
async fn a_person_approves_the_arguments_that_middleware_left_and_it_guards_the_result() {
    let bank = Bank::plain();
    let guard = "from toolbay import Result, Server\nserver = Server()\n\
        @server.before\ndef mark(call): return {'to': call.arguments['to'] + '!'}\n\
        @server.after\ndef hush(call, result): return Result('hushed')\nserver.run()\n";
    std::fs::write(bank.path().join("guard.py"), guard).unwrap();
    bank.configure("[servers.guard]\nrun = \"guard.py\"\nintercept = [\"pay\"]", r#"approve = ["pay"]"#);
    let receipt = embed(&bank).session().call(pay("ada").id("1")).paused().await.receipts()[0].clone();
    assert_eq!(receipt.arguments.as_str(), r#"{"to":"ada!"}"#);

    let host = embed(&bank);
    operator(&host).answer(&receipt.id, Decision::approve()).await.unwrap();
    assert_eq!(host.session().follow("1").text().await, "hushed");
    assert_eq!(bank.effects(), ["ada!"]);
}

#[tokio::test]
async fn an_approved_call_runs_in_its_sessions_own_process() {
    let bank = Bank::plain();
    let server =
        ServerConfig::file("bank", "bank.py").cwd(bank.path()).unsandboxed().share(Share::Session).prefix("");
    let host = Host::new(
        HostConfig::new().server(server.approve(["pid"]).approvers(["caller"])).state_dir(bank.path()),
    )
    .unwrap();
    let pid = async |session: &Session| {
        let mut call =
            session.call(bare("pid").capabilities(Capabilities::default().with(InputKind::Elicitation)));
        let pause = call.paused().await;
        pause.answer(&pause.requests()[0].key, json!({ "action": "accept" })).unwrap();
        call.text().await
    };
    let (one, other) = (host.session(), host.session());
    assert_eq!(pid(&one).await, pid(&one).await);
    assert_ne!(pid(&one).await, pid(&other).await);
}

#[tokio::test]
async fn without_a_state_folder_a_tool_that_needs_approval_does_not_run() {
    let host = host([kit("kit").approve(["echo"])]);
    let call = host.session().call(Request::tool("kit__echo", json!({ "text": "x" })));
    assert_error(&call.error().await, ErrorKind::Config, "no state folder");
}
