//! `cargo run`.

use std::path::{Path, PathBuf};

use super::flags::{Words, unsupported};
use super::registry::{Registry, host_variables, text_of, toml_value, toml_values, user_file};
use super::{Folders, Project, Recipe, Step, project, run_compiled};
use crate::config::ServerConfig;
use crate::model::names::Globs;
use crate::model::{Error, ErrorKind};
use crate::process::{Plan, runtime};
use crate::programs;

const MANIFEST: &str = "Cargo.toml";

pub(super) fn recipe(plan: &mut Plan, config: &ServerConfig) -> Result<Option<Recipe>, Error> {
    let mut words = Words::new("cargo run", &plan.args);
    if words.take(|word| word == "run").is_none() {
        return Ok(None);
    }
    let (cwd, mut project) = (Path::new(&plan.cwd), Project::new(config));
    let (mut manifest, mut name, mut profile, mut flags) = (None, None, "debug", Vec::new());
    while let Some(flag) = words.flag() {
        match flag.as_str() {
            "-q" | "--quiet" => {}
            "--manifest-path" => manifest = Some(cwd.join(words.value_of(&flag)?)),
            "--bin" => name = Some(words.value_of(&flag)?),
            "-r" | "--release" => profile = "release",
            "--locked" | "--all-features" | "--no-default-features" => flags.push(flag),
            "-F" | "--features" => flags.push(format!("--features={}", words.value_of(&flag)?)),
            _ => return Err(words.unknown(&flag)),
        }
    }
    let missing =
        || Error::new(ErrorKind::Config, format!("there is no {MANIFEST} in or above {}", cwd.display()));
    let manifest =
        manifest.or_else(|| runtime::nearest(&cwd.join(MANIFEST), MANIFEST)).ok_or_else(missing)?;
    let manifest = project.locate(&manifest)?;
    let (package, text) = (manifest.parent().unwrap_or(cwd), project::read(&manifest));
    let name = name
        .or_else(|| {
            ["package.default-run", "bin.name", "package.name"].iter().find_map(|key| toml_value(&text, key))
        })
        .ok_or_else(|| unsupported("`cargo run` in a workspace without --bin"))?;
    flags.extend(
        [format!("--bin={name}")].into_iter().chain((profile == "release").then(|| "--release".to_owned())),
    );

    let is_workspace = |folder: &&Path| {
        let manifest = folder.join(MANIFEST);
        runtime::is_trusted(&manifest)
            && project::read(&manifest).lines().any(|line| line.starts_with("[workspace"))
    };
    let workspace = package.ancestors().find(is_workspace);
    project.add_with_dependencies(workspace.unwrap_or(package), MANIFEST, |text| {
        let paths = toml_values(text).into_iter().filter(|(key, _)| key.ends_with(".path"));
        paths.map(|(_, path)| path).collect()
    })?;
    if workspace.is_none() {
        // Or cargo would look for one above the cache.
        project.replace(manifest.clone(), format!("{text}\n[workspace]\n"));
    }
    let what = package.display().to_string();
    let cargo = programs::behind_rustup(Path::new(&plan.program), package)?;
    let rustc = Some(cargo.with_file_name("rustc")).filter(|rustc| rustc.is_file()).unwrap_or("rustc".into());
    let sysroot = cargo.ancestors().nth(2).filter(|root| root.join("lib/rustlib").is_dir());
    let toolchain =
        sysroot.iter().flat_map(|root| ["bin", "lib", "libexec"].map(|name| root.join(name))).collect();
    let (registry, overrides) = settings(config);
    let built = Path::new("target").join(profile).join(&name);

    let steps = move |folders: &Folders| {
        let cargo = |command: &str| {
            Step::new(&cargo)
                .args([command, "--manifest-path"])
                .arg(folders.copy_of(&manifest))
                .args(&overrides)
                .env("CARGO_HOME", folders.work.join("home"))
                .env("CARGO_TARGET_DIR", folders.work.join("target"))
                .env("RUSTC", &rustc)
        };
        vec![
            // An earlier build's scripts may have left settings for the download to obey.
            Step::new("rm")
                .arg("-f")
                .args(["home/config", "home/config.toml"].map(|file| folders.work.join(file))),
            // Build scripts run apart from the download, and so without its credentials.
            cargo("fetch").downloading(),
            cargo("build").arg("--offline").args(&flags),
            Step::new("cp").arg(folders.work.join(&built)).arg(folders.output.join("program")),
        ]
    };
    Ok(Some(Recipe {
        what,
        is_pinned: true,
        is_compiled: true,
        project,
        registry,
        runtimes: Vec::new(),
        toolchain,
        steps: Box::new(steps),
        finish: run_compiled(words.rest(), "program".to_owned()),
    }))
}

/// Also returns the flags for source replacement, which has no variables.
fn settings(config: &ServerConfig) -> (Registry, Vec<String>) {
    let home: PathBuf = user_file("CARGO_HOME", ".cargo").unwrap_or_default();
    let files = ["config", "config.toml", "credentials", "credentials.toml"];
    let (mut registry, mut overrides, mut variables) = (Registry::default(), Vec::new(), Vec::new());
    for (key, value) in files.iter().flat_map(|file| toml_values(&text_of(home.join(file)))) {
        if key.starts_with("source.") {
            registry.allow(&value);
            registry.allow_file(&value);
            overrides.push(format!("--config={key}={}", serde_json::Value::from(value)));
        } else {
            variables.push((format!("CARGO_{}", key.to_uppercase().replace(['.', '-'], "_")), value));
        }
    }
    let names =
        ["CARGO_REGISTRIES_*", "CARGO_REGISTRY_GLOBAL_*", "CARGO_HTTP_CAINFO", "CARGO_HTTP_CHECK_REVOKE"];
    let wanted = Globs::new(names);
    variables.retain(|(name, _)| wanted.matches(name));
    for (name, value) in variables.into_iter().chain(host_variables(config, &names)) {
        registry.allow(if name.ends_with("_INDEX") { &value } else { "" });
        registry.allow_file(if name.ends_with("_CAINFO") { &value } else { "" });
        registry.set(name, value);
    }
    registry.allow("https://index.crates.io https://static.crates.io");
    (registry, overrides)
}
