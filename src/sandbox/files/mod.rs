//! Works out which files a tool may reach. It only looks: no code of the tool's is run to find out.

mod code;
mod resolve;
mod runtimes;
mod secrets;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub(super) use self::resolve::real;
use self::resolve::{Resolved, resolve};
use super::environment::TRUST;
use super::{RawPath, SandboxTier, Subject, refusal};
use crate::model::{Error, ErrorKind};

/// What every program needs, and nothing about a user.
const SYSTEM: [&str; 15] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/home/linuxbrew/.linuxbrew",
    "/etc/alternatives",
    "/etc/ssl/certs",
    "/etc/pki/tls/certs",
    "/etc/pki/ca-trust",
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/fonts",
];
const SYSTEM_FILES: [&str; 18] = [
    "/etc/ld.so.cache",
    "/etc/ssl/openssl.cnf",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/openssl.cnf",
    "/etc/pki/tls/cert.pem",
    "/etc/passwd",
    "/etc/group",
    "/etc/hosts",
    "/etc/localtime",
    "/etc/timezone",
    "/etc/os-release",
    "/etc/mime.types",
    "/etc/services",
    "/etc/protocols",
    "/etc/gitconfig",
    "/etc/debian_version",
    "/sys/devices/system/cpu",
    "/sys/kernel/mm/transparent_hugepage",
];
const RESOLVER: [&str; 4] = ["/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/gai.conf", "/etc/host.conf"];
const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];

/// What a tool needs because of how it is started, rather than by the operator's grant.
#[derive(Clone, Default)]
pub(crate) struct Needs {
    /// Its source files, each of which brings its folder, and folders of code.
    pub(crate) code: Vec<PathBuf>,
    /// Files and folders that the host made for it.
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
    pub(crate) sockets: Vec<PathBuf>,
    /// Folders that an installer filled, whose links may lead anywhere.
    pub(crate) installed: Vec<PathBuf>,
    /// Interpreters that its program starts.
    pub(crate) runtimes: Vec<PathBuf>,
}

/// In rising order of what they allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Access {
    /// Covered over, inside a folder that is granted. Only the full tier can do that.
    Masked,
    /// A folder whose entries are granted one by one.
    List,
    /// The same, and mounted whole, so that an entry which is replaced becomes unreadable rather than stale.
    Show,
    Read,
    Write,
}

/// The tool's view of the file system.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Layout {
    /// By canonical path, parents first.
    pub(super) entries: Vec<(RawPath, Access)>,
    /// Symbolic links on the way to them, with their targets.
    pub(super) links: Vec<(RawPath, RawPath)>,
    /// Folders that must exist and may be empty: the working directory, and those that a path leaves again by `..`.
    pub(super) detours: Vec<RawPath>,
    /// For the launcher to remove at the end, in case the host is no longer there to.
    pub(super) scratch: Option<RawPath>,
}

/// What the host remembers of a layout.
pub(super) struct Files {
    entries: BTreeMap<PathBuf, Access>,
    links: BTreeMap<PathBuf, PathBuf>,
    detours: BTreeSet<PathBuf>,
    /// Where any of the host's tools may have planted a link.
    writable: Vec<PathBuf>,
    /// Files that stay out of reach whatever covers them.
    hidden: Vec<PathBuf>,
    /// The `.env` files among its code.
    env_files: Vec<PathBuf>,
    pub(super) cwd: PathBuf,
    pub(super) home: PathBuf,
    pub(super) temp: PathBuf,
    pub(super) scratch: Option<tempfile::TempDir>,
    /// The folders of its runtime's programs.
    pub(super) programs: Vec<PathBuf>,
    pub(super) user_base: Option<PathBuf>,
    pub(super) sockets: Vec<PathBuf>,
}

