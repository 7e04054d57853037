//! Works out the command that runs a server: which interpreter, found where, with which environment.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::{Plan, sdk};
use crate::config::{Launch, ServerConfig};
use crate::model::{Error, ErrorKind};

pub(crate) fn plan(config: &ServerConfig) -> Result<Plan, Error> {
    let cwd = config.working_dir().map_err(|error| Error::io("find the working directory", error))?;
    let mut env: Vec<(OsString, OsString)> = env::vars_os().collect();
    env.extend(config.env.iter().map(|(name, value)| (name.into(), value.into())));
    let mut plan = Plan {
        label: config.name.clone(),
        program: OsString::new(),
        args: Vec::new(),
        env,
        cwd: cwd.clone().into(),
    };

    let argv = match &config.launch {
        Launch::File(file) => argv_for_file(&cwd.join(file), &plan)?,
        Launch::Command(argv) => argv.clone(),
    };
    let Some((program, args)) = argv.split_first() else {
        return Err(Error::new(ErrorKind::Config, "its command is empty"));
    };
    plan.program = locate(program, &plan)?.into();
    plan.args = args.to_vec();

    // Any command may turn out to start Python.
    let mut python_path = OsString::from(sdk::python()?);
    if let Some(inherited) = plan.var("PYTHONPATH").filter(|path| !path.is_empty()) {
        python_path.extend([OsStr::new(":"), inherited]);
    }
    plan.env.extend([("PYTHONPATH".into(), python_path), ("TOOLBAY_FD".into(), "0".into())]);
    Ok(plan)
}

impl Plan {
    fn var(&self, name: &str) -> Option<&OsStr> {
        self.env.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value.as_os_str())
    }

    fn on_path(&self, program: impl AsRef<Path>) -> Option<PathBuf> {
        let is_executable = |path: &PathBuf| {
            fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let folders = env::split_paths(self.var("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref()));
        folders.map(|folder| Path::new(&self.cwd).join(folder).join(&program)).find(is_executable)
    }
}

fn locate(program: &OsStr, plan: &Plan) -> Result<PathBuf, Error> {
    let shown = program.display();
    if program.as_encoded_bytes().contains(&b'/') {
        let path = Path::new(&plan.cwd).join(program);
        let missing = || Error::new(ErrorKind::Config, format!("{} does not exist", path.display()));
        return if path.exists() { Ok(path) } else { Err(missing()) };
    }
    plan.on_path(program).ok_or_else(|| {
        Error::new(ErrorKind::Config, format!("`{shown}` is not on PATH"))
            .with_hint(format!("install {shown}, or give the full path to it"))
    })
}

fn argv_for_file(file: &Path, plan: &Plan) -> Result<Vec<OsString>, Error> {
    if !file.is_file() {
        return Err(Error::new(ErrorKind::Config, format!("there is no file {}", file.display())).with_hint(
            r#"to run a command with arguments, write it as a list: run = ["program", "argument"]"#,
        ));
    }
    let mut argv = match file.extension().and_then(OsStr::to_str) {
        Some("py") => python_for(file, plan),
        Some("js" | "mjs" | "cjs") => vec!["node".into()],
        _ => Vec::new(),
    };
    argv.push(file.into());
    Ok(argv)
}

/// The nearest project's own environment comes first, then whatever `python3` is.
fn python_for(file: &Path, plan: &Plan) -> Vec<OsString> {
    let uv = |args: &[&OsStr]| {
        let uv = plan.on_path("uv")?.into();
        Some([uv, "run".into(), "--quiet".into()].into_iter().chain(args.iter().map(Into::into)).collect())
    };
    let declares_dependencies =
        fs::read_to_string(file).is_ok_and(|code| code.lines().any(|line| line.trim_end() == "# /// script"));
    if declares_dependencies && let Some(argv) = uv(&["--script".as_ref()]) {
        return argv;
    }
    for folder in file.ancestors().skip(1) {
        let mut interpreters = [".venv", "venv"].into_iter().map(|venv| folder.join(venv).join("bin/python"));
        if let Some(python) = interpreters.find(|python| python.is_file() && is_trusted(python)) {
            return vec![python.into()];
        }
        if folder.join("uv.lock").is_file()
            && is_trusted(&folder.join("uv.lock"))
            && let Some(argv) = uv(&["--project".as_ref(), folder.as_ref(), "python".as_ref()])
        {
            return argv;
        }
    }
    vec!["python3".into()]
}

/// Anyone can plant a project in a shared folder above the tool, such as /tmp.
fn is_trusted(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    fs::symlink_metadata(path).is_ok_and(|file| [0, nix::unistd::geteuid().as_raw()].contains(&file.uid()))
}
