//! The frames of proto/golden.json, whose messages are in protobuf's JSON mapping.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use prost::bytes::Bytes;
use serde_json::Value;

use crate::json::items;
use crate::wire::*;

trait Mapped {
    fn read(json: &Value) -> Self;
}

macro_rules! scalars {
    ($($type:ty: |$json:ident| $read:expr;)*) => {
        $(impl Mapped for $type {
            fn read($json: &Value) -> Self {
                $read.unwrap_or_default()
            }
        })*
    };
}

scalars! {
    bool: |json| json.as_bool();
    f64: |json| json.as_f64();
    u32: |json| json.as_u64().map(|number| number as u32);
    u64: |json| json.as_str().map(|digits| digits.parse::<u64>().unwrap());
    i32: |json| json.as_i64().map(|number| number as i32).or(json.as_str().and_then(variant));
    String: |json| json.as_str().map(str::to_owned);
    Bytes: |json| json.as_str().map(|text| Bytes::from(BASE64_STANDARD.decode(text).unwrap()));
}

fn variant(name: &str) -> Option<i32> {
    (Method::from_str_name(name).map(i32::from))
        .or(TaskSupport::from_str_name(name).map(i32::from))
        .or(StreamKind::from_str_name(name).map(i32::from))
        .or(LogLevel::from_str_name(name).map(i32::from))
        .or(VisibilityChange::from_str_name(name).map(i32::from))
}

impl<T: Mapped> Mapped for Vec<T> {
    fn read(json: &Value) -> Self {
        items(json).iter().map(T::read).collect()
    }
}

impl<T: Mapped> Mapped for Option<T> {
    fn read(json: &Value) -> Self {
        (!json.is_null()).then(|| T::read(json))
    }
}

/// `maxFrameBytes` is the member for `max_frame_bytes`.
fn member<'a>(json: &'a Value, name: &str) -> &'a Value {
    let mut members = json.as_object().unwrap().iter();
    members.find(|(key, _)| key.eq_ignore_ascii_case(&name.replace('_', ""))).map_or(&Value::Null, |it| it.1)
}

macro_rules! messages {
    ($($type:ident { $($field:ident)* $(; $oneof:ident: $enum:ty = $($case:ident)*)? })*) => {
        $(impl Mapped for $type {
            fn read(json: &Value) -> Self {
                $type {
                    $($field: Mapped::read(member(json, stringify!($field))),)*
                    $($oneof: None$(.or(Option::read(member(json, stringify!($case))).map(<$enum>::$case)))*)?
                }
            }
        })*
    };
}

messages! {
    HostFrame { call; body: host_frame::Body = Hello Request Cancel Answers Ping Header Chunk End Credit }
    ToolFrame { call; body: tool_frame::Body = Hello Result Fault Ask Pong Header Chunk End Credit Progress Log
        Visibility Detach Catalog ResourceChanged }
    HostHello { versions features limits }
    Limits { max_frame_bytes stream_window_bytes inline_bytes max_open_inputs }
    ToolHello { version features concurrency catalog }
    Catalog { tools resources templates prompts middleware instructions }
    Tool { definition hidden resumable task }
    Middleware { name priority before after tools }
    Request { method name arguments streamed caller }
    Caller { idempotency_key principal approver capabilities meta answers }
    Cancel { reason }
    Fault { code message data }
    StreamHeader { kind mime_type }
    StreamEnd { is_error message }
    Ask { requests }
    InputRequest { key method params }
    Answers { answers }
    Answer { key params; outcome: answer::Outcome = Result Fault }
    Progress { progress total message }
    Log { level logger data }
    Visibility { change tools }
    Detach { message }
}

#[test]
fn host_frames_are_decoded_and_tool_frames_encoded() {
    let golden: Value = include_str!("../../../../proto/golden.json").parse().unwrap();
    assert!(!items(&golden).is_empty());
    for entry in items(&golden) {
        let hex = entry["hex"].as_str().unwrap();
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let bytes: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
        if entry["from"] == "host" {
            assert_eq!(HostFrame::decode(&*bytes).unwrap(), HostFrame::read(&entry["message"]), "{entry}");
        } else {
            assert_eq!(ToolFrame::read(&entry["message"]).encode_to_vec(), bytes, "{entry}");
        }
    }
}
