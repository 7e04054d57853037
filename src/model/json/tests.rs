use serde_json::Value;

use super::*;
use crate::props::*;

fn json(text: &str) -> Json {
    Json::parse(text.to_owned()).unwrap()
}

#[test]
fn digits_order_and_escapes_are_kept() {
    let text = r#"{"z": 1.10, "a": 123456789012345678901234567890, "e": "\u00e9\ud83d\ude00", "x": -0e+999}"#;
    assert_eq!(json(text).as_str(), text);
    assert_eq!(json(text).get("z").unwrap().as_str(), "1.10");
}

#[test]
fn broken_text_is_repaired() {
    let broken = b"[\"a\xffb\", \"\\ud800\", \"\\udc00\\ud800x\", \"\\\\ud800\"]";
    let repaired: Vec<String> = Json::parse(&broken[..]).unwrap().decode().unwrap();
    assert_eq!(repaired, ["a\u{fffd}b", "\u{fffd}", "\u{fffd}\u{fffd}x", "\\ud800"]);
}

#[test]
fn text_is_put_on_one_line() {
    assert_eq!(json("\n{\r\n\"a\": \"\\n\"}\n").as_str(), r#"{  "a": "\n"}"#);
    assert!(Json::parse("\"a\nb\"").is_err());
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(Json::parse(nested(512)).is_ok());
    assert!(Json::parse(nested(513)).unwrap_err().to_string().contains("limit of 512"));
}

#[test]
fn duplicate_keys_are_found_at_any_depth_and_spelling() {
    assert_eq!(json(r#"{"a": {"a": "a", "b": "{"}, "b": [{"a": 1}, {"a": 2}]}"#).duplicate_key(), None);
    assert_eq!(json(r#"{"x": [{"a": 1, "b": {}, "\u0061" : 2}]}"#).duplicate_key().unwrap(), "a");
}

#[test]
fn with_keeps_the_place_of_a_member() {
    assert_eq!(json(r#"{"a":1,"b":2.0}"#).with("a", &Json::TRUE).as_str(), r#"{"a":true,"b":2.0}"#);
    assert_eq!(json("{ }").with("a", &Json::TRUE).as_str(), r#"{"a":true}"#);
}

fn fragments() -> impl Strategy<Value = Vec<u8>> {
    let pieces: &[&[u8]] = &[
        b"{",
        b"}",
        b"[",
        b"]",
        b"\"",
        b"\"a\"",
        b":",
        b",",
        b" ",
        b"\n",
        b"0",
        b"1",
        b"-",
        b".",
        b"e",
        b"+",
        b"true",
        b"nul",
        b"\\",
        b"\\n",
        b"\\u",
        b"\\ud800",
        b"\\udc00",
        b"\xff",
        b"\xf0\x9f",
        b"\x98\x80",
    ];
    prop::collection::vec(prop::sample::select(pieces), 0..9).prop_map(|pieces| pieces.concat())
}

fn rebuilt(json: &Json) -> Value {
    match json.as_str().as_bytes()[0] {
        b'{' => json.members().map(|(key, value)| (key, rebuilt(&value))).collect(),
        b'[' => json.items().map(|item| rebuilt(&item)).collect(),
        _ => json.decode().unwrap(),
    }
}

proptest! {
    #![proptest_config(cases(1000))]

    #[test]
    fn the_syntax_check_agrees_with_serde(text in fragments()) {
        let expected = serde_json::from_str::<serde::de::IgnoredAny>(&repair::json_text(&text)).is_ok();
        prop_assert_eq!(Json::parse(text).is_ok(), expected);
    }

    #[test]
    fn walking_finds_what_serde_finds(value in values()) {
        let json = json(&format!("{value:#}"));
        prop_assert_eq!(json.duplicate_key(), None);
        prop_assert_eq!(rebuilt(&json), value);
    }

    #[test]
    fn repair_does_not_depend_on_where_text_is_cut(text in fragments(), size in 1_usize..14) {
        let in_pieces = |mut repair: StreamRepair| {
            text.chunks(size).map(|piece| repair.push(piece)).collect::<String>() + &repair.finish()
        };
        prop_assert_eq!(in_pieces(StreamRepair::for_json()), repair::json_text(&text));
        prop_assert_eq!(in_pieces(StreamRepair::for_text()), String::from_utf8_lossy(&text));
    }

    #[test]
    fn the_syntax_check_does_not_depend_on_where_text_is_cut(value in values(), size in 1_usize..9) {
        let mut syntax = SyntaxCheck::default();
        for piece in value.to_string().as_bytes().chunks(size) {
            syntax.feed(piece).unwrap();
        }
        syntax.finish().unwrap();
    }
}

#[test]
fn a_digest_ignores_spelling_and_nothing_else() {
    let digest = |text: &'static str| Json::parse(text).unwrap().digest();
    assert_eq!(
        digest(r#"{"a":[1,{"x":"é","y":null}],"b":{}}"#),
        digest(r#"{ "b":{ }, "\u0061":[1, {"y":null,"x":"\u00e9"}] }"#)
    );
    // It is stored, so it may never change.
    insta::assert_snapshot!(digest(r#"{"a":[1,"x"]}"#), @r"a07f374e492b56636aa7a3c73be1c187af70f39905f26173330934d4bff42010");
    let distinct = [
        "1",
        "1.0",
        r#""1""#,
        "[1]",
        "[[1]]",
        "[1,2]",
        "[2,1]",
        "[12]",
        "[[1],2]",
        "[[1,2]]",
        r#"["a,b"]"#,
        r#"["a","b"]"#,
        "{}",
        "[]",
        r#"{"a":"b"}"#,
        r#"{"b":"a"}"#,
        "100000000000000000000001",
        "100000000000000000000002",
    ];
    assert_eq!(std::collections::HashSet::<_>::from_iter(distinct.map(digest)).len(), distinct.len());
}

/// With more space, every character escaped, and keys in reverse.
fn respelt(value: &Value) -> String {
    let string = |text: &str| {
        format!("\"{}\"", text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>())
    };
    match value {
        Value::String(text) => string(text),
        Value::Array(items) => format!("[ {}\t]", items.iter().map(respelt).collect::<Vec<_>>().join(" ,\n")),
        Value::Object(members) => {
            let members = members.iter().rev().map(|(key, value)| string(key) + " : " + &respelt(value));
            format!("{{ {} }}", members.collect::<Vec<_>>().join("\t, "))
        }
        other => other.to_string(),
    }
}

proptest! {
    #![proptest_config(cases(256))]

    #[test]
    fn any_spelling_has_the_same_digest(value in values()) {
        prop_assert_eq!(json(&respelt(&value)).digest(), Json::from(value).digest());
    }

    #[test]
    fn another_value_has_another_digest(value in values(), at: Pick) {
        let mut text: Vec<char> = value.to_string().chars().collect();
        text.remove(at.index(text.len()));
        if let Ok(other) = Json::parse(String::from_iter(text))
            && other.decode::<Value>().is_ok_and(|other| other != value)
        {
            prop_assert_ne!(other.digest(), Json::from(value).digest());
        }
    }

    #[test]
    fn a_repeated_key_is_found_and_its_last_value_counts(key in ".{0,5}", [a, b] in [values(), values()]) {
        let spelt = Value::from(key.clone());
        let object = json(&format!("{{{spelt}:{a},{}:{b}}}", respelt(&spelt)));
        let nested = json(&format!("[{a},{{\"x\":{object}}}]"));
        prop_assert_eq!(nested.duplicate_key().unwrap(), &*key);
        prop_assert_eq!(object.get(&key), Some(b.into()));
    }

    #[test]
    fn legible_text_means_the_same(text in some(any::<char>(), 20).prop_map(String::from_iter)) {
        let legible = Json::string(&text).legible();
        prop_assert!(legible.chars().all(|c| matches!(c, ' '..='~') || c.is_alphanumeric()));
        prop_assert_eq!(serde_json::from_str::<String>(&legible)?, text);
    }
}
