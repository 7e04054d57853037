//! A folder under target/ with the tools and the one Python environment that runs them all.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::Result;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches");

pub(crate) struct Workspace {
    root: PathBuf,
}

impl Workspace {
    pub(crate) fn prepare() -> Result<Workspace> {
        let workspace = Workspace { root: Path::new(env!("CARGO_TARGET_TMPDIR")).join("compare") };
        // toolbay runs a tool file in the nearest `.venv`, so the tools go beside ours.
        copy_tree(&Path::new(SOURCES).join("tools"), &workspace.root)?;
        workspace.install()?;
        Ok(workspace)
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    pub(crate) fn python(&self) -> Command {
        command(self.path(".venv/bin/python"))
    }

    pub(crate) fn toolbay(&self) -> Command {
        let mut command = command(env!("CARGO_BIN_EXE_toolbay"));
        command.env("TOOLBAY_STATE", self.path("state"));
        command
    }

    fn install(&self) -> Result<()> {
        let (wanted, installed) = (Path::new(SOURCES).join("requirements.txt"), self.path(".venv/installed"));
        if fs::read(&installed).ok() == Some(fs::read(&wanted)?) && self.path(".venv/bin/python").exists() {
            return Ok(());
        }
        eprintln!("installing {} into {}", wanted.display(), self.path(".venv").display());
        run(command("python3").args(["-m", "venv", "--clear"]).arg(self.path(".venv")))?;
        run(self.python().args(["-m", "pip", "install", "--quiet", "--requirement"]).arg(&wanted))?;
        fs::copy(wanted, installed)?;
        Ok(())
    }
}

/// Python gets its defaults: PYTHONDONTWRITEBYTECODE, for one, would add compiling to every launch.
fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PYTHON")) {
        command.env_remove(name);
    }
    command
}

fn run(command: &mut Command) -> Result<()> {
    // Stdout is for the table alone.
    match command.stdout(io::stderr()).status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} failed: {status}").into()),
        Err(error) => Err(format!("cannot run {command:?}: {error}").into()),
    }
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &to.join(entry.file_name()))?;
        } else {
            fs::copy(entry.path(), to.join(entry.file_name()))?;
        }
    }
    Ok(())
}
