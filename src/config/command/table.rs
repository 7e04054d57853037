//! A `[commands.NAME]` table.

use super::{CommandTool, Mistake, template};
use crate::config::tree::{Field, Node, Value};
use crate::config::vars;
use crate::model::json::Object;
use crate::model::{Error, ErrorKind, Json};

/// The keys that only a `[commands.NAME]` table has.
pub(in crate::config) const COMMAND_KEYS: &[&str] =
    &["exec", "description", "input", "stdin", "mime_type", "success_codes"];

type Expand<'a> = dyn FnMut(Field<'_>) -> Result<String, Error> + 'a;

/// Reads those keys. `expand` fills in `~` and `${...}`.
pub(in crate::config) fn read(
    entry: Field<'_>,
    fields: &[Field<'_>],
    expand: &mut Expand<'_>,
) -> Result<CommandTool, Error> {
    let find = |key: &str| fields.iter().copied().find(|field| field.key == key);
    let exec = find("exec").ok_or_else(|| entry.error(format!("command `{}` has no `exec`", entry.key)))?;
    if !exec.is_list() {
        return Err(exec
            .expected("a list of the program and each argument")
            .with_hint(r#"no shell is involved; write it like exec = ["rg", "--", "{pattern}"]"#));
    }
    let words: Vec<String> =
        exec.items().into_iter().map(|item| word(item, expand)).collect::<Result<_, _>>()?;
    let tool = fields.iter().copied().try_fold(CommandTool::new(words), setting)?;

    let Err(Mistake { key, position, error }) = tool.check(entry.key) else { return Ok(tool) };
    let field = find(key).unwrap_or(entry);
    let parts = field.table().unwrap_or_else(|_| field.items());
    let place = position.and_then(|at| parts.get(at)).unwrap_or(&field).place();
    Err(error.within(ErrorKind::Config, place))
}

fn setting(tool: CommandTool, field: Field<'_>) -> Result<CommandTool, Error> {
    Ok(match field.key {
        "description" => tool.description(field.text()?),
        "input" => tool.input(json(field)?),
        "stdin" if field.text().is_ok_and(|mode| mode == "json") => tool.stdin_json(),
        "stdin" => return Err(field.expected(r#""json", or left out"#)),
        "mime_type" if field.text()?.contains('/') => tool.mime_type(field.text()?),
        "mime_type" => return Err(field.expected(r#"a MIME type, such as "image/png""#)),
        "success_codes" => {
            let code = |item: Field<'_>| u8::try_from(item.count().ok()?).ok();
            let codes: Option<Vec<u8>> = field.items().into_iter().map(code).collect();
            let codes = codes.filter(|codes| !codes.is_empty());
            tool.success_codes(codes.ok_or_else(|| field.expected("a list of exit statuses from 0 to 255"))?)
        }
        _ => tool,
    })
}

/// Expands each variable by itself and escapes its value, so that no value is taken for a placeholder.
fn word(field: Field<'_>, expand: &mut Expand<'_>) -> Result<String, Error> {
    let mut value_of = |reference: &str| {
        let node = Node { offset: field.node.offset, value: Value::Text(reference.to_owned()) };
        expand(Field { node: &node, ..field }).map(|value| template::escape(&value))
    };
    let (mut word, mut rest) = (String::new(), field.scalar()?);
    if rest == "~" || rest.starts_with("~/") {
        (word, rest) = (value_of("~")?, &rest[1..]);
    }
    while let Some(at) = rest.find("${")
        && let Some(length) = vars::closing_brace(&rest[at + 2..])
    {
        // `$${NAME}` is expanded too, to `${NAME}`.
        let (start, end) = (at - usize::from(rest[..at].ends_with('$')), at + length + "${}".len());
        word += &rest[..start];
        word += &value_of(&rest[start..end])?;
        rest = &rest[end..];
    }
    Ok(word + rest)
}

fn json(field: Field<'_>) -> Result<Json, Error> {
    match &field.node.value {
        Value::Text(text) => Ok(Json::string(text)),
        Value::Bool(_) | Value::Number(_) => Json::parse(field.scalar()?.trim_start_matches('+').to_owned())
            .map_err(|_| field.expected("a number that JSON can hold")),
        Value::List(_) => field.items().into_iter().map(json).collect::<Result<Vec<_>, _>>().map(Json::array),
        Value::Table(_) => {
            let add = |all: Object, member: Field<'_>| Ok(all.member(member.key, &json(member)?));
            field.table()?.into_iter().try_fold(Object::new(), add).map(Object::build)
        }
    }
}
