//! What stays out of a tool's reach even inside a folder that it was granted.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::{Access, Files, code, real, resolve};
use crate::model::Error;
use crate::sandbox::{SandboxTier, refusal};

/// A tool that could change these would run its own code as the host, or as another tool.
fn trusted_paths() -> impl Iterator<Item = PathBuf> {
    std::env::current_exe().into_iter().chain(crate::config::cache_folder())
}

impl Files {
    /// A link cannot be masked, so a tool could point it at a config or a state folder of its own.
    pub(super) fn refuse_replaceable_links(&self, hosts_own: &[PathBuf]) -> Result<(), Error> {
        let ways = hosts_own
            .iter()
            .cloned()
            .chain(trusted_paths())
            .filter_map(|path| path.ancestors().find_map(resolve));
        match ways
            .flat_map(|way| way.links)
            .find(|(link, _)| link.parent().and_then(|folder| self.access(folder)) == Some(Access::Write))
        {
            None => Ok(()),
            Some((link, _)) => Err(refusal(
                format!("a write grant covers {}, a link that leads to the host's own files", link.display()),
                "name the link's target instead, or grant a folder that does not hold the link",
            )),
        }
    }

    /// Keeps the host's own files, and `.env` files, out of the operator's grants.
    pub(super) fn protect(&mut self, granted: &[(PathBuf, Access)], tier: SandboxTier) -> Result<(), Error> {
        if let Some((path, _)) = granted.iter().find(|(path, _)| self.is_the_hosts(path)) {
            return Err(refusal(
                format!("{} is the host's own, and is never granted", path.display()),
                "take that grant away",
            ));
        }
        let is_named = |secret: &PathBuf| granted.iter().any(|(path, _)| path == secret);
        let env_files = granted
            .iter()
            .flat_map(|(folder, _)| code::env_files(folder))
            .chain(self.env_files.clone())
            .filter(|file| !is_named(file));
        let secrets: Vec<PathBuf> = self.hidden.iter().cloned().chain(env_files).collect();
        let trusted = trusted_paths().map(|path| real(&path));
        let trusted = trusted.filter(|path| {
            self.access(path) == Some(Access::Write)
                && granted.iter().any(|(folder, _)| path.starts_with(folder))
        });

        for secret in secrets.iter().cloned().chain(trusted.collect::<Vec<_>>()) {
            let Some(access @ (Access::Read | Access::Write)) = self.access(&secret) else { continue };
            match (tier, access) {
                (SandboxTier::Full, _) => {
                    // It must exist to be covered, or the tool could make it first.
                    if !secret.exists() {
                        fs::DirBuilder::new()
                            .recursive(true)
                            .mode(0o700)
                            .create(&secret)
                            .map_err(|error| Error::io("make the state folder", error))?;
                    }
                    // A mask goes when its file is replaced, and it takes a moment to put it back.
                    if secret.is_file() && access == Access::Read {
                        self.split_around(&secret, Access::Show);
                    } else if secret.is_file() && self.is_the_hosts(&secret) {
                        tracing::warn!(
                            "a write grant covers {}; stop toolbay before you edit that file",
                            secret.display()
                        );
                    }
                    self.entries.insert(secret, Access::Masked);
                }
                (_, Access::Read) if secret.is_file() => self.split_around(&secret, Access::List),
                _ => {
                    let is_env_file = code::is_env_file(&secret);
                    let fix = if is_env_file {
                        "grant that file by name too, or a folder that does not hold it"
                    } else {
                        "grant a folder that does not hold it, or move it"
                    };
                    return Err(refusal(
                        format!(
                            "a grant covers {}, and the basic tier cannot hide it there",
                            secret.display()
                        ),
                        fix,
                    ));
                }
            }
        }
        Ok(())
    }

    /// Replaces the read grants above `secret` by grants of everything else in them.
    fn split_around(&mut self, secret: &Path, kind: Access) {
        // Its folder may have been split already, around another secret.
        self.entries.remove(secret);
        let folders: Vec<&Path> = secret.ancestors().skip(1).collect();
        let Some(top) = folders.iter().rposition(|folder| self.entries.get(*folder) == Some(&Access::Read))
        else {
            return;
        };
        for &folder in folders[..=top].iter().rev() {
            self.grant_entries(folder, |entry| !secret.starts_with(entry));
            self.entries.insert(folder.to_owned(), kind);
        }
    }
}
