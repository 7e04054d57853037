//! The ways in which a call fails.

use std::error::Error as StdError;
use std::fmt;

use serde_json::Value;

/// JSON-RPC error codes.
pub(crate) mod code {
    pub(crate) const NO_SUCH_RESOURCE: i32 = -32002;
    pub(crate) const MISSING_CAPABILITY: i32 = -32021;
    pub(crate) const UNKNOWN_METHOD: i32 = -32601;
    pub(crate) const INVALID_PARAMS: i32 = -32602;
    pub(crate) const INTERNAL: i32 = -32603;
    pub(crate) const CANCELLED: i32 = -32800;
}

/// What a handler that can fail usually returns.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Why a handler failed. Any error converts into it with `?`, and so does a string.
///
/// From a tool it becomes an error result, which the model can read, unless it holds a [`Fault`].
pub struct Error(Box<dyn StdError + Send + Sync>);

impl Error {
    /// The error inside, if it is a `T`.
    pub fn downcast_ref<T: StdError + 'static>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }

    /// The fault that ends the call, if this error stands for one.
    pub(crate) fn as_fault(&self) -> Option<Fault> {
        match self.downcast_ref::<InputError>() {
            // It tells the caller which capability it lacks.
            Some(InputError(fault)) => (fault.code == code::MISSING_CAPABILITY).then(|| fault.clone()),
            None => self.downcast_ref().cloned(),
        }
    }
}

impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for Error {
    fn from(error: E) -> Error {
        Error(error.into())
    }
}

/// The message, followed by those of its sources.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        std::iter::successors(self.0.source(), |&error| error.source())
            .try_for_each(|source| write!(f, ": {source}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A JSON-RPC error. Returned from a handler, it ends the call without a result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fault {
    /// The JSON-RPC error code.
    pub code: i32,
    /// What went wrong.
    pub message: String,
    /// Details for programs.
    pub data: Option<Value>,
}

impl Fault {
    /// A fault without data.
    pub fn new(code: i32, message: impl Into<String>) -> Fault {
        Fault { code, message: message.into(), data: None }
    }

    /// Adds details for programs.
    #[must_use]
    pub fn with_data(self, data: impl Into<Value>) -> Fault {
        Fault { data: Some(data.into()), ..self }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Fault {
        Fault::new(code::INVALID_PARAMS, message.to_string())
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for Fault {}

/// A [`Question`](crate::Question) got no usable answer: the caller refused, failed or cannot answer it.
#[derive(Clone, Debug, PartialEq)]
pub struct InputError(pub(crate) Fault);

impl InputError {
    /// The JSON-RPC error code: -32021 if the caller lacks the capability, -32800 if the call was cancelled.
    pub fn code(&self) -> i32 {
        self.0.code
    }

    /// Details for programs.
    pub fn data(&self) -> Option<&Value> {
        self.0.data.as_ref()
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl StdError for InputError {}

/// The call was cancelled, or is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cancelled;

impl From<Cancelled> for Fault {
    fn from(cancelled: Cancelled) -> Fault {
        Fault::new(code::CANCELLED, cancelled.to_string())
    }
}

impl fmt::Display for Cancelled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the call was cancelled")
    }
}

impl StdError for Cancelled {}
