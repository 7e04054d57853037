//! How far a turn has come, in the form that the ledger stores, and the part of it that its client never sees.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Answer;
use crate::host::Session;
use crate::model::limits::{MAX_WHOLE_RESULT, Size};
use crate::model::{Error, ErrorKind, Json};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Progress {
    /// The model's messages and the hosted results, which follow the request's messages.
    pub(super) messages: Vec<Json>,
    /// Those that have hosted calls.
    pub(super) rounds: u32,
    /// The calls of the last message, until the hosted ones have their results.
    pub(super) open: Vec<Planned>,
    /// The digests of the calls that may or may not have had their effect.
    pub(super) cut_off: Vec<String>,
    /// Since the last pause, like `usage`.
    pub(super) text: String,
    pub(super) usage: Value,
    pub(super) answer: Option<Answer>,
}

/// A call of the model's, and what is to become of it. It is fixed here, since the tools may change before it is over.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Planned {
    /// An entry of `tool_calls`.
    Returned(Json),
    Hosted(HostedCall),
    Refused(RefusedCall),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct HostedCall {
    /// The model's.
    pub(super) id: String,
    pub(super) tool: String,
    pub(super) arguments: Json,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RefusedCall {
    pub(super) id: String,
    pub(super) reason: String,
}

impl Progress {
    pub(super) fn add_text(&mut self, text: &str) {
        if !text.is_empty() {
            self.text += if self.text.is_empty() { "" } else { "\n\n" };
            self.text += text;
        }
    }
}

pub(super) fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes <= MAX_WHOLE_RESULT {
        return Ok(());
    }
    let message = format!(
        "the conversation's hosted calls and results are over the limit of {}",
        Size::of(MAX_WHOLE_RESULT)
    );
    Err(Error::new(ErrorKind::TooLarge, message))
}

/// The id of a call that is returned to the client, which leads back to its turn.
pub(super) fn returned_id(turn: &str, position: usize) -> String {
    format!("call_{turn}_{position}")
}

fn turn_of(message: &Json) -> Option<String> {
    let id = message.get("tool_calls")?.items().next()?.get_text("id")?;
    Some(id.strip_prefix("call_")?.split_once('_').filter(|(turn, _)| turn.starts_with("t-"))?.0.to_owned())
}

/// Puts what happened in each earlier turn in place of the one message that the client has of it.
pub(super) async fn restore(
    session: &Session,
    principal: &str,
    messages: Vec<Json>,
) -> Result<Vec<Json>, Error> {
    let (mut restored, mut bytes, ledger) = (Vec::new(), 0, session.host().ledger());
    for message in messages {
        let stored = match turn_of(&message).filter(|_| ledger.exists()) {
            Some(id) => {
                let principal = principal.to_owned();
                ledger.read(move |books| books.turn(&principal, &id)).await?
            }
            None => None,
        };
        match stored.filter(|turn| turn.is_answered) {
            Some(turn) => {
                bytes += turn.progress.len();
                check_size(bytes)?;
                restored.extend(turn.progress.decode::<Progress>()?.messages);
            }
            None => restored.push(message),
        }
    }
    Ok(restored)
}
