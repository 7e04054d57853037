//! Says why the sandbox stopped a tool, and what would allow it.
//!
//! Blocked connections and limits are known exactly. The kernel does not tell us of blocked files, so those
//! are inferred from the paths in the tool's own error.

use std::collections::VecDeque;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::time::{Duration, Instant};

use super::SandboxTier;
use super::files::{Access, Files, real};
use crate::model::limits::{KIB, Size};
use crate::model::lock;
use crate::model::names::clip;

const REMEMBERED: usize = 16;
/// A denial that repeats, or a flood of different ones, is logged no more often than this allows.
const QUIET: Duration = Duration::from_secs(1);
const MAX_NOTES: usize = 3;
const REFUSED: [&str; 6] =
    ["permission denied", "eacces", "read-only file system", "erofs", "operation not permitted", "eperm"];
const MISSING: [&str; 6] =
    ["no such file", "enoent", "not found", "does not exist", "cannot find module", "nosuchpath"];
const OUT_OF_MEMORY: [&str; 5] =
    ["memoryerror", "out of memory", "cannot allocate memory", "allocation failed", "can't start new thread"];

/// One server's denials.
pub(crate) struct Denials {
    log: Box<dyn Fn(&str) + Send + Sync>,
    count: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with its number and the time at which it was logged.
    recent: VecDeque<(u64, Instant, String)>,
    /// Of the process that started last.
    sandbox: Option<(SandboxTier, Files, Option<u64>)>,
}

impl Denials {
    pub(crate) fn new(log: impl Fn(&str) + Send + Sync + 'static) -> Denials {
        Denials { log: Box::new(log), count: AtomicU64::new(0), state: Mutex::default() }
    }

    /// How many there have been, which is a point in time for [`explain`](Denials::explain).
    pub(crate) fn mark(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }

    /// Oldest first.
    pub(crate) fn recent(&self) -> Vec<String> {
        lock(&self.state).recent.iter().map(|(.., note)| note.clone()).collect()
    }

    pub(crate) fn tier(&self) -> Option<SandboxTier> {
        lock(&self.state).sandbox.as_ref().map(|(tier, ..)| *tier)
    }

    /// What to add to a failure that began at `mark` and has this `text`. Empty if the sandbox had no part.
    pub(crate) fn explain(&self, mark: u64, text: &str) -> Vec<String> {
        let state = lock(&self.state);
        let known = state.recent.iter().filter(|(number, ..)| *number > mark).map(|(.., note)| note.clone());
        let mut notes: Vec<String> = known.rev().take(MAX_NOTES).collect();
        let inferred = state
            .sandbox
            .as_ref()
            .filter(|_| notes.is_empty())
            .map(|(tier, files, memory)| infer(text, *tier, files, *memory));
        drop(state);
        for note in inferred.into_iter().flatten() {
            self.record(note.clone());
            notes.push(note);
        }
        notes
    }

    pub(super) fn describe(&self, tier: SandboxTier, files: Files, memory: Option<u64>) {
        lock(&self.state).sandbox = Some((tier, files, memory));
    }

    pub(super) fn blocked(&self, what: &str, flag: &str, key: &str, grant: &str) {
        self.record(format!("the sandbox blocked {}; {}", clip(what, 400), remedy(flag, key, grant)));
    }

    pub(crate) fn record(&self, note: String) {
        let (number, now) = (self.count.fetch_add(1, Ordering::Relaxed) + 1, Instant::now());
        let mut state = lock(&self.state);
        let earlier =
            state.recent.iter().position(|(.., other)| *other == note).and_then(|at| state.recent.remove(at));
        let pushed_out = if state.recent.len() == REMEMBERED { state.recent.pop_front() } else { None };
        let logged_at = earlier.or(pushed_out).map(|(_, at, _)| at).filter(|at| now - *at < QUIET);
        state.recent.push_back((number, logged_at.unwrap_or(now), note.clone()));
        drop(state);
        if logged_at.is_none() {
            (self.log)(&note);
        }
    }
}

/// The tool chose `grant`, and a person may paste it, so it is quoted for each place that it could go.
fn remedy(flag: &str, key: &str, grant: &str) -> String {
    let grant = clip(grant, 400);
    let word = shlex::try_quote(&grant).unwrap_or_default();
    format!(
        "to allow it, pass --allow-{flag} {word} or set sandbox.{key} = [{}]",
        serde_json::Value::from(&*grant)
    )
}

fn infer(text: &str, tier: SandboxTier, files: &Files, memory: Option<u64>) -> Vec<String> {
    // A traceback ends with what matters.
    let text = &text[text.ceil_char_boundary(text.len().saturating_sub(8 * KIB))..];
    let mut notes = Vec::new();
    if let Some(limit) = memory.filter(|_| mentions(text, &OUT_OF_MEMORY)) {
        notes.push(format!(
            "it likely reached the sandbox's limit of {}; to allow more, raise --max-memory or sandbox.memory",
            Size(limit)
        ));
    }
    for line in text.lines().rev().filter(|line| mentions(line, &REFUSED) || mentions(line, &MISSING)).take(8)
    {
        let quoted = line.split(['\'', '"', '`', '‘', '’']).skip(1).step_by(2);
        let bare = line
            .split_whitespace()
            .map(|word| word.trim_end_matches([':', ',', '.', ')']))
            .filter(|word| word.starts_with(['/', '.']));
        let paths = quoted
            .chain(bare)
            .filter(|path| !path.is_empty())
            .take(8)
            .map(|path| real(&files.cwd.join(path)));
        // Programs begin their messages with their own path.
        let mut paths = paths.filter(|path| !is_program(path) || !files.can_read(path));
        notes.extend(paths.find_map(|path| about_path(&path, line, files, tier)));
    }
    notes.dedup();
    notes.truncate(MAX_NOTES);
    notes
}

fn mentions(text: &str, signs: &[&str]) -> bool {
    let text = text.to_lowercase();
    signs.iter().any(|sign| text.contains(sign))
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn about_path(path: &Path, line: &str, files: &Files, tier: SandboxTier) -> Option<String> {
    let was_refused = mentions(line, &REFUSED);
    let (access, shown) = (files.access(path), path.display());
    let folder = path.parent().filter(|folder| folder.is_dir());
    let (verb, grant) = match (access, path.exists()) {
        (Some(Access::Write), _) => {
            let is_chmod =
                tier == SandboxTier::Basic && mentions(line, &["operation not permitted", "eperm"]);
            let note = "the sandbox likely blocked a change of mode, which its basic tier allows only with a write grant; to allow it, pass --allow-write with any folder";
            return is_chmod.then(|| note.to_owned());
        }
        _ if files.is_the_hosts(path) => {
            return Some(format!("{shown} is the host's own, and the sandbox keeps it from every tool"));
        }
        (Some(Access::Read), true) if was_refused => ("write", path),
        (_, false) if was_refused || (access.is_none() && !files.can_list(folder?)) => ("write", folder?),
        (None | Some(Access::Masked), true) => ("read", path),
        _ => return None,
    };
    Some(format!(
        "the sandbox likely blocked it from {shown}; {}",
        remedy(verb, verb, &grant.to_string_lossy())
    ))
}
