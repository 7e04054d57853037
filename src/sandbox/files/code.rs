//! A tool's own code: its folder, less the secrets that people keep beside it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::{Access, Files, SYSTEM, real};
use crate::model::Error;

/// Folders are searched for secrets up to this number, and the rest are left out.
const MAX_FOLDERS: usize = 2048;
/// Large, and made by package managers rather than people.
const NOT_SEARCHED: [&str; 6] = ["node_modules", ".venv", "venv", "site-packages", "__pycache__", "target"];

pub(super) fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_sample = [".example", ".sample", ".template"].iter().any(|ending| name.ends_with(ending));
    (name == ".env" || name == ".envrc" || name.starts_with(".env.")) && !is_sample
}

/// Those directly in `folder`.
pub(super) fn env_files(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| is_env_file(path) && path.is_file() && !path.is_symlink())
}

/// A folder that holds much more than one project: the home folder, one above it, or one for everybody.
fn is_too_wide(folder: &Path) -> bool {
    const STICKY: u32 = 0o1000;
    folder.parent().is_none()
        || std::env::home_dir().is_some_and(|home| real(&home).starts_with(folder))
        || fs::metadata(folder).is_ok_and(|folder| folder.permissions().mode() & STICKY != 0)
}

impl Files {
    /// Grants a folder of code, or a source file and the project around it.
    pub(super) fn grant_code(&mut self, path: &Path) -> Result<(), Error> {
        let resolved = self.follow(path)?;
        let canonical = resolved.path.clone();
        let folder = if canonical.is_dir() { &canonical } else { canonical.parent().unwrap_or(&canonical) };
        if canonical.is_file() && !self.is_the_hosts(&canonical) && !is_env_file(&canonical) {
            self.add(resolved, Access::Read);
        } else {
            self.links.extend(resolved.links);
            self.detours.extend(resolved.detours);
        }

        let is_javascript = canonical
            .extension()
            .is_some_and(|kind| ["js", "mjs", "cjs", "ts", "mts"].iter().any(|known| kind == *known));
        let above = || folder.ancestors().filter(|_| is_javascript);
        // Node reads the nearest package.json, and looks for packages in every folder above.
        let package = above()
            .take_while(|above| !is_too_wide(above))
            .find(|above| above.join("package.json").is_file());
        for packages in above().map(|above| above.join("node_modules")).filter(|packages| packages.is_dir()) {
            let resolved = self.follow(&packages)?;
            self.add(resolved, Access::Read);
        }
        // The folder above `src` or `dist` is the project; one further up may be a whole workspace.
        let root = package.filter(|package| Some(*package) == folder.parent()).unwrap_or(folder);
        if let Some(package) = package {
            self.grant(&package.join("package.json"), Access::Read)?;
        }
        if !is_too_wide(root)
            && !self.is_the_hosts(root)
            && !SYSTEM.iter().any(|system| root.starts_with(system))
        {
            self.grant_without_secrets(root);
        }
        Ok(())
    }

    fn grant_without_secrets(&mut self, root: &Path) {
        let (mut folders, mut secrets, mut next) = (vec![root.to_owned()], BTreeSet::new(), 0);
        while let Some(folder) = folders.get(next).cloned() {
            next += 1;
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let (path, name) = (entry.path(), entry.file_name());
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                let is_packages = NOT_SEARCHED.iter().any(|other| name == *other)
                    || (is_folder && path.join("pyvenv.cfg").exists());
                if self.hidden.contains(&path)
                    || (!is_folder && (is_env_file(&path) || name == "toolbay.toml" || name == ".mcp.json"))
                {
                    secrets.insert(path);
                } else if is_folder && !is_packages {
                    // Such as .git, .ssh and editors' settings.
                    if name.as_encoded_bytes().starts_with(b".") || folders.len() >= MAX_FOLDERS {
                        secrets.insert(path);
                    } else {
                        folders.push(path);
                    }
                }
            }
        }
        let linked: Vec<PathBuf> =
            secrets.iter().filter(|secret| secret.is_symlink()).map(|link| real(link)).collect();
        secrets.extend(linked.into_iter().filter(|target| target.starts_with(root) && target.is_file()));
        secrets.extend(self.hidden.iter().filter(|hidden| hidden.starts_with(root)).cloned());

        let split: BTreeSet<&Path> = secrets
            .iter()
            .flat_map(|secret| secret.ancestors().skip(1))
            .filter(|above| above.starts_with(root))
            .collect();
        self.env_files.extend(
            secrets
                .iter()
                .filter(|secret| is_env_file(secret) && secret.is_file() && !secret.is_symlink())
                .cloned(),
        );
        if split.is_empty() {
            self.offer(root, Access::Read);
        }
        for &folder in &split {
            // An operator's grant of this folder stands, and `protect` deals with what it covers.
            if self.access(folder) < Some(Access::Read)
                && !secrets.iter().any(|secret| folder.starts_with(secret))
            {
                self.grant_entries(folder, |entry| !secrets.contains(entry) && !split.contains(entry));
            }
        }
    }
}
