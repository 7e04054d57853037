//! Schemas, result shapes, misuse and cancellation.

use std::io::Write;

use schemars::JsonSchema;
use serde::Deserialize;

use super::host::Host;
use crate::wire::Method::{CallTool, GetPrompt, ReadResource};
use crate::wire::host_frame::Body as Out;
use crate::wire::tool_frame::Body as In;
use crate::*;

/// Find a page.
#[derive(Deserialize, JsonSchema)]
struct Page {
    path: String,
    number: Option<u32>,
}

async fn page(Page { path, number }: Page) -> String {
    format!("{path} {number:?}")
}

fn definition(tool: Tool) -> Value {
    serde_json::from_slice(&tool.encode().definition).unwrap()
}

#[test]
fn schemas_come_from_types() {
    let fields =
        json!({ "path": { "type": "string" }, "number": { "type": ["integer", "null"], "minimum": 0 } });
    let input = json!({ "type": "object", "properties": fields, "required": ["path"] });
    let wanted = json!({ "name": "t", "description": "Find a page.", "inputSchema": input });
    assert_eq!(definition(Tool::new("t", page)), wanted);
    assert_eq!(definition(Tool::new("t", async || Json(1)))["outputSchema"]["required"], json!(["result"]));
    assert_eq!(definition(Tool::new("t", async || Json(json!(1)))).get("outputSchema"), None);
    let raw = Tool::new("t", async |arguments: Value| arguments.to_string());
    assert_eq!(definition(raw)["inputSchema"], json!({ "type": "object" }));
    let form = &Question::form::<Page>("?").params["requestedSchema"];
    assert_eq!(form["properties"]["number"]["type"], "integer");
}

#[test]
fn results_and_failures_have_their_shapes() {
    let mut host = Host::start(
        Server::new()
            .tool("page", page)
            .tool("list", async || Json([1]))
            .tool("image", async || Content::image([0, 1, 255], "image/png"))
            .tool("panic", blocking(|| -> String { panic!("ouch") })),
    );
    assert_eq!(host.result(CallTool, "list", "{}")["structuredContent"], json!({ "result": [1] }));
    assert_eq!(host.result(CallTool, "image", "{}")["content"][0]["data"], "AAH/");
    assert_eq!(host.result(CallTool, "panic", "{}")["content"][0]["text"], "the handler panicked: ouch");
    for arguments in ["", "{", r#"{"path":"a","number":1e30}"#, r#"{"path":"\ud800"}"#] {
        assert_eq!(host.result(CallTool, "page", arguments)["isError"], true, "{arguments}");
    }
}

#[test]
fn templates_and_prompts_parse_their_strings() {
    let resource = Resource::new("a://{+path}/{number}.md", page).mime_type("text/markdown");
    let mut host = Host::start(Server::new().add(resource).add(Prompt::new("p", page)));
    let uri = "a://é/b%20c/7.md";
    let wanted = json!([{ "uri": uri, "mimeType": "text/markdown", "text": "é/b c Some(7)" }]);
    assert_eq!(host.result(ReadResource, uri, "{}")["contents"], wanted);
    let prompt = host.result(GetPrompt, "p", r#"{"path":"1","number":"2"}"#);
    assert_eq!(prompt["messages"][0]["content"]["text"], "1 Some(2)");
    assert!(matches!(host.begin(ReadResource, "a://b/c.md", "{}"), In::Fault(fault) if fault.code == -32602));
}

#[test]
fn a_cancel_frees_a_thread_that_waits_for_credit() {
    let flood = |ctx: Context| -> Result { Ok(ctx.stream_text()?.write_all(b"abcdefgh")?) };
    let mut host = Host::start(Server::new().tool("t", blocking(flood)));
    assert!(matches!(host.begin(CallTool, "t", "{}"), In::Header(_)));
    assert_eq!(host.next(), In::Chunk("abcd".into()));
    host.send(Out::Cancel(wire::Cancel::default()));
    assert!(matches!(host.next(), In::Fault(fault) if fault.code == -32800));
}

#[test]
fn a_stream_cannot_also_return_a_value() {
    let mut host = Host::start(Server::new().tool("t", async |ctx: Context| ctx.stream_text().map(|_| "x")));
    assert!(matches!(host.begin(CallTool, "t", "{}"), In::Header(_)));
    assert!(matches!(host.next(), In::End(end) if end.is_error));
}

#[test]
fn questions_past_the_limit_wait_their_turn() {
    let ask = |ctx: Context| {
        let [_first, _second, third] = [(); 3].map(|()| ctx.ask(Question::roots()));
        third.blocking_wait().map(drop)
    };
    let mut host = Host::start(Server::new().tool("t", blocking(ask)));
    assert!(matches!(host.begin(CallTool, "t", "{}"), In::Ask(ask) if ask.requests.len() == 2));
    let answers = vec![wire::Answer { key: "roots-1".into(), ..Default::default() }];
    host.send(Out::Answers(wire::Answers { answers }));
    assert!(matches!(host.next(), In::Ask(ask) if ask.requests[0].key == "roots-3"));
}

#[test]
#[should_panic = "`t` is added twice"]
fn a_name_is_taken_once() {
    Server::new().tool("t", page).tool("t", page);
}

#[test]
#[should_panic = "must be a struct"]
fn arguments_are_an_object() {
    Server::new().tool("t", async |text: String| text);
}

#[test]
#[should_panic = "lacks {path}"]
fn a_template_has_the_required_arguments() {
    _ = Resource::new("a://{number}", page);
}
