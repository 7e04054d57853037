//! No descendant outlives its server or the host, even an orphan in a session of its own that ignores SIGTERM.

use nix::sys::signal::Signal;
use serde_json::json;
use toolbay::*;

use crate::support::binary::{RawClient, signal};
use crate::support::processes::{Watched, tree_around};
use crate::support::*;

fn marker(test: &str) -> String {
    format!("orphan-of-{test}-{}.", std::process::id())
}

async fn with_orphan(test: &str) -> (Manager, Vec<Watched>) {
    let manager = Manager::new(kit("kit").stop_timeout(ms(1)));
    manager.call(Request::tool("spawn", json!({ "marker": marker(test) }))).text().await;
    let tree = tree_around(&marker(test));
    assert!(tree.len() >= 3 && !tree.iter().any(Watched::is_dead));
    (manager, tree)
}

#[tokio::test]
async fn a_stop_returns_only_when_the_whole_tree_is_gone() {
    let (manager, tree) = with_orphan("stop").await;
    // A stopped process takes notice of neither its socket nor SIGTERM.
    signal(manager.status().pids[0], Signal::SIGSTOP);
    soon(manager.stop()).await;
    assert!(tree.iter().all(Watched::is_dead));
    assert!(!std::path::Path::new(&format!("/proc/{}", tree[1].pid)).exists(), "the launcher was not reaped");
}

#[tokio::test]
async fn a_crash_takes_the_descendants_along() {
    let (manager, tree) = with_orphan("crash").await;
    manager.call(bare("crash")).error().await;
    assert!(tree.iter().all(Watched::is_dead));
}

#[tokio::test]
async fn dropping_the_manager_kills_the_tree_and_ends_its_calls() {
    let (manager, tree) = with_orphan("drop").await;
    let call = manager.call(bare("stuck")).running().await;
    drop(manager);
    assert_eq!(call.error().await.kind(), ErrorKind::Interrupted);
    tokio::task::spawn_blocking(move || tree.iter().for_each(Watched::wait)).await.unwrap();
}

#[test]
fn the_tree_dies_however_the_host_does() {
    for ending in [Some(Signal::SIGKILL), Some(Signal::SIGTERM), Some(Signal::SIGHUP), None] {
        let marker = marker(&format!("{ending:?}"));
        let mut client = RawClient::serving(&fixture("kit"));
        client.ask("tools/call", json!({ "name": "spawn", "arguments": { "marker": marker } }));
        let tree = tree_around(&marker);
        match ending {
            Some(ending) => signal(client.child.id(), ending),
            None => client.input = None,
        }
        assert_eq!(client.exit_code() == Some(0), matches!(ending, None | Some(Signal::SIGTERM)));
        tree.iter().for_each(Watched::wait);
    }
}

#[tokio::test]
async fn a_tool_outlives_the_thread_that_started_it() {
    let runtime = std::thread::spawn(|| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let manager = runtime.block_on(async { Manager::new(kit("kit")) });
        let process = runtime.block_on(async { manager.call(bare("process")).text().await });
        (runtime, manager, process)
    });
    let (runtime, manager, process) = runtime.join().unwrap();
    let again =
        std::thread::spawn(move || runtime.block_on(async { manager.call(bare("process")).text().await }));
    assert_eq!(again.join().unwrap(), process);
}
