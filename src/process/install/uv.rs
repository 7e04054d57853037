//! `uvx`, `uv tool run` and `uv run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::flags::Words;
use super::registry::{NETRC, Registry, host_variables, ini_values, text_of, toml_values, user_file};
use super::{Folders, Project, Recipe, Step, inside, project, put_on_path};
use crate::config::ServerConfig;
use crate::model::Error;
use crate::process::{Plan, runtime, sources};

const MANIFEST: &str = "pyproject.toml";
const SETTINGS: [&str; 11] = [
    "UV_INDEX*",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_NO_INDEX",
    "UV_INSECURE_HOST",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
    "UV_EXCLUDE_NEWER",
    "UV_HTTP_*",
    "SSL_CLIENT_CERT",
];

#[derive(Default)]
struct Options {
    directory: Option<String>,
    project: Option<String>,
    from: Option<String>,
    with: Vec<String>,
    python: Option<String>,
    is_script: bool,
    is_module: bool,
    has_no_project: bool,
    /// Flags for `uv sync`.
    sync: Vec<String>,
    /// Flags that stand for variables.
    indexes: Vec<(&'static str, String)>,
}

/// What an environment is made from, besides the requirements on the command line.
enum Base {
    Empty,
    Script(PathBuf),
    Project(PathBuf),
}

impl Options {
    fn read(&mut self, words: &mut Words) -> Result<(), Error> {
        while let Some(flag) = words.flag() {
            match flag.as_str() {
                "-q" | "--quiet" | "--no-progress" | "--isolated" => {}
                "--directory" => self.directory = Some(words.value_of(&flag)?),
                "--project" => self.project = Some(words.value_of(&flag)?),
                "--from" => self.from = Some(words.value_of(&flag)?),
                "-w" | "--with" => self.with.push(words.value_of(&flag)?),
                "-p" | "--python" => self.python = Some(words.value_of(&flag)?),
                "-s" | "--script" => self.is_script = true,
                "-m" | "--module" => self.is_module = true,
                "--no-project" => self.has_no_project = true,
                "--frozen" | "--locked" | "--no-dev" | "--all-extras" => self.sync.push(flag),
                "--extra" | "--group" => self.sync.push(format!("{flag}={}", words.value_of(&flag)?)),
                "--index" | "--extra-index-url" => self.indexes.push(("UV_INDEX", words.value_of(&flag)?)),
                "--default-index" | "--index-url" => {
                    self.indexes.push(("UV_DEFAULT_INDEX", words.value_of(&flag)?))
                }
                _ => return Err(words.unknown(&flag)),
            }
        }
        Ok(())
    }
}

pub(super) fn recipe(plan: &mut Plan, config: &ServerConfig) -> Result<Option<Recipe>, Error> {
    let is_uvx = Path::new(&plan.program).ends_with("uvx");
    let (mut words, mut options) =
        (Words::new(if is_uvx { "uvx" } else { "uv" }, &plan.args), Options::default());
    options.read(&mut words)?;
    let is_tool = is_uvx || words.take(|word| word == "tool").is_some();
    if !is_uvx && words.take(|word| word == "run").is_none() {
        return Ok(None);
    }
    options.read(&mut words)?;
    let mut command = words.operand("a command")?;
    plan.args = words.rest();
    let mut project = Project::new(config);
    if let Some(directory) = &options.directory {
        plan.cwd = project.locate(&Path::new(&plan.cwd).join(directory))?.into();
    }
    let cwd = PathBuf::from(&plan.cwd);

    let mut base = Base::Empty;
    if is_tool {
        let spec = options.from.take().unwrap_or_else(|| command.clone());
        options.with.insert(0, requirement(&spec));
        command.truncate(command.find(['@', '=', '<', '>', '~', '!', '[']).unwrap_or(command.len()));
    } else {
        if options.is_module || options.is_script || command.ends_with(".py") {
            let before = options.is_module.then_some("-m").into_iter().chain([command.as_str()]);
            plan.args.splice(..0, before.map(OsString::from));
            if !options.is_module {
                base = script(&cwd.join(&command), options.is_script, &mut project)?;
            }
            command = "python".to_owned();
        }
        plan.needs
            .code
            .extend(sources::named_code(&cwd, &plan.args.iter().map(AsRef::as_ref).collect::<Vec<_>>()));
        let start = project
            .locate(&options.project.as_ref().map_or_else(|| cwd.clone(), |folder| cwd.join(folder)))?;
        let is_ours = |path: PathBuf| path.is_file() && runtime::is_trusted(&path);
        let root = start
            .ancestors()
            .find(|folder| is_ours(folder.join(MANIFEST)) || is_ours(folder.join(".venv/pyvenv.cfg")));
        if let (Base::Empty, Some(root), false) = (&base, root, options.has_no_project) {
            plan.needs.code.push(root.to_owned());
            let programs = root.join(".venv/bin");
            if options.with.is_empty() && programs.join("python").is_file() {
                plan.needs.runtimes.push(programs.join("python"));
                put_on_path(plan, programs);
                plan.program = runtime::locate(command.as_ref(), plan)?.into();
                return Ok(None);
            } else if root.join(MANIFEST).is_file() {
                add_project(root, &mut project)?;
                base = Base::Project(root.to_owned());
            }
        }
    }
    environment(plan, config, options, base, project, command).map(Some)
}

/// `NAME@VERSION` is uvx's own way to write a requirement.
fn requirement(spec: &str) -> String {
    match spec.split_once('@').filter(|_| !spec.contains([':', '/'])) {
        Some((name, "latest")) => name.to_owned(),
        Some((name, version)) => format!("{name}=={version}"),
        None => spec.to_owned(),
    }
}

/// The installer gets only the script's inline metadata, so that an edit of its code installs nothing.
fn script(file: &Path, stands_alone: bool, project: &mut Project) -> Result<Base, Error> {
    let file = project.locate(file)?;
    let code = project::read(&file);
    let lines = code.lines().skip_while(|line| line.trim_end() != "# /// script");
    let metadata: String =
        lines.take_while(|line| line.starts_with('#')).map(|line| format!("{line}\n")).collect();
    if metadata.is_empty() && !stands_alone {
        return Ok(Base::Empty);
    }
    let empty = || "# /// script\n# dependencies = []\n# ///\n".to_owned();
    project.add(&file.with_added_extension("lock"))?;
    project.replace(file.clone(), if metadata.is_empty() { empty() } else { metadata });
    Ok(Base::Script(file))
}

fn add_project(root: &Path, project: &mut Project) -> Result<(), Error> {
    let values = toml_values(&project::read(&root.join(MANIFEST)));
    let is_built = |key: &str| {
        ["build-system.", "tool.uv.package", "tool.uv.workspace.", "tool.uv.sources.", "project.dynamic"]
            .iter()
            .any(|sign| key.starts_with(sign))
    };
    if values.iter().any(|(key, _)| is_built(key)) {
        project.add_with_dependencies(root, MANIFEST, |text| {
            let paths = toml_values(text)
                .into_iter()
                .filter(|(key, _)| key.starts_with("tool.uv.sources.") && key.ends_with(".path"));
            paths.map(|(_, path)| path).collect()
        })?;
    }
    [MANIFEST, "uv.lock", "uv.toml", ".python-version"]
        .iter()
        .try_for_each(|name| project.add(&root.join(name)))
}

fn environment(
    plan: &Plan,
    config: &ServerConfig,
    options: Options,
    base: Base,
    mut project: Project,
    command: String,
) -> Result<Recipe, Error> {
    let Options { with, mut python, sync, indexes, .. } = options;
    let (cwd, program) = (Path::new(&plan.cwd), Path::new(&plan.program));
    let uv = program.canonicalize().map(|real| real.with_file_name("uv")).ok().filter(|uv| uv.is_file());
    let uv = uv.map_or_else(|| runtime::locate("uv".as_ref(), plan), Ok)?;
    let (mut paths, mut published) = (Vec::new(), Vec::new());
    for spec in &with {
        match spec.starts_with(['.', '/']).then(|| project.locate(&cwd.join(spec))).transpose()? {
            Some(path) => project.add(&path).map(|()| paths.push(path))?,
            None => published.push(spec.clone()),
        }
    }
    // uv chooses among the Pythons that it can read: these, the system's, and those that it manages.
    let named = python.as_ref().and_then(|wanted| {
        let minor = wanted.splitn(3, '.').take(2).collect::<Vec<_>>().join(".");
        [wanted.clone(), format!("python{minor}")]
            .iter()
            .find_map(|name| runtime::locate(name.as_ref(), plan).ok())
    });
    if let (Some(wanted), Some(path)) = (python.as_mut().filter(|wanted| wanted.contains('/')), &named) {
        *wanted = path.display().to_string();
    }
    let runtimes = named.into_iter().chain(runtime::locate("python3".as_ref(), plan).ok()).collect();
    let managed = std::env::var_os("UV_PYTHON_INSTALL_DIR")
        .map(PathBuf::from)
        .or_else(|| Some(user_file("XDG_DATA_HOME", ".local/share")?.join("uv/python")))
        .filter(|folder| folder.is_dir());
    let (what, is_locked) = match &base {
        Base::Empty => (with.join(", "), true),
        Base::Script(file) => {
            (format!("the dependencies of {}", file.display()), file.with_added_extension("lock").is_file())
        }
        Base::Project(root) => (root.display().to_string(), root.join("uv.lock").is_file()),
    };
    let is_pinned = is_locked && published.iter().all(|spec| spec.contains("==") && !spec.contains('*'));
    let toolchain = managed.iter().cloned().collect();

    let steps = move |folders: &Folders| {
        let venv = folders.output.join("venv");
        let uv = || {
            Step::new(&uv)
                .env("UV_CACHE_DIR", &folders.work)
                .env("UV_LINK_MODE", "copy")
                // The server cannot write bytecode there itself.
                .env("UV_COMPILE_BYTECODE", "1")
                .env("UV_PYTHON_DOWNLOADS", "never")
                .env("UV_PYTHON_INSTALL_DIR", managed.as_ref().unwrap_or(&folders.work))
                .env("UV_PROJECT_ENVIRONMENT", &venv)
                .env("VIRTUAL_ENV", &venv)
                .env("XDG_CONFIG_HOME", folders.settings.join("user"))
                .env("XDG_CONFIG_DIRS", folders.settings.join("system"))
                .env("NETRC", folders.settings.join(NETRC))
                .downloading()
        };
        let create = match &base {
            Base::Empty => uv().args(["venv", "--no-project"]).arg(&venv),
            Base::Script(file) => {
                uv().args(["sync", "--active", "--script"]).arg(folders.copy_of(file)).args(&sync)
            }
            Base::Project(root) => {
                uv().args(["sync", "--no-editable", "--project"]).arg(folders.copy_of(root)).args(&sync)
            }
        };
        let mut steps = vec![create.args(python.iter().map(|python| format!("--python={python}")))];
        if !with.is_empty() {
            let copies = paths.iter().map(|path| folders.copy_of(path));
            steps.push(uv().args(["pip", "install", "--"]).args(&published).args(copies));
        }
        steps
    };
    Ok(Recipe {
        what: if what.is_empty() { "a Python environment".to_owned() } else { what },
        is_pinned,
        is_compiled: false,
        project,
        registry: settings(config, indexes),
        runtimes,
        toolchain,
        steps: Box::new(steps),
        finish: Box::new(move |installed, plan| {
            let programs = inside(installed, "venv/pyvenv.cfg")?.with_file_name("bin");
            plan.program = match command.as_str() {
                // A link to the interpreter, which the sandbox follows only if it is one.
                "python" | "python3" => programs.join("python").into(),
                _ => inside(installed, format!("venv/bin/{command}"))?.into(),
            };
            Ok(())
        }),
    })
}

/// uv's settings, and pip's where uv has none.
fn settings(config: &ServerConfig, indexes: Vec<(&str, String)>) -> Registry {
    let mut registry = Registry::default();
    let folder = user_file("XDG_CONFIG_HOME", ".config").unwrap_or_default();
    let user = std::env::var_os("UV_CONFIG_FILE").map_or_else(|| folder.join("uv/uv.toml"), PathBuf::from);
    let mut has_default = false;
    for (name, text) in
        [("system/uv/uv.toml", text_of("/etc/uv/uv.toml")), ("user/uv/uv.toml", text_of(user))]
    {
        for (key, value) in
            toml_values(&text).iter().filter(|(key, _)| key.contains("index") || key.ends_with("find-links"))
        {
            has_default |= ["index-url", "pip.index-url"].contains(&key.as_str())
                || (key == "index.default" && value == "true");
            registry.allow(value);
            registry.allow_file(value);
        }
        registry.add_file(name, text);
    }
    let flags = indexes.into_iter().map(|(name, url)| (name.to_owned(), url));
    for (name, value) in host_variables(config, &SETTINGS).into_iter().chain(flags) {
        has_default |= name == "UV_DEFAULT_INDEX" || name == "UV_INDEX_URL";
        registry.allow(&value);
        registry.allow_file(if name == "SSL_CLIENT_CERT" || name == "UV_FIND_LINKS" { &value } else { "" });
        registry.set(name, value);
    }

    let files = [
        Some("/etc/pip.conf".into()),
        Some(folder.join("pip/pip.conf")),
        user_file("PIP_CONFIG_FILE", ".pip/pip.conf"),
    ];
    let pip: String = files.into_iter().flatten().map(|file: PathBuf| text_of(file) + "\n").collect();
    let from_pip = |key: &str| {
        let variable = format!("PIP_{}", key.to_uppercase().replace('-', "_"));
        let in_file = || {
            ini_values(&pip)
                .filter(|(other, _)| other.replace('_', "-") == key)
                .last()
                .map(|(_, value)| value.to_owned())
        };
        host_variables(config, &[&variable]).pop().map(|(_, value)| value).or_else(in_file)
    };
    for (key, name) in [("index-url", "UV_DEFAULT_INDEX"), ("extra-index-url", "UV_EXTRA_INDEX_URL")] {
        if let Some(urls) = from_pip(key).filter(|_| !has_default && registry.get(name).is_none()) {
            registry.allow(&urls);
            registry.set(name, urls);
        }
    }
    if let Some(certificates) = from_pip("cert").filter(|_| std::env::var_os("SSL_CERT_FILE").is_none()) {
        registry.set("SSL_CERT_FILE", certificates);
    }
    // Lock files name these whichever index is the default.
    registry.allow("https://pypi.org https://files.pythonhosted.org");
    registry.add_netrc();
    registry
}
