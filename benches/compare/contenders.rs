//! The ways to serve a tool over MCP on stdio.

use std::process::Command;

use crate::Result;
use crate::client::Client;
use crate::workspace::Workspace;

#[derive(Clone, Copy)]
pub(crate) struct Contender {
    pub(crate) name: &'static str,
    /// Serves this contender's version of a fixture in benches/tools.
    command: fn(&Workspace, &str) -> Command,
}

/// toolbay comes first in a field of contenders; the rest are its peers.
pub(crate) const PYTHON: [Contender; 2] = [TOOLBAY_PYTHON, OFFICIAL_PYTHON];

pub(crate) const TOOLBAY_PYTHON: Contender = Contender {
    name: "toolbay",
    command: |workspace, fixture| {
        let mut command = workspace.toolbay();
        command.arg("serve").arg(workspace.path(&format!("toolbay_sdk/{fixture}.py")));
        command
    },
};

const OFFICIAL_PYTHON: Contender = Contender {
    name: "official Python SDK",
    command: |workspace, fixture| {
        let mut command = workspace.python();
        command.arg(workspace.path(&format!("official_sdk/{fixture}.py")));
        command
    },
};

impl Contender {
    pub(crate) fn connect(&self, workspace: &Workspace, fixture: &str) -> Result<Client> {
        Client::connect((self.command)(workspace, fixture))
    }
}

pub(crate) fn connect_all(field: &[Contender], workspace: &Workspace, fixture: &str) -> Result<Vec<Client>> {
    field.iter().map(|contender| contender.connect(workspace, fixture)).collect()
}
