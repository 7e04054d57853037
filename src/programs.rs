//! Finds a program on PATH, looking through pyenv's shims and rustup's proxies.
//!
//! A shim is a shell script that needs the user's home folder, and takes longer to start than Python does.

use std::ffi::OsStr;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::model::{Error, ErrorKind};

pub(crate) fn find(program: &Path, search_path: Option<&OsStr>, cwd: &Path) -> Option<PathBuf> {
    let is_executable = |path: &PathBuf| {
        fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let folders = env::split_paths(search_path.unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref()))
        .map(|folder| cwd.join(folder));
    let candidates = folders.flat_map(|folder| {
        match folder.parent().filter(|root| folder.ends_with("shims") && root.join("versions").is_dir()) {
            Some(root) => pyenv_versions(root, cwd)
                .into_iter()
                .map(|version| version.join("bin").join(program))
                .collect(),
            None => vec![folder.join(program)],
        }
    });
    candidates.into_iter().find(is_executable)
}

/// The installations that pyenv would search. For "system" there is none, and the search goes on along PATH.
fn pyenv_versions(root: &Path, cwd: &Path) -> Vec<PathBuf> {
    let files = cwd.ancestors().map(|folder| folder.join(".python-version")).chain([root.join("version")]);
    let from_files = || files.into_iter().find_map(|file| fs::read_to_string(file).ok());
    let wanted = env::var("PYENV_VERSION")
        .ok()
        .filter(|wanted| !wanted.is_empty())
        .or_else(from_files)
        .unwrap_or_default();
    let installed: Vec<String> = fs::read_dir(root.join("versions"))
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .collect();
    // "3.11" means the newest 3.11.x.
    let newest = |wanted: &str| {
        let rank = |name: &str| {
            name.strip_prefix(wanted)?
                .split('.')
                .skip(1)
                .map(|part| part.parse::<u32>().ok())
                .collect::<Option<Vec<_>>>()
        };
        let matching =
            installed.iter().filter(|name| *name == wanted || name.starts_with(&format!("{wanted}.")));
        matching
            .filter_map(|name| Some((rank(name)?, name)))
            .max()
            .map(|(_, name)| root.join("versions").join(name))
    };
    wanted
        .split([':', '\n', ' '])
        .map(str::trim)
        .filter(|wanted| !wanted.is_empty())
        .filter_map(newest)
        .collect()
}

/// The program that a rustup proxy would run in `cwd`, or else `program` itself.
pub(crate) fn behind_rustup(program: &Path, cwd: &Path) -> Result<PathBuf, Error> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    if identity(&program.with_file_name("rustup")) != identity(program) {
        return Ok(program.canonicalize().unwrap_or_else(|_| program.to_owned()));
    }
    let home =
        env::var_os("RUSTUP_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".rustup")));
    let home = home.unwrap_or_default();
    let setting = |file: PathBuf, key: &str| {
        let text = fs::read_to_string(file).ok()?;
        let mut values = text.lines().filter_map(|line| line.split_once('='));
        match values.find(|(name, _)| name.trim() == key) {
            Some((_, value)) => value.split(['"', '\'']).nth(1).map(str::to_owned),
            // The older kind of file holds just the name.
            None => Some(text.trim().to_owned()).filter(|name| !name.contains(['=', '\n'])),
        }
    };
    let mut files = cwd
        .ancestors()
        .flat_map(|folder| ["rust-toolchain", "rust-toolchain.toml"].map(|name| folder.join(name)));
    let wanted = env::var("RUSTUP_TOOLCHAIN")
        .ok()
        .or_else(|| files.find_map(|file| setting(file, "channel")))
        .or_else(|| setting(home.join("settings.toml"), "default_toolchain"))
        .unwrap_or_default();
    let with_target = format!("{wanted}-{}-", env::consts::ARCH);
    let mut installed = fs::read_dir(home.join("toolchains")).into_iter().flatten().flatten();
    let toolchain = installed.find(|entry| {
        entry.file_name().to_str().is_some_and(|name| name == wanted || name.starts_with(&with_target))
    });
    let found =
        toolchain.and_then(|entry| entry.path().join("bin").join(program.file_name()?).canonicalize().ok());
    found.ok_or_else(|| {
        Error::new(ErrorKind::Config, "the Rust toolchain that it needs is not installed")
            .with_hint(format!("run `rustup toolchain install` in {}", cwd.display()))
    })
}
