//! Sessions, ids, events and the OpenAPI document.

use super::*;

#[test]
fn an_id_gives_the_first_outcome_and_belongs_to_one_request() {
    let bank = Bank::plain();
    let host = bank.serve();
    let first = host.api("agent").call("a/1", "count", json!({ "label": "x" }));
    assert_eq!(outcome(&first), "completed: counted x");
    drop(host);
    // It is found even though the tool is gone.
    bank.configure("", r#"exclude = ["count"]"#);
    let host = bank.serve();
    let agent = host.api("agent");
    let respelled = agent.0.send(
        "POST /v1/sessions/s/calls",
        r#"{"arguments":{ "label" : "\u0078" },"name":"count","id":"a/1"}"#,
    );
    assert_eq!(respelled.reply(), first);
    assert_eq!(agent.get("sessions/s/calls/a%2F1"), first);
    for other in [
        json!({ "id": "a/1", "name": "count", "arguments": { "label": "y" } }),
        json!({ "id": "a/1", "name": "pid" }),
    ] {
        assert_eq!(agent.refusal("sessions/s/calls", other), "409 id-conflict");
    }
    assert_eq!(bank.effects(), ["x"]);

    // Ids are scoped by session, and sessions by principal.
    let other = host.api("other");
    assert_eq!(other.refusal("sessions/s", Value::Null), "404 unknown-request");
    other.post("sessions", json!({ "id": "s" }));
    assert_eq!(other.call("a/1", "pid", json!({}))["state"], "completed");
}

#[test]
fn the_same_id_sent_many_times_at_once_runs_once() {
    let bank = Bank::plain();
    let hosts = [bank.serve(), bank.serve()];
    std::thread::scope(|scope| {
        for agent in (0..12).map(|number| hosts[number % 2].api("agent")) {
            scope.spawn(move || {
                assert_eq!(
                    outcome(&agent.call("1", "count", json!({ "label": "x" }))),
                    "completed: counted x"
                )
            });
        }
    });
    assert_eq!(bank.effects(), ["x"]);
}

#[test]
fn a_malformed_list_of_tools_is_refused_whole() {
    let bank = Bank::plain();
    let host = bank.serve();
    let agent = host.api("agent");
    let tool = |name: &str| json!({ "name": name, "parameters": { "type": "object" } });
    agent.post("sessions", json!({ "id": "s", "tools": [tool("kept")] }));
    let lists = [
        tool("a"),
        json!([tool("a"), tool("")]),
        json!([tool("a"), tool("a")]),
        json!([tool("a"), tool("pay")]),
        json!([tool("a"), 7]),
        json!([tool("a"), { "name": "b" }]),
        json!([{ "name": "b", "parameters": { "type": "string" } }]),
        json!([{ "name": "b", "parameters": {}, "approve": "yes" }]),
        json!([{ "name": "b", "parameters": {}, "aprove": true }]),
        json!([{ "name": "b", "parameters": {}, "output_schema": { "type": 3 } }]),
    ];
    let mut messages = String::new();
    for tools in lists {
        for id in ["s", "new"] {
            assert_eq!(agent.refusal("sessions", json!({ "id": id, "tools": tools })), "400 invalid-message");
        }
        let (_, reply) = agent.attempt("POST", "sessions", &json!({ "tools": tools })).unwrap();
        messages += &format!("{}\n", reply["error"]["message"].as_str().unwrap());
    }
    insta::assert_snapshot!(messages, @r#"
    `tools` must be a list
    tools[1]: "" is not a usable `name`
    tools[1]: `a` is declared twice
    `pay` is the name of a hosted tool
    tools[1]: it has no `name`
    tools[1]: `parameters` must be a JSON Schema
    tools[0]: `b`: its input schema must have "type": "object"
    tools[0]: `approve` must be true or false
    tools[0]: unknown key `aprove`; did you mean `approve`?
    tools[0]: `output_schema` must have "type": "object"
    "#);
    assert_eq!(agent.refusal("sessions/new", Value::Null), "404 unknown-request");
    assert_eq!(agent.post("sessions", json!({ "id": "s" }))["tools"], json!([tool("kept")]));
    let last_listed = |path| agent.get(path)["tools"].as_array().unwrap().last().unwrap()["name"].clone();
    assert_eq!([last_listed("tools"), last_listed("tools?session=s")], ["confirm", "kept"]);
}

#[test]
fn a_bad_request_gets_a_coded_error() {
    let bank = Bank::plain();
    let host = bank.serve();
    let agent = host.api("agent");
    for (path, body, expected) in [
        ("sessions", json!([]), "400 invalid-message"),
        ("sessions", json!({ "id": "" }), "400 invalid-message"),
        ("sessions", json!({ "id": "a\nb" }), "400 invalid-message"),
        ("sessions", Value::Null, "405 invalid-message"),
        ("sessions/%ff", Value::Null, "400 invalid-message"),
        ("sessions/s/calls", json!({ "name": "pid", "argument": {} }), "400 invalid-message"),
        ("sessions/s/calls", json!({ "name": "pid", "arguments": [] }), "400 invalid-message"),
        ("sessions/s/calls", json!({ "name": "pid", "meta": 1 }), "400 invalid-message"),
        ("sessions/s/calls", json!({ "name": "pid", "id": "x".repeat(201) }), "400 invalid-message"),
        ("sessions/s/calls", json!({ "name": "pay" }), "400 invalid-message"),
        ("sessions/s/calls", json!({ "name": "nothing" }), "404 unknown-request"),
        ("sessions/s/calls?wait=-1", json!({ "name": "pid" }), "400 invalid-message"),
        ("sessions/s/calls/none", Value::Null, "404 unknown-request"),
        ("sessions/s/events?after=x", Value::Null, "400 invalid-message"),
        ("pending?after=none", Value::Null, "404 unknown-request"),
        ("elsewhere", Value::Null, "404 unknown-request"),
    ] {
        assert_eq!(agent.refusal(path, body.clone()), expected, "{path} {body}");
    }
    assert_eq!(host.api("stranger").refusal("pending", Value::Null), "401 not-allowed");
    assert!(bank.audit().is_empty());
}

#[test]
fn events_come_live_and_resume_after_a_restart() {
    let bank = Bank::new("", r#"approve = ["story"]"#);
    let host = bank.serve();
    let mut events = host.api("agent").0.send("GET /v1/sessions/s/events", "");
    let call = host.api("agent").call("1", "story", json!({}));
    assert_eq!(events.event().unwrap()["pending"], call["pending"]);
    let resume_after = events.last_id.clone();
    host.api("ops").answer(&call, approve());
    let mut live = Vec::new();
    while live.last().is_none_or(|event: &Value| event["state"] != "completed") {
        live.push(events.event().unwrap());
    }
    assert!(live.contains(&json!({ "call": "1", "progress": 1, "total": 2, "message": "half" })), "{live:?}");
    assert_eq!(
        live.iter().filter_map(|event| event["text"].as_str()).collect::<String>(),
        "once upon a time"
    );

    drop(host);
    let host = bank.serve();
    let mut events =
        host.api("agent").0.with("Last-Event-ID", &resume_after).send("GET /v1/sessions/s/events", "");
    assert_eq!(
        [(); 2].map(|()| outcome(&events.event().unwrap())),
        ["running: ", "completed: once upon a time"]
    );
    assert_eq!(host.api("agent").get("sessions/s")["last_event"].to_string(), events.last_id);
}

#[test]
fn cancelling_stops_the_tool_from_any_host() {
    let bank = Bank::plain();
    let hosts = [bank.serve(), bank.serve()];
    let id = hosts[0].api("agent").hold()["id"].clone();
    assert_eq!(hosts[1].api("agent").get("sessions/s")["running"], json!([id]));
    let cancelled =
        hosts[1].api("agent").post(&format!("sessions/s/calls/{}/cancel", id.as_str().unwrap()), Value::Null);
    assert_eq!(cancelled["state"], "cancelled");
    eventually(|| bank.effects() == ["holding", "let go"]);
}

#[test]
fn long_lists_come_in_pages() {
    let bank = Bank::plain();
    let host = bank.serve();
    let agent = host.api("agent");
    let large = "x".repeat(3 << 20);
    let made: Vec<_> = ["1", "2", "3"]
        .map(|id| agent.call(id, "pay", json!({ "to": large }))["pending"]["id"].clone())
        .into();
    for path in ["pending", "sessions/s"] {
        let first = agent.get(path);
        let second = agent.get(&format!("{path}?after={}", first["next"].as_str().unwrap()));
        assert!(second["next"].is_null());
        let listed = [first, second].into_iter().flat_map(|page| page["pending"].as_array().unwrap().clone());
        assert_eq!(listed.map(|receipt| receipt["id"].clone()).collect::<Vec<_>>(), made);
    }
}

#[test]
fn real_replies_match_the_openapi_document() {
    let bank = Bank::plain();
    let host = bank.serve();
    let agent = host.api("agent");
    let document = agent.get("openapi.json");
    let is_valid = |path: &str, method: &str, status: &str, reply: &Value| {
        let mut schema = document["paths"][path][method]["responses"][status]["content"]["application/json"]
            ["schema"]
            .clone();
        schema["components"] = document["components"].clone();
        jsonschema::is_valid(&schema, reply)
    };
    let question = agent.call("1", "interview", json!({}));
    let calls = "/v1/sessions/{session}/calls";
    for (path, method, reply) in [
        (calls, "post", question.clone()),
        (calls, "post", agent.call("2", "pid", json!({}))),
        ("/v1/tools", "get", agent.get("tools")),
        ("/v1/pending", "get", agent.get("pending")),
        ("/v1/sessions", "post", agent.post("sessions", Value::Null)),
        ("/v1/sessions/{session}", "get", agent.get("sessions/s")),
        ("/v1/pending/{receipt}", "post", agent.answer(&question, named("Ada"))),
        (
            "/v1/sessions/{session}/calls/{call}/cancel",
            "post",
            agent.post("sessions/s/calls/1/cancel", Value::Null),
        ),
    ] {
        assert!(is_valid(path, method, "200", &reply), "{path} {reply}");
        assert!(!is_valid(path, method, "200", &json!({ "id": 1 })), "{path}");
    }
    assert!(is_valid(
        calls,
        "post",
        "default",
        &agent.attempt("POST", "sessions/s/calls", &json!({})).unwrap().1
    ));
}
