//! The functions that serve calls.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::call::Call;
use crate::{Cancelled, Context, Error, Result};

/// An async function or closure, or a plain one inside [`blocking`], with one of these parameter lists:
/// `()`, `(Context)`, `(Arguments)` or `(Arguments, Context)`.
///
/// `Shape` tells the four apart, and is always inferred. The trait is sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a handler",
    note = "a handler takes `()`, `(Context)`, `(Arguments)` or `(Arguments, Context)`, with `Arguments: Deserialize`",
    note = "it is async and its future is `Send`, or it is wrapped in `blocking(...)`"
)]
pub trait Handler<Shape>: Send + Sync + 'static {
    /// What the request's JSON is read into.
    type Arguments: DeserializeOwned + Send + 'static;
    /// What the function returns.
    type Output: Send + 'static;

    #[doc(hidden)]
    const IS_BLOCKING: bool;

    #[doc(hidden)]
    fn call(
        self: Arc<Self>,
        arguments: Self::Arguments,
        call: Arc<Call>,
    ) -> impl Future<Output = Result<Self::Output>> + Send;
}

/// A handler made by [`blocking`].
#[derive(Clone, Copy, Debug)]
pub struct Blocking<F>(F);

/// Makes a handler of a plain function. Each call runs on a thread of its own, where it may block.
///
/// A thread cannot be stopped, so a long function should look at [`Context::is_cancelled`].
pub fn blocking<F>(function: F) -> Blocking<F> {
    Blocking(function)
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct NoArguments {}

macro_rules! handler {
    ($shape:ty, $arguments:ty, [$($generic:ident)?], |$given:pat_param, $call:pat_param| ($($type:ty = $value:expr),*)) => {
        impl<F, R, $($generic: DeserializeOwned + Send + 'static)?> Handler<$shape> for F
        where
            F: Fn($($type),*) -> R + Send + Sync + 'static,
            R: Future<Output: Send + 'static> + Send,
        {
            type Arguments = $arguments;
            type Output = R::Output;
            const IS_BLOCKING: bool = false;

            async fn call(self: Arc<Self>, $given: $arguments, $call: Arc<Call>) -> Result<R::Output> {
                Ok(self($($value),*).await)
            }
        }

        impl<F, R, $($generic: DeserializeOwned + Send + 'static)?> Handler<Blocking<$shape>> for Blocking<F>
        where
            F: Fn($($type),*) -> R + Send + Sync + 'static,
            R: Send + 'static,
        {
            type Arguments = $arguments;
            type Output = R;
            const IS_BLOCKING: bool = true;

            async fn call(self: Arc<Self>, $given: $arguments, call: Arc<Call>) -> Result<R> {
                on_thread(call, move |$call| (self.0)($($value),*)).await
            }
        }
    };
}

handler!((), NoArguments, [], |_arguments, _call| ());
handler!(Context, NoArguments, [], |_arguments, call| (Context = Context(call)));
handler!((A,), A, [A], |arguments, _call| (A = arguments));
handler!((A, Context), A, [A], |arguments, call| (A = arguments, Context = Context(call)));

async fn on_thread<R: Send + 'static>(
    call: Arc<Call>,
    function: impl FnOnce(Arc<Call>) -> R + Send + 'static,
) -> Result<R> {
    match tokio::task::spawn_blocking(move || (!call.is_over()).then(|| function(call))).await {
        Ok(output) => Ok(output.ok_or(Cancelled)?),
        Err(error) => std::panic::resume_unwind(error.try_into_panic()?),
    }
}

/// A `T`, or a `Result` of one. The trait is sealed.
pub trait Outcome<T> {
    #[doc(hidden)]
    fn into_result(self, call: &Call) -> Result<T>;
}

impl<T> Outcome<T> for T {
    fn into_result(self, _: &Call) -> Result<T> {
        Ok(self)
    }
}

impl<T, E: Into<Error>> Outcome<T> for Result<T, E> {
    fn into_result(self, _: &Call) -> Result<T> {
        self.map_err(Into::into)
    }
}

/// A call's encoded result. Public but not exported.
pub struct Reply {
    pub(crate) json: Vec<u8>,
    pub(crate) is_error: bool,
    /// The handler returned `()`, as it must if it streamed.
    pub(crate) is_empty: bool,
}

impl Reply {
    pub(crate) fn new(json: impl Into<Vec<u8>>) -> Reply {
        Reply { json: json.into(), is_error: false, is_empty: false }
    }

    pub(crate) fn of(value: impl Into<Value>) -> Reply {
        Reply::new(value.into().to_string())
    }

    pub(crate) fn empty(json: &str) -> Reply {
        Reply { is_empty: true, ..Reply::new(json) }
    }
}

type Started = Pin<Box<dyn Future<Output = Result<Reply>> + Send>>;

/// A handler with its types erased.
pub(crate) struct Runner {
    pub(crate) start: Box<dyn Fn(Arc<Call>) -> Started + Send + Sync>,
    pub(crate) is_blocking: bool,
    /// A resource's declared type, set once its builder is done.
    pub(crate) mime_type: OnceLock<String>,
}

impl Runner {
    /// `serve` decodes the request, calls the handler and encodes what it returns.
    pub(crate) fn new<H: Handler<S>, S, F: Future<Output = Result<Reply>> + Send + 'static>(
        handler: H,
        serve: impl Fn(Arc<H>, Arc<Call>) -> F + Send + Sync + 'static,
    ) -> Arc<Runner> {
        let handler = Arc::new(handler);
        let start = Box::new(move |call| Box::pin(serve(handler.clone(), call)) as Started);
        Arc::new(Runner { start, is_blocking: H::IS_BLOCKING, mime_type: OnceLock::new() })
    }
}
