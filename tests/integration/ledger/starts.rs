//! When a host takes a call that is ready, and when it leaves it.

use super::*;

fn edit(bank: &Bank, old: &str, new: &str) {
    let code = bank.path().join("bank.py");
    std::fs::write(&code, std::fs::read_to_string(&code).unwrap().replace(old, new)).unwrap();
}

fn starts(bank: &Bank) -> usize {
    bank.audit().iter().filter(|entry| entry["event"] == "started").count()
}

#[test]
fn a_backlog_is_started_only_as_the_server_has_room() {
    let bank = Bank::plain();
    edit(&bank, "Server()", "Server(concurrency=1)");
    let host = bank.serve();
    let (agent, first) = (host.api("agent"), host.api("agent").hold());
    let queued = ["1", "2", "3"].map(|id| agent.call(id, "pay", json!({ "to": id })));
    queued.iter().for_each(|call| _ = host.api("ops").answer(call, approve()));
    assert_eq!(agent.get("sessions/s/calls/1?wait=0.5")["state"], "running");
    drop(host);
    let host = bank.serve();
    assert_eq!(host.api("agent").next(&first)["state"], "interrupted");
    assert_eq!(queued.map(|call| host.api("agent").next(&call)["state"].clone()), ["completed"; 3]);
}

#[test]
fn a_server_that_is_down_uses_up_no_approval() {
    let bank = Bank::new("", "approve = [\"pay\"]\nrestart_cooldown = \"100ms\"");
    edit(
        &bank,
        "server.run()",
        "assert not os.path.exists('out/down'), 'the database is away'\nserver.run()",
    );
    let call = bank.serve().api("agent").call("1", "pay", json!({ "to": "ada" }));
    std::fs::write(bank.path().join("out/down"), "").unwrap();
    bank.run(&["approve", call["pending"]["id"].as_str().unwrap()]);

    let host = bank.serve();
    let agent = host.api("agent");
    assert_eq!(outcome(&agent.call("2", "pid", json!({}))), "failed: unavailable");
    let repeat = json!({ "id": "1", "name": "pay", "arguments": { "to": "ada" } });
    let (status, refusal) = agent.attempt("POST", "sessions/s/calls", &repeat).unwrap();
    assert!(status == 503 && refusal.to_string().contains("the database is away"), "{refusal}");
    assert_eq!(starts(&bank), 0);
    drop(host);
    std::fs::remove_file(bank.path().join("out/down")).unwrap();
    assert_eq!(bank.serve().api("agent").next(&call)["state"], "completed");
}

#[test]
fn a_call_is_bound_to_the_definition_that_runs_and_not_to_a_cached_one() {
    let bank = Bank::plain();
    edit(&bank, "@server.tool\ndef pid", "@server.tool(description=os.urandom(8).hex())\ndef pid");
    for id in ["1", "2"] {
        assert_eq!(bank.serve().api("agent").call(id, "pid", json!({}))["state"], "completed");
    }
}

#[test]
fn a_tool_that_only_its_sessions_process_has_can_be_called() {
    let bank = Bank::new("", "share = \"session\"");
    edit(
        &bank,
        "server.run()",
        "server.tool(name='grow')(lambda: server.tool(name='grown')(lambda: 'yes') and None)\nserver.run()",
    );
    let host = bank.serve();
    host.api("agent").call("1", "grow", json!({}));
    assert_eq!(outcome(&host.api("agent").call("2", "grown", json!({}))), "completed: yes");
}

#[test]
fn a_variable_is_bound_as_it_is_written() {
    let bank = Bank::new("", "approve = [\"pay\"]\nenv = { TARGET = \"staging\", KEY = \"${KEY}\" }");
    let call = |key| binary::transcript(bank.command(&["call", "pay", "to=ada"]).env("KEY", key));
    let receipt = |transcript: String| transcript.lines().nth(2).unwrap().to_owned();
    let first = receipt(call("old"));
    assert_eq!(receipt(call("new")), first);
    bank.configure("", "approve = [\"pay\"]\nenv = { TARGET = \"live\", KEY = \"${KEY}\" }");
    assert_ne!(receipt(call("new")), first);
}

#[test]
fn two_tools_do_not_both_start_on_one_free_slot() {
    let bank = Bank::new("", r#"approve = ["hold*"]"#);
    edit(&bank, "Server()", "Server(concurrency=1)");
    edit(&bank, "server.run()", "server.tool(name='hold_too')(hold)\nserver.run()");
    for tool in ["hold", "hold_too"] {
        let call = bank.serve().api("agent").call(tool, tool, json!({}));
        assert!(call["pending"].is_object());
    }
    approve_all(&bank);
    let host = bank.serve();
    eventually(|| bank.effects() == ["holding"]);
    host.api("agent").get("sessions/s/calls/hold?wait=0.5");
    assert_eq!(starts(&bank), 1);
}

#[test]
fn approved_calls_wait_for_a_sessions_process() {
    let bank = Bank::new("", "approve = [\"pay\"]\nshare = \"session\"\nmax_sessions = 1");
    let host = bank.serve();
    let calls = ["1", "2", "3"].map(|id| host.api("agent").call(id, "pay", json!({ "to": id })));
    drop(host);
    approve_all(&bank);
    let host = bank.serve();
    assert_eq!(calls.map(|call| host.api("agent").next(&call)["state"].clone()), ["completed"; 3]);
}

fn approve_all(bank: &Bank) {
    for entry in bank.audit().iter().filter(|entry| entry["event"] == "asked") {
        assert!(bank.run(&["approve", entry["receipt"].as_str().unwrap()]).starts_with("exit 0"));
    }
}
