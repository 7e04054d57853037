//! The cache of installs.
//!
//! Each recipe has a slot, which only the host writes. An install is made in a new folder there, since a Python
//! environment cannot be moved, and counts once the slot's record names it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tokio::task::spawn_blocking;

use crate::crypto;

/// The lock is polled, because a thread that waited for it could not be cancelled.
pub(super) const LOCK_RETRY: Duration = Duration::from_millis(50);
const HOUR: Duration = Duration::from_secs(60 * 60);
const FRESH_FOR: Duration = HOUR.saturating_mul(24);
/// A server may still be running from a copy that has been replaced.
const REPLACED_KEPT_FOR: Duration = FRESH_FOR.saturating_mul(7);
const COPY_PREFIX: &str = "copy-";

pub(super) struct Slot(PathBuf);

pub(super) struct Installed {
    pub(super) folder: PathBuf,
    pub(super) is_fresh: bool,
}

/// Where one install works. The server gets to see only `output`.
#[derive(Clone)]
pub(super) struct Folders {
    pub(super) output: PathBuf,
    /// Downloads and intermediate files.
    pub(super) work: PathBuf,
    /// A copy of the project.
    pub(super) sources: PathBuf,
    /// Files with registry settings, which only the steps that download may read.
    pub(super) settings: PathBuf,
}

impl Folders {
    fn under(slot: &Path, output: &str) -> Folders {
        let [output, work, sources, settings] =
            [output, "work", "sources", "settings"].map(|name| slot.join(name));
        Folders { output, work, sources, settings }
    }

    /// For describing a recipe without running it.
    pub(super) fn nominal() -> Folders {
        Folders::under(Path::new("/"), "output")
    }

    /// Where the copy of an absolute path is. Paths between projects stay as they were.
    pub(super) fn copy_of(&self, path: &Path) -> PathBuf {
        self.sources.join(path.strip_prefix("/").unwrap_or(path))
    }
}

impl Slot {
    pub(super) fn open(identity: String) -> io::Result<Slot> {
        let cache =
            crate::config::cache_folder().ok_or_else(|| io::Error::other("there is no home folder"))?;
        let folder = cache.join("installs").join(&crypto::digest([identity])[..24]);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        if fs::metadata(&folder)?.uid() != nix::unistd::geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        }
        folder.canonicalize().map(Slot)
    }

    /// `None` while another start, in this host or another, holds the lock.
    pub(super) fn try_lock(&self) -> io::Result<Option<File>> {
        let file = File::create(self.0.join("lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// The finished install, if it was made from sources with this stamp.
    pub(super) fn current(&self, stamp: &str) -> Option<Installed> {
        let (folder, _) =
            self.recorded().filter(|(folder, made_from)| made_from == stamp && folder.is_dir())?;
        Some(Installed { folder, is_fresh: age(&self.record()).is_some_and(|age| age < FRESH_FOR) })
    }

    /// Makes the folders for an install, clearing away what an interrupted one left.
    pub(super) async fn begin(&self) -> io::Result<Folders> {
        let folders = Folders::under(&self.0, &format!("{COPY_PREFIX}{}", crypto::hex::<4>()));
        spawn_blocking(move || {
            for fresh in [&folders.output, &folders.sources, &folders.settings] {
                let _ = fs::remove_dir_all(fresh);
                fs::create_dir(fresh)?;
            }
            fs::create_dir_all(&folders.work).map(|()| folders)
        })
        .await?
    }

    pub(super) fn publish(&self, folders: &Folders, stamp: &str) -> io::Result<()> {
        if let Some((replaced, _)) = self.recorded() {
            set_time(&replaced, SystemTime::now());
        }
        let (name, draft) = (folders.output.file_name().unwrap_or_default(), self.0.join("draft"));
        fs::write(&draft, format!("{} {stamp}", name.display()))?;
        fs::rename(draft, self.record())
    }

    /// Makes a stale copy count as fresh for another hour, so that not every start waits for a registry.
    pub(super) fn postpone_refresh(&self) {
        set_time(&self.record(), SystemTime::now() - (FRESH_FOR - HOUR));
    }

    /// Removes what is of no more use. A running executable does not need its file.
    pub(super) async fn tidy(&self, folders: &Folders, has_succeeded: bool, is_compiled: bool) {
        let mut unwanted = vec![folders.sources.clone(), folders.settings.clone()];
        unwanted.extend((!has_succeeded).then(|| folders.output.clone()));
        unwanted.extend((!is_compiled).then(|| folders.work.clone()));
        let kept_for = if is_compiled { Duration::from_secs(60) } else { REPLACED_KEPT_FOR };
        let current = self.recorded().map(|(folder, _)| folder);
        let copies = fs::read_dir(&self.0)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(COPY_PREFIX.as_bytes()))
            .map(|entry| entry.path());
        unwanted
            .extend(copies.filter(|copy| {
                Some(copy) != current.as_ref() && age(copy).is_some_and(|age| age > kept_for)
            }));
        let _ =
            spawn_blocking(move || unwanted.iter().for_each(|folder| _ = fs::remove_dir_all(folder))).await;
    }

    fn record(&self) -> PathBuf {
        self.0.join("current")
    }

    fn recorded(&self) -> Option<(PathBuf, String)> {
        let record = fs::read_to_string(self.record()).ok()?;
        record.split_once(' ').map(|(name, stamp)| (self.0.join(name), stamp.to_owned()))
    }
}

fn age(path: &Path) -> Option<Duration> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok()
}

fn set_time(path: &Path, time: SystemTime) {
    let _ = File::open(path).and_then(|file| file.set_modified(time));
}
