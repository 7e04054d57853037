//! `npx`, and TypeScript by way of tsx.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::flags::Words;
use super::registry::{Registry, host_variables, ini_values, text_of, user_file};
use super::{Folders, Project, Recipe, Step, inside, project, put_on_path};
use crate::config::ServerConfig;
use crate::model::names::Globs;
use crate::model::{Error, ErrorKind};
use crate::process::{Plan, runtime};

pub(super) const TSX_LOADER: &str = "node_modules/tsx/dist/loader.mjs";
const SETTINGS: [&str; 15] = [
    "registry",
    "@*:registry",
    "//*",
    "_auth*",
    "ca",
    "cafile",
    "cert",
    "key",
    "strict-ssl",
    "ignore-scripts",
    "legacy-peer-deps",
    "before",
    "min-release-age",
    "nodedir",
    "fetch-*",
];

pub(super) fn npx(plan: &mut Plan, config: &ServerConfig) -> Result<Option<Recipe>, Error> {
    let (mut words, mut specs, mut chosen_registry) = (Words::new("npx", &plan.args), Vec::new(), None);
    while let Some(flag) = words.flag() {
        match flag.as_str() {
            "-y" | "--yes" | "-q" | "--quiet" | "-s" | "--silent" | "--prefer-offline" => {}
            "-p" | "--package" => specs.push(words.value_of(&flag)?),
            "--registry" => chosen_registry = Some(words.value_of(&flag)?),
            _ => return Err(words.unknown(&flag)),
        }
    }
    let first = words.operand("a package")?;
    let command = (!specs.is_empty()).then(|| first.clone());
    specs.extend(command.is_none().then(|| first.clone()));
    plan.args = words.rest();
    let node = runtime::locate("node".as_ref(), plan)?;
    plan.needs.runtimes.push(node.clone());
    let cwd = PathBuf::from(&plan.cwd);
    if let Some(program) = installed_locally(&cwd, &first) {
        plan.needs
            .code
            .extend([program.as_path()].into_iter().chain(program.ancestors().nth(2)).map(Path::to_owned));
        plan.program = program.into();
        return if Path::new(&plan.program).ends_with("tsx") { tsx(plan, config) } else { Ok(None) };
    }

    let (mut project, mut paths, mut published) = (Project::new(config), Vec::new(), Vec::new());
    for spec in &specs {
        match local_path(spec).map(|path| project.locate(&cwd.join(path))).transpose()? {
            Some(path) => project.add(&path).map(|()| paths.push(path))?,
            None => published.push(spec.clone()),
        }
    }
    let beside = Path::new(&plan.program).with_file_name("npm");
    let npm = if beside.is_file() { beside } else { runtime::locate("npm".as_ref(), plan)? };
    let registry = settings(config, &node, chosen_registry);
    let is_pinned = published.iter().all(|spec| split(spec).1.is_some_and(is_exact));
    let steps = move |folders: &Folders| {
        let npm = |command: &str| step(&npm, command, &folders.output, folders);
        let copies = paths.iter().map(|path| folders.copy_of(path));
        // Packages' scripts run apart from the download, and so without its credentials.
        let download = npm("install").args(["--ignore-scripts", "--"]).args(&published).args(copies);
        vec![download.downloading(), npm("rebuild")]
    };
    Ok(Some(Recipe {
        what: specs.join(", "),
        is_pinned,
        is_compiled: false,
        project,
        registry,
        runtimes: vec![node.clone()],
        toolchain: Vec::new(),
        steps: Box::new(steps),
        finish: Box::new(move |installed, plan| {
            let command = command.map_or_else(|| only_command(installed), Ok)?;
            put_on_path(plan, installed.join("node_modules/.bin"));
            match command.as_str() {
                "tsx" => import(plan, node, inside(installed, TSX_LOADER)?),
                "node" => plan.program = node.into(),
                _ => plan.program = inside(installed, format!("node_modules/.bin/{command}"))?.into(),
            }
            Ok(())
        }),
    }))
}

/// Runs an npm command on the project in `folder`.
pub(super) fn step(npm: &Path, command: &str, folder: &Path, folders: &Folders) -> Step {
    Step::new(npm)
        .args([command, "--no-audit", "--no-fund", "--no-update-notifier", "--install-links", "--prefix"])
        .arg(folder)
        .env("npm_config_cache", &folders.work)
        .env("npm_config_globalconfig", "/dev/null")
        .cwd(folder)
}

/// A folder, where `spec` names one in place of a version.
pub(super) fn local_path(spec: &str) -> Option<&str> {
    spec.strip_prefix("file:").or(spec.starts_with(['.', '/']).then_some(spec))
}

/// The tsx command listens on a socket, which the sandbox does not allow. Its loader needs none.
pub(super) fn tsx(plan: &mut Plan, _: &ServerConfig) -> Result<Option<Recipe>, Error> {
    let program = PathBuf::from(&plan.program);
    let beside = program.ancestors().nth(3).map(|root| root.join(TSX_LOADER));
    let global = program.canonicalize().ok().map(|cli| cli.with_file_name("loader.mjs"));
    if let Some(loader) = beside.into_iter().chain(global).find(|loader| loader.is_file()) {
        plan.needs.code.push(loader.clone());
        import(plan, runtime::locate("node".as_ref(), plan)?, loader);
    }
    Ok(None)
}

