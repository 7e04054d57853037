//! The one way in which a call waits for someone.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use tokio_util::sync::{CancellationToken, DropGuard};

use crate::model::limits::{KIB, MAX_MESSAGE, Size};
use crate::model::{Answer, Error, ErrorKind, Fault, InputRequest, Json, code, lock};

/// All of a pause's answers travel in one message.
const MAX_ANSWERS: usize = MAX_MESSAGE - 256 * KIB;

/// Why a call is waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PauseKind {
    /// The running tool asked for input.
    Input,
}

/// A call waiting for answers. Its timeout stands still meanwhile.
///
/// The call goes on once every request is answered or refused. Dropping the last clone refuses those
/// that are left, so a forgotten pause does not hang the call.
#[derive(Clone)]
pub struct Pause(Arc<State>);

struct State {
    requests: Vec<InputRequest>,
    expires_at: SystemTime,
    closed: CancellationToken,
    answering: Mutex<Answering>,
}

type Resume = Box<dyn FnOnce(Vec<Answer>) + Send>;

struct Answering {
    outcomes: Vec<Option<Result<Json, Fault>>>,
    resume: Option<Resume>,
}

/// Held by the waiting call. Dropping it closes the pause.
pub(crate) struct OpenPause {
    _close: DropGuard,
}

impl Pause {
    pub(crate) fn open(
        requests: Vec<InputRequest>,
        expires_at: SystemTime,
        resume: impl FnOnce(Vec<Answer>) + Send + 'static,
    ) -> (Pause, OpenPause) {
        let closed = CancellationToken::new();
        let answering = Answering { outcomes: vec![None; requests.len()], resume: Some(Box::new(resume)) };
        let open = OpenPause { _close: closed.clone().drop_guard() };
        (Pause(Arc::new(State { requests, expires_at, closed, answering: Mutex::new(answering) })), open)
    }

    /// Why the call is waiting.
    pub fn kind(&self) -> PauseKind {
        PauseKind::Input
    }

    /// What it is waiting for.
    pub fn requests(&self) -> &[InputRequest] {
        &self.0.requests
    }

    /// When the call gives up, as [`ErrorKind::Expired`].
    pub fn expires_at(&self) -> SystemTime {
        self.0.expires_at
    }

    /// Answers one request with the MCP result of its kind. The first answer counts, and repeating it is
    /// harmless. After an error the request is still open.
    pub fn answer(&self, key: &str, result: impl Into<Json>) -> Result<(), Error> {
        let result = result.into();
        if !result.is_object() {
            return Err(Error::new(ErrorKind::InvalidInput, "an answer must be a JSON object"));
        }
        self.settle(key, Ok(result))
    }

    /// Tells the tool that one request will not be answered, and why.
    pub fn refuse(&self, key: &str, reason: &str) -> Result<(), Error> {
        self.settle(key, Err(Fault::new(code::REFUSED, reason)))
    }

    /// Waits until answers are no longer wanted, because the call went on or ended. Cancel-safe.
    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    /// Passes on the word of a client that will not answer again. If it is no use, the tool is told why.
    pub(crate) fn conclude(&self, key: &str, outcome: Result<Json, Fault>) {
        let settled =
            outcome.map_or_else(|fault| self.settle(key, Err(fault)), |result| self.answer(key, result));
        if let Err(error) = settled {
            let _ = self.refuse(key, error.message());
        }
    }

    fn settle(&self, key: &str, outcome: Result<Json, Fault>) -> Result<(), Error> {
        let Some(index) = self.requests().iter().position(|request| request.key == key) else {
            return Err(Error::new(ErrorKind::NotFound, format!("the pause has no request `{key}`")));
        };
        let mut answering = lock(&self.0.answering);
        match &answering.outcomes[index] {
            Some(first) if *first == outcome => return Ok(()),
            Some(_) => {
                return Err(Error::new(ErrorKind::InvalidInput, format!("`{key}` was answered already")));
            }
            None if self.0.closed.is_cancelled() => {
                return Err(Error::new(ErrorKind::Expired, "the call is no longer waiting for an answer"));
            }
            None => {}
        }
        let size = |outcome: &Result<Json, Fault>| outcome.as_ref().map_or_else(Fault::weight, Json::len);
        if answering.outcomes.iter().flatten().chain([&outcome]).map(size).sum::<usize>() > MAX_ANSWERS {
            let message = format!("the answers are over the limit of {}", Size::of(MAX_ANSWERS));
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        answering.outcomes[index] = Some(outcome);
        if answering.outcomes.iter().all(Option::is_some) {
            answering.resume(self.requests());
        }
        Ok(())
    }
}

impl Answering {
    fn resume(&mut self, requests: &[InputRequest]) {
        let Some(resume) = self.resume.take() else { return };
        let unanswered = || Err(Fault::new(code::REFUSED, "the caller did not answer"));
        let answers = requests.iter().zip(&self.outcomes).map(|(request, outcome)| Answer {
            key: request.key.clone(),
            outcome: outcome.clone().unwrap_or_else(unanswered),
            params: Some(request.params.clone()),
        });
        resume(answers.collect());
    }
}

impl Drop for State {
    fn drop(&mut self) {
        lock(&self.answering).resume(&self.requests);
    }
}

impl fmt::Debug for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pause").field("requests", &self.0.requests).finish_non_exhaustive()
    }
}
