//! What was said in a session.

use std::time::SystemTime;

#[cfg(feature = "http")]
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limits::{MIB, Size};
use super::names::check_id;
use super::record::as_timestamp;
use super::{Error, ErrorKind};

/// Who said something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The person.
    User,
    /// The model.
    Assistant,
    /// The application.
    System,
}

impl Role {
    pub(crate) fn name(self) -> &'static str {
        ["user", "assistant", "system"][self as usize]
    }
}

/// An entry of a session's transcript.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "http", derive(JsonSchema))]
#[non_exhaustive]
pub struct Message {
    /// What to read on after. Numbers rise, with gaps.
    pub number: u64,
    /// Names it within its session.
    pub id: String,
    /// Who said it.
    pub role: Role,
    /// What was said.
    pub text: String,
    /// When it entered the transcript.
    #[serde(serialize_with = "as_timestamp")]
    #[cfg_attr(feature = "http", schemars(with = "String", extend("format" = "date-time")))]
    pub created_at: SystemTime,
}

/// A message to append to a transcript.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "http", derive(JsonSchema))]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct NewMessage {
    /// Makes it safe to append again.
    pub(crate) id: Option<String>,
    pub(crate) role: Role,
    pub(crate) text: String,
}

impl NewMessage {
    pub(crate) const MAX_TEXT: usize = MIB;

    /// The text must not be blank, and may have up to 1 MiB.
    pub fn new(role: Role, text: impl Into<String>) -> NewMessage {
        NewMessage { id: None, role, text: text.into() }
    }

    /// Names it within its session, which makes it safe to append again.
    pub fn id(self, id: impl Into<String>) -> NewMessage {
        NewMessage { id: Some(id.into()), ..self }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.text.trim().is_empty() || self.text.len() > NewMessage::MAX_TEXT {
            let message =
                format!("a message's text must not be blank, nor over {}", Size::of(NewMessage::MAX_TEXT));
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        self.id.as_ref().map_or(Ok(()), |id| check_id("a message", id))
    }
}

/// What one speaker of a voice session has said so far.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "http", derive(JsonSchema))]
#[non_exhaustive]
pub struct Turn {
    /// The id that its [`Message`] will have.
    pub id: String,
    /// Who speaks.
    pub role: Role,
    /// All of it so far.
    pub text: String,
    /// Whether it is over.
    #[serde(rename = "final")]
    pub is_final: bool,
}