impl Files {
    pub(super) fn work_out(subject: &Subject<'_>, tier: SandboxTier) -> Result<(Files, Layout), Error> {
        let Subject { config, policy, cwd, needs, .. } = subject;
        let around = &config.surroundings;
        let hosts_own = [&around.secret_files[..], &config.origin.files, &around.state_folders()].concat();
        // Not `cwd`, which `uv --directory` moves.
        let base = config.working_dir().unwrap_or_else(|_| cwd.to_path_buf());
        let mut files = Files {
            entries: BTreeMap::new(),
            links: BTreeMap::new(),
            detours: BTreeSet::new(),
            writable: policy
                .write
                .iter()
                .map(|path| base.join(path))
                .chain(around.writable.clone())
                .map(|path| real(&path))
                .collect(),
            hidden: hosts_own.iter().map(|path| real(path)).collect(),
            env_files: Vec::new(),
            cwd: cwd.to_path_buf(),
            home: PathBuf::new(),
            temp: PathBuf::new(),
            scratch: None,
            programs: Vec::new(),
            user_base: None,
            sockets: Vec::new(),
        };
        let resolver = RESOLVER.iter().filter(|_| policy.has_host_network());
        let trust = TRUST
            .iter()
            .filter_map(|name| subject.var(name))
            .map(Path::new)
            .filter(|path| path.is_absolute());
        for path in SYSTEM.iter().chain(&SYSTEM_FILES).chain(resolver).map(Path::new).chain(trust) {
            files.offer(path, Access::Read);
        }
        DEVICES.iter().for_each(|device| files.offer(Path::new(device), Access::Write));
        files
            .make_private_folders(subject, tier)
            .map_err(|error| Error::io("make the sandbox's own folders", error))?;

        let mut granted = Vec::new();
        for (paths, access) in [(&policy.write, Access::Write), (&policy.read, Access::Read)] {
            for path in paths {
                granted.push((files.grant(&base.join(path), access)?, access));
            }
        }
        for path in policy.sockets.iter().chain(&needs.sockets) {
            // A socket need not be there yet.
            let path = base.join(path);
            let socket = if path.exists() { files.grant(&path, Access::Read)? } else { real(&path) };
            // Which `protect` refuses, as the host's control sockets are there.
            granted.extend(files.is_the_hosts(&socket).then(|| (socket.clone(), Access::Read)));
            files.sockets.push(socket);
        }
        files.grant_runtime(subject)?;
        for path in &needs.code {
            files.grant_code(path)?;
        }
        needs.read.iter().for_each(|path| files.offer(path, Access::Read));
        needs.write.iter().for_each(|path| files.offer(path, Access::Write));
        files.refuse_replaceable_links(&hosts_own)?;
        files.protect(&granted, tier)?;
        if let Some(resolved) = resolve(cwd) {
            files.links.extend(resolved.links);
            files.detours.extend(resolved.detours.into_iter().chain([resolved.path]));
        }
        let layout = files.layout();
        Ok((files, layout))
    }

    pub(super) fn can_read(&self, path: &Path) -> bool {
        self.access(&real(path)) >= Some(Access::Read)
    }

    /// What the nearest entry at or above a canonical path allows.
    pub(super) fn access(&self, path: &Path) -> Option<Access> {
        let mut found = path
            .ancestors()
            .filter_map(|above| self.entries.get(above).copied())
            .filter(|access| !matches!(access, Access::List | Access::Show));
        let nearest = found.next()?;
        Some(
            found
                .take_while(|access| nearest != Access::Masked && *access != Access::Masked)
                .fold(nearest, Access::max),
        )
    }

    pub(super) fn can_list(&self, folder: &Path) -> bool {
        matches!(self.entries.get(folder), Some(Access::List | Access::Show))
    }

    pub(super) fn is_the_hosts(&self, path: &Path) -> bool {
        self.hidden.iter().any(|hidden| path.starts_with(hidden))
    }

    /// A home that lasts, if there is a state folder to keep it in.
    fn make_private_folders(&mut self, subject: &Subject<'_>, tier: SandboxTier) -> std::io::Result<()> {
        let state = subject.config.surroundings.state_dir.as_ref().filter(|_| !subject.is_private);
        let lasting = state.map(|state| state.join("homes").join(&subject.config.name));
        let lasting =
            lasting.filter(|home| fs::DirBuilder::new().recursive(true).mode(0o700).create(home).is_ok());
        let shows_hosts_tmp =
            subject.policy.read.iter().any(|path| real(&subject.cwd.join(path)) == Path::new("/tmp"));
        self.temp = PathBuf::from(if shows_hosts_tmp { "/dev/shm" } else { "/tmp" });
        if tier == SandboxTier::Basic {
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            let scratch = self
                .scratch
                .insert(tempfile::Builder::new().prefix("toolbay-").permissions(private).tempdir()?);
            self.temp = real(scratch.path());
            self.offer(&self.temp.clone(), Access::Write);
        }
        self.home = lasting.as_deref().map_or_else(|| self.temp.clone(), real);
        if lasting.is_some() {
            self.offer(&self.home.clone(), Access::Write);
            self.writable.push(self.home.clone());
        }
        Ok(())
    }

