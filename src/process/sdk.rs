//! The copy of the Python SDK that the binary carries, for tools whose environment lacks it.

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::Plan;
use crate::model::Error;

/// Each file of the package, by name.
const PYTHON_SDK: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python_sdk.rs"));

/// PYTHONPATH comes before installed packages, so the module found there only steps aside: it moves the
/// copy to the end of the search path and imports again.
const STAND_IN: &str = r#"import os, sys
here = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != here] + [os.path.join(here, "bundled")]
del sys.modules["toolbay"]
import toolbay
"#;

/// Lets `plan` import the SDK. Any command may turn out to start Python.
pub(crate) fn offer(plan: &mut Plan) -> Result<(), Error> {
    let mut python_path = OsString::from(python()?);
    if let Some(inherited) = plan.var("PYTHONPATH").filter(|path| !path.is_empty()) {
        python_path.extend([OsStr::new(":"), inherited]);
    }
    plan.set_var("PYTHONPATH", python_path);
    Ok(())
}

/// Unpacks the SDK if need be, and returns the folder to put on PYTHONPATH.
fn python() -> Result<PathBuf, Error> {
    let mut contents = DefaultHasher::new();
    (PYTHON_SDK, STAND_IN).hash(&mut contents);
    let name = format!("python-{:016x}", contents.finish());

    let in_home = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let in_home =
        in_home.or_else(|| Some(env::home_dir()?.join(".cache"))).map(|cache| cache.join("toolbay"));
    if let Some(folder) = in_home.and_then(|cache| unpack(&cache, &name).ok()) {
        return Ok(folder);
    }
    let in_temp = env::temp_dir().join(format!("toolbay-{}", nix::unistd::geteuid()));
    unpack(&in_temp, &name).map_err(|error| {
        Error::io(format_args!("unpack the Python SDK into {}", in_temp.display()), error)
            .with_hint("set XDG_CACHE_HOME to a folder that you can write to")
    })
}

fn unpack(cache: &Path, name: &str) -> io::Result<PathBuf> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(cache)?;
    if fs::symlink_metadata(cache)?.uid() != nix::unistd::geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user"));
    }
    let folder = cache.join(name);
    if folder.is_dir() {
        return Ok(folder);
    }
    // Renamed into place, so that hosts starting together never see half a copy.
    let staging = tempfile::tempdir_in(cache)?;
    let package = staging.path().join("bundled/toolbay");
    fs::create_dir_all(&package)?;
    fs::write(staging.path().join("toolbay.py"), STAND_IN)?;
    for (file, code) in PYTHON_SDK {
        fs::write(package.join(file), code)?;
    }
    match fs::rename(staging.path(), &folder) {
        Err(error) if !folder.is_dir() => Err(error),
        _ => Ok(folder),
    }
}
