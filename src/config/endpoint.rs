//! An HTTP address and its credentials: a webhook's, a model's or a voice provider's.

use std::fmt;

use super::secrets::{SHORTEST_SECRET, of_headers};
use super::tree::Field;
use super::vars::{self, Unset};
use crate::model::{Error, ErrorKind};

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Endpoint {
    pub(crate) url: String,
    pub(crate) api_key: Option<String>,
    pub(crate) headers: Vec<(String, String)>,
    /// The variables that it was read from, which no tool may see.
    pub(crate) variables: Vec<String>,
    /// Their values.
    pub(super) secrets: Vec<String>,
    /// Why it cannot be used.
    pub(crate) defect: Option<String>,
}

impl Endpoint {
    pub(crate) fn new(url: impl Into<String>) -> Endpoint {
        Endpoint { url: url.into(), ..Endpoint::default() }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.defect.as_ref().map_or(Ok(()), |defect| Err(Error::new(ErrorKind::Config, defect)))
    }

    /// Takes its credentials out of an error that the other side wrote.
    pub(crate) fn redact(&self, error: Error) -> Error {
        self.credentials().fold(error, Error::without)
    }

    pub(super) fn credentials(&self) -> impl Iterator<Item = &str> {
        let secrets = self.secrets.iter().chain(&self.api_key).map(|secret| secret.trim());
        secrets.chain(of_headers(&self.headers)).filter(|secret| secret.len() >= SHORTEST_SECRET)
    }

    /// Reads `url`, `api_key` or `headers`, for the table that errors call `owner`.
    pub(super) fn read(&mut self, field: Field<'_>, owner: &str) -> Result<(), Error> {
        match field.key {
            "url" => {
                self.url = self.expand(field, owner)?;
                if self.defect.is_none()
                    && !self.url.starts_with("http://")
                    && !self.url.starts_with("https://")
                {
                    return Err(
                        field.error(format!("{owner} needs a URL that starts with http:// or https://"))
                    );
                }
            }
            "api_key" => self.api_key = Some(self.expand(field, owner)?),
            _ => {
                for header in field.table()? {
                    let value = self.expand(header, owner)?;
                    self.headers.push((header.key.to_owned(), value));
                }
            }
        }
        Ok(())
    }

    /// A value that may be a secret.
    pub(super) fn expand(&mut self, field: Field<'_>, owner: &str) -> Result<String, Error> {
        for name in vars::names_in(field.scalar()?) {
            self.secrets.extend(field.document.lookup(&name));
            self.variables.push(name);
        }
        self.expand_openly(field, owner)
    }

    pub(super) fn expand_openly(&mut self, field: Field<'_>, owner: &str) -> Result<String, Error> {
        let expanded = field.document.expand(field.scalar()?);
        Ok(expanded.unwrap_or_else(|Unset(name)| {
            self.defect = Some(format!("{}: {owner} uses ${{{name}}}, which is not set", field.place()));
            String::new()
        }))
    }
}

/// Leaves out everything, since any part may be a secret.
impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").finish_non_exhaustive()
    }
}
