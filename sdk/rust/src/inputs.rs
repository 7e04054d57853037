//! One call's questions, from their asking to their answers.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use prost::Message;
use serde_json::Value;

use crate::call::Call;
use crate::outbox::OVERHEAD;
use crate::question::Reader;
use crate::wire::answer::Outcome;
use crate::wire::tool_frame::Body;
use crate::{Fault, InputError, Question, wire};

/// An answer to come. Await it, or in a blocking handler call [`Pending::blocking_wait`].
///
/// Dropping it withdraws the question, unless that has been sent.
#[must_use = "a question is not sent until its answer is awaited"]
pub struct Pending<T> {
    call: Arc<Call>,
    /// The question's key, or why it cannot be asked.
    key: Result<String, Fault>,
    read: Reader<T>,
}

impl<T> Pending<T> {
    pub(crate) fn new(call: Arc<Call>, Question { key, method, params, read }: Question<T>) -> Pending<T> {
        let key =
            call.update(|state| state.inputs.get_or_insert_default().add(&call, key, method, params.into()));
        Pending { call, key, read }
    }

    /// Blocks the thread until the answer is here.
    ///
    /// # Panics
    /// If it is called from async code.
    pub fn blocking_wait(self) -> Result<T, InputError> {
        self.call.runtime.block_on(self.answer()).map_err(InputError)
    }

    async fn answer(&self) -> Result<T, Fault> {
        let key = self.key.as_ref().map_err(Fault::clone)?;
        match self.call.until(|state| state.inputs.as_mut()?.poll(&self.call, key)).await? {
            Some(Outcome::Result(json)) => {
                serde_json::from_slice(&json).and_then(self.read).map_err(|error| {
                    Fault::invalid(format_args!("the answer does not fit the question: {error}"))
                })
            }
            Some(Outcome::Fault(wire::Fault { code, message, data })) => {
                Err(Fault { code, message, data: serde_json::from_slice(&data).ok() })
            }
            None => Err(Fault::invalid("the answer is empty")),
        }
    }
}

impl<T: 'static> IntoFuture for Pending<T> {
    type Output = Result<T, InputError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.answer().await.map_err(InputError) })
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        if let Ok(key) = &self.key {
            self.call.update(|state| state.inputs.as_mut().map(|inputs| inputs.withdraw(key)));
        }
    }
}

impl<T> fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("key", &self.key).finish_non_exhaustive()
    }
}

#[derive(Default)]
pub(crate) struct Inputs {
    keys: HashSet<String>,
    unsent: VecDeque<wire::InputRequest>,
    unanswered: HashSet<String>,
    answers: HashMap<String, Option<Outcome>>,
}

impl Inputs {
    fn add(
        &mut self,
        call: &Call,
        key: Option<String>,
        method: String,
        mut params: Value,
    ) -> Result<String, Fault> {
        let key = key.unwrap_or_else(|| {
            format!("{}-{}", method.split('/').next().unwrap_or_default(), self.keys.len() + 1)
        });
        if !self.keys.insert(key.clone()) {
            return Err(Fault::invalid(format_args!("the key `{key}` is used twice in one call")));
        }
        let caller = call.request.caller.as_ref();
        if params["mode"] == "url" && params["elicitationId"].is_null() {
            // It must be the same when the call runs again.
            params["elicitationId"] = format!("{}-{key}", caller.map_or("", |it| &it.idempotency_key)).into();
        }
        let is_same = |known: &&wire::Answer| {
            known.key == key && (known.params.is_empty() || is_same_json(&known.params, &params.to_string()))
        };
        if let Some(known) = caller.and_then(|caller| caller.answers.iter().find(is_same)) {
            self.answers.insert(key.clone(), known.outcome.clone());
            return Ok(key);
        }
        let request = wire::InputRequest { key: key.clone(), method, params: params.to_string().into() };
        if size(&request) + OVERHEAD > call.limits().frame {
            let limit = call.limits().frame;
            return Err(Fault::invalid(format_args!(
                "the question is over the host's limit of {limit} bytes"
            )));
        }
        self.unsent.push_back(request);
        Ok(key)
    }

    /// Takes a question's answer. If there is none yet, sends all that the host's limits allow.
    fn poll(&mut self, call: &Call, key: &str) -> Option<Option<Outcome>> {
        let answer = self.answers.remove(key);
        while answer.is_none()
            && let Some(ask) = self.next_ask(call)
        {
            call.outbox().send(call.number, Body::Ask(ask));
        }
        answer
    }

    fn next_ask(&mut self, call: &Call) -> Option<wire::Ask> {
        let (mut requests, mut room) = (Vec::new(), call.limits().frame.saturating_sub(OVERHEAD));
        while self.unanswered.len() < call.limits().open_inputs
            && let Some(request) = self.unsent.pop_front_if(|request| size(request) <= room)
        {
            room -= size(&request);
            self.unanswered.insert(request.key.clone());
            requests.push(request);
        }
        (!requests.is_empty()).then_some(wire::Ask { requests })
    }

    pub(crate) fn receive(&mut self, answers: Vec<wire::Answer>) {
        for answer in answers {
            if self.unanswered.remove(&answer.key) {
                self.answers.insert(answer.key, answer.outcome);
            }
        }
    }

    fn withdraw(&mut self, key: &str) {
        self.unsent.retain(|request| request.key != key);
    }
}

/// With its tag and length.
fn size(request: &wire::InputRequest) -> usize {
    1 + prost::length_delimiter_len(request.encoded_len()) + request.encoded_len()
}

fn is_same_json(known: &[u8], own: &str) -> bool {
    serde_json::from_slice::<Value>(known)
        .is_ok_and(|known| own.parse::<Value>().is_ok_and(|own| own == known))
}