    /// Grants a path that the host itself chose, if it exists.
    fn offer(&mut self, path: &Path, access: Access) {
        if let Some(resolved) = resolve(path) {
            self.add(resolved, access);
        }
    }

    /// Grants a path that must exist, and returns its canonical form.
    fn grant(&mut self, path: &Path, access: Access) -> Result<PathBuf, Error> {
        if access == Access::Write && path.extension().is_none() && !path.exists() {
            // Checked first, so that no folder is made at the far end of a planted link.
            path.ancestors().find(|above| above.exists()).map(|above| self.follow(above)).transpose()?;
            fs::create_dir_all(path)
                .map_err(|error| Error::io(format_args!("create {}", path.display()), error))?;
        }
        let resolved = self.follow(path)?;
        let canonical = resolved.path.clone();
        self.add(resolved, access);
        Ok(canonical)
    }

    /// Resolves a path, unless that would follow a link out of a folder in which a tool can make links.
    fn follow(&self, path: &Path) -> Result<Resolved, Error> {
        let resolved = resolve(path).ok_or_else(|| {
            Error::new(ErrorKind::Config, format!("{} is granted, and does not exist", path.display()))
                .with_hint("create it, or take the grant away")
        })?;
        match self.suspect_link(&resolved) {
            None => Ok(resolved),
            Some(link) => {
                let gap = format!(
                    "{} is a link out of a folder that a tool may write to, so a tool may have made it",
                    link.display()
                );
                Err(refusal(gap, "remove the link, or name its target instead"))
            }
        }
    }

    fn suspect_link<'a>(&self, resolved: &'a Resolved) -> Option<&'a Path> {
        let leaves = |link: &&Path| {
            self.writable.iter().any(|area| link.starts_with(area) && !resolved.path.starts_with(area))
        };
        resolved.links.iter().map(|(link, _)| link.as_path()).find(leaves)
    }

    fn add(&mut self, Resolved { path, links, detours }: Resolved, access: Access) {
        self.detours.extend(detours);
        self.links.extend(links);
        let entry = self.entries.entry(path).or_insert(access);
        *entry = access.max(*entry);
    }

    /// Grants a folder entry by entry. What is added to it later stays out of reach.
    fn grant_entries(&mut self, folder: &Path, is_wanted: impl Fn(&Path) -> bool) {
        self.entries.insert(folder.to_owned(), Access::List);
        for entry in
            fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| is_wanted(&entry.path()))
        {
            match (entry.file_type(), entry.path()) {
                (Ok(kind), link) if kind.is_symlink() => {
                    self.links.extend(fs::read_link(&link).map(|target| (link, target)))
                }
                (Ok(kind), path) if kind.is_dir() || kind.is_file() => {
                    _ = self.entries.entry(path).or_insert(Access::Read)
                }
                _ => {}
            }
        }
    }

    /// Leaves out whatever an entry above already allows.
    fn layout(&self) -> Layout {
        let is_needed = |(path, access): &(&PathBuf, &Access)| {
            **access == Access::Masked
                || path.parent().and_then(|parent| self.access(parent)) < Some(**access)
        };
        Layout {
            entries: self
                .entries
                .iter()
                .filter(is_needed)
                .map(|(path, access)| (path.clone().into(), *access))
                .collect(),
            links: self
                .links
                .iter()
                .map(|(link, target)| (link.clone().into(), target.clone().into()))
                .collect(),
            detours: self.detours.iter().map(|folder| folder.clone().into()).collect(),
            scratch: self.scratch.as_ref().map(|folder| folder.path().to_owned().into()),
        }
    }
}
