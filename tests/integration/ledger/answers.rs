//! Who may answer, what counts as an answer, and which answer wins.

use super::*;

#[test]
fn a_tool_runs_only_once_an_operator_approves() {
    let bank = Bank::plain();
    let host = bank.serve();
    let (agent, ops) = (host.api("agent"), host.api("ops"));
    let call = agent.call("1", "pay", json!({ "to": "ada" }));
    let mut receipt = call["pending"].clone();
    assert_eq!(ops.get("pending"), json!({ "pending": [receipt] }));
    assert_eq!(agent.get("pending"), ops.get("pending"));
    assert_eq!(host.api("other").get("pending"), json!({ "pending": [] }));
    let expiry = humantime::parse_rfc3339(receipt["expires_at"].take().as_str().unwrap()).unwrap();
    assert_eq!(expiry.duration_since(std::time::SystemTime::now()).unwrap().as_secs().div_ceil(3600), 24);
    receipt["id"].take();
    let expected = json!({
        "id": null, "kind": "approval", "principal": "agent", "session": "s", "call": "1", "tool": "pay",
        "arguments": { "to": "ada" }, "answerers": ["operator"], "expires_at": null, "on_expiry": "approval-expired",
    });
    assert_eq!(receipt, expected);

    let path = receipt_of(&call);
    assert_eq!(agent.refusal(&path, approve()), "403 not-allowed");
    assert_eq!(host.api("other").refusal(&path, approve()), "403 not-allowed");
    assert_eq!(ops.refusal("pending/r-0", approve()), "404 unknown-request");
    for wrong in [
        json!({}),
        json!({ "decision": "yes" }),
        json!({ "result": 1 }),
        json!({ "decision": "deny", "result": 1 }),
    ] {
        assert_eq!(ops.refusal(&path, wrong), "400 invalid-message");
    }
    assert!(bank.effects().is_empty());

    ops.post(&path, json!({ "decision": "approve", "by": "Grace", "reason": "known payee" }));
    assert_eq!(outcome(&agent.next(&call)), "completed: paid ada, approved by ops");
    // The outcome is the caller's alone.
    assert_eq!(outcome(&ops.post(&path, approve())), "completed: ");
    assert_eq!(ops.refusal(&path, json!({ "decision": "deny" })), "409 already-answered");
    assert_eq!(bank.effects(), ["ada"]);

    let audit = bank.audit();
    let events: Vec<_> = audit.iter().map(|entry| entry["event"].as_str().unwrap()).collect();
    assert_eq!(events, ["called", "asked", "answered", "cleared", "started", "ended"]);
    assert_eq!((&audit[0]["principal"], &audit[0]["arguments"]), (&json!("agent"), &json!({ "to": "ada" })));
    assert_eq!(
        ["answerer", "by", "reason", "answer"].map(|key| &audit[2][key]),
        ["ops", "Grace", "known payee", "approved"]
    );
}

#[test]
fn a_denied_or_cancelled_call_never_runs() {
    let bank = Bank::plain();
    let host = bank.serve();
    let (agent, ops) = (host.api("agent"), host.api("ops"));
    let call = agent.call("1", "pay", json!({ "to": "eve" }));
    ops.answer(&call, json!({ "decision": "deny", "reason": "not her" }));
    let denied = agent.next(&call);
    assert_eq!(outcome(&denied), "denied: approval-denied");
    assert_eq!(denied["message"], "the call of `pay` was denied: not her");

    let call = agent.call("2", "pay", json!({ "to": "eve" }));
    assert_eq!(host.api("other").refusal("sessions/s/calls/2/cancel", json!({})), "404 unknown-request");
    assert_eq!(outcome(&agent.post("sessions/s/calls/2/cancel", Value::Null)), "cancelled: cancelled");
    assert_eq!(ops.refusal(&receipt_of(&call), approve()), "410 expired");
    assert_eq!(outcome(&agent.post("sessions/s/calls/1/cancel", Value::Null)), "denied: approval-denied");
    assert!(bank.effects().is_empty());
}

#[test]
fn named_approvers_replace_operators_and_cannot_approve_their_own_calls() {
    let bank = Bank::new("", "approve = [\"pay\"]\napprovers = [\"alice\", \"agent\"]");
    let host = bank.serve();
    let call = host.api("agent").call("1", "pay", json!({ "to": "ada" }));
    for refused in ["ops", "agent", "other"] {
        assert_eq!(host.api(refused).refusal(&receipt_of(&call), approve()), "403 not-allowed");
    }
    assert_eq!(host.api("alice").get("pending")["pending"][0], call["pending"]);
    host.api("alice").answer(&call, approve());
    assert_eq!(outcome(&host.api("agent").next(&call)), "completed: paid ada, approved by alice");
}

#[test]
fn nobody_is_an_operator_without_a_token() {
    let bank = Bank::on_file("", GUARDED);
    let host = Served::start(bank.path(), &["--no-auth"]);
    let anyone = host.api("ops");
    anyone.post("sessions", json!({ "id": "s" }));
    let call = anyone.call("1", "pay", json!({ "to": "ada" }));
    assert_eq!(anyone.refusal(&receipt_of(&call), approve()), "403 not-allowed");
}

