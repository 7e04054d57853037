use super::{Connection, Start};
use crate::model::Error;

pub(super) async fn launch(_plan: crate::process::Plan, _start: Start) -> Result<Connection, Error> {
    todo!()
}
