//! What the property tests share.

use proptest::collection::vec;
pub(crate) use proptest::prelude::*;
pub(crate) use proptest::sample::{Index as Pick, select};
use proptest::test_runner::RngSeed;
use serde_json::Value;

/// The same `count` cases on every run, unless `PROPTEST_CASES` or `PROPTEST_RNG_SEED` says otherwise.
pub(crate) fn cases(count: u32) -> ProptestConfig {
    ProptestConfig { cases: count, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() }
}

/// Fewer than `bound` of them.
pub(crate) fn some<S: Strategy>(item: S, bound: usize) -> impl Strategy<Value = Vec<S::Value>> {
    vec(item, 0..bound)
}

/// One of the `|`-separated `words`.
pub(crate) fn one_of(words: &'static str) -> impl Strategy<Value = &'static str> {
    select(words.split('|').collect::<Vec<_>>())
}

/// Text put together from the `|`-separated `parts`.
pub(crate) fn spliced(parts: &'static [u8], bound: usize) -> impl Strategy<Value = Vec<u8>> {
    let parts: Vec<_> = parts.split(|&byte| byte == b'|').collect();
    some(select(parts), bound).prop_map(|parts| parts.concat())
}

/// Where a stream is cut on its way.
#[derive(Clone, Debug)]
pub(crate) struct Cuts(Vec<usize>);

pub(crate) fn cuts() -> impl Strategy<Value = Cuts> {
    vec(prop_oneof![3 => 1..8_usize, 1 => 8..300_usize], 1..5).prop_map(Cuts)
}

impl Cuts {
    pub(crate) fn of<'a>(&self, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
        let pieces = self.0.iter().cycle().map_while(|&size| bytes.split_off(..size.min(bytes.len())));
        pieces.take_while(|piece| !piece.is_empty()).collect()
    }
}

/// JSON whose strings are full of JSON's own punctuation.
pub(crate) fn values() -> impl Strategy<Value = Value> {
    let letters: Vec<char> = "a\"\\{}[],: \né😀".chars().collect();
    let text = some(select(letters), 40).prop_map(String::from_iter).boxed();
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text.clone().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, move |inner| {
        prop_oneof![
            some(inner.clone(), 4).prop_map(Value::from),
            some((text.clone(), inner), 4).prop_map(Value::from_iter),
        ]
    })
}

/// A runtime for one case, since `proptest!` cannot be async.
pub(crate) fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
