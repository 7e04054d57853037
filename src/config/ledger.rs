//! The settings of the ledger, and of what waits in it.

use std::fmt;
use std::time::Duration;

use super::tree::Field;
use super::vars::{self, Unset};
use crate::model::names::is_plain;
use crate::model::{Error, OPERATOR};

pub(super) const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const DECLARED_KEYS: &[&str] = &["approvers", "approval_expiry", "result_expiry"];
const WEBHOOK_KEYS: &[&str] = &["url", "headers"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct LedgerConfig {
    pub(crate) retention: Duration,
    pub(crate) max_size: u64,
    pub(crate) lease: Duration,
    pub(crate) webhook: Option<Webhook>,
    pub(crate) declared: DeclaredTools,
}

impl Default for LedgerConfig {
    fn default() -> LedgerConfig {
        LedgerConfig {
            retention: 30 * DAY,
            max_size: 4 << 30,
            lease: Duration::from_secs(30),
            webhook: None,
            declared: DeclaredTools::new(),
        }
    }
}

/// The rules for tools that sessions declare and their clients run: the `[declared]` table.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct DeclaredTools {
    pub(crate) approvers: Vec<String>,
    pub(crate) approval_expiry: Duration,
    pub(crate) result_expiry: Duration,
}

impl Default for DeclaredTools {
    fn default() -> DeclaredTools {
        DeclaredTools { approvers: vec![OPERATOR.to_owned()], approval_expiry: DAY, result_expiry: 7 * DAY }
    }
}

impl DeclaredTools {
    /// The defaults.
    pub fn new() -> DeclaredTools {
        DeclaredTools::default()
    }

    /// As [`ServerConfig::approvers`](crate::ServerConfig::approvers).
    pub fn approvers(self, names: impl IntoIterator<Item = impl Into<String>>) -> DeclaredTools {
        DeclaredTools { approvers: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// How long a call waits for its approval. The default is a day.
    pub fn approval_expiry(self, approval_expiry: Duration) -> DeclaredTools {
        DeclaredTools { approval_expiry, ..self }
    }

    /// How long a call waits for its client's result. The default is a week.
    pub fn result_expiry(self, result_expiry: Duration) -> DeclaredTools {
        DeclaredTools { result_expiry, ..self }
    }

    pub(super) fn read(table: Field<'_>) -> Result<DeclaredTools, Error> {
        table.table()?.into_iter().try_fold(DeclaredTools::new(), |rules, field| match field.key {
            "approvers" => approvers(field).map(|names| rules.approvers(names)),
            "approval_expiry" => field.duration().map(|expiry| rules.approval_expiry(expiry)),
            "result_expiry" => field.duration().map(|expiry| rules.result_expiry(expiry)),
            _ => Err(field.unknown(DECLARED_KEYS)),
        })
    }
}

pub(super) fn approvers<'a>(field: Field<'a>) -> Result<Vec<&'a str>, Error> {
    let names = field.texts()?;
    if names.is_empty() || !names.iter().all(|name| is_plain(name)) {
        return Err(field.expected(r#"a list of "operator", "caller" or principals' names"#));
    }
    Ok(names)
}

/// An address to which each new [`Receipt`](crate::Receipt) is posted as JSON. It needs the `http` feature.
#[derive(Clone, Default, PartialEq)]
#[must_use]
pub struct Webhook {
    pub(crate) url: String,
    pub(crate) headers: Vec<(String, String)>,
    /// The variables that it was read from, which no tool may see.
    pub(crate) variables: Vec<String>,
    /// Why it cannot be used. Its receipts then wait for a host that can.
    pub(crate) defect: Option<String>,
}

impl Webhook {
    /// Takes an `http` or `https` URL.
    pub fn new(url: impl Into<String>) -> Webhook {
        Webhook { url: url.into(), ..Webhook::default() }
    }

    /// Adds a header to every request.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Webhook {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// A URL, or a table.
    pub(super) fn read(given: Field<'_>) -> Result<Webhook, Error> {
        let mut webhook = Webhook::default();
        let fields =
            if given.text().is_ok() { vec![Field { key: "url", ..given }] } else { given.table()? };
        for field in fields {
            match field.key {
                "url" => webhook.url = webhook.expand(field)?,
                "headers" => {
                    for header in field.table()? {
                        let value = webhook.expand(header)?;
                        webhook = webhook.header(header.key, value);
                    }
                }
                _ => return Err(field.unknown(WEBHOOK_KEYS)),
            }
        }
        if webhook.defect.is_none()
            && !webhook.url.starts_with("http://")
            && !webhook.url.starts_with("https://")
        {
            return Err(given.error("`webhook` needs a URL that starts with http:// or https://"));
        }
        Ok(webhook)
    }

    fn expand(&mut self, field: Field<'_>) -> Result<String, Error> {
        self.variables.extend(vars::names_in(field.scalar()?));
        let expanded = vars::expand(field.scalar()?, &|name| vars::lookup(name, &field.document.folder));
        Ok(expanded.unwrap_or_else(|Unset(name)| {
            self.defect = Some(format!("{}: `webhook` uses ${{{name}}}, which is not set", field.place()));
            String::new()
        }))
    }
}

/// Leaves out the URL and the headers, which may be secrets.
impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").finish_non_exhaustive()
    }
}
