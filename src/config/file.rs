//! The meaning of a config file's keys.

use std::ffi::OsString;

use super::server::Defect;
use super::tree::{Document, Field, Node};
use super::vars::{self, Unset};
use super::{HostConfig, Launch, ServerConfig, check_server_name};
use crate::model::names::is_plain;
use crate::model::{Error, ErrorKind};

const TOP_KEYS: &[&str] = &["servers"];
const SERVER_KEYS: &[&str] = &[
    "run",
    "env",
    "cwd",
    "prefix",
    "timeout",
    "start_timeout",
    "input_timeout",
    "ping_timeout",
    "stop_timeout",
    "restart_limit",
    "restart_cooldown",
    "max_result",
    "include",
    "exclude",
    "retry",
    "intercept",
];

pub(super) fn read(document: &Document, root: &Node) -> Result<HostConfig, Error> {
    let mut config = HostConfig::new();
    for field in (Field { document, key: "the file", node: root }).table()? {
        match field.key {
            "servers" => {
                for entry in field.table()? {
                    config.servers.push(server(entry)?);
                }
            }
            _ => return Err(field.unknown(TOP_KEYS)),
        }
    }
    if config.servers.is_empty() {
        return Err(Error::new(ErrorKind::Config, format!("{} names no servers", document.path.display()))
            .with_hint("add one, such as:\n  [servers.notes]\n  run = \"notes.py\""));
    }
    Ok(config)
}

fn server(entry: Field<'_>) -> Result<ServerConfig, Error> {
    check_server_name(entry.key)
        .map_err(|error| error.within(ErrorKind::Config, entry.document.place(entry.node.offset)))?;
    let mut strings = Strings { defect: None };
    let mut config = ServerConfig::named(entry.key).cwd(&entry.document.folder);
    let mut launch = None;
    for field in entry.table()? {
        config = match field.key {
            "run" => {
                launch = Some(strings.launch(field)?);
                config
            }
            "env" => field.table()?.into_iter().try_fold(config, |config, variable| {
                if variable.key.is_empty() || variable.key.contains(['=', '\0']) {
                    return Err(variable.error(format!("{:?} cannot be a variable's name", variable.key)));
                }
                Ok(config.env(variable.key, strings.expand(variable)?))
            })?,
            "cwd" => config.cwd(entry.document.folder.join(strings.expand(field)?)),
            "prefix" => match field.text()? {
                prefix if prefix.is_empty() || is_plain(prefix) => config.prefix(prefix),
                _ => return Err(field.expected("made of letters, digits, `_`, `-` and `.`")),
            },
            "timeout" => config.timeout(field.duration()?),
            "start_timeout" => config.start_timeout(field.duration()?),
            "input_timeout" => config.input_timeout(field.duration()?),
            "ping_timeout" => config.ping_timeout(field.duration()?),
            "stop_timeout" => config.stop_timeout(field.duration()?),
            "restart_limit" => config.restart_limit(field.count()?),
            "restart_cooldown" => config.restart_cooldown(field.duration()?),
            "max_result" => config.max_result(field.size()?),
            "include" => config.include(field.texts()?),
            "exclude" => config.exclude(field.texts()?),
            "retry" => config.retry(field.texts()?),
            "intercept" => config.intercept(field.texts()?),
            _ => return Err(field.unknown(SERVER_KEYS)),
        };
    }
    let launch = launch.ok_or_else(|| {
        entry.error(format!("server `{}` has nothing to run", entry.key)).with_hint(r#"add run = "FILE""#)
    })?;
    Ok(ServerConfig { launch, defect: strings.defect, ..config })
}

/// Expands one server's strings. A variable without a value disables that server and no other.
struct Strings {
    defect: Option<Defect>,
}

impl Strings {
    fn expand(&mut self, field: Field<'_>) -> Result<String, Error> {
        let expanded = vars::expand(field.scalar()?, &|name| vars::lookup(name, &field.document.folder));
        Ok(expanded.unwrap_or_else(|Unset(name)| {
            self.defect.get_or_insert_with(|| Defect {
                message: field
                    .error(format!("`{}` uses ${{{name}}}, which is not set", field.key))
                    .to_string(),
                hint: format!("set it in toolbay's environment, or give a default with ${{{name}:-VALUE}}"),
            });
            String::new()
        }))
    }

    fn launch(&mut self, field: Field<'_>) -> Result<Launch, Error> {
        if !field.is_list() {
            field
                .text()
                .map_err(|_| field.expected("a file's name, or a list of a program and its arguments"))?;
            return Ok(Launch::File(self.expand(field)?.into()));
        }
        let argv: Vec<OsString> = field
            .items()
            .into_iter()
            .map(|item| self.expand(item).map(Into::into))
            .collect::<Result<_, _>>()?;
        if argv.is_empty() {
            Err(field.expected("a list that starts with a program"))
        } else {
            Ok(Launch::Command(argv))
        }
    }
}
