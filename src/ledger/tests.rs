//! Orders of events between hosts that are hard to bring about from outside.

use std::time::Duration;

use super::*;
use crate::model::*;

/// Two hosts whose leases lapse at once, and the key of a ready call.
async fn two_hosts(folder: &Path, may_rerun: bool) -> ([Ledger; 2], String) {
    let settings = LedgerConfig { lease: Duration::ZERO, ..LedgerConfig::default() };
    let hosts = [(); 2].map(|()| Ledger::new(Some(folder), settings.clone()));
    let call = NewCall {
        name: CallName { principal: "p".into(), session: "s".into(), id: "1".into() },
        digest: "d".into(),
        request: Request { idempotency_key: "key".into(), ..Request::tool("t", Json::EMPTY_OBJECT) },
        target: Target::Hosted { server: "a".into(), binding: "b".into(), may_rerun },
        approval: None,
        patience: Duration::from_secs(3600),
        is_joinable: false,
        view: 0,
    };
    let key = hosts[0].write(move |books| books.open(&call)).await.unwrap();
    (hosts, key)
}

async fn start(host: &Ledger) -> Option<Fence> {
    let start = host.write(|books| books.start("key".into()));
    start.await.unwrap().map(|started| started.fence)
}

async fn finish(host: &Ledger, fence: Fence, text: &'static str) -> Result<(), ErrorKind> {
    host.write(move |books| books.finish(&fence, &Ok(Reply::tool_error(text))))
        .await
        .map_err(|error| error.kind())
}

async fn record(host: &Ledger, key: String) -> CallRecord {
    host.read(move |books| books.standing(&key)).await.unwrap().record
}

#[tokio::test]
async fn a_result_that_comes_after_the_lease_was_given_up_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let ([slow, other], key) = two_hosts(folder.path(), false).await;
    let fence = start(&slow).await.unwrap();
    assert!(start(&other).await.is_none());
    other.write(|books| books.settle(false)).await.unwrap();
    assert_eq!(finish(&slow, fence, "late").await, Err(ErrorKind::Conflict));
    assert!(start(&other).await.is_none());
    assert_eq!(record(&other, key).await.state, CallState::Interrupted);
}

#[tokio::test]
async fn only_the_latest_start_counts_even_on_the_same_host() {
    let folder = tempfile::tempdir().unwrap();
    let ([slow, other], key) = two_hosts(folder.path(), true).await;
    let first = start(&slow).await.unwrap();
    other.write(|books| books.settle(false)).await.unwrap();
    let second = start(&slow).await.unwrap();
    assert_eq!(finish(&slow, first, "first").await, Err(ErrorKind::Conflict));
    assert_eq!(finish(&slow, second, "second").await, Ok(()));
    assert_eq!(record(&other, key).await.result.unwrap().text(), "second");
}

#[tokio::test]
async fn a_call_that_keeps_bringing_down_its_host_is_given_up() {
    let folder = tempfile::tempdir().unwrap();
    let ([doomed, other], key) = two_hosts(folder.path(), true).await;
    let mut starts = 0;
    while start(&doomed).await.is_some() {
        starts += 1;
        other.write(|books| books.settle(false)).await.unwrap();
    }
    assert_eq!((starts, record(&other, key).await.state), (3, CallState::Interrupted));
}

#[tokio::test]
async fn refused_work_changes_nothing_and_spares_its_batch() {
    let folder = tempfile::tempdir().unwrap();
    let ([host, _], key) = two_hosts(folder.path(), false).await;
    let refused = host.write(|books| books.cancel("key").and_then(|()| books.cancel("none")));
    let (refused, accepted) = tokio::join!(refused, host.write(|books| books.open_session("p", "s", None)));
    assert!(refused.is_err() && accepted.is_ok());
    assert_eq!(record(&host, key).await.state, CallState::Running);
}
