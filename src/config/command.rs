//! Any executable as a tool.

use super::tree::Field;
use crate::model::Error;

/// A program that is run once for each call.
#[derive(Clone, PartialEq)]
#[must_use]
pub struct CommandTool {
    pub(crate) exec: Vec<String>,
}

/// The keys that only a `[commands.NAME]` table has.
pub(super) const COMMAND_KEYS: &[&str] = &["exec"];

/// Reads those keys. `expand` fills in `~` and `${...}`.
pub(super) fn read<'a>(
    entry: Field<'a>,
    fields: &[Field<'a>],
    expand: &mut dyn FnMut(Field<'a>) -> Result<String, Error>,
) -> Result<CommandTool, Error> {
    let exec = fields.first().ok_or_else(|| entry.error(format!("command `{}` has no `exec`", entry.key)))?;
    Ok(CommandTool { exec: exec.items().into_iter().map(expand).collect::<Result<_, _>>()? })
}
