use super::{Connection, Start};
use crate::model::Error;

pub(super) fn prepare(_tool: &crate::config::CommandTool, _start: Start) -> Result<Connection, Error> {
    todo!()
}
