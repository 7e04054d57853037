//! Python environments with published packages in them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The interpreter of a venv that has `requirements`. It is made on first use, while other tests wait.
pub(crate) fn venv(name: &str, requirements: &[&str]) -> PathBuf {
    let venvs = Path::new(env!("CARGO_TARGET_TMPDIR")).join("venvs");
    fs::create_dir_all(&venvs).unwrap();
    let lock = File::create(venvs.join(format!("{name}.lock"))).unwrap();
    lock.lock().unwrap();

    let folder = venvs.join(name);
    let (python, stamp) = (folder.join("bin/python"), folder.join(".pins"));
    // A venv breaks when it is moved, or when its interpreter goes.
    let pins = format!("{} {}", folder.display(), requirements.join(" "));
    if !python.exists() || fs::read_to_string(&stamp).ok().as_ref() != Some(&pins) {
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&folder));
        run(Command::new(&python)
            .args(["-m", "pip", "install", "--disable-pip-version-check"])
            .args(requirements));
        fs::write(stamp, pins).unwrap();
    }
    python
}

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