#[test]
fn only_a_sessions_owner_supplies_results_and_they_are_checked() {
    let bank = Bank::plain();
    let host = bank.serve();
    let agent = host.api("agent");
    let schema = json!({ "type": "object", "properties": { "degrees": { "type": "number" } }, "required": ["degrees"] });
    let city = json!({ "type": "object", "required": ["city"] });
    let tools = json!([{ "name": "weather", "parameters": city, "output_schema": schema }, { "name": "free", "parameters": {} }]);
    agent.post("sessions", json!({ "id": "s", "tools": tools }));
    assert_eq!(agent.refusal("sessions/s/calls", json!({ "name": "weather" })), "400 invalid-message");

    let call = agent.call("1", "weather", json!({ "city": "Oslo" }));
    let path = receipt_of(&call);
    assert_eq!((&call["pending"]["kind"], &call["pending"]["schema"]), (&json!("result"), &schema));
    assert_eq!(host.api("ops").refusal(&path, json!({ "result": { "degrees": 1 } })), "403 not-allowed");
    for wrong in [approve(), json!({ "result": { "degrees": "cold" } }), json!({ "result": "cold" })] {
        assert_eq!(agent.refusal(&path, wrong), "400 invalid-message");
    }
    let exact = r#"{"degrees":1.50,"at":12345678901234567890123}"#;
    let text = agent.0.send(&format!("POST /v1/{path}"), &format!(r#"{{"result":{exact}}}"#)).text();
    assert!(text.contains(&format!(r#""structuredContent":{exact}"#)), "{text}");
    assert_eq!(agent.refusal(&path, json!({ "result": { "degrees": 2 } })), "409 already-answered");

    let failure = json!({ "content": [{ "type": "text", "text": "offline" }], "isError": true });
    let call = agent.call("2", "weather", json!({ "city": "Oslo" }));
    assert_eq!(agent.answer(&call, json!({ "result": failure }))["result"], failure);
    for (id, result, text) in
        [("3", json!("plain"), "plain"), ("4", json!(null), "null"), ("5", json!([1]), "[1]")]
    {
        let call = agent.call(id, "free", json!({}));
        assert_eq!(outcome(&agent.answer(&call, json!({ "result": result }))), format!("completed: {text}"));
    }
}

#[test]
fn a_question_is_checked_against_its_form_and_stops_the_calls_clock() {
    let bank = Bank::new("", "timeout = \"2s\"");
    let host = bank.serve();
    let agent = host.api("agent");
    let first = agent.call("1", "interview", json!({}));
    assert_eq!(first["pending"]["question"]["params"]["message"], "First name?");
    assert_eq!(first["pending"]["schema"]["required"], json!(["name"]));
    assert_eq!(agent.refusal(&receipt_of(&first), json!({ "result": { "name": 7 } })), "400 invalid-message");
    assert_eq!(host.api("other").refusal(&receipt_of(&first), named("Eve")), "403 not-allowed");
    // This one begins later, and uses up a whole timeout.
    assert_eq!(outcome(&agent.call("2", "hold", json!({}))), "failed: timed-out");

    host.api("ops").answer(&first, named("Ada"));
    agent.answer(&first, json!({ "result": { "content": { "name": "Ada" }, "action": "accept" } }));
    let last = agent.next(&first);
    agent.answer(&last, json!({ "decision": "deny" }));
    assert_eq!(outcome(&agent.next(&last)), "completed: Ada decline");
}

#[test]
fn calls_that_hold_a_process_are_capped_in_number_and_time() {
    let bank = Bank::new("", "max_waiting = 1");
    let host = bank.serve();
    let agent = host.api("agent");
    assert_eq!(agent.call("1", "interview", json!({}))["state"], "pending");
    let refused = outcome(&agent.call("2", "interview", json!({})));
    assert!(refused.contains("`max_waiting` of 1"), "{refused}");
    agent.post("sessions/s/calls/1/cancel", Value::Null);
    eventually(|| bank.effects().iter().filter(|line| *line == "handler left").count() == 2);
    assert_eq!(agent.call("3", "interview", json!({}))["state"], "pending");

    let bank = Bank::new("", "input_timeout = \"1s\"");
    let host = bank.serve();
    let call = host.api("agent").call("1", "interview", json!({}));
    assert_eq!(outcome(&host.api("agent").next(&call)), "expired: input-expired");
    assert_eq!(host.api("agent").refusal(&receipt_of(&call), named("Ada")), "410 expired");
}

#[test]
fn of_racing_answers_one_wins() {
    let bank = Bank::plain();
    let hosts = [bank.serve(), bank.serve()];
    let call = hosts[0].api("agent").call("1", "pay", json!({ "to": "ada" }));
    let accepted: Vec<_> = std::thread::scope(|scope| {
        let racer = |number: usize| {
            let (ops, path, decision) =
                (hosts[number % 2].api("ops"), receipt_of(&call), ["approve", "deny"][number / 2 % 2]);
            scope.spawn(move || {
                (decision, ops.attempt("POST", &path, &json!({ "decision": decision })).unwrap().0)
            })
        };
        let racers: Vec<_> = (0..16).map(racer).collect();
        let replies = racers.into_iter().map(|racer| racer.join().unwrap());
        replies.filter(|(_, status)| *status != 409).collect()
    });
    assert_eq!(accepted, [(accepted[0].0, 200); 8]);
    let state = hosts[1].api("agent").next(&call)["state"].clone();
    let expected = if accepted[0].0 == "approve" { ("completed", 1) } else { ("denied", 0) };
    assert_eq!((state.as_str().unwrap(), bank.effects().len()), expected);
}