pub(super) fn import(plan: &mut Plan, node: PathBuf, loader: PathBuf) {
    plan.program = node.into();
    plan.args.splice(..0, [OsString::from("--import"), loader.into()]);
}

/// A command, or a package of the wanted version, in a `node_modules` at or above `cwd`.
fn installed_locally(cwd: &Path, spec: &str) -> Option<PathBuf> {
    let (name, version) = Some(split(spec)).filter(|_| !spec.starts_with(['.', '/']))?;
    cwd.ancestors().map(|folder| folder.join("node_modules")).find_map(|packages| {
        let manifest = json(&packages.join(name).join("package.json"));
        let is_wanted = version.is_none_or(|version| manifest["version"] == version);
        let commands =
            [Some(name.to_owned()), command_of(&manifest)].into_iter().flatten().filter(|_| is_wanted);
        commands
            .map(|command| packages.join(".bin").join(command))
            .find(|program| program.is_file() && runtime::is_trusted(program))
    })
}

/// The command of the one package that was asked for.
fn only_command(installed: &Path) -> Result<String, Error> {
    let root = json(&inside(installed, "package.json")?);
    let name =
        root["dependencies"].as_object().and_then(|all| all.keys().next()).cloned().unwrap_or_default();
    command_of(&json(&inside(installed, format!("node_modules/{name}/package.json"))?)).ok_or_else(|| {
        Error::new(ErrorKind::Config, format!("the package {name} has no command, or several"))
            .with_hint("name one: npx -p PACKAGE COMMAND")
    })
}

/// As npx chooses: a package's only program, or else the one that is named after it.
fn command_of(manifest: &Value) -> Option<String> {
    let own = manifest["name"].as_str()?.rsplit('/').next()?;
    let command = match &manifest["bin"] {
        Value::String(_) => own,
        Value::Object(all) if all.contains_key(own) => own,
        Value::Object(all) => {
            all.iter().next().filter(|(_, file)| all.values().all(|other| other == *file))?.0
        }
        _ => return None,
    };
    command.rsplit('/').next().map(str::to_owned)
}

fn json(file: &Path) -> Value {
    serde_json::from_str(&project::read(file)).unwrap_or_default()
}

/// The name and version in `[@SCOPE/]NAME[@VERSION]`.
fn split(spec: &str) -> (&str, Option<&str>) {
    spec.rsplit_once('@')
        .filter(|(name, _)| !name.is_empty())
        .map_or((spec, None), |(name, version)| (name, Some(version)))
}

pub(super) fn is_exact(version: &str) -> bool {
    let numbers: Vec<&str> = version.split(['-', '+']).next().unwrap_or_default().split('.').collect();
    numbers.len() == 3 && numbers.iter().all(|number| number.parse::<u64>().is_ok())
}

pub(super) fn settings(config: &ServerConfig, node: &Path, chosen_registry: Option<String>) -> Registry {
    let from_env =
        host_variables(config, &["npm_config_*", "NPM_CONFIG_*"]).into_iter().map(|(name, value)| {
            let key = &name["npm_config_".len()..];
            (
                if key.starts_with(['/', '@', '_']) {
                    key.to_owned()
                } else {
                    key.to_lowercase().replace('_', "-")
                },
                value,
            )
        });
    let from_env: Vec<(String, String)> = from_env.collect();
    let chosen =
        |wanted: &str| from_env.iter().find(|(key, _)| key == wanted).map(|(_, path)| PathBuf::from(path));
    let global = chosen("globalconfig")
        .or_else(|| Some(node.canonicalize().ok()?.ancestors().nth(2)?.join("etc/npmrc")));
    let user = chosen("userconfig").or_else(|| user_file("NPM_CONFIG_USERCONFIG", ".npmrc"));
    let text: String = global.into_iter().chain(user).map(|file| text_of(file) + "\n").collect();

    let mut all =
        std::collections::BTreeMap::from([("registry".to_owned(), "https://registry.npmjs.org/".to_owned())]);
    all.extend(ini_values(&text).map(|(key, value)| (expand(key), expand(value))));
    all.extend(from_env.into_iter().chain(chosen_registry.map(|url| ("registry".to_owned(), url))));
    let (mut registry, wanted) = (Registry::default(), Globs::new(SETTINGS));
    for (key, value) in all.into_iter().filter(|(key, _)| wanted.matches(key)) {
        if key.ends_with("registry") {
            registry.allow(&value);
        } else if key.ends_with("file") || key == "nodedir" {
            registry.allow_file(&value);
        }
        registry.set(format!("npm_config_{key}"), value);
    }
    registry
}

/// Fills in each `${NAME}`, as npm does.
fn expand(text: &str) -> String {
    let mut parts = text.split("${");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |done, part| match part.split_once('}') {
        Some((name, rest)) => done + &env::var(name.trim_end_matches('?')).unwrap_or_default() + rest,
        None => done + "${" + part,
    })
}
