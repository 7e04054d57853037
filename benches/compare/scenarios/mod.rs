//! Each scenario measures one kind of work and returns its rows of the table.

mod echo;
mod overlap;
mod pending;
mod sandbox;
mod start;
mod stream;

use crate::Result;
use crate::report::Row;
use crate::workspace::Workspace;

type Scenario = fn(&Workspace) -> Result<Vec<Row>>;

pub(crate) const SCENARIOS: &[(&str, Scenario)] = &[
    ("echo", echo::run),
    ("start", start::run),
    ("overlap", overlap::run),
    ("stream", stream::run),
    ("sandbox", sandbox::run),
    ("pending", pending::run),
];

/// The suffixes of the fixtures' tool names.
const HANDLERS: [&str; 2] = ["sync", "async"];
