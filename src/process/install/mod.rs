//! Installs or compiles a sandboxed server in a sandbox of its own, so that the server needs neither the
//! registry nor the user's credentials for it. docs/runtimes.md describes this for users.
//!
//! One module for each package manager turns a command into a [`Recipe`]. `store` keeps what recipes have made,
//! and `step` runs their commands. Whatever those leave behind is untrusted.

mod cargo;
mod flags;
mod go;
mod node_project;
mod npm;
mod project;
mod registry;
mod step;
mod store;
mod uv;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use humantime::format_duration;
use tokio::time::timeout;

use self::project::Project;
use self::registry::Registry;
use self::step::Step;
use self::store::{Folders, Slot};
use super::{Owner, Plan};
use crate::config::ServerConfig;
use crate::model::{Error, ErrorKind};

const DEADLINE: Duration = Duration::from_secs(15 * 60);
/// Shorter, since there is a copy to fall back on.
const REFRESH_DEADLINE: Duration = Duration::from_secs(2 * 60);

type MakeSteps = Box<dyn Fn(&Folders) -> Vec<Step> + Send + Sync>;
type Finish = Box<dyn FnOnce(&Path, &mut Plan) -> Result<(), Error> + Send + Sync>;

/// How to make one server's program.
struct Recipe {
    /// For the log.
    what: String,
    /// Whether the same recipe would make the same program tomorrow.
    is_pinned: bool,
    /// Whether it makes one executable, from a build folder that is worth keeping.
    is_compiled: bool,
    project: Project,
    registry: Registry,
    /// Interpreters that the steps start.
    runtimes: Vec<PathBuf>,
    /// Folders that the steps read.
    toolchain: Vec<PathBuf>,
    steps: MakeSteps,
    /// Points the plan at what the steps made in the given folder.
    finish: Finish,
}

/// Makes `plan` start the program that its command would have fetched or built, and installs that if need be.
pub(crate) async fn prepare(mut plan: Plan, owner: &Owner) -> Result<Plan, Error> {
    if owner.config.sandbox.is_none() {
        return Ok(plan);
    }
    if let Some(recipe) = recipe(&mut plan, &owner.config)? {
        let installed = provide(&recipe, &plan, owner).await?;
        (recipe.finish)(&installed, &mut plan)?;
        plan.needs.installed.push(installed);
    }
    Ok(plan)
}

fn recipe(plan: &mut Plan, config: &ServerConfig) -> Result<Option<Recipe>, Error> {
    // First, since it takes the place of the `npx` or `node` that a tool file would run with.
    if let Some(recipe) = node_project::recipe(plan, config)? {
        return Ok(Some(recipe));
    }
    match Path::new(&plan.program).file_name().and_then(OsStr::to_str) {
        Some("npx") => npm::npx(plan, config),
        Some("tsx") => npm::tsx(plan, config),
        Some("uvx" | "uv") => uv::recipe(plan, config),
        Some("go") => go::recipe(plan, config),
        Some("cargo") => cargo::recipe(plan, config),
        _ => Ok(None),
    }
}

/// The folder that holds a finished install.
async fn provide(recipe: &Recipe, plan: &Plan, owner: &Owner) -> Result<PathBuf, Error> {
    let slot = Slot::open(identity(recipe, owner)).map_err(cache_failed)?;
    let stamp = recipe.project.stamp();
    let (_lock, stale) = loop {
        let lock = slot.try_lock().map_err(cache_failed)?;
        match (slot.current(&stamp), lock) {
            (Some(copy), _) if recipe.is_pinned || copy.is_fresh => return Ok(copy.folder),
            // Another start is refreshing it.
            (Some(copy), None) => return Ok(copy.folder),
            (stale, Some(lock)) => break (lock, stale),
            (None, None) => tokio::time::sleep(store::LOCK_RETRY).await,
        }
    };

    let (verb, deadline) = match (&stale, recipe.is_compiled) {
        (Some(_), _) => ("refreshing", REFRESH_DEADLINE),
        (None, true) => ("building", DEADLINE),
        (None, false) => ("installing", DEADLINE),
    };
    let doing = format!("{verb} {}", registry::without_credentials(&recipe.what));
    (owner.output)(&doing);
    let folders = slot.begin().await.map_err(cache_failed)?;
    let made = timeout(deadline, make(recipe, &folders, plan, owner)).await.unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Unavailable, format!("it took over {}", format_duration(deadline))))
    });
    let made = made.and_then(|()| slot.publish(&folders, &stamp).map_err(cache_failed));
    slot.tidy(&folders, made.is_ok(), recipe.is_compiled).await;
    match (made, stale) {
        (Ok(()), _) => Ok(folders.output),
        (Err(error), Some(copy)) => {
            (owner.output)(&format!("{doing} failed, so the cached copy is used: {}", error.message()));
            slot.postpone_refresh();
            Ok(copy.folder)
        }
        (Err(error), None) => {
            let kind = error.kind();
            Err(error.within(kind, format!("{doing} failed")))
        }
    }
}

/// Servers share an install only if it would be made in the same way, with the same reach.
fn identity(recipe: &Recipe, owner: &Owner) -> String {
    let commands: Vec<_> = (recipe.steps)(&Folders::nominal()).into_iter().map(|step| step.argv).collect();
    let net = owner.config.sandbox.as_ref().map(|policy| &policy.net);
    format!("{:?}", (commands, &recipe.runtimes, &recipe.registry.hosts, net))
}

async fn make(recipe: &Recipe, folders: &Folders, plan: &Plan, owner: &Owner) -> Result<(), Error> {
    recipe.project.copy_to(folders).await.map_err(|error| Error::io("copy its sources", error))?;
    recipe.registry.write_files(&folders.settings).map_err(cache_failed)?;
    for step in (recipe.steps)(folders) {
        step.run(recipe, folders, plan, owner).await?;
    }
    Ok(())
}

fn cache_failed(error: io::Error) -> Error {
    Error::io("use the cache of installs", error)
        .with_hint("set XDG_CACHE_HOME to a folder that you can write to")
}

/// The file at `path` in an installer's folder, unless a link leads out of that folder.
fn inside(installed: &Path, path: impl AsRef<Path>) -> Result<PathBuf, Error> {
    let path = path.as_ref();
    let real = installed.join(path).canonicalize().ok();
    real.filter(|real| real.starts_with(installed) && real.is_file()).ok_or_else(|| {
        Error::new(ErrorKind::Config, format!("its install has no file {} of its own", path.display()))
            .with_hint(
                "check the command's name; if it is not the package's, name the package with -p or --from",
            )
    })
}

/// Starts the one executable that a build has left in its folder.
fn run_compiled(args: Vec<std::ffi::OsString>, name: String) -> Finish {
    Box::new(move |installed, plan| {
        (plan.program, plan.args) = (inside(installed, name)?.into(), args);
        Ok(())
    })
}

fn put_on_path(plan: &mut Plan, folder: PathBuf) {
    let rest = env::split_paths(plan.var("PATH").unwrap_or_default());
    if let Ok(path) = env::join_paths([folder].into_iter().chain(rest)) {
        plan.set_var("PATH", path);
    }
}
